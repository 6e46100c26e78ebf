"""The node chart's rules for a node that has a worktree, or that needs work done in some.

Such work reaches a node in one of two ways. If its only input is another worktree's, its own starts
from those files. Otherwise the work is merged into the run's branch, where the node then runs or
from which its worktree starts.
"""

from loopchart.engine import NESTED, Call, Finished, Nest, Resume, Send, calls
from loopchart.machines.graph.edges import fired_sources
from loopchart.machines.graph.merge import CONFLICT, MergeLoop
from loopchart.machines.graph.signals import Escalate, Opened, Saved
from loopchart.machines.graph.state import NodeContext, NodeStatus

OPENING_MS, SAVING_MS = 3_600_000, 600_000


def merge_owed(ctx: NodeContext, payload: object) -> bool:
    """Its inputs' worktrees are yet to be merged."""
    return ctx.id in ctx.graph.plan.merging and not ctx.attempt.is_merged


def worktree_owed(ctx: NodeContext, payload: object) -> bool:
    """Its own worktree is yet to be made."""
    if not ctx.config.worktree or ctx.attempt.is_open:
        return False
    # Work that was sent back is improved where it lies. Any other starts from its inputs.
    return ctx.attempt.feedback is None or ctx.saved is None


def has_worktree(ctx: NodeContext, payload: object) -> bool:
    return ctx.config.worktree


@calls(NESTED)
def start_merge(ctx: NodeContext, payload: object) -> Nest:
    policy, left_ms = ctx.graph.config.merge_policy, ctx.time_left_ms()
    nodes = tuple([each.id for each in _with_work(ctx)])
    merge = MergeLoop(
        nodes,
        policy,
        ctx.graph.config.merge_checks,
        None if ctx.attempt.feedback is None else ctx.attempt.feedback.text,
        total_timeout_ms=left_ms and max(1, left_ms),
    )
    ctx.attempt.nest = nest = Nest(merge)
    return nest


def resume_merge(ctx: NodeContext, payload: object) -> Send:
    assert ctx.attempt.nest is not None
    return Send(ctx.attempt.nest.part, Resume())


def note_merged(ctx: NodeContext, payload: Finished) -> None:
    attempt = ctx.attempt
    attempt.is_merged, attempt.nest, attempt.reason = True, None, None


def note_conflict(ctx: NodeContext, payload: Finished) -> None:
    attempt = ctx.attempt
    assert attempt.nest is not None
    assert attempt.nest.rest is not None
    ctx.begin_task()  # a verdict names the task that it is about
    attempt.reason, attempt.waits_for = attempt.nest.rest.reason, CONFLICT


def signal_unmerged(ctx: NodeContext, payload: Finished) -> Send:
    return Send(ctx.id, Escalate("the time ran out while its inputs were being merged"))


@calls("open_worktree")
def open_worktree(ctx: NodeContext, payload: object) -> Call:
    """It starts from one node's work, or else from the run's files as these tasks left them."""
    declared = ctx.declared
    only = [] if declared.id in ctx.graph.plan.merging else _with_work(declared)
    tasks = [source.attempt.task_id or source.id for source in fired_sources(declared)]
    start = only[0].id if only else None
    return Call(start, tasks, timeout_ms=OPENING_MS, budget_ms=ctx.time_left_ms())


def note_open(ctx: NodeContext, payload: Opened) -> None:
    ctx.attempt.is_open = True


def keep_place(ctx: NodeContext, payload: object) -> None:
    """It goes on at once, so that no more nodes are prepared than may run."""
    ctx.graph.frontier[ctx.id] = ctx
    ctx.graph.frontier.move_to_end(ctx.id, last=False)


@calls("save_worktree")
def save_worktree(ctx: NodeContext, payload: object) -> Call:
    return Call(timeout_ms=SAVING_MS)


def note_saved(ctx: NodeContext, payload: Saved) -> None:
    ctx.saved = payload


def _with_work(ctx: NodeContext) -> list[NodeContext]:
    """The inputs, or their items, that have worktrees. A failure brings no work to its handler."""
    found: list[NodeContext] = []
    for source in fired_sources(ctx):
        if source.config.worktree and source.status is NodeStatus.COMPLETED:
            found += [source] if source.config.for_each is None else source.listed_items
    return found
