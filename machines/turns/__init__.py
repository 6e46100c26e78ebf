"""One policy for a turn of an agent: retries, conversations and budgets. Every loop follows it."""

from loopchart.machines.turns.policy import TurnPolicy
from loopchart.machines.turns.values import Question, Tell, TurnFailed, TurnFault

__all__ = ["Question", "Tell", "TurnFailed", "TurnFault", "TurnPolicy"]
