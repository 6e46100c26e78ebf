"""Where the real step meets the interpreter: it runs a machine's own code through these."""

from collections.abc import Iterator
from math import inf
from types import GeneratorType
from typing import Any

from loopchart.engine.effects import Call
from loopchart.engine.events import Start
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Machine
from loopchart.engine.prover.abstraction import Abstraction
from loopchart.engine.prover.calls import CallInterpreter
from loopchart.engine.prover.declaration import Invariant
from loopchart.engine.prover.domains import (
    Exactly,
    assembled,
    cases_of,
    class_of,
    fields_of,
    range_of,
)
from loopchart.engine.prover.nested import NestedLoops
from loopchart.engine.prover.objects import contents
from loopchart.engine.prover.purity import acts_unseen
from loopchart.engine.prover.stand_ins import (
    Origin,
    Overfilled,
    Refine,
    Source,
    Unknown,
    Unsupported,
    names_of,
    settled,
)
from loopchart.engine.records import Step

_NOW = Origin(Source.CONTEXT, "now_ms", (None, "now_ms"))
_STEP_NUMBER = Origin(Source.OUTSIDE, "the step's number")
_HIDDEN = Origin(Source.UNTRACKED, "what an invariant was not given")


class Rules:
    """Takes the place of a run's `decide` and `perform`."""

    def __init__(
        self,
        run: Execution[Any],
        interpreter: CallInterpreter,
        abstraction: Abstraction,
        loops: NestedLoops | None,
    ) -> None:
        self._run, self.interpreter, self._oracle = run, interpreter, interpreter.oracle
        self._abstraction, self._loops = abstraction, loops
        self._event: tuple[object, object] = (None, None)
        run.decide = lambda rule, *args: self.decide(rule, *args)
        run.perform = lambda rule, *args: self.perform(rule, *args)

    def advance(self, event: Any, call: Call | None) -> Step:
        """The real step, at an unknown time."""
        self._event = blank, event = self._blank_and(event)
        now_ms: Any = self._oracle.unknown(_NOW, (int,), 0, inf)
        number: Any = self._oracle.unknown(_STEP_NUMBER, (int,))
        step = self._run.advance(blank, now_ms, call)
        step.payload, step.number = event, number
        for each in step.calls:
            each.elapsed_ms = self._run.root.context.elapsed_ms
        return step

    def apply(self, rule: Any, *args: Any, joins: bool = False) -> Any:
        try:
            return self.interpreter.run(rule, args, joins)
        except Unsupported as why:
            if isinstance(why, Overfilled):
                self._abstraction.give_up(why.collection)
            raise Unsupported(f"`{getattr(rule, '__name__', rule)}` {why}") from None

    def recall(self, rule: Any, step: Step, ctx: Any, memory: Any) -> Any:
        """An invariant is tried without its memory first, since most steps leave that alone."""
        if type(memory) is not Unknown:
            return self.apply(rule, step, ctx, memory)
        try:
            result = self.apply(rule, step, ctx, hidden := self._oracle.unknown(_HIDDEN))
            if result is hidden or Unknown not in map(type, contents([result])):
                return memory if result is hidden else result
        except Refine as more:
            if _HIDDEN not in more.origins:
                raise
        return self.apply(rule, step, ctx, settled(memory))

    def rules_out(self, assumption: Invariant, event: object) -> bool:
        """Whether it does so by the event alone, which saves taking the step."""
        hidden = self._oracle.unknown(_HIDDEN)
        step = assembled(Step, dict.fromkeys(fields_of(Step) or (), hidden) | {"payload": event})
        try:
            return self.apply(assumption.holds, step, hidden, None) is False
        except Refine:
            return False

    def _with_stand_in(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The step itself was given a blank of the event's class, having no use for its fields."""
        blank, event = self._event
        if args[-1] is blank:
            return (*args[:-1], event)
        return (*args[:-1], self.stand_in(Start)) if type(args[-1]) is Start else args

    def decide(self, rule: Any, *args: Any) -> Any:
        try:
            return bool(self.apply(rule, *self._with_stand_in(args)))
        except Unsupported as why:
            return bool(self._oracle.unknown(Origin(Source.OUTSIDE, f"a guard ({why})")))

    def perform(self, rule: Any, *args: Any) -> Any:
        owner = getattr(rule, "__self__", None)
        if self._loops and isinstance(owner, Machine) and rule.__name__ in ("rest", "result"):
            return self._loops.rest() if rule.__name__ == "rest" else self._loops.anything()
        effect = self.apply(rule, *self._with_stand_in(args), joins=True)
        if type(effect) is Unknown:
            self._oracle.decides(effect)
            raise Unsupported(
                f"what `{rule.__name__}` returns depends on {names_of(effect.depends_on)}"
            )
        return self._resumed(effect) if type(effect) is GeneratorType else effect

    def _resumed(self, messages: Iterator[Any]) -> Iterator[Any]:
        while (message := self.interpreter.run(next, (messages, None), True)) is not None:
            yield message

    def stand_in(self, kind: Any) -> Any:
        """For any value of a class."""
        if (fields := fields_of(kind)) is None or acts_unseen(kind):
            name = {BaseException: "the exception", object: "the value"}.get(
                kind, f"the {kind.__name__}"
            )
            return self._oracle.unknown(Origin(Source.INPUT, name), cases_of(kind))
        unknown = self._oracle.unknown
        values = {
            name: unknown(
                Origin(Source.INPUT, f"{kind.__name__}.{name}", name), cases, *range_of(kind, name)
            )
            for name, cases in fields.items()
        }
        return assembled(kind, values)

    def _blank_and(self, event: Any) -> tuple[object, object]:
        if type(event) is Unknown:
            self._oracle.decides(event)
            if type(event := self._oracle.forced(event)) is not Unknown:
                return event, event
            kind, *others = event.found_cases
            if others or type(kind) is Exactly or kind is object or not isinstance(kind, type):
                raise Unsupported(
                    f"which event is made of {names_of(event.depends_on)} is not known"
                )
            return (assembled(kind, {}) if fields_of(kind) else class_of(kind).__new__(kind)), event
        kind = type(event)
        if kind is Start:
            return Start("proof"), event
        has_usage = hasattr(kind, "usage") or "usage" in (fields_of(kind) or ())
        return (assembled(kind, {}) if has_usage else event), event
