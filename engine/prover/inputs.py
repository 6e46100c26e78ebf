"""What can happen next to a run, and making it happen to a real one."""

from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from enum import Enum, auto
from math import ceil, inf
from typing import Any, NamedTuple, TypeVar

from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.events import COMMON_EVENTS, Cancel, Extend, Resume, Start, Woke
from loopchart.engine.execution import Execution
from loopchart.engine.part import Part
from loopchart.engine.prover.domains import fields_of
from loopchart.engine.records import Step

Run = TypeVar("Run", bound=Execution[Any])


class InputKind(Enum):
    COMMAND = auto()  # or the start
    RETURN = auto()
    WRAPPED = auto()  # a value of which `Actor.wrap` makes the event
    EXCEPTION = auto()
    TIMEOUT = auto()
    REPORT = auto()
    LOOP = auto()  # any step of a nested loop that is not explored


class Input(NamedTuple):
    """Something that happens to a run.

    Attributes:
        call: The position among `pending_calls` of the call that it ends.
        after_ms: From when that call was asked for.
    """

    kind: InputKind
    call: int | None = None
    value: Any = None
    after_ms: float = 0


def live_parts(run: Execution[Any]) -> Iterator[Part]:
    """Those that can still take an event, in an order that is the same in every run."""
    for own in run.parts.values():
        part: Part | None = None if own.nested else own
        while part is not None:
            yield part
            part = part.child


def pending_calls(run: Execution[Any]) -> list[Call]:
    return [call for part in live_parts(run) for call in part.calls]


def has_deadline(call: Call) -> bool:
    return call.timeout_ms is not None or call.budget_ms is not None


def deadline_ms(call: Call, lower: Callable[[Any, Any], Any] = min) -> Any:
    """The longest that a call can take."""
    if call.actor == SLEEP:
        return call.args[0]
    limits = [each for each in (call.timeout_ms, call.budget_ms) if each is not None]
    return lower(*limits) if len(limits) == 2 else limits[0] if limits else inf


def outcomes(run: Execution[Any], with_reports: bool, skips_loops: bool) -> Iterator[Input]:
    """Each has the class of its value. Any pending call can end first."""
    if not run.started:
        yield Input(InputKind.COMMAND, None, Start)
    for at, call in enumerate(pending_calls(run)):
        spec = call.spec
        if with_reports:
            yield Input(InputKind.REPORT, at, object)
        if skips_loops and call.part.nested:
            yield Input(InputKind.LOOP, at, Woke())
            continue
        yield from (Input(InputKind.RETURN, at, kind) for kind in spec.returns)
        if call.actor != SLEEP and spec.wrap is not None and spec.wrap not in spec.returns:
            yield Input(InputKind.WRAPPED, at, object)
        if spec.raised is not None:
            yield Input(InputKind.EXCEPTION, at, BaseException)
        if has_deadline(call) and (spec.timed_out or spec.raised):
            yield Input(InputKind.TIMEOUT, at)


def usual_commands(root: Part) -> Iterator[object]:
    """A class stands for every event of that class."""
    events, definition = root.state.events, root.machine.compiled
    if "cancel" in events:
        yield Cancel()
    if "resume" in events:
        yield Resume()
    if "extend" in events or root.awaits_resume:
        for name in root.machine.limits:
            if (limit := getattr(root.machine, name)) is not None:
                yield Extend({name: limit + 1})
    at_rest = {
        name for each in definition.table.states.values() if each.resting for name in each.events
    }
    own = (name for name in events if name in at_rest and name not in COMMON_EVENTS)
    yield from (definition.event_types[name] for name in own)


def event_of(happening: Input, call: Call | None, apply: Callable[..., Any]) -> Any:
    """As a driver makes it. `apply` calls the actor's own functions."""
    cause, _, value, _ = happening
    if call is None or cause in (InputKind.RETURN, InputKind.LOOP):
        return value
    spec = call.spec
    if cause is InputKind.WRAPPED:
        return apply(spec.wrap, value)
    if cause is InputKind.TIMEOUT and spec.timed_out is not None:
        return apply(spec.timed_out)
    return apply(
        spec.raised, TimeoutError("no outcome before the deadline") if value is None else value
    )


def unbounded(run: Run) -> Run:
    """It may pass its machine's bound, so as to show how."""
    run.allowance = None
    return run


def put_at(run: Execution[Any], part: Part) -> None:
    """Has a new run stand where a loop of another run does."""
    root, config = run.root, part.context.config
    root.state, root.context = part.state, deepcopy(part.context, {id(config): config})
    for call in map(copy, part.calls):
        call.part, run.pending[call.number], run.calls_made = root, call, call.number
        root.calls.append(call)


class Simulator:
    """Gives real inputs to a real run, with no actor and no clock.

    Args:
        advance: Takes the step, in place of `run.advance`.
    """

    def __init__(
        self, run: Execution[Any], start_ms: int = 0, advance: Callable[..., Step] | None = None
    ) -> None:
        self.run = run
        self._start_ms = start_ms
        self._advance = advance or run.advance

    def call_of(self, happening: Input) -> Call | None:
        return None if happening.call is None else pending_calls(self.run)[happening.call]

    def take(self, happening: Input) -> Step:
        call = self.call_of(happening)
        due_ms = self._start_ms if call is None else call.asked_at_ms + ceil(happening.after_ms)
        event = event_of(happening, call, lambda function, *args: function(*args))
        if type(event) is Start:
            event = Start(self.run.run_id)
        return self._advance(event, max(self.run.now_ms, due_ms), call)

    def in_words(self, happening: Input) -> str:
        cause, _, value, after_ms = happening
        if (call := self.call_of(happening)) is None:
            return (
                "the run starts" if type(value) is Start else f"an operator sends {_brief(value)}"
            )
        who = call.actor if call.node is None else f"{call.actor} of {call.node}"
        if cause is InputKind.TIMEOUT:
            return f"{who} times out"
        if call.actor == SLEEP:
            return f"{who} ends"
        did = f"raises {value!r}" if cause is InputKind.EXCEPTION else f"returns {_brief(value)}"
        return f"{who} {did}" + (f" after {after_ms:,.0f} ms" if after_ms else "")


def _brief(value: Any) -> str:
    """Without the fields that have their defaults."""
    kind = type(value)
    if not hasattr(kind, "__attrs_attrs__") or fields_of(kind) is None:
        return repr(str(value) if isinstance(value, str) else value)
    given = ((each, getattr(value, each.name)) for each in kind.__attrs_attrs__)
    shown = (f"{each.name}={_brief(held)}" for each, held in given if held != each.default)
    return f"{kind.__name__}({', '.join(shown)})"
