import json

import pytest
from support.cli import report

CRITERIA = "# Done means\n\n- it parses\n- [ ] it prints\n"
WORKER = "cat >> ../worker_prompts; echo turn >> turns"


def verdict(*statuses):
    findings = [
        {"criterion_id": f"AC{n}", "status": status, "reasoning": f"saw {n}", "evidence": ""}
        for n, status in enumerate(statuses, 1)
    ]
    return report(output={"summary": "looked", "findings": findings, "remediation_hints": ["hint"]})


def validate(sh, *rounds, flags=("write it",), code=0, criteria=CRITERIA):
    sh.write("../criteria.md", criteria)
    cases = " ".join(f"{n}) {each};;" for n, each in enumerate(rounds, 1))
    judge = 'cat > ../judged; echo "$LOOPCHART_MODEL" >> ../spawns; '
    judge += f"case $(wc -l < ../spawns) in {cases} esac"
    options = ["--criteria", "../criteria.md", "--agent", WORKER, "--validator", judge, "--json"]
    return sh("validate", *options, *flags, code=code)


def decisions(sh):
    rows = sh.read(".cleo/audit/validator-retries.jsonl").splitlines()
    return [json.loads(row)["retryDecision"] for row in rows]


def kinds(done):
    return [row["fault_kind"] for row in done.json["attempts"]]


def test_the_worker_works_first_and_then_on_the_findings(sh):
    done = validate(sh, verdict("pass", "fail"), verdict("pass", "pass"))
    assert (done.json["outcome"], sh.read("turns")) == ("attest", "turn\n" * 2)
    assert "AC2: fail. saw 2\nhint\n```" in sh.read("../worker_prompts")
    assert "AC1: it parses\nAC2: it prints" in sh.read("../judged")
    assert "not by a mechanical check" in done.err
    assert "changed     turns (added) +2\n  to undo" in done.err
    assert decisions(sh) == ["retry-worker", "attest"]


def test_without_a_prompt_the_existing_work_is_judged(sh):
    validate(sh, verdict("pass", "pass"), flags=["--suppress-audit"])
    assert list(sh.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("judge", "kind", "code"),
    [
        (verdict("pass"), "validator-partial", 10),
        (verdict("pass", "inconclusive"), "validator-partial", 10),
        (verdict(), "validator-rejected-no-acs", 11),
        ("echo all criteria pass", "conduit-drop", 10),
        (verdict("pass", "PASS!"), "conduit-drop", 10),
        ("no-such-program", "tool-not-resolved", 11),
        ("sleep 600", "timeout", 10),
    ],
    ids=range(7),
)
def test_what_really_goes_wrong_maps_onto_the_fault_table(sh, judge, kind, code):
    flags = ["--max-attempts", 1, "--validator-timeout", "0.3s" if kind == "timeout" else "1m"]
    assert kinds(validate(sh, judge, flags=flags, code=code)) == [kind]


def test_after_running_out_of_memory_one_spawn_gets_the_smaller_model(sh):
    flags = ["--validator-model", "big", "--downgrade-model", "small"]
    done = validate(sh, "kill -9 $$", "true", verdict("pass", "pass"), flags=flags)
    assert kinds(done) == ["validator-OOM", "conduit-drop", None]
    assert sh.read("../spawns").split() == ["big", "small", "big"]


def test_a_file_with_no_criteria_spends_nothing(sh):
    done = validate(sh, criteria="# To do\n", code=11)
    assert kinds(done) == ["validator-rejected-no-acs"]
    assert not (sh.folder / "turns").exists()


def test_a_resume_repeats_neither_the_workers_turn_nor_a_row(sh):
    rounds = (
        report(rate_limited=True, retry_after=10**6),
        verdict("fail", "fail"),
        verdict("pass", "pass"),
    )
    validate(sh, *rounds, flags=["write it", "--max-attempts", 1], code=7)
    assert "--max-attempts 2" in sh("resume", "last", code=10).out
    assert sh.read("turns") == "turn\n"
    sh("resume", "last", "--max-attempts", 2)
    assert decisions(sh) == ["escalate-hitl", "retry-worker", "attest"]


def test_the_workers_prices_are_not_charged_to_another_agent(sh):
    judge = report(usage={"input_tokens": 1_000_000})
    flags = ["--max-attempts", 1, "--prices", "3,15"]
    assert "cost        unknown" in validate(sh, judge, flags=flags, code=10).err
    priced = validate(sh, judge, judge, flags=[*flags, "--validator-prices", "1,5"], code=10)
    assert "cost        $1.00" in priced.err
