"""A chart means the same to our table as to python-statemachine's own interpreter."""

from contextlib import suppress
from copy import deepcopy
from types import SimpleNamespace

import pytest
from attrs import define, field, frozen, make_class
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from statemachine import State, StateMachine
from statemachine.exceptions import InvalidDefinition, TransitionNotAllowed
from support.errand import Errand, Fetched, Missed

from loopchart import (
    Attest,
    AutoLoop,
    Completed,
    EventRefused,
    Failed,
    Fault,
    GoalLoop,
    GoalVerdict,
    Graph,
    NeedsContinuation,
    Node,
    Reject,
    Stepper,
    TaskResult,
    Usage,
    ValidatorLoop,
)
from loopchart.engine import (
    Call,
    Cancel,
    Context,
    Machine,
    Pause,
    Resume,
    Start,
    TimedOut,
    Woke,
    execution,
)
from loopchart.engine.errors import ChartError
from loopchart.machines.auto import Dispatched
from loopchart.machines.goal import TaskStatus
from loopchart.machines.goal.values import CheckFailed
from loopchart.machines.graph import (
    Answer,
    Approve,
    CancelNode,
    Escalate,
    NeedApproval,
    RejectNode,
    Retry,
    ReviseNeeded,
)
from loopchart.machines.validator import MAX_N_ROWS, Respawned
from loopchart.testing import VirtualClock


def call_arguments(returned):
    if isinstance(returned, list):
        return [args for each in returned for args in call_arguments(each)]
    return [returned.args] if isinstance(returned, Call) else []


def assert_agreement(machine, events):
    ours = Stepper(machine, clock=VirtualClock())
    theirs, ctx = machine.chart(SimpleNamespace(state=None)), deepcopy(ours.context)
    for event in [Start("seed"), *events]:
        name = machine.blueprint.event_names[type(event)]
        try:
            returned = theirs.send(name, ctx=ctx, payload=event)
        except TransitionNotAllowed:
            with pytest.raises(EventRefused):
                ours.send(event)
        else:
            assert [call.args for call in ours.send(event).calls] == call_arguments(returned)
        assert (ours.state, ours.context) == (theirs.model.state, ctx)
    if not ours.pending and ours.state != "idle":
        assert ours.result == machine.result(theirs.model.state, ctx)


CAPS = st.integers(1, 4)
MACHINES = {
    "auto": (
        st.builds(AutoLoop, st.just("go"), CAPS),
        [Dispatched(1)] * 4 + [NeedsContinuation(2, "on")] * 4 + [Completed(3), Failed(4, "no")],
    ),
    "validator": (
        st.builds(ValidatorLoop, st.just("T1"), CAPS, suppress_audit=st.just(True)),
        [Attest(), *map(Fault, MAX_N_ROWS), *[Reject("no"), Respawned(), Woke()] * 3],
    ),
    "goal": (
        st.builds(GoalLoop, st.just("go"), CAPS),
        [
            *map(TaskResult, TaskStatus),
            *[TaskResult(declared_done=True), GoalVerdict(False, "no"), Woke(), Resume()] * 4,
            TaskResult(fingerprint="same", fingerprint_before="same"),
            GoalVerdict(True),
            GoalVerdict(True, changed_protected_files=["test_it.py"]),
            CheckFailed("no"),
            TimedOut(),
            Cancel(),
        ],
    ),
    "own": (st.builds(Errand, CAPS, CAPS), [Fetched(1), Missed("no"), Woke(), Resume(), Cancel()]),
}


@pytest.mark.parametrize("name", MACHINES)
@given(data=st.data())
def test_the_built_in_charts(name, data):
    machines, events = MACHINES[name]
    sequence = st.lists(st.sampled_from(events), min_size=10, max_size=30)
    assert_agreement(data.draw(machines), data.draw(sequence))


@define
class Trail(Context):
    taken: list = field(factory=list)


def odd(ctx, payload):
    return len(ctx.taken) % 2  # truthy, rather than a bool


def large(ctx, payload):
    return payload.size > 1


def action(mark):
    def act(ctx, payload):
        ctx.taken.append(mark)

    return act


PAYLOADS = {name: make_class(name, ["size"], frozen=True) for name in ("go", "go_on", "stop")}
GUARDS = st.lists(st.sampled_from([odd, large]), unique=True)
TRANSITIONS = st.lists(
    st.tuples(
        st.integers(0, 1), st.sampled_from(list(PAYLOADS)), st.integers(0, 1), GUARDS, GUARDS
    ),
    min_size=2,
    max_size=6,
)


@given(
    TRANSITIONS, st.lists(st.tuples(st.sampled_from(list(PAYLOADS)), st.integers(0, 3)), min_size=8)
)
def test_random_charts(transitions, events):
    idle, states = State(initial=True), [Pause(), Pause()]
    body = {"idle": idle, "a": states[0], "b": states[1], "start": idle.to(*states[:1])}
    for number, (source, event, target, cond, unless) in enumerate(transitions):
        made = states[source].to(
            states[target], cond=cond, unless=unless, on=[action(number), action(-number)]
        )
        # Joined in reverse, since priority goes by creation and not by `|`.
        body[event] = made | body[event] if event in body else made
    try:

        @frozen
        class Random(Machine):
            chart = type("RandomChart", (StateMachine,), body)
            context = Trail
            events = PAYLOADS

            def result(self, state, ctx):
                return state, ctx.taken

    except (ChartError, InvalidDefinition):
        reject()
    assert_agreement(Random(), [PAYLOADS[name](size) for name, size in events])


class Chosen(Exception):
    pass


class StopAtTheChoice:
    def before_transition(self, transition):
        raise Chosen(
            transition.target.value, [spec.func for spec in transition.on if not spec.is_convention]
        )


GRAPH = Graph(
    [
        Node("a", max_retries=1, backoff_ms=0),
        Node("b", needs=["a"], gate=True),
        Node("c", needs=["a"], revises="a", max_revisions=1),
        Node("handler", on_signal={"c": "escalate"}),
        Node("either", needs=["b", "c"], join="any"),
    ],
    max_tokens=6,
)
OUTCOMES = [
    *[Answer(1, usage=Usage(1))] * 4,
    Escalate("no"),
    ReviseNeeded("again"),
    NeedApproval(1),
]
COMMANDS = [
    kind(node.id) for kind in (Approve, RejectNode, CancelNode, Retry) for node in GRAPH.nodes
]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(OUTCOMES) | st.sampled_from(COMMANDS), min_size=8, max_size=16))
def test_the_graphs_charts(monkeypatch, events):
    """Their actions work on each other's contexts, so the two are compared at every choice."""

    def choose_both_ways(run, part, event, *times):
        transition = choose(run, part, event, *times)
        chart = Graph.chart if part.name is None else Graph.part_charts["node"]
        theirs = chart(SimpleNamespace(state=part.state.name), listeners=[StopAtTheChoice()])
        with pytest.raises(Chosen) as chosen:
            theirs.send(transition.event, ctx=part.context, payload=event)
        assert chosen.value.args == (
            transition.target.name,
            [action for action, _ in transition.actions],
        )
        return transition

    choose = execution._choose
    with monkeypatch.context() as patch:
        patch.setattr(execution, "_choose", choose_both_ways)
        stepper = Stepper(GRAPH)
        stepper.start()
        for event in events:
            if event in COMMANDS:
                with suppress(EventRefused):
                    stepper.send(event)
            elif stepper.pending:
                stepper.answer(stepper.pending[-1], event)
