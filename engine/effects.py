"""What an action can ask for by returning it: a call, a message, or a nested machine."""

from collections.abc import Callable
from datetime import timedelta
from inspect import isfunction
from typing import Any, TypeVar

from attrs import define, frozen

from loopchart.engine.annotations import RETURN, annotated_classes, parameter_names
from loopchart.engine.events import Woke

F = TypeVar("F", bound=Callable[..., Any])

SLEEP = "sleep"
"""The actor that every machine has: `Call(milliseconds)`, answered by `Woke`."""
NESTED = "nested loop"
"""What an action that returns a `Nest` declares that it calls."""


def calls(actor: str) -> Callable[[F], F]:
    """Name the actor that an action's `Call` goes to, if it is not named like the action."""

    def mark(action: F) -> F:
        action.calls = actor  # type: ignore[attr-defined]
        return action

    return mark


@frozen(kw_only=True)
class Actor:
    """How the things that an actor can do become events.

    Args:
        returns: The event classes that it can return. By default, those that the chart
            takes while it waits for this actor.
        wrap: Makes an event of any other return value. Without it, or if it raises, that value
            counts as an exception from the actor.
        raised: Makes an event of an exception. Without it, an exception interrupts the run.
        timed_out: Makes the event for a missed deadline. Without it, that is a `TimeoutError`.
        method: The method to call when the host injects an object that has it.
        takes_signal: Whether the call's `CancelToken` is passed as one more argument.
        is_check: Whether it only checks finished work, and so is called on a graph's spent budget.
    """

    returns: tuple[type, ...] = ()
    wrap: Callable[[Any], object] | None = None
    raised: Callable[[BaseException], object] | None = None
    timed_out: Callable[[], object] | None = None
    method: str | None = None
    takes_signal: bool = False
    is_check: bool = False


SLEEPER = Actor(returns=(Woke,), wrap=lambda _returned: Woke())


class Call:
    """A request to call an actor with `args`.

    The call of an enter action belongs to that action's state, and any other to the state in
    which its step ends. Leaving that state before the call is answered withdraws it.

    Args:
        timeout_ms: How long each try may take.
        budget_ms: How much running time all tries may take together, across resumes.
    """

    # The step fills these in when it takes the call from an action.
    actor: str
    number: int
    run_id: str
    spec: Actor
    node: str | None  # the graph node that the call is made for, if any
    part: Any  # the `Part` that asked, which in turn holds its calls
    owner: str | None  # the state whose enter action asked
    asked_at_ms: int
    elapsed_ms: int
    unloggable_outcomes = 0
    shutdowns = 0  # the interruptions that were the host's own wish, and use up no repeat
    deferred = False  # the last process to hold the run never started it

    def __init__(
        self, *args: Any, timeout_ms: float | None = None, budget_ms: float | None = None
    ) -> None:
        if timeout_ms is not None or budget_ms is not None:
            _require_milliseconds(timeout_ms, budget_ms)
        self.args = args
        self.timeout_ms = timeout_ms
        self.budget_ms = budget_ms
        self.answered = False
        self.stale = False  # asked for before the run was last resumed
        self.repeats = 0

    @property
    def id(self) -> str:
        """Unique to this call and the same after a resume, so it serves as an idempotency key."""
        return f"{self.run_id}-{self.number}"

    def __repr__(self) -> str:
        return f"<Call {getattr(self, 'actor', '')}{self.args!r:.200}>"


def _require_milliseconds(*limits: Any) -> None:
    for limit in limits:
        if isinstance(limit, str | timedelta):
            raise TypeError(f"a call's time limit is a number of milliseconds, not {limit!r:.80}")


def actor_of(action: Any) -> str | None:
    """The actor that `calls` names or, for an action annotated `-> Call`, its namesake."""
    if isinstance(marked := getattr(action, "calls", None), str):
        return marked
    is_rule = isfunction(action) and len(parameter_names(action)) == 2
    return (
        action.__name__
        if is_rule and Call in annotated_classes(action, RETURN, deep=True)
        else None
    )


@define
class Send:
    """An event for another part of the run (None is the root), taken later in the same step."""

    part: str | None
    event: object


@define
class NewPart:
    """One more of a machine's `parts`, from now on. Its spend counts toward the part that asked."""

    name: str
    chart: str
    context: Any
