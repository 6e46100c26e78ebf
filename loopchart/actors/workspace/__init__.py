"""The files that a run works on."""

from loopchart.actors.workspace.inspection import Workspace

__all__ = ["Workspace"]
