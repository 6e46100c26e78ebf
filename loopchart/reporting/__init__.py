"""Gathers what a run's page shows, as plain data. diagrams/report/ makes the page of it."""
