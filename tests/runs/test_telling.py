"""`Tell` and `Cancel`, in every loop."""

import pytest
from support.cli import is_running, report

from loopchart import (
    AutoLoop,
    Cancel,
    EventRefused,
    GoalLoop,
    Graph,
    NeedsContinuation,
    Node,
    Stepper,
    TaskResult,
    Tell,
    ValidatorLoop,
    replay,
)
from loopchart.machines.graph import Retry
from loopchart.machines.turns import Question, TurnFailed, TurnPolicy

POLICY = TurnPolicy()
LOOPS = {
    "auto": AutoLoop("go", 2, turn_policy=POLICY),
    "goal": GoalLoop("go", 2, turn_policy=POLICY),
    "validator": ValidatorLoop("T", suppress_audit=True, first_turn=True, turn_policy=POLICY),
}
MACHINES = {
    **LOOPS,
    "node": Graph([Node("a", "go", turn_policy=POLICY)]),
    **{f"nested {name}": Graph([Node("a", loop=loop)]) for name, loop in LOOPS.items()},
}
each_machine = pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)


def prompt_of(call):
    """A validator loop's worker is told by its actor, from the context."""
    return call.part.context.turn_prompt("") if call.actor == "respawn_worker" else repr(call.args)


@pytest.fixture
def started(machine, log):
    with Stepper(machine, log=log, fsync=False) as stepper:
        stepper.start()
        yield stepper
    assert replay(log, strict=True).part_states == stepper.part_states


@each_machine
def test_an_instruction_leaves_the_turn_alone_and_goes_with_the_next(started):
    [turn] = started.pending
    started.send(Tell("use the parser"))
    assert started.pending == (turn,)
    assert "use the parser" not in prompt_of(turn)
    started.answer(turn, TurnFailed("outage"))
    started.answer(started.pending[0])
    assert "use the parser" in prompt_of(started.pending[0])


@each_machine
def test_now_replaces_the_turn_and_costs_no_iteration(started):
    for _ in range(4):
        [turn] = started.pending
        assert started.send(Tell("stop that", now=True)).withdrawn == [turn]
    assert prompt_of(started.pending[0]).count("stop that") == 4


def ask(stepper):
    [turn] = stepper.pending
    asks = TaskResult("blocked", reason="which?") if turn.actor == "runner" else Question("which?")
    stepper.answer(turn, asks)
    assert stepper.rest is not None


@each_machine
def test_an_answer_carries_a_question_on(started):
    ask(started)
    started.send(Tell("the second"))
    assert "the second" in prompt_of(started.pending[0])


@each_machine
@pytest.mark.parametrize("has_asked", [False, True])
def test_every_loop_can_be_cancelled(started, has_asked):
    if has_asked:
        ask(started)
    started.send(Cancel("enough"))
    assert (started.rest.status, started.rest.cause) in (("cancelled", None), ("aborted", None))
    with pytest.raises(EventRefused):
        started.send(Tell("too late"))


def test_an_instruction_that_comes_during_a_turn_outlasts_that_turn_and_goes_once():
    stepper, prompts = Stepper(GoalLoop("go", 3, stall_limit=None)), []
    stepper.start()
    stepper.send(Tell("use the parser"))
    while stepper.pending:
        prompts.append(stepper.pending[0].args[0].prompt)
        stepper.answer(stepper.pending[0], TaskResult())
    assert ["use the parser" in each for each in prompts] == [False, True, False]


@pytest.mark.parametrize(
    ("node", "why"),
    [(None, "one of 'a', 'b'"), ("gate", "verdict"), ("done", "finished"), ("x", "no node")],
)
def test_a_graph_says_why_it_takes_no_instruction(node, why):
    stepper = Stepper(Graph([Node("gate", gate=True), Node("done"), Node("a"), Node("b")]))
    stepper.start()
    for call in stepper.pending[:2]:
        stepper.answer(call, "ok")
    with pytest.raises(EventRefused, match=why):
        stepper.send(Tell("hello", node))


def test_the_command_line_answers_a_question_and_shows_its_price(sh):
    asks = report(blocked="Which database?")
    agent = f'if grep -q Postgres; then touch work "$LOOPCHART_DONE_FILE"; else {asks}; fi'
    asked = sh("goal", "go", "--agent", agent, "--check", "true", "--max-iterations", 4, code=5)
    assert "loopchart tell" in asked.out
    assert "at most 3 agent turns" in asked.out
    assert "yes" in sh("runs", "--waiting").out
    assert sh("tell", "last", "Postgres", "--by", "ada", "--json").json["iterations"] == 2
    assert ", delivered: Postgres" in sh("show", "last").out.partition("tell by ada")[2]


def test_a_summary_says_what_the_agent_was_never_told(sh):
    sh("auto", "go", "--agent", "true", "--check", "false", "--max-iterations", 1, code=3)
    assert "not delivered: be brief" in sh("tell", "last", "be brief", code=3).out
    assert "not delivered" not in sh("resume", "last", "--max-iterations", 2, code=3).out


def test_the_command_line_steers_a_live_agent(sh):
    agent = "grep -q 'stop that' && touch work || { echo $$ > ../pid; exec sleep 60; }"
    with sh.start("auto", "go", "--agent", agent, "--check", "true", "--max-iterations", 1) as run:
        pid = sh.wait_for("../pid")
        sh("tell", "last", "no hurry")
        assert "not delivered: no hurry" in sh("show", "last").out
        sh("tell", "last", "stop that", "--now")
        run.communicate()
    assert (run.returncode, is_running(pid)) == (0, False)


def test_what_a_nodes_loop_never_heard_goes_to_its_next_loop():
    stepper = Stepper(Graph([Node("a", loop=AutoLoop("go", 1))]))
    stepper.start()
    stepper.send(Tell("be brief"))
    stepper.answer(stepper.pending[0], "draft")
    stepper.answer(stepper.pending[0], NeedsContinuation("draft", "again"))
    stepper.send(Retry("a"))
    assert "be brief" in prompt_of(stepper.pending[0])
