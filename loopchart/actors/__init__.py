"""Actors that run real programs. docs/agents.md shows how they fit together."""
