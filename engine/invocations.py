"""What a state has under way: the calls and the nested machine that its actions asked for."""

from collections.abc import Sequence
from math import inf
from typing import Any

from loopchart.engine.context import new_context
from loopchart.engine.effects import NESTED, Call, NewPart, Send
from loopchart.engine.errors import ChartError
from loopchart.engine.events import Finished, Start
from loopchart.engine.machine import Nest
from loopchart.engine.part import Part
from loopchart.engine.records import Step
from loopchart.engine.run_state import RunState
from loopchart.engine.table import Transition


def accept(
    run: RunState[Any], effect: Any, part: Part, actor: str | None, owner: str | None, step: Step
) -> None:
    """Take what an action returned. `owner` is the state whose enter action that is."""
    kind = type(effect)
    if kind is Call and actor is not None:
        run.calls_made = effect.number = number = run.calls_made + 1
        effect.actor = actor
        effect.spec = part.machine.compiled.actors[actor]
        effect.part, effect.node, effect.owner = part, part.node, owner
        effect.run_id = run.run_id
        effect.asked_at_ms = run.now_ms
        effect.elapsed_ms = run.elapsed_ms
        part.calls.append(effect)
        run.pending[number] = effect
        step.calls.append(effect)
    elif kind is Send:
        run.messages.append((run.parts[effect.part], effect.event))
    elif kind is list or kind is tuple:
        for each in effect:
            accept(run, each, part, actor, owner, step)
    elif kind is NewPart:
        run.add_part(effect.name, effect.chart, effect.context, part)
    elif kind is Nest and actor == NESTED:
        effect.owner = owner
        stopped = run.parts[effect.continues] if type(effect.continues) is str else None
        if stopped and stopped.stopped_calls and stopped.machine == effect.machine:
            _continue(run, effect, stopped, part, step)
        else:
            _nest(run, effect, part)
    else:
        raise ChartError(
            f"an action on the way to {part.state.name!r} returned {effect!r:.80}. An action "
            'returns nothing, or a Call if it is marked with @calls("actor") or `-> Call`'
        )


def _nest(run: RunState[Any], nest: Nest, parent: Part) -> None:
    machine = nest.machine
    if machine.part_charts:
        raise ChartError(f"{machine.name} has parts of its own, so it cannot be nested")
    name = None
    while name is None or name in run.parts:
        parent.children_started += 1
        again = f"#{parent.children_started}" if parent.children_started > 1 else ""
        name = f"{parent.name or ''}/{machine.name}{again}"
    nest.part, parent.nest = name, nest
    initial, context = machine.compiled.table.initial, new_context(machine.context, machine)
    parent.child = run.parts[name] = Part(
        name, machine, initial, context, parent.node, parent, True, run.elapsed_ms
    )
    run.messages.append((parent.child, Start(f"{run.seed}/{name}")))


def _continue(run: RunState[Any], nest: Nest, child: Part, parent: Part, step: Step) -> None:
    nest.part, parent.nest, parent.child = child.name or "", nest, child
    calls, child.stopped_calls, child.elapsed_mark = child.stopped_calls, (), run.elapsed_ms
    for call in calls:
        again = Call(*call.args, timeout_ms=call.timeout_ms, budget_ms=call.budget_ms)
        accept(run, again, child, call.actor, call.owner, step)


def leave(run: RunState[Any], part: Part, transition: Transition, step: Step) -> None:
    """Withdraw the calls and the nested machine that belong to the states being left."""

    def is_left(owner: str | None, is_new: bool) -> bool:
        if owner is not None:
            return owner in transition.leaves
        return not (is_new and transition.is_automatic)  # it goes along to where the step ends

    first_new = step.calls[0].number if step.calls else inf
    calls = [call for call in part.calls if is_left(call.owner, call.number >= first_new)]
    _withdraw(run, part, calls, step)
    # Nobody need hear of a call that was never made.
    if transition.is_automatic and (unmade := {each for each in calls if each.number >= first_new}):
        step.calls = [call for call in step.calls if call not in unmade]
        step.withdrawn = [call for call in step.withdrawn if call not in unmade]
    if (child := part.child) is not None and part.nest is not None:
        is_new = child.state is child.machine.compiled.table.initial
        if is_left(part.nest.owner, is_new):
            _stop_child(run, part, step)


def _withdraw(run: RunState[Any], part: Part, calls: Sequence[Call], step: Step) -> None:
    for call in calls:
        del run.pending[call.number]
    step.withdrawn.extend(calls)
    part.calls = [call for call in part.calls if call.number in run.pending]


def _stop_child(run: RunState[Any], part: Part, step: Step) -> None:
    if (child := part.child) is not None and not child.state.resting:
        child.stopped_calls = tuple(child.calls) if child.child is None else ()
        _withdraw(run, child, child.calls, step)
        _stop_child(run, child, step)
        part.child = None


def report_rest(run: RunState[Any], child: Part) -> None:
    """Tell the part that nests a machine that this has come to rest."""
    parent, state = child.parent, child.state.name
    assert parent is not None
    assert parent.nest is not None
    parent.nest.rest = run.perform(child.machine.rest, state, child.context)
    parent.nest.state, parent.nest.context = child.state, child.context
    run.messages.append((parent, Finished(run.perform(child.machine.result, state, child.context))))
