"""What can happen next to a run, and making it happen as a driver would."""

from collections.abc import Iterator, Sequence
from math import ceil, inf
from typing import Any, NamedTuple

import attrs

from loopchart.engine.clock import Clock
from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.errors import ChartError, describe_error, suggest
from loopchart.engine.events import Cancel, Extend, Resume, Start
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Machine
from loopchart.engine.outcome import Outcome
from loopchart.engine.part import Part
from loopchart.engine.prover.declaration import Declaration, Slow
from loopchart.engine.records import Step
from loopchart.engine.session import Journal, Session

TIMEOUT = object()
"""The outcome of a call that has none by its deadline."""
_RAISED = RuntimeError("any exception")


class Declarations(NamedTuple):
    """A machine's own, and those of the machines that it nests, by node and class."""

    root: Declaration
    nested: dict[tuple[str | None, type], Declaration]


class Input(NamedTuple):
    """A call's outcome, `after_ms` from when it was asked for; or with no call, a command."""

    call: Call | None
    value: object
    after_ms: float = 0

    def __str__(self) -> str:
        call, value = self.call, self.value
        if call is None:
            is_start = type(value) is Start
            return "the run starts" if is_start else f"an operator sends {_brief(value)}"
        who = call.actor if call.node is None else f"{call.actor} of {call.node}"
        if value is TIMEOUT:
            return f"{who} times out"
        if call.actor == SLEEP:
            return f"{who} ends"
        did = f"raises {value!r}" if isinstance(value, Exception) else f"returns {_brief(value)}"
        return f"{who} {did}" + (f" after {self.after_ms:,.0f} ms" if self.after_ms else "")


def _brief(value: object) -> str:
    """Without the fields that have their defaults."""
    kind = type(value)
    if not attrs.has(kind):
        return repr(str(value) if isinstance(value, str) else value)
    given = ((each, getattr(value, each.name)) for each in attrs.fields(kind))
    shown = (f"{each.name}={_brief(held)}" for each, held in given if held != each.default)
    return f"{kind.__name__}({', '.join(shown)})"


def deadline_ms(call: Call) -> float:
    """The longest that a call can take."""
    if call.actor == SLEEP:
        return float(call.args[0])
    timeout_ms, budget_ms = call.timeout_ms, call.budget_ms
    return min(inf if timeout_ms is None else timeout_ms, inf if budget_ms is None else budget_ms)


def declarations_of(machine: Machine[Any]) -> Declarations:
    nested = {(node, type(each)): declaration_of(each) for node, each in machine.nested()}
    return Declarations(declaration_of(machine), nested)


def declaration_of(machine: Machine[Any]) -> Declaration:
    declaration, known = machine.declaration(), machine.blueprint.actors
    if not isinstance(declaration, Declaration):
        raise ChartError(f"{machine.name}.declaration() must return a Declaration")
    for actor in declaration.outcomes.keys() - known.keys():
        raise ChartError(f"{machine.name} has no actor {actor!r}{suggest(actor, known)}")
    return declaration


class _SetClock(Clock):
    def __init__(self, time_ms: int) -> None:
        self.time_ms = time_ms

    def now_ms(self) -> int:
        return self.time_ms


class Simulator:
    """Plays moves through a real session, which makes events of returns, raises and timeouts.

    A move is known by its number: from 0 up among the outcomes, and from -1 down among the
    commands. The same numbers play the same run.
    """

    def __init__(
        self,
        run: Execution[Any],
        declarations: Declarations,
        journal: Journal | None = None,
        start_ms: int = 0,
    ) -> None:
        self.run = run
        self._declarations = declarations
        self._start_ms = start_ms
        self._clock = _SetClock(start_ms)
        self.session = Session(run, self._clock, journal)

    def move(self, number: int) -> Input:
        return self.outcomes()[number] if number >= 0 else self.commands()[~number]

    def outcomes(self) -> list[Input]:
        """Of every pending call, since any of them can end first."""
        run = self.run
        if not run.started:
            return [Input(None, Start(run.run_id))]
        own = [part for part in run.parts.values() if not part.nested]
        return [move for part in own for call in _calls(part) for move in self._outcomes(call)]

    def commands(self) -> list[Input]:
        root, declared = self.run.root, self._declarations.root.commands
        if callable(declared):
            declared = declared(root.context, root.state.name)
        return [Input(None, each) for each in (_usual(root) if declared is None else declared)]

    def take(self, move: Input) -> Step:
        call, value, after_ms = move
        session = self.session
        session.unusable = None  # a search puts the run back after a step that broke
        due_ms = self._start_ms if call is None else call.asked_at_ms + ceil(after_ms)
        self._clock.time_ms = max(self.run.now_ms, due_ms)
        if call is None:
            return session.take(value)
        if value is TIMEOUT:
            step = session.settle(Outcome.timed_out(call))
        elif isinstance(value, Exception):
            step = session.settle(Outcome(call, error=value))
        else:
            step = session.settle(Outcome(call, value))
        assert step is not None
        return step

    def _outcomes(self, call: Call) -> list[Input]:
        part, spec, longest_ms = call.part, call.spec, deadline_ms(call)
        declared = self._declaration(part).outcomes.get(call.actor)
        if declared is None:
            declared = [Slow(longest_ms)] if call.actor == SLEEP else _obvious(call)
        elif callable(declared):
            try:
                declared = declared(part.context, call)
            except Exception as error:
                why = describe_error(error)
                raise ChartError(f"the outcomes of {call.actor} raised {why}") from error
        moves = [
            Input(call, each.outcome, each.ms) if type(each) is Slow else Input(call, each)
            for each in declared
        ]
        if not moves:
            raise missing_outcome(part.machine, call.actor, spec.returns[0])
        if spec.raised is not None:
            moves.append(Input(call, _RAISED))
        if longest_ms < inf and (spec.timed_out or spec.raised):
            moves.append(Input(call, TIMEOUT, longest_ms))
        return moves

    def _declaration(self, part: Part) -> Declaration:
        if not part.nested:
            return self._declarations.root
        if (found := self._declarations.nested.get((part.node, type(part.machine)))) is None:
            raise ChartError(f"{part.machine.name} is nested, so `nested()` must list it")
        return found


def missing_outcome(machine: Machine[Any], actor: str, kind: type) -> ChartError:
    return ChartError(
        f"{machine.name} does not say how {actor!r} can return {kind.__name__}. Give one of each "
        f"kind that decisions tell apart, in `def declaration(self): return "
        f"Declaration(outcomes={{{actor!r}: [{kind.__name__}(...)]}})`"
    )


def _obvious(call: Call) -> Sequence[object]:
    """Events with no fields need no examples."""
    for kind in call.spec.returns:
        if attrs.fields(kind):
            raise missing_outcome(call.part.machine, call.actor, kind)
    return [kind() for kind in call.spec.returns]


def _calls(part: Part) -> tuple[Call, ...]:
    return part.calls if part.child is None else part.calls + _calls(part.child)


def _usual(root: Part) -> Iterator[object]:
    events = root.state.transitions
    if "cancel" in events:
        yield Cancel()
    if "resume" in events:
        yield Resume()
    if "extend" in events or root.awaits_resume:
        for name in root.machine.limits:
            if (limit := getattr(root.machine, name)) is not None:
                yield Extend({name: limit + 1})
