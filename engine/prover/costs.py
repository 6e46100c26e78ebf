"""What the calls of one step can cost: in calls, in waiting, and in time."""

from collections.abc import Iterable
from math import inf
from typing import Any

from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.execution import Execution
from loopchart.engine.part import Part
from loopchart.engine.prover import checks
from loopchart.engine.prover.declaration import Bound
from loopchart.engine.prover.inputs import deadline_ms
from loopchart.engine.prover.nested import AT_WORK
from loopchart.engine.prover.oracle import Oracle
from loopchart.engine.prover.space import Cost
from loopchart.engine.prover.stand_ins import (
    Unsupported,
    names_of,
)


class Costs:
    """Works them out on the present path.

    Args:
        budget_ms: A running time that no call may outlast.

    Attributes:
        latest_deadline_ms: The running time by which every call has ended, under raised limits too.
    """

    def __init__(
        self, run: Execution[Any], oracle: Oracle, actors: tuple[str, ...], budget_ms: float | None
    ) -> None:
        self._run, self._machine, self._oracle = run, run.machine, oracle
        self._actors, self._budget_ms = actors, budget_ms
        self.latest_deadline_ms = 0.0

    def deadline(self, call: Call) -> Any:
        return deadline_ms(call, lambda *limits: self._oracle.derive(min, *limits))

    def of(self, calls: list[Call], loops: Iterable[tuple[Part, Bound]] = ()) -> Cost:
        """A loop that is not explored costs all that it may as soon as it is set going."""
        cost: list[float] = [0] * (len(self._actors) + 2)
        own = [(each.part, self._of_call(each)) for each in calls if each.part.state is not AT_WORK]
        for part, most in (*loops, *own):
            for actor, count in most.calls.items():
                cost[self._actors.index(actor)] += count
            cost[-2] += most.backoff_ms
            if not (part.nested and part.parent and any(map(_is_watchdog, part.parent.calls))):
                cost[-1] += inf if most.time_ms is None else most.time_ms
        return tuple(cost)

    def _of_call(self, call: Call) -> Bound:
        deadline = self.deadline(call)
        longest_ms = max(0, self._oracle.bounds(deadline)[1])
        if self._budget_ms is not None and longest_ms:
            self._check_time(call, deadline)
        if call.actor != SLEEP:
            return Bound({call.actor: 1}, 0, longest_ms)
        if longest_ms == inf and self._budget_ms is None:
            raise Unsupported(
                f"a wait is as long as {names_of(deadline.depends_on)} says. "
                "Cap it with `min`, or with a validator such as `le` on the field"
            )
        return Bound({}, 0 if _is_watchdog(call) else longest_ms, longest_ms)

    def _check_time(self, call: Call, deadline: Any) -> None:
        is_raised = self._run.machine is not self._machine
        if self._run.coordinates:  # its parts keep clocks of their own, so it is taken at its word
            self.latest_deadline_ms = inf if is_raised else self.latest_deadline_ms
            return
        ends_at_ms = self._run.root.context.elapsed_ms + deadline
        if not is_raised and ends_at_ms > self._budget_ms:
            raise checks.Broken(f"a call to {call.actor} can outlast the time budget")
        self.latest_deadline_ms = max(self.latest_deadline_ms, self._oracle.bounds(ends_at_ms)[1])


def _is_watchdog(call: Call) -> bool:
    """A wait beside a nested machine is that machine's deadline, and holds nothing up."""
    child = call.part.child
    return call.actor == SLEEP and child is not None and not child.state.resting
