"""Merges the work of several worktrees into the run's own branch, one after another.

A node nests this machine before it launches. Wherever two lines of work meet, the merged files are
checked. A conflict, in the text or by that check, goes to the agent once and then to a person.
Whoever has resolved it, only the check lets the merge go on.
"""

from typing import Self

from attrs import define, frozen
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
    passed: bool
    report: str = ""


@frozen(slots=False)
class MergeConfig:
    """`nodes` have the work to merge, and may be items. `feedback` is a person's, for the agent."""

    nodes: tuple[str, ...]
    turn_policy: TurnPolicy | None = None
    feedback: str | None = None
    total_timeout_ms: int | None = None


@define
class MergeContext(TurnContext[MergeConfig]):
    """`taken` counts the nodes, of which the last is the one at hand."""

    taken: int = 0
    agent_tried: bool = False
    problem: str = ""

    @property
    def limits(self) -> Share:
        return Share(time_ms=self.config.total_timeout_ms)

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
    return ctx.timed_call(isinstance(payload, Resolved))


def keep_conflicts(ctx: MergeContext, payload: Combined) -> None:
    ctx.problem = payload.conflicts


def keep_report(ctx: MergeContext, payload: MergeChecked) -> None:
    ctx.problem = payload.report


def end_turn(ctx: MergeContext, payload: Resolved | TurnFailed) -> None:
    remark = payload.remark if isinstance(payload, Resolved) else payload.message
    ctx.end_turn("")
    ctx.agent_tried, ctx.problem = True, f"{ctx.problem}\n{remark}".rstrip()


class MergeChart(StateMachine):
    idle = State(initial=True)
    choosing = State()
    merging = State(enter=merge_next)
    checking = State(enter=check)
    conflict = State()
    resolving = State(enter=ask_agent)
    waiting = State(enter=turn.wait_to_retry)
    unresolved = Pause()
    merged = Success()
    out_of_time = Failure()

    choosing.to(merging, cond=work_left)
    choosing.to(merged)
    conflict.to(unresolved, cond=agent_tried)
    conflict.to(resolving)

    start = idle.to(choosing)
    combined = (
        merging.to(conflict, cond=has_conflicts, on=keep_conflicts)
        | merging.to(checking, cond=needs_check)
        | merging.to(choosing)
    )
    merge_checked = checking.to(choosing, cond=passed) | checking.to(conflict, on=keep_report)
    resolved = resolving.to(checking, cond=declared_done, on=end_turn) | resolving.to(
        unresolved, on=end_turn
    )
    turn_failed = resolving.to(waiting, cond=turn.may_retry) | resolving.to(unresolved, on=end_turn)
    woke = waiting.to(resolving)
    resume = unresolved.to(checking)
    timed_out = out_of_time.from_(merging, checking, resolving)


def most_calls(works: int, policy: TurnPolicy | None) -> Bound:
    """Each work is checked as it is merged, and again after the agent's turn."""
    counts = {"merge_work": 1, "resolve_conflict": turns.tries(policy), "check_merge": 2}
    per_actor = {actor: works * count for actor, count in counts.items()}
    return Bound(per_actor, works * turns.backoff_ms(policy), None)


@frozen
class MergeLoop(MergeConfig, Machine[None, MergeContext]):
    """Its actors are `merge_work(node)`, `resolve_conflict(prompt)` and `check_merge(by_agent)`."""

    name = "merge"
    chart = MergeChart
    context = MergeContext
    events = {
        "combined": Combined,
        "resolved": Resolved,
        "turn_failed": TurnFailed,
        "merge_checked": MergeChecked,
    }
    actors = {
        "merge_work": Actor(returns=(Combined,), timed_out=TimedOut, is_check=True),
        "resolve_conflict": Actor(returns=(Resolved, TurnFailed), timed_out=TimedOut),
        "check_merge": Actor(returns=(MergeChecked,), timed_out=TimedOut, is_check=True),
    }

    @classmethod
    def example(cls, policy: TurnPolicy | None = None) -> Self:
        return cls(("one", "other"), policy)

    def declaration(self) -> Declaration:
        return Declaration(ignores={MergeContext: turns.ONLY_SHORTEN})

    def bound(self) -> Bound:
        return most_calls(len(self.nodes), self.turn_policy)

    def result(self, state: str, ctx: MergeContext) -> None:
        return None

    def rest(self, state: str, ctx: MergeContext) -> Rest:
        kind = self.compiled.table.states[state].kind
        if kind is StateKind.PAUSE:
            return Rest(state, kind, f"{ctx.heading}:\n{ctx.problem}", CONFLICT)
        return Rest(state, kind, "the time ran out" if kind is StateKind.FAILURE else None)
