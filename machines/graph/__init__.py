"""The graph of agent tasks."""
