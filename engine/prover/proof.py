"""What the prover answers."""

from collections.abc import Mapping
from enum import StrEnum

from attrs import frozen

from loopchart.engine.prover.declaration import Bound
from loopchart.engine.states import StateKind


class Verdict(StrEnum):
    PROVED = "proved"  # every reachable state was explored
    BOUNDED = "bounded"  # too large for that; the figures follow from the bounds of its parts
    VIOLATED = "violated"
    NOT_PROVED = "not proved"


@frozen
class TraceStep:
    """What happened, the transitions that it set off, and the actors that those called."""

    happened: str
    transitions: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()


@frozen
class Counterexample:
    """The shortest run that shows a fault, among those with the fewest operator commands.

    Attributes:
        repeats_from: If the run never ends, the index of the step from which it goes round.
        node: If the run is that of a nested loop on its own, the node that has the loop.
        log: Where it was written.
    """

    steps: tuple[TraceStep, ...]
    repeats_from: int | None = None
    node: str | None = None
    log: str | None = None

    def __str__(self) -> str:
        lines = []
        for number, step in enumerate(self.steps, 1):
            lines.append(f"{number:>3}. {step.happened}")
            lines += (f"       {transition}" for transition in step.transitions)
            if step.calls:
                lines.append(f"       calls {', '.join(step.calls)}")
        if self.repeats_from is not None:
            lines.append(f"     and again from step {self.repeats_from + 1}, for ever")
        return "\n".join(lines)


@frozen(kw_only=True)
class Proof:
    """True if the machine is proved or bounded. Only then does it have figures.

    Attributes:
        reason: Why the verdict is not `proved`.
        max_calls, max_backoff_ms, max_time_ms: The most that a run takes with no operator. Each
            has its own worst run. The time is None if some call has no deadline.
        starts_by_waiting: Nothing is called before a person has spoken, so those figures are of
            what follows.
        with_commands: The same for a run that gets up to `max_commands` from an operator.
        endings: The statuses at which a run can end or wait.
        never_fire: The transitions that no run of this configuration takes.
    """

    machine: str
    verdict: Verdict
    reason: str | None = None
    states: int = 0
    max_calls: Mapping[str, int] | None = None
    max_backoff_ms: float | None = None
    max_time_ms: float | None = None
    starts_by_waiting: bool = False
    max_commands: int = 0
    with_commands: Bound | None = None
    endings: Mapping[str, StateKind] | None = None
    never_fire: tuple[str, ...] | None = None
    invariants: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    counterexample: Counterexample | None = None

    def __bool__(self) -> bool:
        return self.verdict in (Verdict.PROVED, Verdict.BOUNDED)
