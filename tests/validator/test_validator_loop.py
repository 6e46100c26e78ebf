"""The validator loop's policy, beyond the recorded cases."""

import asyncio
from collections import Counter

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from support.drivers import each_driver, run_async

from loopchart import (
    Attest,
    ConfigError,
    EventRefused,
    Extend,
    Fault,
    Reject,
    Usage,
    ValidatorLoop,
    replay,
    resume,
    run,
    run_validator_max_n,
)
from loopchart.machines.validator import (
    MAX_N_ROWS,
    BackoffStrategy,
    FaultKind,
    FaultRow,
    Finding,
    Respawned,
    resolve_backoff_ms,
)
from loopchart.testing import Script, Slow, VirtualClock, assert_replays


def play(*spawns, respawns=(None,) * 12, cap=3, log=None, **config):
    spawn = Script(*spawns)
    result = run_async(
        ValidatorLoop("T1", cap, suppress_audit=True, **config),
        spawn_validator=spawn,
        respawn_worker=Script(*respawns),
        clock=VirtualClock(),
        log=log,
        fsync=False,
    )
    return result, [request for (request,) in spawn.calls]


@each_driver
def test_sync_actors_mend_a_rejection(drive):
    rejection = Reject("no tests", [Finding("AC1", "fail", "none found")], ["add one"])
    verdicts, respawns = iter([rejection, Attest("fine")]), []
    result = drive(
        ValidatorLoop("T1", suppress_audit=True),
        spawn_validator=lambda request: next(verdicts),
        respawn_worker=lambda *args: respawns.append(args),
    )
    assert (result.outcome, result.task_id, result.verdict) == ("attest", "T1", Attest("fine"))
    assert respawns == [("T1", rejection, 1)]


def test_a_request_counts_from_the_last_respawn_and_carries_its_rejection_once():
    drop, rejection = Fault("conduit-drop"), Reject("wrong")
    _, requests = play(drop, rejection, drop, Attest(), cap=4)
    assert [each.attempt_number for each in requests] == [1, 2, 1, 2]
    carried = [each.worker_respawn_context for each in requests]
    assert [each and each.rejection for each in carried] == [None, None, rejection, None]


@pytest.mark.parametrize(
    ("kind", "spawns", "outcome", "waits"),
    [
        ("validator-rejected-no-acs", 1, "escalate-permanent", []),
        ("validator-partial", 2, "escalate-hitl", [0]),
        ("validator-unreachable", 3, "escalate-hitl", [10_000, 30_000]),
        ("tool-not-resolved", 1, "escalate-permanent", []),
        ("timeout", 3, "escalate-hitl", [5_000, 30_000]),
        ("conduit-drop", 4, "escalate-hitl", [0, 0, 0]),
        ("validator-OOM", 2, "escalate-permanent", [0]),
    ],
)
def test_each_row_has_its_own_cap_under_a_high_shared_one(kind, spawns, outcome, waits):
    fault = Fault(FaultKind(kind), "it broke")
    result, requests = play(*[fault] * 10, cap=10)
    assert (len(requests), result.outcome, result.fault) == (spawns, outcome, fault)
    assert [row.backoff_ms for row in result.attempts] == [*waits, None]
    assert result.reason.startswith(MAX_N_ROWS[kind].escalation_atom)
    assert result.reason.endswith("it broke")


def test_backoff_resolves_by_the_rows_own_attempt():
    timeout, oom = MAX_N_ROWS["timeout"].backoff, MAX_N_ROWS["validator-OOM"].backoff
    assert [resolve_backoff_ms(timeout, n) for n in (1, 2, 9)] == [5_000, 30_000, 30_000]
    assert resolve_backoff_ms(oom, 1) == 0


@pytest.mark.parametrize(
    "malformed", [None, True, "attest", {"verdict": "attest"}, Attest, Respawned(), Fault("attest")]
)
def test_a_malformed_outcome_is_a_timeout_and_never_an_attestation(malformed):
    result, _ = play(malformed, cap=1)
    assert (result.outcome, result.attempts[0].fault_kind) == ("escalate-hitl", "timeout")


def test_an_exception_is_named_in_its_row():
    result, _ = play(KeyError("model"), Attest())
    assert result.attempts[0].message == "KeyError: 'model'"


@pytest.mark.parametrize("status", ["fail", "inconclusive"])
def test_an_attestation_with_an_unmet_finding_is_a_rejection(status):
    doubtful = Attest("all good", [Finding("AC1", "pass"), Finding("AC2", status)])
    result, requests = play(doubtful, doubtful, cap=2)
    assert [row.retry_decision for row in result.attempts] == ["retry-worker", "escalate-hitl"]
    assert requests[1].worker_respawn_context.rejection.findings == doubtful.findings
    assert "AC2 did not pass" in result.reason


def test_the_driver_enforces_the_timeouts():
    result, _ = play(Slow(300_001, Attest()), Slow(299_000, Attest()))
    assert [row.fault_kind for row in result.attempts] == ["timeout", None]
    assert result.attempts[0].timestamp == "1970-01-01T00:05:00.000Z"
    result, _ = play(Reject("wrong"), respawns=[Slow(3_600_001)])
    assert (result.outcome, result.fault.kind) == ("escalate-hitl", "timeout")


def test_a_malformed_respawn_escalates():
    result, _ = play(Reject("wrong"), respawns=[False])
    assert "respawn_worker must return" in result.reason


def test_every_actors_usage_is_counted(log):
    spawns = Fault("conduit-drop", usage=Usage(1)), Reject("no", usage=Usage(20))
    play(*spawns, Attest(usage=Usage(300)), respawns=[Respawned(Usage(4000))], log=log)
    assert replay(log).spent.tokens == 4321


def test_a_host_can_replace_the_table(log):
    quota = FaultRow("infra", 1, BackoffStrategy("exponential", 7, 9), "transient", "E_QUOTA")
    table = {**MAX_N_ROWS, "quota": quota, "timeout": evolve(MAX_N_ROWS["timeout"], retry_count=0)}
    result, _ = play(Fault("quota"), Fault("timeout"), fault_table=table, log=log)
    assert [row.backoff_ms for row in result.attempts] == [7, None]
    assert assert_replays(log) == result
    assert replay(log).machine.legend().rows[-1][:3] == ("quota", "infra", "1")


@pytest.mark.parametrize(
    "make",
    [
        lambda: ValidatorLoop("T1", 0),
        lambda: ValidatorLoop("T1", True),
        lambda: ValidatorLoop("T1", suppress_audit="no"),
        lambda: ValidatorLoop("T1", fault_table={}),
        lambda: ValidatorLoop("T1", fault_table={**MAX_N_ROWS, "timeout": 2}),
        lambda: Finding("AC1", "passed"),
        lambda: Attest(findings=[{"status": "fail"}]),
        lambda: Reject("no", remediation_hints="one hint"),
    ],
)
def test_bad_values_are_refused(make):
    with pytest.raises(ConfigError):
        make()


@pytest.mark.parametrize(
    ("last", "respawns", "downgrade"),
    [(Reject("wrong"), 1, False), (Fault("validator-OOM"), 0, True)],
)
def test_a_raised_cap_takes_the_retry_that_the_old_one_denied(log, last, respawns, downgrade):
    play(last, cap=1, log=log)
    spawn, respawn = Script(Attest()), Script(None)
    raised = Extend({"validator_retry_max": 2})
    result = resume(log, raised, spawn_validator=spawn, respawn_worker=respawn)
    assert (result.outcome, result.reason, result.fault) == ("attest", None, None)
    assert [row.attempt_number for row in result.attempts] == [1, 1, 2]
    assert (len(respawn.calls), spawn.calls[0][0].downgrade_model_tier) == (respawns, downgrade)
    assert assert_replays(log) == result


def test_a_raised_cap_does_not_lift_a_rows_own(log):
    play(Fault("validator-partial"), Fault("validator-partial"), cap=2, log=log)
    with pytest.raises(EventRefused):
        resume(
            log,
            Extend({"validator_retry_max": 5}),
            spawn_validator=Script(),
            respawn_worker=Script(),
        )


def test_now_stamps_each_row_and_the_log_still_replays(log):
    times = iter(["2026-01-01T00:00:01Z", "2026-01-01T01:00:02+01:00", "third", "fourth"])
    result = asyncio.run(
        run_validator_max_n(
            "T1",
            spawn_validator=Script(Reject("no"), OSError(), Reject("no")),
            respawn_worker=lambda task, rejection, n: Fault("conduit-drop") if n > 1 else None,
            sleep=lambda ms: None,
            now=lambda: next(times),
            validator_retry_max=4,
            suppress_audit=True,
            log=log,
        )
    )
    stamps = [row.timestamp for row in result.attempts]
    assert stamps == ["2026-01-01T00:00:01Z", "2026-01-01T01:00:02+01:00", "third", "fourth"]
    assert assert_replays(log) == result


def test_a_missing_actor_is_refused_before_any_call():
    with pytest.raises(ConfigError, match="respawn_worker"):
        run(ValidatorLoop.example(), spawn_validator=Script())


RETRYABLE = [Fault(kind, "x", {"n": [1]}) for kind, row in MAX_N_ROWS.items() if row.retry_count]
ANY_SPAWN = st.sampled_from(
    [*RETRYABLE, Reject("no"), Reject("no"), OSError(), "attest", Slow(400_000, Attest())] * 3
    + [Attest(), Fault("tool-not-resolved"), Attest(findings=[Finding("AC1", "fail")])]
)
ANY_RESPAWN = st.sampled_from([None] * 8 + [OSError(), Fault("validator-OOM")])


@given(
    st.integers(1, 12),
    st.lists(ANY_SPAWN, min_size=13, max_size=13),
    st.lists(ANY_RESPAWN, min_size=12, max_size=12),
)
def test_no_mix_passes_a_cap_and_every_log_replays(log, cap, spawns, respawns):
    log.unlink(missing_ok=True)
    result, requests = play(*spawns, respawns=respawns, cap=cap, log=log)
    assert len(requests) == result.attempts[-1].attempt_number <= cap
    retried = Counter(
        row.fault_kind for row in result.attempts if row.retry_decision == "retry-validator"
    )
    assert all(count <= MAX_N_ROWS[kind].retry_count for kind, count in retried.items())
    assert (result.outcome == "attest") == (spawns[len(requests) - 1] == Attest())
    assert assert_replays(log) == result
