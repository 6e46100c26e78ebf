"""Merges the work of several worktrees into the run's own branch, one after another.

A node nests this machine before it launches. Wherever two lines of work meet, the merged files are
checked. A conflict, in the text or by that check, goes to the agent once and then to a person.
Whoever has resolved it, only the checks let the merge go on. What the agent has resolved must pass
the judge too, so that it cannot get by with changed tests.
"""

from typing import Self

from attrs import define, evolve, frozen
from statemachine import State, StateMachine

from loopchart.engine import (
    Actor,
    Call,
    Failure,
    Machine,
    Pause,
    Rest,
    StateKind,
    Success,
    TimedOut,
    calls,
)
from loopchart.engine.machine import Share
from loopchart.engine.prover import Bound, Declaration
from loopchart.machines.fence import fenced
from loopchart.machines.judge import chart as judge
from loopchart.machines.judge import proof as trials
from loopchart.machines.judge.values import Checked, JudgeConfig, Trial
from loopchart.machines.judge.wording import review_reason
from loopchart.machines.turns import proof as turns
from loopchart.machines.turns import rules as turn
from loopchart.machines.turns.context import TurnContext
from loopchart.machines.turns.policy import TurnPolicy
from loopchart.machines.turns.values import TurnFailed

CONFLICT = "conflict"


@frozen
class Combined:
    """The work is in the run's files.

    Attributes:
        needs_check: These files are new: neither side had them, and no check has passed them.
        conflicts: In words, what could not be merged.
    """

    needs_check: bool = False
    conflicts: str = ""


@frozen
class Resolved:
    """The agent has had its turn. Unless it says `done`, `remark` is for the person."""

    done: bool
    remark: str = ""


@frozen
class MergeChecked:
    """Of one check. `checks` is how many the merged files must pass in all."""

    passed: bool
    report: str = ""
    checks: int = 0


@frozen
class Settled:
    """Other nodes may now start from the merged files."""


@frozen(slots=False)
class MergeConfig:
    """The fields of `MergeLoop`.

    Args:
        nodes: They have the work to merge, and may be items.
        most_checks: How many different checks the merged files may have to pass.
        feedback: A person's, for the agent.
    """

    nodes: tuple[str, ...]
    turn_policy: TurnPolicy | None = None
    most_checks: int = 0
    feedback: str | None = None
    total_timeout_ms: int | None = None

    @property
    def judge(self) -> JudgeConfig:
        return JudgeConfig(reviews=True)


@define
class MergeContext(judge.JudgedContext[MergeConfig], TurnContext[MergeConfig]):
    """How far the merging has come.

    Attributes:
        taken: Counts the nodes, of which the last is the one at hand.
        passed, checks: The checks that its merge has passed, and those that it must.
        by_agent: The files that are being checked are as the agent has resolved them.
    """

    taken: int = 0
    passed: int = 0
    checks: int = 0
    agent_tried: bool = False
    by_agent: bool = False
    problem: str = ""

    @property
    def limits(self) -> Share:
        return Share(time_ms=self.config.total_timeout_ms)

    def ask(self, trial: Trial) -> Call:
        return self.timed_call(trial, self.evidence)

    @property
    def heading(self) -> str:
        return f"the work of node {self.config.nodes[self.taken - 1]!r} does not merge cleanly"


def work_left(ctx: MergeContext, payload: object) -> bool:
    return ctx.taken < len(ctx.config.nodes)


def has_conflicts(ctx: MergeContext, payload: Combined) -> bool:
    return bool(payload.conflicts)


def needs_check(ctx: MergeContext, payload: Combined) -> bool:
    return payload.needs_check


def agent_tried(ctx: MergeContext, payload: object) -> bool:
    return ctx.agent_tried


def declared_done(ctx: MergeContext, payload: Resolved) -> bool:
    return payload.done


def passed(ctx: MergeContext, payload: MergeChecked) -> bool:
    return payload.passed


def judging_owed(ctx: MergeContext, payload: object) -> bool:
    return ctx.by_agent and checks_left(ctx, payload)


def checks_left(ctx: MergeContext, payload: object) -> bool:
    return ctx.passed < ctx.config.most_checks and ctx.passed < ctx.checks


@calls("merge_work")
def merge_next(ctx: MergeContext, payload: object) -> Call:
    ctx.taken, ctx.agent_tried = ctx.taken + 1, False
    return ctx.timed_call(ctx.config.nodes[ctx.taken - 1])


@calls("resolve_conflict")
def ask_agent(ctx: MergeContext, payload: object) -> Call:
    blocks = [
        f"Work that was done side by side is being merged in this folder, and {ctx.heading}. "
        "Resolve the conflict, so that what each side set out to do still holds. Leave no "
        "conflict marker, and change nothing else.",
        fenced(ctx.problem, "What is amiss"),
        ctx.config.feedback or "",
    ]
    return ctx.timed_call(ctx.turn_prompt("\n\n".join(blocks).rstrip()))


@calls("check_merge")
def check(ctx: MergeContext, payload: object) -> Call:
    return ctx.timed_call(ctx.passed)


@calls("settle_merge")
def settle(ctx: MergeContext, payload: object) -> Call:
    return ctx.timed_call()


def begin_checks(ctx: MergeContext, payload: object) -> None:
    ctx.passed, ctx.by_agent = 0, isinstance(payload, Resolved)


def count_checks(ctx: MergeContext, payload: MergeChecked) -> None:
    ctx.checks = payload.checks


def count_pass(ctx: MergeContext, payload: object) -> None:
    ctx.passed, ctx.evidence = ctx.passed + 1, None


def keep_conflicts(ctx: MergeContext, payload: Combined) -> None:
    ctx.problem = payload.conflicts


def keep_report(ctx: MergeContext, payload: MergeChecked) -> None:
    ctx.problem = payload.report


def keep_refusal(ctx: MergeContext, payload: object) -> None:
    ctx.problem = f"The merged files fail the check: {ctx.report}"


def keep_dispute(ctx: MergeContext, payload: object) -> None:
    ctx.problem = f"The merged files fail the check: {review_reason(ctx.evidence)}"


def end_turn(ctx: MergeContext, payload: Resolved | TurnFailed) -> None:
    remark = payload.remark if isinstance(payload, Resolved) else payload.message
    ctx.end_turn("")
    ctx.agent_tried, ctx.problem = True, f"{ctx.problem}\n{remark}".rstrip()


class MergeChart(StateMachine):
    idle = State(initial=True)
    deciding = State()
    merging = State(enter=merge_next)
    checking = State(enter=check)
    checked_once = State()
    judging = judge.judging_states()
    check_passed = State(enter=count_pass)
    settling = State(enter=settle)
    conflict = State()
    resolving = State(enter=ask_agent)
    waiting = State(enter=turn.wait_to_retry)
    unresolved = Pause()
    merged = Success()
    out_of_time = Failure()

    deciding.to(merging, cond=work_left)
    deciding.to(merged)
    checked_once.to(judging, cond=judging_owed)
    checked_once.to(check_passed)
    judging.accepted.to(check_passed)
    judging.refused.to(conflict, on=keep_refusal)
    judging.disputed.to(conflict, on=keep_dispute)
    check_passed.to(checking, cond=checks_left)
    check_passed.to(settling)
    conflict.to(unresolved, cond=agent_tried)
    conflict.to(resolving)

    start = idle.to(deciding)
    combined = (
        merging.to(conflict, cond=has_conflicts, on=keep_conflicts)
        | merging.to(checking, cond=needs_check, on=begin_checks)
        | merging.to(deciding)
    )
    merge_checked = checking.to(checked_once, cond=passed, on=count_checks) | checking.to(
        conflict, on=keep_report
    )
    settled = settling.to(deciding)
    resolved = resolving.to(
        checking, cond=declared_done, on=[end_turn, begin_checks]
    ) | resolving.to(unresolved, on=end_turn)
    turn_failed = resolving.to(waiting, cond=turn.may_retry) | resolving.to(unresolved, on=end_turn)
    woke = waiting.to(resolving)
    resume = unresolved.to(checking, on=begin_checks)
    timed_out = out_of_time.from_(merging, checking, judging, settling, resolving)


def most_calls(works: int, policy: TurnPolicy | None, checks: int) -> Bound:
    """Each work is checked as it is merged, and again after the agent's turn."""
    counts = {
        "merge_work": 1,
        "resolve_conflict": turns.tries(policy),
        "check_merge": 2 * max(1, checks),
        judge.JUDGE: checks * judge.most_trials(JudgeConfig(reviews=True)),
        "settle_merge": 1,
    }
    per_actor = {actor: works * count for actor, count in counts.items() if count}
    return Bound(per_actor, works * turns.backoff_ms(policy), None)


@frozen
class MergeLoop(MergeConfig, Machine[None, MergeContext]):
    """`merge_work` gets a node, `resolve_conflict` a prompt, and `check_merge` a check's number."""

    name = "merge"
    chart = MergeChart
    context = MergeContext
    events = {
        "combined": Combined,
        "resolved": Resolved,
        "turn_failed": TurnFailed,
        "merge_checked": MergeChecked,
        "checked": Checked,
        "settled": Settled,
    }
    actors = {
        "merge_work": Actor(returns=(Combined,), timed_out=TimedOut, is_check=True),
        "resolve_conflict": Actor(returns=(Resolved, TurnFailed), timed_out=TimedOut),
        "check_merge": Actor(returns=(MergeChecked,), timed_out=TimedOut, is_check=True),
        judge.JUDGE: evolve(judge.judge_actor, timed_out=TimedOut),
        "settle_merge": Actor(returns=(Settled,), timed_out=TimedOut, is_check=True),
    }

    @classmethod
    def example(cls, policy: TurnPolicy | None = None, checks: int = 1) -> Self:
        return cls(("one", "other"), policy, checks)

    def needs_actor(self, name: str) -> bool:
        return name != judge.JUDGE or self.most_checks > 0

    def declaration(self) -> Declaration:
        return Declaration(
            reads={MergeContext: trials.DECIDING}, ignores={MergeContext: turns.ONLY_SHORTEN}
        )

    def bound(self) -> Bound:
        return most_calls(len(self.nodes), self.turn_policy, self.most_checks)

    def result(self, state: str, ctx: MergeContext) -> None:
        return None

    def rest(self, state: str, ctx: MergeContext) -> Rest:
        kind = self.compiled.table.states[state].kind
        if kind is StateKind.PAUSE:
            return Rest(state, kind, f"{ctx.heading}:\n{ctx.problem}", CONFLICT)
        return Rest(state, kind, "the time ran out" if kind is StateKind.FAILURE else None)
