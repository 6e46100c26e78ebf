"""A chart means the same to our table as to python-statemachine's own interpreter."""

from contextlib import suppress
from copy import deepcopy
from functools import partial
from random import Random
from types import SimpleNamespace

import pytest
from attrs import define, field, frozen, make_class
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from statemachine import State, StateChart, StateMachine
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
)
from loopchart.engine.errors import ChartError
from loopchart.engine.execution import Execution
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


class Injected:
    """The library gives an eventless transition no arguments; we give it the step's event."""

    def __init__(self, ctx):
        self.arguments = {"ctx": ctx}

    def prepare_event(self):
        return self.arguments


def call_arguments(act):
    """Of the calls that are asked for. The library drops what an enter action returns."""
    asked, build = [], Call.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Call,
            "__init__",
            lambda *args, **limits: asked.append(args[1:]) or build(*args, **limits),
        )
        act()
    return asked


def assert_agreement(machine, events):
    ours = Stepper(machine, clock=VirtualClock())
    ctx, table = deepcopy(ours.context), machine.compiled.table
    injected, theirs = Injected(ctx), None

    def send(event):
        nonlocal theirs
        injected.arguments["payload"] = event
        if theirs is None:
            theirs = machine.chart(SimpleNamespace(state=None), listeners=[injected])
            # To us an event with no transition is refused, in a StateChart too.
            theirs.allow_event_without_transition = False
            if "start" not in machine.chart.events:
                return
        theirs.send(machine.compiled.event_names[type(event)])

    for event in [Start("seed"), *events]:
        try:
            asked = call_arguments(partial(send, event))
        except TransitionNotAllowed:
            with pytest.raises(EventRefused):
                ours.send(event)
        else:
            step = ours.send(event)
            assert ([call.args for call in step.calls], step.target) == (asked, ours.state)
        assert table.states[ours.state].within == set(theirs.configuration_values)
        assert ours.context == ctx
    if not ours.pending and table.states[ours.state].resting:
        assert ours.result == machine.result(ours.state, ctx)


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
        class Flat(Machine):
            chart = type("RandomChart", (StateMachine,), body)
            context = Trail
            events = PAYLOADS

            def result(self, state, ctx):
                return state, ctx.taken

    except (ChartError, InvalidDefinition):
        reject()
    assert_agreement(Flat(), [PAYLOADS[name](size) for name, size in events])


def seldom(ctx, payload):
    return len(ctx.taken) % 5 == 0


def fresh(ctx, payload):
    """Lets a chain of eventless transitions end, since each one leaves a mark."""
    return len(ctx.taken) < 40


def random_statechart(chance):
    marks, states = iter(range(1000)), []

    def actions(begins=False):
        return [action(next(marks)) for _ in range(begins + chance.choice([0, 1, 1, 2]))]

    def new_state(depth, first):
        rules = {"enter": actions(begins=first and not depth), "exit": actions()}
        if depth < 2 and chance.random() < 0.45:
            inner = [new_state(depth + 1, at == 0) for at in range(chance.randint(1, 3))]
            chance.choice([each for each in inner if not each.final])._initial = True
            state = State(states=inner, **rules)
        else:
            is_final = not first and chance.random() < 0.25
            state = State(final=True, **rules) if is_final else Pause(**rules)
        states.append(state)
        return state._set_id(f"s{len(states)}")

    body = {each.id: each for each in [new_state(0, at == 0) for at in range(3)]}
    rows = []
    for source in (each for each in states if not each.final):
        done = [f"done_state_{source.id}"] * any(each.final for each in source.states)
        rows += [(source, event) for event in [*chance.sample([*PAYLOADS, ""], 2), *done]]
    for source, event in rows:
        cond = chance.sample([odd, seldom, large][: 2 + (event in PAYLOADS)], chance.randint(0, 1))
        target = chance.choice([*states, source, None])
        made = source.to(
            target,
            cond=cond if event in PAYLOADS else [*cond, fresh],
            on=[action(next(marks)), *actions()],
            internal=target is source and chance.random() < 0.5,
        )
        if event:
            body[event] = made | body[event] if event in body else made
    checks = ("disconnected_states", "trap_states", "final_reachability")
    body |= {f"validate_{check}": False for check in checks}
    return type("RandomChart", (chance.choice([StateChart, StateMachine]),), body)


def test_random_statecharts():
    agreed = []
    for seed in range(250):
        chance = Random(seed)
        body = {"chart": random_statechart(chance), "context": Trail, "events": PAYLOADS}
        with suppress(ChartError):
            agreed.append((type("Nested", (Machine,), body), chance))
    for machine, chance in agreed:
        kinds = chance.choices(list(PAYLOADS.values()), k=12)
        assert_agreement(machine(), [kind(chance.randint(0, 3)) for kind in kinds])
    assert len(agreed) > 60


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

    def choose_both_ways(run, part, name, event):
        if (transition := choose(run, part, name, event)) is None or transition.is_automatic:
            return transition
        chart = Graph.chart if part.name is None else Graph.part_charts["node"]
        theirs = chart(SimpleNamespace(state=part.state.name), listeners=[StopAtTheChoice()])
        with pytest.raises(Chosen) as chosen:
            theirs.send(transition.event, ctx=part.context, payload=event)
        assert chosen.value.args == (
            transition.target.name,
            [action for action, _ in transition.actions],
        )
        return transition

    choose = Execution.select
    with monkeypatch.context() as patch:
        patch.setattr(Execution, "select", choose_both_ways)
        stepper = Stepper(GRAPH)
        stepper.start()
        for event in events:
            if event in COMMANDS:
                with suppress(EventRefused):
                    stepper.send(event)
            elif stepper.pending:
                stepper.answer(stepper.pending[-1], event)
