"""The one pure step. Running, replay, resume, the prover and Temporal all go through it.

An event goes to the part whose call it answers, or else to the root. That part's chart picks a
transition, and all that follows from it is taken within the same step, so a step is all or nothing
in the log. Nothing here reads a clock or touches the world: the time is an argument.
"""

from typing import Any

from loopchart.engine.allowance import Allowance
from loopchart.engine.effects import Call
from loopchart.engine.errors import ChartError, EventRefused, UnloggableValue
from loopchart.engine.events import Extend, Start
from loopchart.engine.machine import Machine, Result_co
from loopchart.engine.macrostep import choose, event_name, follow, settle
from loopchart.engine.part import Part
from loopchart.engine.records import MEMO_USAGE, Note, NoteKind, Step
from loopchart.engine.run_state import RunState
from loopchart.engine.usage import Usage


class Execution(RunState[Result_co]):
    """One run, which takes steps and notes.

    A refused event changes nothing. After any other exception the state is not to be trusted.

    Attributes:
        allowance: None in a proof, which must see how a bound is passed.
    """

    def __init__(self, machine: Machine[Result_co], run_id: str) -> None:
        super().__init__(machine, run_id)
        self.allowance: Allowance | None = Allowance()

    def advance(self, event: Any, now_ms: int, answers: Call | None = None) -> Step:
        """Take one event, the outcome of the pending call `answers` if one is given."""
        part = self.root if answers is None else answers.part
        ctx = part.context
        before = (ctx.now_ms, ctx.elapsed_ms, ctx.spent, ctx.config, part.elapsed_mark)
        elapsed_ms = self.elapsed_at(now_ms)
        usage = getattr(event, "usage", None)
        if type(usage) is Usage:
            ctx.spent = ctx.spent.plus(usage)
        try:
            transition = choose(self, part, event, now_ms, elapsed_ms)
        except EventRefused:
            ctx.now_ms, ctx.elapsed_ms, ctx.spent, ctx.config, part.elapsed_mark = before
            raise
        self.now_ms = now_ms
        self.elapsed_ms = elapsed_ms
        self.records += 1
        if part.parent is not None and type(usage) is Usage:
            _charge(part.parent, usage)
        if answers is not None:
            answers.answered = True
            del self.pending[answers.number]
            part.calls.remove(answers)
        elif type(event) is Start:
            self.seed = event.seed
        elif type(event) is Extend:
            part.machine = ctx.config
        step = Step(self.records, now_ms, event, answers, part.name, transition, [])
        try:
            follow(self, part, transition, event, step)
            if self.messages or self.coordinates:
                settle(self, step)
        except EventRefused as refusal:
            raise ChartError(
                f"an action of `{transition}` refused its event ({refusal}), but the state has "
                "moved by then. Refuse it in the transition's `validators`"
            ) from refusal
        if self.allowance is not None:
            if answers is None:
                self.allowance.renew(self.machine)
            self.allowance.spend(step.calls, self.pending)
        return step

    def note(
        self, kind: NoteKind, now_ms: int, call: int | None, part: str | None, payload: Any
    ) -> Note:
        """Take a record that moves no chart."""
        event = None
        if kind is NoteKind.REPORTED or kind is NoteKind.LATE:
            event = self._observe(self.parts[part], payload, now_ms, late=kind is NoteKind.LATE)
        elif kind is NoteKind.REPEATED and call is not None:
            self.pending[call].repeats += 1
        elif kind is NoteKind.INTERRUPTED and call in self.pending:
            self.pending[call].shutdowns += payload.get("shutdown") is True
            was_unloggable = payload["error"].startswith(UnloggableValue.__name__)
            self.pending[call].unloggable_outcomes += was_unloggable
        elif kind is NoteKind.DEFERRED and call in self.pending:
            self.pending[call].deferred = True
        elif kind is NoteKind.MEMO:
            for key, value in payload.items():
                if key == MEMO_USAGE:
                    self._observe(self.parts[part], Usage(**value), now_ms, late=False)
                elif value is None:
                    self.memos.pop(key, None)
                else:
                    self.memos[key] = value
        if kind is NoteKind.RESUMED:
            for pending in self.pending.values():
                pending.stale, pending.deferred = not pending.deferred, False
        else:
            self.elapsed_ms = self.elapsed_at(now_ms)
        self.now_ms = now_ms
        self.records += 1
        return Note(self.records, now_ms, kind, call, part, event, payload)

    def _observe(self, part: Part, event: object, now_ms: int, late: bool) -> str:
        name = event_name(part, event)
        part.context.now_ms = self.root.context.now_ms = now_ms
        usage = getattr(event, "usage", None)
        if type(usage) is Usage:
            _charge(part, usage)
        if part.nested:
            self.perform(part.machine.observe, part.context, event, None, late)
        self.perform(self.machine.observe, self.root.context, event, part.node, late)
        return name


def _charge(part: Part | None, usage: Usage) -> None:
    while part is not None:
        part.context.spent = part.context.spent.plus(usage)
        part = part.parent
