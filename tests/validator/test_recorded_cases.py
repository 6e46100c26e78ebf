"""Every possible run for caps 1 to 3, as the original implementation played it."""

import asyncio
import gzip
import json
from pathlib import Path

from loopchart import Attest, Fault, Reject, Stepper, ValidatorLoop, run_validator_max_n
from loopchart.testing import Script

CASES = [
    json.loads(line)
    for line in gzip.decompress(Path(__file__).with_name("cases.jsonl.gz").read_bytes()).split()
]
SPAWNS = {"attest": Attest(), "reject": Reject("wrong"), "raises": OSError("gone")}
RESPAWNS = {
    "reject": None,
    "reject/worker-fault": Fault("conduit-drop", "lost"),
    "reject/worker-raises": OSError("gone"),
}


def outcomes(case):
    script = case["script"]
    spawns = [SPAWNS.get(move.split("/")[0]) or Fault(move, "scripted") for move in script]
    return spawns, [RESPAWNS[move] for move in script if move in RESPAWNS]


def as_case(case, result, spawns, respawns, sleeps):
    return {
        **case,
        "outcome": result.outcome,
        "sleeps": [ms for (ms,) in sleeps],
        "downgrades": [request.downgrade_model_tier for (request,) in spawns],
        "respawns": [attempt for _, _, attempt in respawns],
        "rows": [
            [
                row.attempt_number,
                row.fault_family,
                row.fault_kind,
                row.classification,
                row.backoff_ms,
                row.retry_decision,
            ]
            for row in result.attempts
        ],
    }


def test_the_entry_point_agrees_with_all_of_them():
    async def play_all():
        for case in CASES:
            spawn, respawn = (Script(*each) for each in outcomes(case))
            sleep = Script(None, None)
            result = await run_validator_max_n(
                "T1",
                spawn_validator=spawn,
                respawn_worker=respawn,
                sleep=sleep,
                validator_retry_max=case["max"],
                suppress_audit=True,
            )
            assert as_case(case, result, spawn.calls, respawn.calls, sleep.calls) == case

    assert len(CASES) == 707
    asyncio.run(play_all())


def test_stepping_by_hand_agrees_with_all_of_them():
    for case in CASES:
        spawns, respawns = outcomes(case)
        scripts = {"spawn_validator": spawns, "respawn_worker": respawns, "sleep": [None, None]}
        calls = {actor: [] for actor in scripts}
        stepper = Stepper(ValidatorLoop("T1", case["max"], suppress_audit=True))
        stepper.start()
        while stepper.pending:
            (call,) = stepper.pending
            calls[call.actor].append(call.args)
            outcome = scripts[call.actor].pop(0)
            (stepper.fail if isinstance(outcome, Exception) else stepper.answer)(call, outcome)
        assert as_case(case, stepper.result, *calls.values()) == case
