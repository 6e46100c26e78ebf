"""The one pure step. Running, replay, resume, the prover and Temporal all go through it.

An event goes to the part whose call it answers, or else to the root. That part's chart picks a
transition, whose actions update the context and return effects. Eventless transitions, and then
messages between parts, are taken in order within the same step, so a step is all or nothing in
the log. Nothing here reads a clock or touches the world: the time is an argument.
"""

import operator
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic

from loopchart.engine.allowance import Allowance
from loopchart.engine.context import new_context
from loopchart.engine.effects import NESTED, Call, NewPart, Send
from loopchart.engine.errors import ChartError, EventRefused, LoopchartError
from loopchart.engine.events import Extend, Finished, Start
from loopchart.engine.limits import with_raised_limits
from loopchart.engine.machine import Machine, Nest, Rest, Result_co
from loopchart.engine.outline import EVENTLESS
from loopchart.engine.part import Part
from loopchart.engine.records import MEMO_USAGE, Note, NoteKind, Step
from loopchart.engine.states import StateKind
from loopchart.engine.table import Transition
from loopchart.engine.usage import Usage

MAX_MOVES_PER_PART = 1_000
"""Past this many transitions in one step, for each part, the chart is taken to be circling."""


class Execution(Generic[Result_co]):
    """The whole state of one run.

    A refused event changes nothing. After any other exception the state is not to be trusted.

    Attributes:
        decide, perform: The step runs a machine's own code through these alone: guards and
            validators through the first, actions and hooks through the second. The prover puts
            its own in their place.
        allowance: None in a proof, which must see how a bound is passed.
    """

    def __init__(self, machine: Machine[Result_co], run_id: str) -> None:
        self.decide: Callable[..., Any] = operator.call
        self.perform: Callable[..., Any] = operator.call
        self.allowance: Allowance | None = Allowance()
        self.run_id = run_id
        self.seed: str | None = None
        self.records = self.calls_made = self.now_ms = self.elapsed_ms = 0
        self.pending: dict[int, Call] = {}
        self.memos: dict[str, Any] = {}
        self.coordinates = bool(machine.part_charts)
        self.paused = 0  # how many of the root's own parts wait for a person
        self._messages: deque[tuple[Part, object]] | None = None
        compiled = machine.compiled
        self.root = root = Part(
            None, machine, compiled.table.initial, new_context(machine.context, machine)
        )
        self.parts: dict[str | None, Part] = {None: root}
        for name, chart, context in machine.parts(root.context):
            initial = compiled.part_tables[chart].initial
            self.parts[name] = Part(name, machine, initial, context, name, root)

    @property
    def machine(self) -> Machine[Result_co]:
        return self.root.machine

    @property
    def started(self) -> bool:
        root = self.root
        return self.seed is not None or root.state is not root.machine.compiled.table.initial

    @property
    def awaits_resume(self) -> bool:
        return self.root.awaits_resume

    def rest(self) -> Rest | None:
        """Where the run rests, or None if it has not started or has calls pending."""
        root = self.root
        return root.machine.rest(root.state.name, root.context) if self.is_at_rest() else None

    def result(self) -> Result_co:
        root = self.root
        if not self.is_at_rest():
            why = "has calls pending" if self.pending else "has not been started"
            raise LoopchartError(f"there is no result yet: the run {why}")
        result: Result_co = root.machine.result(root.state.name, root.context)
        return result

    def is_at_rest(self) -> bool:
        root = self.root
        if self.pending or not self.started:
            return False
        if not (root.state.resting or self.paused):
            raise ChartError(
                f"{root.machine.name} is stuck in {root.state.name!r}: the transition into it "
                "called no actor. Return a Call from its action, or declare the state as Pause()"
            )
        return True

    def elapsed_at(self, now_ms: int) -> int:
        """Running time is the time during which some call is pending."""
        if self.pending and now_ms > self.now_ms:
            return self.elapsed_ms + now_ms - self.now_ms
        return self.elapsed_ms

    def advance(self, event: Any, now_ms: int, answers: Call | None = None) -> Step:
        """Take one event, the outcome of the pending call `answers` if one is given."""
        part = self.root if answers is None else answers.part
        ctx = part.context
        before = (ctx.now_ms, ctx.elapsed_ms, ctx.spent, ctx.config, part.elapsed_mark)
        elapsed_ms = self.elapsed_at(now_ms)
        usage = getattr(event, "usage", None)
        if usage is not None and type(usage) is Usage:
            ctx.spent = ctx.spent.plus(usage)
        try:
            transition = _choose(self, part, event, now_ms, elapsed_ms)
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
            self._take(part, transition, event, step)
            if self._messages is not None or self.coordinates:
                self._settle(step)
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
        self,
        kind: NoteKind,
        now_ms: int,
        call: int | None = None,
        part: str | None = None,
        payload: Any = None,
    ) -> Note:
        """Take a record that moves no chart."""
        event = None
        if kind is NoteKind.REPORTED or kind is NoteKind.LATE:
            event = self._observe(self.parts[part], payload, now_ms, late=kind is NoteKind.LATE)
        elif kind is NoteKind.REPEATED and call is not None:
            self.pending[call].repeats += 1
        elif kind is NoteKind.INTERRUPTED and call in self.pending:
            self.pending[call].shutdowns += payload.get("shutdown") is True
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
                pending.stale = True
        else:
            self.elapsed_ms = self.elapsed_at(now_ms)
        self.now_ms = now_ms
        self.records += 1
        return Note(self.records, now_ms, kind, call, part, event, payload)

    def select(self, part: Part, name: str, event: object) -> Transition | None:
        """The first transition on the event `name` whose guards pass. Every choice is made here.

        Replay overrides it, to follow the records of an older version.
        """
        state = part.state
        transition = state.first_enabled(name, part.context, event, self.decide)
        if transition is None and name == "extend" and not state.kind.is_ending:
            return Transition(state, name, state)
        return transition

    def _observe(self, part: Part, event: object, now_ms: int, late: bool) -> str:
        name = _name_of(part, event)
        part.context.now_ms = self.root.context.now_ms = now_ms
        usage = getattr(event, "usage", None)
        if type(usage) is Usage:
            _charge(part, usage)
        if part.nested:
            self.perform(part.machine.observe, part.context, event, None, late)
        self.perform(self.machine.observe, self.root.context, event, part.node, late)
        return name

    def _take(self, part: Part, transition: Transition, event: object, step: Step) -> None:
        """Follow a transition, and then those that need no event. They all get its event."""
        self._follow(part, transition, event, step)
        if part.state.may_move_on:
            done = [transition.raises] if transition.raises else []
            while (following := self._next_automatic(part, event, done)) is not None:
                self._record_move(part, following, step)
                self._follow(part, following, event, step)
                if following.raises:
                    done.append(following.raises)
        if part.nested and part.state.resting:
            self._report_rest(part)

    def _next_automatic(self, part: Part, event: object, done: list[str]) -> Transition | None:
        """An eventless transition goes before the news that a compound state is done."""
        transition = self.select(part, EVENTLESS, event) if part.state.may_move_on else None
        while transition is None and done:
            transition = self.select(part, done.pop(0), event)
        return transition

    def _record_move(self, part: Part, transition: Transition, step: Step) -> None:
        step.moves.append((part.name, transition))
        if len(step.moves) > MAX_MOVES_PER_PART * len(self.parts):
            raise ChartError(f"step {step.number} never settles: it keeps taking `{transition}`")

    def _follow(self, part: Part, transition: Transition, event: object, step: Step) -> None:
        source, target = transition.source, transition.target
        if (part.calls or part.child is not None) and transition.leaves:
            self._leave(part, transition, step)
        if target is not source:
            part.state = target
            if part.parent is not None and not part.nested:
                self.paused += (target.kind is StateKind.PAUSE) - (source.kind is StateKind.PAUSE)
                self.perform(part.machine.entered, part.context, target.name)
        for action, actor in transition.actions:
            effect = self.perform(action, part.context, event)
            if effect is not None:
                self._accept(effect, part, actor, transition.owners.get(action), step)

    def _report_rest(self, child: Part) -> None:
        parent, state = child.parent, child.state.name
        assert parent is not None
        assert parent.nest is not None
        parent.nest.rest = self.perform(child.machine.rest, state, child.context)
        parent.nest.resumable = child.awaits_resume
        parent.nest.state, parent.nest.context = child.state, child.context
        self._post(parent, Finished(self.perform(child.machine.result, state, child.context)))

    def _accept(
        self, effect: Any, part: Part, actor: str | None, owner: str | None, step: Step
    ) -> None:
        kind = type(effect)
        if kind is Call and actor is not None:
            self.calls_made = effect.number = number = self.calls_made + 1
            effect.actor = actor
            effect.spec = part.machine.compiled.actors[actor]
            effect.part, effect.node, effect.owner = part, part.node, owner
            effect.run_id = self.run_id
            effect.asked_at_ms = self.now_ms
            effect.elapsed_ms = self.elapsed_ms
            part.calls.append(effect)
            self.pending[number] = effect
            step.calls.append(effect)
        elif kind is Send:
            self._post(self.parts[effect.part], effect.event)
        elif kind is list or kind is tuple:
            for each in effect:
                self._accept(each, part, actor, owner, step)
        elif kind is NewPart:
            name, table = effect.name, part.machine.compiled.part_tables[effect.chart]
            self.parts[name] = Part(
                name,
                part.machine,
                table.initial,
                effect.context,
                name,
                part,
                False,
                self.elapsed_ms,
            )
        elif kind is Nest and actor == NESTED:
            effect.owner = owner
            self._nest(effect, part)
        else:
            raise ChartError(
                f"an action on the way to {part.state.name!r} returned {effect!r:.80}. An action "
                'returns nothing, or a Call if it is marked with @calls("actor") or `-> Call`'
            )

    def _nest(self, nest: Nest, parent: Part) -> None:
        machine = nest.machine
        if machine.part_charts:
            raise ChartError(f"{machine.name} has parts of its own, so it cannot be nested")
        name = None
        while name is None or name in self.parts:
            parent.children_started += 1
            again = f"#{parent.children_started}" if parent.children_started > 1 else ""
            name = f"{parent.name or ''}/{machine.name}{again}"
        nest.part, parent.nest = name, nest
        initial, context = machine.compiled.table.initial, new_context(machine.context, machine)
        parent.child = self.parts[name] = Part(
            name, machine, initial, context, parent.node, parent, True, self.elapsed_ms
        )
        self._post(parent.child, Start(f"{self.seed}/{name}"))

    def _leave(self, part: Part, transition: Transition, step: Step) -> None:
        """Withdraw the calls and the nested machine that belong to the states being left."""

        def is_left(owner: str | None, is_new: bool) -> bool:
            if owner is not None:
                return owner in transition.leaves
            return not (is_new and transition.is_automatic)  # it goes along to where the step ends

        calls = [call for call in part.calls if is_left(call.owner, call in step.calls)]
        self._withdraw(part, calls, step)
        if transition.is_automatic:  # nobody need hear of a call that was never made
            unmade = [call for call in calls if call in step.calls]
            step.calls = [call for call in step.calls if call not in unmade]
            step.withdrawn = [call for call in step.withdrawn if call not in unmade]
        if (child := part.child) is not None and part.nest is not None:
            is_new = child.state is child.machine.compiled.table.initial
            if is_left(part.nest.owner, is_new):
                self._stop_child(part, step)

    def _withdraw(self, part: Part, calls: Sequence[Call], step: Step) -> None:
        for call in calls:
            del self.pending[call.number]
        step.withdrawn.extend(calls)
        part.calls = [call for call in part.calls if call.number in self.pending]

    def _stop_child(self, part: Part, step: Step) -> None:
        if (child := part.child) is not None and not child.state.resting:
            self._withdraw(child, child.calls, step)
            self._stop_child(child, step)
            part.child = None

    def _post(self, part: Part, event: object) -> None:
        if self._messages is None:
            self._messages = deque()
        self._messages.append((part, event))

    def _settle(self, step: Step) -> None:
        """Take the messages that the step has set off, and then the machine's follow-ups."""
        root, parts = self.root, self.parts
        if self._messages is not None:
            self._deliver(*self._messages.popleft(), step)
        if self.coordinates:
            ctx = root.context
            if not root.state.resting:  # follow-ups are decided on the whole run's time
                ctx.elapsed_ms += self.elapsed_ms - root.elapsed_mark
            ctx.now_ms, root.elapsed_mark = self.now_ms, self.elapsed_ms
            for name, event in self.perform(root.machine.follow_ups, ctx, step.calls):
                self._deliver(parts[name], event, step)

    def _deliver(self, part: Part, event: object, step: Step) -> None:
        """Take one message, and then all that are waiting."""
        while True:
            # A nested machine hears nothing once its parent has moved on.
            if not part.nested or part.parent is None or part.parent.child is part:
                try:
                    transition = _choose(self, part, event, self.now_ms, self.elapsed_ms)
                except EventRefused as refusal:
                    raise ChartError(f"a message within step {step.number}: {refusal}") from None
                self._record_move(part, transition, step)
                self._take(part, transition, event, step)
            if not self._messages:
                self._messages = None
                return
            part, event = self._messages.popleft()


def _choose(
    run: Execution[Any], part: Part, event: Any, now_ms: int, elapsed_ms: int
) -> Transition:
    """Bring the part's time up to date, and select a transition or refuse the event."""
    ctx, state = part.context, part.state
    ctx.now_ms = now_ms
    if elapsed_ms != part.elapsed_mark:
        if not state.resting:
            ctx.elapsed_ms += elapsed_ms - part.elapsed_mark
        part.elapsed_mark = elapsed_ms
    name = part.machine.compiled.event_names.get(type(event)) or _name_of(part, event)
    try:
        if type(event) is Extend:
            ctx.config = with_raised_limits(ctx.config, event.limits)
        if (transition := run.select(part, name, event)) is not None:
            return transition
        where = f"state {state.name!r}" + (f" of {part.name!r}" if part.name else "")
        why = "passes no guard" if name in state.transitions else "is not allowed"
        allowed = ", ".join(state.events) or "nothing, the run is over"
        raise EventRefused(f"event {name!r} {why} in {where}; allowed: {allowed}")
    except EventRefused as refusal:
        refusal.state, refusal.event, refusal.allowed = state.name, name, state.events
        raise


def _name_of(part: Part, event: object) -> str:
    compiled = part.machine.compiled
    if type(event) in compiled.event_names:
        return compiled.event_names[type(event)]
    allowed = [f"{name} ({compiled.event_types[name].__name__})" for name in part.state.events]
    refusal = EventRefused(
        f"{event!r:.80} is not an event of {part.machine.name}; allowed in state "
        f"{part.state.name!r}: {', '.join(allowed) or 'nothing, the run is over'}"
    )
    refusal.state, refusal.allowed = part.state.name, part.state.events
    raise refusal


def _charge(part: Part | None, usage: Usage) -> None:
    while part is not None:
        part.context.spent = part.context.spent.plus(usage)
        part = part.parent
