"""Holds a run to its machine's bound, whatever its rules do."""

from collections.abc import Mapping
from typing import Any

from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.errors import ChartError
from loopchart.engine.machine import Machine


class Allowance:
    """The calls that a run may still ask for before an operator's next command."""

    def __init__(self) -> None:
        self._machine: Machine[Any] | None = None
        self._most: Mapping[str, int] | None = None
        self._left: dict[str, int] = {}

    def renew(self, machine: Machine[Any]) -> None:
        """At the start and at each command, which may have raised a limit."""
        if machine is not self._machine:
            # A loop that states no bound would have to be explored, which is no job for a step.
            is_stated = all(loop.bound() is not None for _, loop in machine.nested())
            bound = machine.bound() if is_stated else None
            self._machine, self._most = machine, None if bound is None else bound.calls
        self._left = dict(self._most or {})

    def spend(self, calls: list[Call], pending: Mapping[int, Call]) -> None:
        if self._most is None or self._machine is None:
            return
        for call in calls:
            if (actor := call.actor) == SLEEP or call.number not in pending:
                continue
            left = self._left[actor] = self._left.get(actor, 0) - 1
            if left < 0:
                raise ChartError(
                    f"{self._machine.name} was stopped before it passed its worst case of "
                    f"{self._most.get(actor, 0):,} calls to {actor}. Its rules or its bound() are "
                    "wrong, and `loopchart prove` shows how"
                )
