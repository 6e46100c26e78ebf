"""Takes an older version's step the way that its record says, along today's transitions.

Today's actions run, to rebuild the context. Today's guards decide nothing: they only choose among
the transitions that lead to the recorded state. One recorded transition may be a chain of today's,
through states that are left again at once.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from attrs import define

from loopchart.audit.format import Move, Record
from loopchart.audit.versions import Translation
from loopchart.engine import Call, Step
from loopchart.engine.effects import actor_of
from loopchart.engine.execution import Execution
from loopchart.engine.outline import EVENTLESS
from loopchart.engine.part import Part
from loopchart.engine.table import Rule, State, Transition, is_automatic

Select = Callable[[Part, str, object], Transition | None]


class CannotFollow(Exception):
    """Today's chart has no way to do what was recorded."""


@define
class _RecordedMove:
    """What one event did to one part, in today's names.

    Attributes:
        targets: Where the part settled. A state that was split has several names.
        actions: A migration's, to run in place of any transition of today's chart.
        hops: How many transitions followed by themselves.
    """

    event: str
    guard: str | None
    targets: tuple[str, ...]
    actions: Sequence[Rule] | None
    hops: int


class Follower:
    """Selects the transitions of one step.

    Args:
        translation_for: Gives None for a part that today's rules still decide.
    """

    def __init__(
        self, record: Record, translation_for: Callable[[Part], Translation | None], decide: Select
    ) -> None:
        self._translation_for = translation_for
        self._decide = decide
        first = Move(record.part, record.event or "", record.source or "", record.target or "")
        first.guard = record.guard
        self._waiting: dict[str | None, deque[Move]] = defaultdict(deque)
        self._ends: dict[str | None, str] = {}
        for move in (first, *record.moves):
            self._waiting[move.part].append(move)
            self._ends[move.part] = move.target
        self._current: dict[str | None, _RecordedMove | None] = {}

    def select(self, part: Part, name: str, event: object) -> Transition | None:
        if not is_automatic(name):
            self._current[part.name] = self._next_move(part, name)
        if (move := self._current.get(part.name)) is None:
            return self._decide(part, name, event)
        state = part.state
        candidates = [
            each for each in state.transitions.get(name, ()) if _leads_to(each, move.targets)
        ]
        if is_automatic(name):
            move.hops -= bool(candidates)
            if state.within.isdisjoint(move.targets):
                return _likeliest(candidates, part, event)
            if state.name in move.targets and move.hops < 0:
                return None
            return next((each for each in candidates if _passes(each, part, event)), None)
        if move.actions is not None:
            actions = tuple((each, actor_of(each)) for each in move.actions)
            target = _state_of(part, move.targets[0])
            left = state.within - target.within
            return Transition(state, name, target, actions=actions, leaves=left)
        if name == "extend" and not state.within.isdisjoint(move.targets):
            candidates.append(Transition(state, name, state))
        if not candidates:
            raise CannotFollow(
                f"no transition on {name!r} leads from {state.name!r} to {move.targets[0]!r}"
            )
        # The very transition, if it is still there: its guard may now answer otherwise.
        same = [
            each
            for each in candidates
            if each.guard == move.guard and each.target.name in move.targets
        ]
        return _likeliest(same or candidates, part, event)

    def check_states(self, run: Execution[object], step: Step) -> None:
        """Every part must have settled where the record leaves it."""
        unmoved: dict[str | None, str] = {}
        for name, transition in step.moves:
            if name not in self._ends:
                unmoved.setdefault(name, transition.source.name)
        for name, recorded in (self._ends | unmoved).items():
            if (part := run.parts.get(name)) is None:
                raise CannotFollow(f"the run has no part {name!r}")
            translation = None if name in unmoved else self._translation_for(part)
            if part.state.within.isdisjoint((translation or Translation()).states(recorded)):
                raise CannotFollow(
                    f"{name or part.machine.name} comes to {part.state.name!r}, not {recorded!r}"
                )

    def _next_move(self, part: Part, name: str) -> _RecordedMove | None:
        """None for a message that the older version did not send."""
        translation, waiting = self._translation_for(part), self._waiting[part.name]
        if translation is None or all(translation.event(each.event)[0] != name for each in waiting):
            return None
        while translation.event((first := waiting.popleft()).event)[0] != name:
            pass
        target, hops = first.target, 0
        while waiting and is_automatic(waiting[0].event):
            target, hops = waiting.popleft().target, hops + 1
        actions = translation.actions(first.source, first.event, target)
        return _RecordedMove(name, first.guard, translation.states(target), actions, hops)


def match_calls(
    run: Execution[object], step: Step, recorded: list[tuple[int, str | None, str]]
) -> None:
    """Give the step's calls the ids and the order of those recorded, by their parts and actors."""
    asked: dict[tuple[str | None, str], deque[Call]] = defaultdict(deque)
    for call in step.calls:
        asked[call.part.name, call.actor].append(call)
    matched = [asked[part, actor].popleft() for _, part, actor in recorded if asked[part, actor]]
    if not len(matched) == len(recorded) == len(step.calls):
        theirs, ours = [actor for *_, actor in recorded], [call.actor for call in step.calls]
        raise CannotFollow(f"it calls {ours}, not {theirs}")
    pending = {call for call in step.calls if run.pending.pop(call.number, None) is not None}
    for call, (number, _, _) in zip(matched, recorded, strict=True):
        call.number = number
        if call in pending:
            run.pending[number] = call
    step.calls[:] = matched


def _leads_to(first: Transition, targets: tuple[str, ...]) -> bool:
    """Whether it ends in one of these states, or the chart can go on to one by itself."""
    seen, unvisited = {first}, [first]
    while unvisited:
        last = unvisited.pop()
        if not last.target.within.isdisjoint(targets):
            return True
        rows = last.target.transitions
        fresh = {*rows.get(EVENTLESS, ()), *rows.get(last.raises or EVENTLESS, ())} - seen
        seen |= fresh
        unvisited += fresh
    return False


def _likeliest(candidates: list[Transition], part: Part, event: object) -> Transition | None:
    """The first whose guards pass, or else the first."""
    if len(candidates) <= 1:
        return next(iter(candidates), None)
    return next((each for each in candidates if _passes(each, part, event)), candidates[0])


def _passes(transition: Transition, part: Part, event: object) -> bool:
    return all(bool(guard(part.context, event)) is wanted for guard, wanted in transition.guards)


def _state_of(part: Part, name: str) -> State:
    compiled = part.machine.compiled
    for table in (compiled.table, *compiled.part_tables.values()):
        if table.states.get(part.state.name) is part.state and name in table.states:
            return table.states[name]
    raise CannotFollow(f"today's chart has no state {name!r}")
