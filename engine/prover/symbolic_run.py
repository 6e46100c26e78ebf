"""One run that holds stand-ins, and every path of the real step from one of its states."""

from collections.abc import Hashable, Iterator
from math import inf
from types import GeneratorType
from typing import Any, NamedTuple

from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.errors import EventRefused
from loopchart.engine.events import Start
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Machine
from loopchart.engine.prover import checks, inputs
from loopchart.engine.prover.abstraction import Abstraction, Update
from loopchart.engine.prover.calls import CallInterpreter
from loopchart.engine.prover.declaration import Declaration, Invariant
from loopchart.engine.prover.domains import (
    Exactly,
    assembled,
    cases_of,
    class_of,
    fields_of,
    range_of,
)
from loopchart.engine.prover.inputs import Input, InputKind, deadline_ms, pending_calls
from loopchart.engine.prover.oracle import Oracle
from loopchart.engine.prover.purity import acts_unseen
from loopchart.engine.prover.snapshot import Snapshot, Snapshotter
from loopchart.engine.prover.space import Cost, Path
from loopchart.engine.prover.stand_ins import (
    Origin,
    Overfilled,
    Refine,
    Source,
    Unknown,
    Unsupported,
    names_of,
    refuse,
)
from loopchart.engine.records import Step
from loopchart.engine.states import StateKind
from loopchart.engine.table import State

_STEP_NUMBER = Origin(Source.OUTSIDE, "the step's number")


class AbstractState(NamedTuple):
    """A shape: what some states share, which differ only in their counts.

    Attributes:
        least_ms: The least running time so far, and then what each pending call adds to it if it
            lasts until its deadline. All are 0 unless the search keeps time.
    """

    snapshot: Snapshot
    memory: list[Any]
    least_ms: tuple[float, ...]
    rests_in: State | None
    is_final: bool


class Successor(NamedTuple):
    """Where a path leads; or else, with a `fault`, why it leads nowhere."""

    path: Path
    shape: int = 0
    updates: tuple[Update, ...] = ()
    cost: Cost = ()
    fault: BaseException | None = None


class _Timeless(Execution[Any]):
    """Its contexts hold unknown times, to which nothing need be added."""

    def elapsed_at(self, now_ms: int) -> int:
        return 0


class SymbolicRun:
    """It is put back into a shape for each path.

    Args:
        tracked: The fields and branches that are known to decide.
        keeps_time: Whether a state holds the least running time, for a loop that only time ends.

    Attributes:
        latest_deadline_ms: The running time by which every call has ended.
    """

    def __init__(
        self,
        machine: Machine[Any],
        declarations: list[Declaration],
        actors: tuple[str, ...],
        tracked: set[Any],
        keeps_time: bool,
    ) -> None:
        self.oracle = oracle = Oracle()
        machines = [machine, *(inner for _, inner in machine.nested())]
        packages = {type(each).__module__.partition(".")[0] for each in machines}
        self.interpreter = CallInterpreter(oracle, tracked, frozenset({"loopchart", *packages}))
        self.interpreter.keep_out("ctx.config", machine)
        self._declaration, self._actors, self._keeps_time = declarations[0], actors, keeps_time
        self._assumed = [e for d in declarations for e in d.assumptions if type(e) is Invariant]
        self._machine, self._tracked = machine, tracked
        self._rested: set[State | None] = set()
        self._run = run = inputs.unbounded(machine, _Timeless)
        run.decide = lambda rule, *args: self._decide(rule, *args)
        run.perform = lambda rule, *args: self._perform(rule, *args)
        ignored = {kind: names for each in declarations for kind, names in each.ignores.items()}
        self.abstraction = Abstraction(run, oracle, tracked, ignored)
        self._snapshots = Snapshotter()
        memory = [each.initially for each in self._declaration.invariants]
        self.shapes = [AbstractState(self._snapshots.take(run), memory, (0,), None, False)]
        self._numbers: dict[Hashable, int] = {}
        self._event: tuple[object, object] = (None, None)
        self._observes = any(type(each).observe is not Machine.observe for each in machines)
        self.latest_deadline_ms = 0.0

    # The seam

    def _apply(self, rule: Any, *args: Any, joins: bool = False) -> Any:
        try:
            return self.interpreter.run(rule, args, joins)
        except Unsupported as why:
            if isinstance(why, Overfilled):
                self.abstraction.give_up(why.collection)
            raise Unsupported(f"`{getattr(rule, '__name__', rule)}` {why}") from None

    def _with_stand_in(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The step itself was given a blank of the event's class, having no use for its fields."""
        blank, event = self._event
        if args[-1] is blank:
            return (*args[:-1], event)
        return (*args[:-1], self._stand_in(Start)) if type(args[-1]) is Start else args

    def _decide(self, rule: Any, *args: Any) -> Any:
        try:
            return bool(self._apply(rule, *self._with_stand_in(args)))
        except Unsupported as why:
            return bool(self.oracle.unknown(Origin(Source.OUTSIDE, f"a guard ({why})")))

    def _perform(self, rule: Any, *args: Any) -> Any:
        effect = self._apply(rule, *self._with_stand_in(args), joins=True)
        if type(effect) is Unknown:
            self.oracle.decides(effect)
            raise Unsupported(
                f"what `{rule.__name__}` returns depends on {names_of(effect.depends_on)}"
            )
        return self._resumed(effect) if type(effect) is GeneratorType else effect

    def _resumed(self, messages: Iterator[Any]) -> Iterator[Any]:
        while (message := self.interpreter.run(next, (messages, None), True)) is not None:
            yield message

    def _stand_in(self, kind: Any) -> Any:
        """For any value of a class."""
        if (fields := fields_of(kind)) is None or acts_unseen(kind):
            name = {BaseException: "the exception", object: "the value"}.get(
                kind, f"the {kind.__name__}"
            )
            return self.oracle.unknown(Origin(Source.INPUT, name), cases_of(kind))
        unknown = self.oracle.unknown
        values = {
            name: unknown(
                Origin(Source.INPUT, f"{kind.__name__}.{name}", name), cases, *range_of(kind, name)
            )
            for name, cases in fields.items()
        }
        return assembled(kind, values)

    # Paths

    def _each_path(self, shape: AbstractState) -> Iterator[None]:
        for _ in self.oracle.paths():
            shape.snapshot.restore()
            yield

    def outcomes(self, number: int, by_operator: bool) -> Iterator[Successor]:
        """The oracle's counts say which of the shape's states they are for."""
        shape, oracle, listed = self.shapes[number], self.oracle, None
        for _ in self._each_path(shape):
            happening = Input(InputKind.COMMAND)
            taken: list[Any] = []
            try:
                choices = listed or self._inputs(by_operator)
                if not choices:
                    continue
                listed = None if oracle.answers else choices
                happening = choices[oracle.choose(len(choices))]
                if isinstance(happening.value, type):
                    happening = happening._replace(value=self._stand_in(happening.value))
                arrival = self._take(happening, shape, taken)
            except (Exception, Unsupported) as fault:
                if not (by_operator and isinstance(fault, EventRefused)):
                    yield Successor(Path(happening, oracle.answers, taken), fault=fault)
            else:
                if arrival is not None:
                    yield Successor(Path(happening, oracle.answers, taken), *arrival)

    def _inputs(self, by_operator: bool) -> list[Input]:
        run, declared = self._run, self._declaration.commands
        if not by_operator:
            reports = range(len(run.pending) * self._observes)
            return [*inputs.outcomes(run), *(Input(InputKind.REPORT, at, object) for at in reports)]
        if callable(declared):
            declared = self._apply(declared, run.root.context, run.root.state.name)
        commands = inputs.usual_commands(run.root) if declared is None else declared
        return [Input(InputKind.COMMAND, None, each) for each in commands]

    def _take(
        self, happening: Input, shape: AbstractState, taken: list[Any]
    ) -> tuple[int, tuple[Update, ...], Cost] | None:
        run, oracle, root = self._run, self.oracle, self._run.root.context
        call = None if happening.call is None else pending_calls(run)[happening.call]
        least_ms = shape.least_ms[0]
        if call is not None and (happening.kind is InputKind.TIMEOUT or call.actor == SLEEP):
            least_ms += shape.least_ms[1 + (happening.call or 0)]
        if least_ms:
            (origin,) = root.elapsed_ms.depends_on  # type: ignore[attr-defined]
            root.elapsed_ms = oracle.unknown(origin, (int,), least_ms, inf)  # type: ignore[assignment]
        if happening.kind is InputKind.REPORT and call is not None:
            late = oracle.unknown(Origin(Source.INPUT, "its lateness"), cases_of(bool))
            if call.part.nested:
                self._perform(
                    call.part.machine.observe, call.part.context, happening.value, None, late
                )
            self._perform(run.machine.observe, root, happening.value, call.node, late)
            return self._arrive(shape.memory, shape.least_ms, self._cost([]))
        try:
            event = inputs.event_of(happening, call, self._apply)
        except Exception as error:
            if happening.kind is InputKind.WRAPPED and error is self.interpreter.raised_on_purpose:
                return None  # that counts as an exception from the actor
            raise
        self._event = blank, event = self._blank_and(event)
        now_ms: Any = oracle.unknown(
            Origin(Source.CONTEXT, "now_ms", (None, "now_ms")), (int,), 0, inf
        )
        step = run.advance(blank, now_ms, call)
        number: Any = oracle.unknown(_STEP_NUMBER, (int,))
        step.payload, step.number = event, number
        for each in step.calls:
            each.elapsed_ms = root.elapsed_ms
        taken += (step.transition, *(transition for _, transition in step.moves))
        if not all(self._apply(each.holds, step, root, None) for each in self._assumed):
            return None
        memory = checks.remembered(self._declaration, step, root, shape.memory, self._apply)
        cost = self._cost([each for each in step.calls if each.number in run.pending])
        return self._arrive(memory, self._least_ms(least_ms, step), cost)

    def _blank_and(self, event: Any) -> tuple[object, object]:
        if type(event) is Unknown:
            self.oracle.decides(event)
            if type(event := self.oracle.forced(event)) is not Unknown:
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

    def _least_ms(self, least_ms: float, step: Step) -> tuple[float, ...]:
        if not self._keeps_time:
            return (0,) * (1 + len(self._run.pending))
        least_ms = min(least_ms, self.oracle.bounds(self._run.root.context.elapsed_ms)[0])
        lengths = (
            self._deadline(each) if each in step.calls else 0 for each in pending_calls(self._run)
        )
        return least_ms, *(max(0, self.oracle.bounds(each)[0]) for each in lengths)

    def _arrive(
        self, memory: list[Any], least_ms: tuple[float, ...], cost: Cost
    ) -> tuple[int, tuple[Update, ...], Cost]:
        run, abstraction = self._run, self.abstraction
        rests_in = run.root.state if run.is_at_rest() else None
        is_final = rests_in is not None and not rests_in.transitions
        key: Hashable = rests_in
        if is_final and rests_in not in self._tracked:
            abstraction.updates = []
        else:
            key = abstraction.shape(memory), least_ms
        if (number := self._numbers.get(key)) is None:
            memory = memory if key is rests_in else abstraction.forget()
            number = self._numbers[key] = len(self.shapes)
            self.shapes.append(
                AbstractState(self._snapshots.take(run), memory, least_ms, rests_in, is_final)
            )
        return number, tuple(abstraction.updates), cost

    def _deadline(self, call: Call) -> Any:
        return deadline_ms(call, lambda *limits: self.oracle.derive(min, *limits))

    def _cost(self, calls: list[Call]) -> Cost:
        cost: list[float] = [0] * (len(self._actors) + 2)
        for call in calls:
            deadline = self._deadline(call)
            longest_ms = max(0, self.oracle.bounds(deadline)[1])
            if self._declaration.time_budget_ms is not None and longest_ms:
                self._check_time(call, self._run.root.context.elapsed_ms + deadline)
            if call.actor != SLEEP:
                cost[self._actors.index(call.actor)] += 1
            elif longest_ms == inf and self._declaration.time_budget_ms is None:
                raise Unsupported(
                    f"a wait is as long as {names_of(deadline.depends_on)} says. "
                    "Cap it with `min`, or with a validator such as `le` on the field"
                )
            elif not _is_watchdog(call):
                cost[-2] += longest_ms
            parent = call.part.parent
            if not (call.part.nested and parent and any(map(_is_watchdog, parent.calls))):
                cost[-1] += longest_ms
        return tuple(cost)

    def _check_time(self, call: Call, ends_at_ms: Any) -> None:
        run = self._run
        budget_ms = self._declaration.time_budget_ms
        if run.machine is self._machine and ends_at_ms > budget_ms:
            raise checks.Broken(f"a call to {call.actor} can outlast the time budget")
        self.latest_deadline_ms = max(self.latest_deadline_ms, self.oracle.bounds(ends_at_ms)[1])

    def endings(self, number: int) -> Iterator[tuple[str, StateKind] | Successor]:
        """How a run rests in a shape with no call pending, or else a promise that it breaks.

        Most machines say that by the state alone, so it is first tried with no context at all.
        """
        run, oracle, shape = self._run, self.oracle, self.shapes[number]
        if shape.rests_in not in self._tracked:
            if shape.rests_in in self._rested:
                return
            self._rested.add(shape.rests_in)
        for _ in self._each_path(shape):
            state, whole = run.root.state, Origin(Source.UNTRACKED, "the context", run.root.state)
            ctx = run.root.context if state in self._tracked else oracle.unknown(whole)
            oracle.refining = False  # nothing is tracked for the sake of a reason or a result
            try:
                if self._declaration.promises and oracle.choose(2):
                    result = self._apply(run.machine.result, state.name, ctx, joins=True)
                    checks.check_promises(self._declaration, result, self._apply)
                    continue
                rest = self._apply(run.machine.rest, state.name, ctx, joins=True)
                status, kind = oracle.forced(rest.status), oracle.forced(rest.kind)
                oracle.refining = True
                for each in (status, kind):
                    if type(each) is Unknown:
                        refuse(each, "`rest` gives a status that depends on")
                if state not in self._tracked and (status, kind) != (state.name, state.kind):
                    raise Refine([whole])
                yield status, kind
            except (Exception, Unsupported) as fault:
                oracle.refining = True
                if state not in self._tracked:
                    raise Refine([whole]) from None
                for question, _ in oracle.answers:
                    oracle.decides(question)
                yield Successor(Path(Input(InputKind.REPORT), oracle.answers, []), fault=fault)
            finally:
                oracle.refining = True


def _is_watchdog(call: Call) -> bool:
    """A wait beside a nested machine is that machine's deadline, and holds nothing up."""
    child = call.part.child
    return call.actor == SLEEP and child is not None and not child.state.resting
