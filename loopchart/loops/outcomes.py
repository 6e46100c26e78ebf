"""Emits the task outcome of each mechanically checked goal in a run, as it ends."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from attrs import asdict

from loopchart.engine import Step
from loopchart.engine.execution import Execution
from loopchart.engine.listener import Listener
from loopchart.machines.goal import GoalLoop, TaskOutcome

_LOGGER = logging.getLogger("loopchart.outcomes")


class OutcomeListener(Listener):
    """A listener that calls `emit` when a goal ends, nested or not. A resume repeats none."""

    def __init__(self, emit: Callable[[TaskOutcome], object]) -> None:
        self._emit = emit

    def opened(self, run: Execution[Any]) -> None:
        self._run = run

    def stepped(self, step: Step) -> None:
        for name, transition in step.changes:
            part = self._run.parts[name]
            ctx: Any = part.context
            if isinstance(part.machine, GoalLoop) and transition.target is not transition.source:
                outcome = part.machine.task_outcome(transition.target.name, ctx)
                if outcome is not None:
                    self._emit(outcome)


def outcome_log_if_wanted(_loops: Sequence[GoalLoop]) -> Listener | None:
    return OutcomeListener(_log) if _LOGGER.isEnabledFor(logging.INFO) else None


def _log(outcome: TaskOutcome) -> None:
    _LOGGER.info(
        "loopchart.task_outcome %s %s",
        outcome.task_signature,
        outcome.status,
        extra=asdict(outcome),
    )
