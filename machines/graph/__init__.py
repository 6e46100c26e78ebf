"""The graph: tasks that run side by side, with joins, revisions, gates and retry."""

from loopchart.machines.graph.commands import Approve, CancelNode, RejectNode, Retry, SendBack
from loopchart.machines.graph.conditions import Condition
from loopchart.machines.graph.machine import Graph
from loopchart.machines.graph.node import Join, Node
from loopchart.machines.graph.signals import (
    Answer,
    Escalate,
    NeedApproval,
    Progress,
    Request,
    ReviseNeeded,
)
from loopchart.machines.graph.state import GraphOutcome, GraphPhase, NodeResult, NodeStatus, Signal
from loopchart.machines.graph.status import GraphResult, GraphStatus, LedgerEntry

__all__ = [
    "Answer",
    "Approve",
    "CancelNode",
    "Condition",
    "Escalate",
    "Graph",
    "GraphOutcome",
    "GraphPhase",
    "GraphResult",
    "GraphStatus",
    "Join",
    "LedgerEntry",
    "NeedApproval",
    "Node",
    "NodeResult",
    "NodeStatus",
    "Progress",
    "RejectNode",
    "Request",
    "Retry",
    "ReviseNeeded",
    "SendBack",
    "Signal",
]
