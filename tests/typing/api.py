"""A user's program, which `make lint` type-checks and nothing runs.

Each `type: ignore` marks a mistake that mypy must catch: it fails on an ignore that is not needed.
"""

from pathlib import Path
from typing import Any, assert_type

from orchestrator_workers import Notes, Reporting
from own_loop import Article, Editing

import loopchart
from loopchart import (
    Attest,
    AutoLoop,
    CancelToken,
    Completed,
    Extend,
    Fault,
    GoalLoop,
    GoalVerdict,
    Graph,
    Listener,
    NeedsContinuation,
    Node,
    Reject,
    Stepper,
    TaskResult,
    TaskSpec,
    Usage,
    ValidatorLoop,
    arun,
    asteps,
    current_call,
    draw,
    prove,
    replay,
    resume,
    retry_node,
    run,
    run_auto_loop,
    run_goal,
    run_validator_max_n,
    steps,
)
from loopchart.engine import Call, Step
from loopchart.machines.auto import AutoLoopResult
from loopchart.machines.goal import GoalResult, GoalTurnState
from loopchart.machines.graph import GraphResult
from loopchart.machines.validator import Finding, SpawnRequest, ValidatorResult
from loopchart.testing import Script, Slow, VirtualClock, assert_replays, covering_scenarios


def dispatch(prompt: str, attempt: int) -> str:
    current_call().report(Usage(900, 0.02))
    return "draft"


async def adispatch(prompt: str, attempt: int) -> str:
    return "draft"


def verify(draft: str, attempt: int) -> Completed[str] | NeedsContinuation[str]:
    return Completed(draft) if attempt == 2 else NeedsContinuation(draft, "again")


def verify_a_number(number: int, attempt: int) -> Completed:
    return Completed(number)


class Agent:
    async def run_task(self, spec: TaskSpec) -> TaskResult:
        return TaskResult("needs_review", text=spec.prompt, checkpoint_token="c1")


async def done_check(state: GoalTurnState, signal: CancelToken) -> GoalVerdict:
    return GoalVerdict(state.result.text == "fixed", "2 tests fail")


def judge(request: SpawnRequest) -> Attest | Reject | Fault:
    if request.downgrade_model_tier:
        return Fault("timeout", "hung")
    return Reject("no tests", [Finding("AC1", "fail", "none found")], ["add one"])


def respawn(task_id: str, rejection: Reject, attempt: int) -> None: ...


class Printer(Listener):
    def stepped(self, step: Step) -> None:
        print(step.source, step.event, step.guard, step.target)


async def results_follow_from_the_machine() -> None:
    auto = AutoLoop("fix the build", max_iterations=3)
    goal = GoalLoop("port it", 5, verification_kind="mechanical", budget_tokens=50_000)
    graph = Graph([Node("plan"), Node("build", needs=["plan"], join="any", loop=goal, gate=True)])
    assert_type(run(auto, dispatcher=dispatch, verifier=verify, log=Path("x")), AutoLoopResult)
    assert_type(await arun(goal, runner=Agent(), done_check=done_check), GoalResult)
    assert_type(run(ValidatorLoop("T1", project_root="."), clock=VirtualClock()), ValidatorResult)
    assert_type(run(graph, worker=Script(Slow(5, "x")), listeners=[Printer()]), GraphResult)
    assert_type(loopchart.run(Editing(max_rounds=1)), Article)
    if run(goal).status == "achieved" or run(auto).status == "completed":
        print("a status compares with its text")
    assert_type(run(AutoLoop[str]("go")).final_result, str | None)
    run(AutoLoop)  # type: ignore[arg-type]
    AutoLoop("x", max_iteration=3)  # type: ignore[call-arg]
    loopchart.rnu  # type: ignore[attr-defined]  # noqa: B018


async def entry_points_check_their_actors() -> None:
    for_sync = await run_auto_loop("go", 3, dispatcher=dispatch, verifier=verify)
    for_async = await run_auto_loop("go", 3, dispatcher=adispatch, verifier=verify)
    assert_type((for_sync, for_async), tuple[AutoLoopResult[str], AutoLoopResult[str]])
    assert_type(await run_goal(Agent(), GoalLoop("go"), done_check=done_check), GoalResult)
    judged = await run_validator_max_n("T1", spawn_validator=judge, respawn_worker=respawn)
    assert_type(judged, ValidatorResult)
    await run_auto_loop("go", 3, dispatcher=dispatch, verifier=verify_a_number)  # type: ignore[misc]
    await run_goal(Agent(), GoalLoop("go"), done_check=verify)  # type: ignore[arg-type]


async def steppers_keep_the_result_type() -> None:
    with Stepper(Editing(), log="run.jsonl") as stepper:
        assert_type(stepper.start(), Step)
        assert_type(stepper.pending[0], Call)
        stepper.send(Extend({"max_rounds": 4}))
        assert_type(next(steps(stepper)), Step)
        assert_type(await anext(asteps(stepper)), Step)
        assert_type(await arun(stepper), Article)
        assert_type(stepper.result, Article)
        assert_type(draw(stepper).mermaid(), str)
    retry_node(Stepper(Graph([Node("plan")])), "plan")


def steppers_keep_the_context_type() -> None:
    assert_type(Stepper(Reporting()).context, Notes)
    assert_type(Stepper.open("run.jsonl", machine=Reporting).context.titles, list[str])
    assert_type(Stepper(GoalLoop("go")).context.iterations, int)
    assert_type(Stepper(Editing()).context, Any)  # its bases name no context
    Stepper(AutoLoop("go")).context.iteration  # type: ignore[attr-defined]  # noqa: B018


def logs_and_proofs() -> None:
    assert_type(replay("run.jsonl", machine=Editing).result, Article | None)
    assert_type(assert_replays("run.jsonl", machine=Editing), Article)
    assert_type(resume("run.jsonl", machine=Editing), Article)
    assert_type(Stepper.open("run.jsonl", machine=Editing).result, Article)
    assert_type(resume("run.jsonl"), Any)
    assert_type(Stepper.open("run.jsonl", machine=[Editing, Reporting]).result, Any)
    proof = prove(Editing(max_rounds=5))
    if proof.verdict == "proved" and proof.max_calls is not None:
        assert_type(proof.max_calls["writer"], int)
    for scenario in covering_scenarios(Editing()):
        assert_type(run(Editing(), **scenario.scripts()), Article)
    draw(Editing).save("editing.svg")
