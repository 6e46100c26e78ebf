"""Actors that run real programs."""
