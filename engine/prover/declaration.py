"""What a machine tells the prover: what can happen, what decides, and what must stay true."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from loopchart.engine.effects import Call
from loopchart.engine.records import Step

Outcomes = Sequence[object] | Callable[[Any, Call], Sequence[object]]


class Slow(NamedTuple):
    """An outcome that takes `ms` on the run's clock, which in a test is a `VirtualClock`."""

    ms: float
    outcome: Any = None


class Bound(NamedTuple):
    """The most that a run can take. A `time_ms` of None means that some call has no deadline."""

    calls: Mapping[str, int]
    backoff_ms: float = 0
    time_ms: float | None = None


class Invariant(NamedTuple):
    """Something that must be true of every step.

    Both functions take `(step, ctx, memory)`: the step, the root's context after it, and what the
    invariant remembered before it. With a memory of its own, it need not trust the chart's.

    Attributes:
        remember: Gives the memory for the next step. It is hashable, and part of the state.
    """

    name: str
    holds: Callable[[Step, Any, Any], object]
    remember: Callable[[Step, Any, Any], Hashable] | None = None
    initially: Hashable = None


def at_most(limit: str, *, calls_to: str) -> Invariant:
    """An actor is never called more often than the configuration's field `limit` says."""

    def count(step: Step, ctx: Any, made: int) -> int:
        return made + [call.actor for call in step.calls].count(calls_to)

    def holds(step: Step, ctx: Any, made: int) -> object:
        return count(step, ctx, made) <= getattr(ctx.config, limit)

    return Invariant(f"{calls_to} is called at most {limit} times", holds, count, 0)


class Declaration(NamedTuple):
    """What the prover cannot work out from the chart. Most machines need none of it.

    Attributes:
        outcomes: By actor, values to try first in a counterexample. No proof rests on them.
        reads: By class, fields that decide. The prover finds them, and is quicker if it is told.
        invariants: Checked at every step.
        promises: By name, tests of the result wherever a run comes to rest.
        commands: What an operator may send, or a function of `(ctx, state)` that gives that. A
            class stands for all its events. By default: `Cancel`, `Resume`, the events that the
            chart takes at rest, and at rest an `Extend` of each limit by one.
        max_commands: How many commands are tried in one run.
        labels: Fields of the configuration that decide nothing, such as its prompt. Nested loops
            that differ only in these share one proof.
        time_budget_ms: No call or wait can end later than this. It is checked at each one.
        explore_up_to: Past this many states, answer with `Machine.bound` instead.
        assumptions: Whatever else a reader of the proof should know. A step of which an
            `Invariant` here is not true is taken never to happen.
        ignores: By class, fields that are taken to hold any value at every step. That leaves
            fewer states, and can never make a proof false.
        forgets: By class, fields that are unlikely to decide once their part has ended, so that
            runs which ended it in different ways can share a state. One that does is kept.
        opaque: Functions that change nothing, and are taken to return any value of their
            annotation. That leaves fewer ways through a step.
    """

    outcomes: Mapping[str, Outcomes] = {}
    reads: Mapping[type, Collection[str]] = {}
    invariants: Sequence[Invariant] = ()
    promises: Mapping[str, Callable[[Any], object]] = {}
    commands: Sequence[object] | Callable[[Any, str], Sequence[object]] | None = None
    max_commands: int = 2
    labels: Collection[str] = ()
    time_budget_ms: float | None = None
    explore_up_to: int | None = None
    assumptions: Sequence[str | Invariant] = ()
    ignores: Mapping[type, Collection[str]] = {}
    forgets: Mapping[type, Collection[str]] = {}
    opaque: Collection[Callable[..., object]] = ()
