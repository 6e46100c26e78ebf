"""All that follows from one event: its transition, the eventless ones, and messages between parts.

Each function takes the run first, and changes it in place.
"""

from typing import Any

from loopchart.engine.errors import ChartError, EventRefused
from loopchart.engine.events import Extend
from loopchart.engine.invocations import accept, leave, report_rest
from loopchart.engine.limits import with_raised_limits
from loopchart.engine.outline import EVENTLESS
from loopchart.engine.part import Part
from loopchart.engine.records import Step
from loopchart.engine.run_state import RunState
from loopchart.engine.table import Transition

MAX_MOVES_PER_PART = 1_000
"""Past this many transitions in one step, for each part, the chart is taken to be circling."""


def choose(run: RunState[Any], part: Part, event: Any, now_ms: int, elapsed_ms: int) -> Transition:
    """Bring the part's time up to date, and select a transition or refuse the event."""
    ctx, state = part.context, part.state
    ctx.now_ms = now_ms
    if elapsed_ms != part.elapsed_mark:
        if not state.resting:
            ctx.elapsed_ms += elapsed_ms - part.elapsed_mark
        part.elapsed_mark = elapsed_ms
    name = part.machine.compiled.event_names.get(type(event)) or event_name(part, event)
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


def event_name(part: Part, event: object) -> str:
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


def follow(
    run: RunState[Any], part: Part, transition: Transition, event: object, step: Step
) -> None:
    """Take a transition, and then those that need no event. They all get its event."""
    done: tuple[str, ...] = ()
    while True:
        source, target = transition.source, transition.target
        if (part.calls or part.child is not None) and transition.leaves:
            leave(run, part, transition, step)
        if target is not source:
            part.state = target
            if part.parent is not None and not part.nested:
                run.paused += target.is_pause - source.is_pause
                run.perform(part.machine.entered, part.context, target.name)
        for action, actor in transition.actions:
            effect = run.perform(action, part.context, event)
            if effect is not None:
                accept(run, effect, part, actor, transition.owners.get(action), step)
        if not (target.may_move_on or done):
            break
        # An eventless transition goes before the news that a compound state is done.
        done += (transition.raises,) if transition.raises else ()
        following = run.select(part, EVENTLESS, event) if target.may_move_on else None
        while following is None and done:
            following, done = run.select(part, done[0], event), done[1:]
        if following is None:
            break
        _record_move(run, part, transition := following, step)
    if part.nested and target.resting:
        report_rest(run, part)


def settle(run: RunState[Any], step: Step) -> None:
    """Take the messages that the step has set off, and then the machine's follow-ups."""
    root, messages = run.root, run.messages
    if messages:
        _deliver(run, *messages.popleft(), step)
    if run.coordinates:
        ctx = root.context
        if not root.state.resting:  # follow-ups are decided on the whole run's time
            ctx.elapsed_ms += run.elapsed_ms - root.elapsed_mark
        ctx.now_ms, root.elapsed_mark = run.now_ms, run.elapsed_ms
        for name, event in run.perform(root.machine.follow_ups, ctx, step.calls):
            _deliver(run, run.parts[name], event, step)


def _deliver(run: RunState[Any], part: Part, event: object, step: Step) -> None:
    """Take one message, and then all that are waiting."""
    while True:
        # A nested machine hears nothing once its parent has moved on.
        if not part.nested or part.parent is None or part.parent.child is part:
            try:
                transition = choose(run, part, event, run.now_ms, run.elapsed_ms)
            except EventRefused as refusal:
                raise ChartError(f"a message within step {step.number}: {refusal}") from None
            _record_move(run, part, transition, step)
            follow(run, part, transition, event, step)
        if not run.messages:
            return
        part, event = run.messages.popleft()


def _record_move(run: RunState[Any], part: Part, transition: Transition, step: Step) -> None:
    step.moves.append((part.name, transition))
    if len(step.moves) > MAX_MOVES_PER_PART * len(run.parts):
        raise ChartError(f"step {step.number} never settles: it keeps taking `{transition}`")
