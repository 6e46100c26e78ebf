"""The lifecycle of every node.

A node hears from its worker or nested loop, from the operator by way of the graph, and from the
scheduler. `completed` is the only success. Only a reset, its own or an item's, leads out of a
finished status. The transitions of an event are tried from the top down.
"""

from statemachine import State, StateMachine

from loopchart.engine import Ended, Failure, Pause, Success
from loopchart.machines.graph import items, worktrees
from loopchart.machines.graph import nested_loops as loop
from loopchart.machines.graph import node_rules as do
from loopchart.machines.turns import rules as turn
from loopchart.machines.turns import telling

_DELIVER = telling.deliver_instructions
_RESUME = [loop.resume_loop, loop.watch_loop]
_STOP = [loop.note_stopped_loop, do.stop_for_budget]


class NodeChart(StateMachine):
    pending = State(initial=True)
    ready = State()
    merging = State()
    opening = State(enter=worktrees.open_worktree)
    running = State()
    saving = State(enter=worktrees.save_worktree)
    fanned_out = State(exit=items.drop_items)
    blocked = Pause()
    unfinished = State(
        initial=True,
        states=[pending, ready, merging, opening, running, saving, fanned_out, blocked],
    )
    completed = Success(final=False)
    skipped = Ended(final=False)
    escalated = Failure(final=False)
    timeout = Failure(final=False)
    cancelled = Failure(final=False)
    done = Failure(final=False)

    inputs_resolved = (
        pending.to(ready, cond=do.join_held, on=[do.drop_losers, do.queue])
        | pending.to(escalated, cond=do.join_failed, on=[do.drop_losers, do.pass_failure_on])
        | pending.to(skipped, cond=do.no_way_in, on=[do.drop_losers, do.skip])
    )
    force = pending.to(ready, on=do.queue)
    launch = (
        ready.to(running, cond=loop.only_check_owed, on=_RESUME)
        | ready.to(escalated, cond=do.budget_spent, on=[loop.note_paused_loop, do.refuse_launch])
        | ready.to(ready, cond=do.all_set_aside, on=do.await_share)
        | ready.to(
            merging, cond=[worktrees.merge_owed, loop.loop_paused], on=worktrees.resume_merge
        )
        | ready.to(merging, cond=worktrees.merge_owed, on=worktrees.start_merge)
        | ready.to(
            escalated,
            cond=[items.fans_out, items.list_is_refused],
            on=[items.explain_list, do.fail],
        )
        | ready.to(fanned_out, cond=items.fans_out, on=items.start_items)
        | ready.to(opening, cond=worktrees.worktree_owed)
        | ready.to(running, unless=loop.has_loop, on=[_DELIVER, do.call_worker])
        | ready.to(running, cond=loop.loop_paused, on=_RESUME)
        | ready.to(running, on=[_DELIVER, loop.start_loop, loop.watch_loop])
    )

    # The worker's signals. A gate pauses whatever they say.
    answer = (
        running.to(blocked, cond=do.is_gate, on=do.note_answer)
        | running.to(saving, cond=worktrees.has_worktree, on=do.note_answer)
        | running.to(completed, on=[do.note_answer, do.succeed])
    )
    need_approval = running.to(blocked, on=do.note_question)
    revise_needed = (
        running.to(blocked, cond=do.is_gate, on=do.note_feedback)
        | running.to(escalated, cond=do.revises_nothing, on=[do.note_feedback, do.fail])
        | running.to(done, cond=do.same_feedback, on=[do.note_feedback, do.give_up_on_repeat])
        | running.to(cancelled, cond=do.revisions_left, on=[do.note_feedback, do.send_for_revision])
        | running.to(done, on=[do.note_feedback, do.give_up_at_cap])
    )
    escalate = (
        running.to(ready, cond=do.retries_left, on=[do.note_escalation, do.back_off])
        | running.to(blocked, cond=do.is_gate, on=do.note_escalation)
        | running.to(escalated, cond=do.cut_off, on=[do.note_escalation, *_STOP])
        | escalated.from_(
            merging, opening, cond=do.cut_off, on=[do.note_escalation, do.stop_for_budget]
        )
        | escalated.from_(merging, opening, running, on=[do.note_escalation, do.fail])
    )
    timed_out = (
        running.to(timeout, cond=do.own_time_spent, on=[do.note_own_time_limit, do.fail])
        | running.to(escalated, cond=do.out_of_time, on=[do.note_time_limit, *_STOP])
        | running.to(ready, cond=do.time_limit_raised, on=do.queue)
        | running.to(ready, cond=do.retries_left, on=[do.note_timeout, do.back_off])
        | running.to(timeout, on=[do.note_timeout, do.fail])
    )

    # The turn policy. A turn that is tried again is launched again, and so meets the budgets.
    turn_failed = (
        running.to(escalated, cond=do.budget_spent, on=do.refuse_launch)
        | running.to(ready, cond=turn.may_retry, on=[do.note_failed_turn, turn.wait_to_retry])
        | running.to(blocked, cond=turn.may_lift, on=[turn.give_up_retrying, do.suspend])
        | running.to(escalated, cond=turn.was_refused, on=[do.note_refusal, do.fail])
        | running.to(running, on=do.signal_crash)
    )
    question = running.to(blocked, on=do.hold_for_answer)

    # A nested loop's ending or pause becomes one of those signals.
    finished = (
        running.to(running, cond=loop.loop_succeeded, on=loop.signal_answer)
        | running.to(running, cond=loop.review_failed, on=loop.signal_revise_needed)
        | running.to(running, cond=loop.first_dispute, on=loop.signal_dispute)
        | running.to(running, cond=loop.loop_paused, on=loop.signal_need_approval)
        | running.to(running, on=loop.signal_escalate)
        | merging.to(
            ready, cond=loop.loop_succeeded, on=[worktrees.note_merged, worktrees.keep_place]
        )
        | merging.to(blocked, cond=loop.loop_paused, on=worktrees.note_conflict)
        | merging.to(merging, on=worktrees.signal_unmerged)
    )
    # A backoff is over, or a nested loop's watchdog has woken.
    woke = (
        ready.to(ready, on=[do.end_backoff, do.queue])
        | running.to(running, cond=loop.time_left, on=loop.watch_loop)
        | running.to(running, on=loop.signal_timeout)
    )

    opened = opening.to(ready, on=[worktrees.note_open, worktrees.keep_place])
    saved = saving.to(completed, on=[worktrees.note_saved, do.succeed])

    # A node with `for_each` waits for all its items, each of which follows this chart too.
    items_finished = (
        fanned_out.to(escalated, cond=items.item_failed, on=[items.gather, items.fail_with_items])
        | fanned_out.to(
            cancelled, cond=items.item_cancelled, on=[items.gather, items.cancel_with_items]
        )
        | fanned_out.to(completed, on=[items.gather, do.succeed])
    )
    item_reset = fanned_out.from_(completed, escalated, cancelled, on=items.reopen)

    approve = (
        blocked.to(ready, cond=loop.loop_paused, on=[loop.keep_event, do.queue])
        | blocked.to(ready, cond=do.turn_owed, on=do.queue)
        | blocked.to(saving, cond=worktrees.has_worktree)
        | blocked.to(completed, on=do.succeed)
    )
    send_back = blocked.to(ready, on=[do.take_feedback, do.queue])
    reject = blocked.to(escalated, on=[do.note_rejection, do.fail])

    tell = (
        running.to(None, cond=loop.has_loop, on=loop.pass_on)
        | running.to(ready, cond=telling.at_once, on=[telling.keep_instruction, do.queue])
        | blocked.to(ready, cond=loop.loop_paused, on=[loop.keep_event, do.queue])
        | blocked.to(ready, on=[telling.keep_instruction, do.queue])
        | telling.keeping_instructions(pending, ready, merging, opening, running, saving)
    )

    cancel_node = unfinished.to(cancelled, on=do.cancel)
    unneeded = unfinished.to(cancelled, on=do.bow_out)
    superseded = unfinished.to(cancelled)
    reset = pending.from_(
        *(pending, ready, fanned_out, completed, skipped, escalated, timeout, cancelled, done),
        on=do.start_afresh,
    )
