"""Workflow files: a graph of agents, commands, loops and gates, written in TOML."""

from loopchart.workflow.loading import Workflow, load_workflow, workflow_schema

__all__ = ["Workflow", "load_workflow", "workflow_schema"]
