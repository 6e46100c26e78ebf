"""Takes any built-in machine to rest, on outcomes that mostly keep it going."""

from collections import Counter

from loopchart import Completed, NeedsContinuation, TaskResult, Usage
from loopchart.engine import SLEEP, Woke
from loopchart.engine.prover.inputs import deadline_ms
from loopchart.machines.auto.values import Dispatched
from loopchart.machines.goal import GoalVerdict
from loopchart.machines.graph import Answer, Escalate, NeedApproval, ReviseNeeded
from loopchart.machines.graph.merge import Combined, MergeChecked, Resolved, Settled
from loopchart.machines.graph.signals import Opened, Saved
from loopchart.machines.judge.values import Checked
from loopchart.machines.turns.values import Question, TurnFailed
from loopchart.machines.validator import Attest, Fault, Reject
from loopchart.machines.validator.values import Respawned

TURNS = ("runner", "dispatcher", "worker", "spawn_validator", "respawn_worker", "resolve_conflict")


def _checked(rng):
    def mostly():
        return rng.random() < 0.9

    return Checked(
        passed=mostly(),
        left_same_files=mostly(),
        failed_before=2 * mostly(),
        tests_edited=mostly(),
        unwatched=mostly(),
        only_new_tests_tell=mostly(),
    )


def _outcomes(rng, call):
    usage, asks = Usage(rng.choice([0, 0, 9])), [Question("which?")] * _has_policy(call)
    return {
        "runner": [TaskResult(declared_done=True)] * 4 + [TaskResult(), TaskResult("blocked")],
        "done_check": [GoalVerdict(False)] * 3 + [GoalVerdict(True)],
        "dispatcher": [Dispatched(1)] * 4 + asks,
        "verifier": [NeedsContinuation(1, "again")] * 3 + [Completed(1)],
        "spawn_validator": [Reject("no")] * 3 + [Attest(), Fault("timeout"), *asks],
        "respawn_worker": [Respawned(usage)] * 4 + asks,
        "judge": [_checked(rng)],
        "worker": [Answer([1, 2], usage)] * 6
        + [ReviseNeeded(str(call.number))]
        * 6
        * bool(getattr(call.part.context.config, "revises", 0))
        + [Answer([]), Escalate("no", usage), NeedApproval(1), *asks],
        "open_worktree": [Opened()],
        "save_worktree": [Saved("files")],
        "merge_work": [Combined(needs_check=True), Combined(conflicts="both")],
        "resolve_conflict": [Resolved(True), Resolved(False)],
        "check_merge": [MergeChecked(True, checks=rng.randrange(3)), MergeChecked(False)],
        "settle_merge": [Settled()],
    }[call.actor]


def _has_policy(call):
    return call.part.context.config.turn_policy is not None


def to_rest(run, rng, failing=0.15):
    """Gives the calls that were asked for, those of them that failed, and the transitions taken."""
    asked, failed, taken = Counter(call.actor for call in run.pending.values()), Counter(), set()

    def due_ms(call):
        return call.asked_at_ms + deadline_ms(call)

    while run.pending:
        first = min(run.pending.values(), key=due_ms)
        working = [call for call in run.pending.values() if call.actor != SLEEP]
        call, now_ms = rng.choice(working or [first]), run.now_ms + rng.choice([0, 1, 400])
        if call.actor == SLEEP or now_ms >= due_ms(first):
            call, now_ms = first, max(run.now_ms, int(due_ms(first)))
            event = Woke() if call.actor == SLEEP else call.spec.timed_out()
        elif call.actor in TURNS and _has_policy(call) and rng.random() < failing:
            event = TurnFailed(rng.choice(["outage", "outage", "crash", "interrupted"]))
            failed[call.actor] += 1
        else:
            event = rng.choice(_outcomes(rng, call))
        step = run.advance(event, now_ms, call)
        asked.update(call.actor for call in step.calls if call.number in run.pending)
        taken |= {step.transition, *(transition for _, transition in step.moves)}
    del asked[SLEEP]
    return asked, failed, taken
