"""The real library, with scripted models."""

import asyncio
import runpy
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    CallDeferred,
    ModelResponse,
    RunContext,
    TextPart,
    ToolCallPart,
    ToolDenied,
    UsageLimits,
)
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.exceptions import (
    ModelAPIError,
    ModelConnectionError,
    ModelHTTPError,
    ModelOverloadedError,
    ModelRateLimitError,
)
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from loopchart import (
    ActorError,
    CancelToken,
    ConfigError,
    GoalLoop,
    Graph,
    Node,
    RunInterrupted,
    Runs,
    Stepper,
    ValidatorLoop,
    fork,
    replay,
    resume,
    run,
)
from loopchart.engine import Resume
from loopchart.integrations.pydantic_ai import (
    goal_runner,
    graph_worker,
    pending_approvals,
    validator,
)
from loopchart.machines.goal import GoalVerdict, TaskLimits, TaskSpec, Tool
from loopchart.machines.graph import Approve
from loopchart.machines.turns import TurnPolicy
from loopchart.testing import Script, VirtualClock

EXAMPLE = Path(__file__).parents[2] / "examples/pydantic_ai_goal.py"


class Model:
    """Gives its replies in order, at 100 tokens each, and keeps what it was asked."""

    def __init__(self, *replies, cost=None):
        self.replies, self.cost, self.asked = list(replies), cost, []

    async def respond(self, messages, info):
        self.asked.append((list(messages), info))
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        if callable(reply):
            reply = await reply()
        parts = [TextPart(reply)] if isinstance(reply, str) else reply
        usage = RequestUsage(input_tokens=70, output_tokens=30, cost=self.cost)
        return ModelResponse(parts, usage=usage)

    def agent(self, **options):
        return Agent(FunctionModel(self.respond), **options)

    def heard(self, request=-1):
        parts = [part for message in self.asked[request][0] for part in message.parts]
        return [str(getattr(part, "content", None) or part.tool_name) for part in parts]


def call(name, **args):
    return [ToolCallPart(name, args, tool_call_id=f"id-{name}")]


def done():
    return [ToolCallPart("DeclareDone")], "finished"


def passes(state, signal):
    return GoalVerdict(True)


def pursue(agent, goal=None, **options):
    options.setdefault("done_check", passes)
    return run(goal or GoalLoop("tidy up"), runner=goal_runner(agent), **options)


def with_tool(model, **tool_options):
    agent, ran = model.agent(), []

    @agent.tool_plain(**tool_options)
    async def delete(path: str) -> str:
        ran.append(path)
        return f"deleted {path}"

    return agent, ran


def test_only_the_tool_declares_done_and_the_conversation_carries_on(log):
    model = Model("DeclareDone: I am done", *done(), *done())
    check = Script(GoalVerdict(False, "2 tests fail"), GoalVerdict(True))
    result = pursue(model.agent(instructions="Be brief."), done_check=check, log=log)
    assert (result.status, result.iterations, result.cumulative_tokens) == ("achieved", 3, 500)
    assert result.result.text == "finished"
    assert model.heard()[:2] == ["tidy up", "DeclareDone: I am done"]
    assert "2 tests fail" in model.heard(3)[-1]
    info = model.asked[0][1]
    assert [tool.name for tool in info.function_tools] == ["DeclareDone"]
    assert "Be brief." in info.instructions
    assert "call the DeclareDone tool" in info.instructions
    assert log.read_text().count("I am done") == 2  # as the task's text, and in one message
    assert replay(log).result == result


def test_under_a_schema_only_valid_output_declares_done():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    wrong = call("final_result", n="3")
    model = Model('{"n": 3}', wrong, wrong, call("final_result", n=3))
    result = pursue(model.agent(), GoalLoop("count", task_spec=TaskSpec(output_schema=schema)))
    assert (result.status, result.iterations, result.result.output) == ("achieved", 3, {"n": 3})
    assert result.cumulative_tokens == 400
    assert model.asked[0][1].function_tools == []


@pytest.mark.parametrize("wrap", [lambda agent: agent, WrapperAgent])
def test_an_agent_keeps_its_output_validators_deps_and_instructions(wrap):
    model = Model(*done())
    agent = model.agent(deps_type=str)

    @agent.output_validator
    def sign(ctx: RunContext[str], text: str) -> str:
        return f"{text}, {ctx.deps}"

    runner = goal_runner(wrap(agent), deps="Ada", instructions="Sign it.")
    assert run(GoalLoop("x"), runner=runner, done_check=passes).result.text == "finished, Ada"
    assert model.asked[0][1].instructions.startswith("Sign it.")


@pytest.mark.parametrize(
    ("own", "delegates", "cost"),
    [("0.01", ["0.02", "0.02"], 0.08), ("0.01", ["0.02", None], None), (None, ["0.02"] * 2, None)],
)
def test_delegates_are_nested_and_a_partly_unknown_cost_is_unknown(own, delegates, cost):
    agent = Model(call("ask", n=0), call("ask", n=1), *done(), cost=own and Decimal(own)).agent()

    @agent.tool
    async def ask(ctx: RunContext, n: int) -> str:
        helper = Model("42", cost=delegates[n] and Decimal(delegates[n])).agent()
        return (await helper.run("help", usage=ctx.usage)).output

    result = pursue(agent)
    assert (result.result.tokens, result.result.nested_tokens) == (400, 200)
    assert (result.cumulative_tokens, result.cost_usd) == (600, cost)


@pytest.mark.parametrize("budget", [{"budget_tokens": 250}, {"budget_cost_usd": 0.025}])
def test_a_budget_stops_the_agent_within_its_task(budget):
    agent, ran = with_tool(Model(*[call("delete", path="a")] * 9, cost=Decimal("0.01")))
    result = pursue(agent, GoalLoop("x", **budget))
    assert (result.status, result.iterations, len(ran)) == ("budget", 1, 2)
    assert (result.cumulative_tokens, result.cost_usd) == (300, 0.03)


def test_a_task_at_its_own_limit_is_an_iteration_that_declared_nothing():
    model = Model(call("delete", path="a"), call("delete", path="b"), *done())
    agent, ran = with_tool(model)
    result = pursue(agent, GoalLoop("x", task_spec=TaskSpec(limits=TaskLimits(max_turns=2))))
    assert (result.status, result.iterations, ran) == ("achieved", 2, ["a", "b"])
    assert "deleted b" in model.heard()


def test_the_hosts_own_limits_hold_too():
    agent, _ = with_tool(Model(*[call("delete", path="a")] * 9))
    runner = goal_runner(agent, usage_limits=UsageLimits(total_tokens_limit=150))
    result = run(GoalLoop("x", 2, budget_tokens=10_000), runner=runner, done_check=passes)
    assert (result.status, result.cumulative_tokens) == ("max_iterations", 400)
    assert "total_tokens_limit of 150" in result.result.reason


def test_a_task_that_runs_out_of_its_own_time_is_cut_short():
    model = Model(lambda: asyncio.sleep(60))
    goal = GoalLoop("x", 1, task_spec=TaskSpec(limits=TaskLimits(timeout_ms=20)))
    assert "RunTimedOut" in pursue(model.agent(), goal).result.reason


def test_after_an_error_spend_is_counted_and_finished_tools_do_not_run_again(log):
    model = Model(call("delete", path="a"), ModelHTTPError(400, "m", "rate limit, 429"), *done())
    agent, ran = with_tool(model)
    with pytest.raises(ActorError, match="400"):
        pursue(agent, log=log)
    assert replay(log).spent.tokens == 100
    result = resume(log, runner=goal_runner(agent), done_check=passes)
    assert (result.status, result.iterations, result.cumulative_tokens) == ("achieved", 1, 300)
    assert ran == ["a"]
    assert "deleted a" in model.heard()
    assert len(result.result.new_messages) == 7


def test_spend_before_a_crash_is_counted_once_and_narrows_the_limits(log, tmp_path):
    def agent():
        return with_tool(Model(*[call("delete", path="a")] * 9))[0]

    pursue(agent(), GoalLoop("x", budget_tokens=350), log=log)
    fork(log, 3, crashed := tmp_path / "crashed.jsonl")  # two responses into the task
    result = resume(crashed, runner=goal_runner(agent()), done_check=passes)
    assert (result.status, result.result.tokens, result.cumulative_tokens) == ("budget", 200, 400)


def test_a_cancelled_task_still_counts():
    cancel = CancelToken()

    async def hang():
        cancel.cancel()
        await asyncio.sleep(60)

    result = pursue(with_tool(Model(call("delete", path="a"), hang))[0], cancel=cancel)
    assert (result.status, result.cumulative_tokens) == ("aborted", 100)


@pytest.mark.parametrize(
    ("error", "wait_ms"),
    [
        (ModelHTTPError(429, "m", headers={"Retry-After": "7"}), 7_000),
        (ModelHTTPError(429, "m"), 60_000),
        (ModelRateLimitError("m", "throttled", retry_after=2), 2_000),
    ],
)
def test_a_rate_limit_is_waited_out_and_costs_no_iteration(error, wait_ms):
    model, clock = Model(error, *done()), VirtualClock()
    result = pursue(model.agent(), clock=clock)
    assert (result.status, result.iterations, clock.now_ms()) == ("achieved", 1, wait_ms)
    assert model.heard(1) == ["tidy up"]


def test_a_rate_limit_behind_a_fallback_model_is_one_too():
    first = Model(ModelHTTPError(429, "a", headers={"retry-after": "9"}), *done())
    second = Model(ModelHTTPError(429, "b", headers={"retry-after": "3"}))
    models = FallbackModel(FunctionModel(first.respond), FunctionModel(second.respond))
    clock = VirtualClock()
    assert (pursue(Agent(models), clock=clock).status, clock.now_ms()) == ("achieved", 3_000)


@pytest.mark.parametrize(
    ("approve", "deleted", "told"),
    [
        (True, ["a"], "deleted a"),
        (False, [], "The tool call was denied."),
        (ToolDenied("Keep it."), [], "Keep it."),
        (lambda call: call.args == {"path": "a"}, ["a"], "deleted a"),
    ],
)
def test_the_host_approves_or_denies_and_goes_on(log, approve, deleted, told):
    model = Model(call("delete", path="a"), *done())
    agent, ran = with_tool(model, requires_approval=True)
    paused = pursue(agent, log=log)
    assert (paused.status, ran) == ("needs_review", [])
    assert 'delete({"path":"a"})' in paused.reason
    assert [each.args for each in pending_approvals(replay(log).result)] == [{"path": "a"}]

    result = resume(log, Resume(), runner=goal_runner(agent, approve=approve), done_check=passes)
    assert (result.status, ran, pending_approvals(result)) == ("achieved", deleted, [])
    assert model.heard(1) == ["tidy up", "delete", told]


def test_going_on_approves_nothing_by_itself_and_a_verdict_covers_one_pause(log):
    model = Model(call("delete", path="a"), call("delete", path="b"))
    agent, ran = with_tool(model, requires_approval=True)
    pursue(agent, log=log)
    recovered = resume(log, runner=goal_runner(agent, approve=True), done_check=passes)
    assert (recovered.status, ran) == ("needs_review", [])
    again = resume(log, Resume(), runner=goal_runner(agent), done_check=passes)
    assert (again.status, len(model.asked), ran) == ("needs_review", 1, [])
    later = resume(log, Resume(), runner=goal_runner(agent, approve=True), done_check=passes)
    assert ([each.args for each in pending_approvals(later)], ran) == ([{"path": "b"}], ["a"])


@pytest.mark.parametrize("status", [429, 503, 400])
def test_an_approved_tool_runs_once_though_the_next_request_fails(log, status):
    model = Model(call("delete", path="a"), ModelHTTPError(status, "m"), *done())
    agent, ran = with_tool(model, requires_approval=True)
    actors = {"runner": goal_runner(agent, approve=True), "done_check": passes}
    run(GoalLoop("x"), log=log, clock=(clock := VirtualClock()), **actors)
    command = Resume()
    if status == 400:
        with pytest.raises(ActorError):
            resume(log, command, clock=clock, **actors)
        actors["runner"] = goal_runner(agent)  # the verdict need not be given again
        command = None
    assert (resume(log, command, clock=clock, **actors).status, ran) == ("achieved", ["a"])


def test_in_a_graph_approving_the_node_approves_the_tool(log):
    agent, ran = with_tool(Model(call("delete", path="a"), *done()), requires_approval=True)
    actors = {"runner": goal_runner(agent, approve=True), "done_check": passes}
    result = run(Graph([Node("tidy", loop=GoalLoop("x"))]), log=log, **actors)
    assert (result.waiting, ran) == (["tidy"], [])
    assert "delete" in result.nodes["tidy"].reason
    assert (resume(log, Approve("tidy"), **actors).outcome, ran) == ("succeeded", ["a"])


@pytest.mark.parametrize(
    "error",
    [
        ModelHTTPError(503, "m"),
        ModelOverloadedError("m", "busy"),
        ModelConnectionError("m", "lost"),
    ],
)
def test_an_outage_is_tried_again_within_seconds(error):
    clock, runner = VirtualClock(), goal_runner(Model(error, *done()).agent())
    assert run(GoalLoop("x", 1), runner=runner, done_check=passes, clock=clock).status == "achieved"
    worker = graph_worker(Model(error, error, "answer").agent())
    result = run(Graph([Node("a", "x")]), worker=worker, clock=clock)
    assert (result.nodes["a"].result, clock.now_ms()) == ("answer", 2000 + 1000 + 2000)
    spawn = validator(Model(error, error, verdict(AC1="pass")).agent(), "It builds.")
    loop = ValidatorLoop("T", 1, suppress_audit=True)
    actors = {"respawn_worker": Script(), "clock": clock}
    assert run(Graph([Node("a", loop=loop)]), spawn_validator={"a": spawn}, **actors).reason is None


def test_a_workers_retry_goes_on_where_it_was_and_is_in_the_logged_worst_case(log):
    outage = ModelHTTPError(503, "m")
    model = Model(call("delete", path="a"), outage, outage, "long")
    model.replies += [call("AskForRevision", feedback="Cut it."), "ok", "short", "good"]
    agent, ran = with_tool(model)
    graph = Graph([Node("a", "Go."), Node("review", needs=["a"], revises="a")])
    result = run(graph, worker=graph_worker(agent), log=log, clock=VirtualClock())
    assert (result.nodes["a"].result, result.nodes["a"].tokens_consumed) == ("short", 300)
    assert (ran, "deleted a" in model.heard(3), len(model.heard(6))) == (["a"], True, 1)
    assert replay(log).machine.bound().calls["worker"] == 8 * (1 + TurnPolicy().max_retries)


@pytest.mark.parametrize(
    ("error", "tries"), [(ModelAPIError("m", "odd"), 3), (ModelHTTPError(401, "m"), 1)]
)
def test_a_crash_gets_two_retries_and_a_refused_login_none(error, tries):
    model = Model(*[error] * 9)
    assert pursue(model.agent(), clock=VirtualClock()).status == "suspended"
    result = run(Graph([Node("a", "x")]), worker=graph_worker(model.agent()), clock=VirtualClock())
    assert (result.nodes["a"].status, len(model.asked)) == ("escalated", 2 * tries)


def test_it_can_be_called_by_hand():
    stepper = Stepper(GoalLoop("x"))
    (task,) = stepper.start().calls
    stepper.answer(task, asyncio.run(goal_runner(Model(*done()).agent())(*task.args)))
    assert (stepper.state, stepper.spent.tokens) == ("checking", 200)


def test_the_example_goes_on_in_a_new_process(log, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLE))["main"](log)
    assert capsys.readouterr().out == "needs_review\n  publish {'text': 'Version 2 is out.'}\n"
    assert not Path("notes.txt").exists()
    printed = subprocess.check_output([sys.executable, EXAMPLE, log, "--approve"], text=True)
    assert (printed, Path("notes.txt").read_text()) == ("achieved\n", "Version 2 is out.")


def test_mistakes_are_named():
    agent = Model(call("outside")).agent()
    with pytest.raises(ConfigError, match="expected a Pydantic AI Agent"):
        goal_runner("some-model")
    with pytest.raises(ConfigError, match="did you mean 'deps'"):
        graph_worker(agent, dep=1)
    with pytest.raises(ConfigError, match="approve must be"):
        goal_runner(agent, approve="no")
    with pytest.raises(ConfigError, match="at least one acceptance criterion"):
        validator(agent, "\n")
    with pytest.raises(ActorError, match="'grep' has no code to run"):
        pursue(agent, GoalLoop("x", task_spec=TaskSpec(tools=[Tool("grep")])))

    @agent.tool_plain
    def outside() -> str:
        raise CallDeferred

    with pytest.raises(ActorError, match="'outside' is executed outside the agent"):
        pursue(agent)


def verdict(**statuses):
    findings = {
        name: {"status": status, "reasoning": "r", "evidence": "e"}
        for name, status in statuses.items()
    }
    return call("final_result", summary="looked", findings=findings, remediation_hints=["test"])


def validate(model, log, worker=None):
    return run(
        ValidatorLoop("T1", suppress_audit=True),
        spawn_validator=validator(model.agent(), "- It builds.\n- It has tests."),
        respawn_worker=worker or Script(),
        clock=VirtualClock(),
        log=log,
    )


def test_a_validator_must_judge_every_criterion(log):
    model = Model(
        verdict(AC1="pass"), verdict(AC1="pass", AC2="fail"), verdict(AC1="pass", AC2="pass")
    )
    result = validate(model, log, worker := Script(None))
    assert [row.retry_decision for row in result.attempts] == ["retry-worker", "attest"]
    rejection = worker.calls[0][1]
    assert [each.status for each in rejection.findings] == ["pass", "fail"]
    assert rejection.remediation_hints == ("test",)
    assert "AC2: It has tests." in model.heard()[0]
    assert (len(model.heard()), replay(log).spent.tokens) == (1, 300)


def test_a_validators_failures_are_faults(log):
    model = Model("All good!", "Really.", "I attest.", *[ModelAPIError("m", "down")] * 2)
    result = validate(model, log)
    assert result.outcome == "escalate-hitl"
    kinds = [row.fault_kind for row in result.attempts]
    assert kinds == ["conduit-drop", "validator-unreachable", "validator-unreachable"]
    assert replay(log).spent.tokens == 300


def test_a_rate_limit_costs_a_validator_no_attempt(log):
    result = validate(Model(ModelHTTPError(429, "m"), verdict(AC1="pass", AC2="pass")), log)
    assert [row.retry_decision for row in result.attempts] == ["attest"]


def test_it_interrupts_a_run_that_was_stored_with_no_turn_policy(log):
    Stepper(ValidatorLoop("T1", suppress_audit=True), log=log).close()
    spawn = validator(Model(ModelHTTPError(429, "m"), verdict(AC1="pass")).agent(), "It builds.")
    with pytest.raises(RunInterrupted, match="rate limited"):
        resume(log, spawn_validator=spawn, respawn_worker=Script())
    result = resume(log, spawn_validator=spawn, respawn_worker=Script())
    assert [row.retry_decision for row in result.attempts] == ["attest"]


def test_a_workers_output_reaches_the_next_node_as_json(log):
    class Plan(BaseModel):
        steps: tuple[str, ...]

    model = Model(call("final_result", steps=["a"]), call("final_result", steps=["b"]))
    graph = Graph([Node("one", prompt="Plan."), Node("two", prompt="Refine.", needs=["one"])])
    result = run(graph, worker=graph_worker(model.agent(output_type=Plan)), log=log)
    assert (result.nodes["two"].result, result.nodes["two"].tokens_consumed) == (
        {"steps": ["b"]},
        100,
    )
    assert '{"steps": ["a"]}' in model.heard()[0]


def test_a_worker_can_ask_for_a_revision_and_escalate():
    model = Model(
        *("long", call("AskForRevision", feedback="Cut it."), "ok"),
        *(call("Escalate", reason="I cannot."), "ok"),
    )
    graph = Graph([Node("write", prompt="Go."), Node("review", needs=["write"], revises="write")])
    write = run(graph, worker=graph_worker(model.agent())).nodes["write"]
    assert (write.status, write.reason, write.tokens_consumed) == ("escalated", "I cannot.", 300)
    assert "Cut it." in model.heard()[0]
    offered = [[tool.name for tool in info.function_tools] for _, info in model.asked[:2]]
    assert offered == [["Escalate"], ["Escalate", "AskForRevision"]]


@pytest.mark.parametrize(
    ("tool", "then", "reason", "tokens"),
    [
        ({"requires_approval": True}, "", "approval is needed", 100),
        ({}, "done", "total_tokens_limit of 150", 200),
        ({}, ModelHTTPError(400, "m"), "400", 100),
    ],
)
def test_a_worker_that_did_not_finish_escalates_with_its_spend(tool, then, reason, tokens):
    agent, _ = with_tool(Model(call("delete", path="a"), then), **tool)
    graph = Graph([Node("a", prompt="Go.", max_tokens=150)])
    node = run(graph, worker=graph_worker(agent)).nodes["a"]
    assert (node.status, node.tokens_consumed) == ("escalated", tokens)
    assert reason in node.reason


def test_a_service_gets_the_turn_policy_too(tmp_path):
    with Runs(tmp_path, worker=graph_worker(Model("answer").agent())) as runs:
        runs.wait(started := runs.start(Graph([Node("a", "x")])))
        assert runs.replay(started).machine.nodes[0].turn_policy == TurnPolicy()
