"""`loopchart prove`, and the line that a run prints before it starts."""

from pathlib import Path

import pytest
from support import pollers


@pytest.mark.proofs
def test_json_holds_the_figures_for_the_limits_given(sh):
    proof = sh("prove", "validator", "--max-attempts", 2, "--json").json
    assert proof["max_calls"] == {"spawn_validator": 2, "respawn_worker": 1}
    assert (proof["verdict"], proof["max_backoff_ms"]) == ("proved", 10_000)


@pytest.mark.proofs
def test_the_docs_show_what_it_prints(sh):
    page = (Path(__file__).parents[2] / "docs/prove.md").read_text()
    assert sh("prove", "validator").out in page


def test_the_state_limit_has_its_own_exit_code(sh):
    assert sh("prove", "auto", "--max-states", 5, code=17).out.startswith("not proved")


def test_a_counterexample_opens_in_show_report_and_replay(sh):
    source = Path(pollers.__file__).read_text()
    sh.write("buggy.py", source.replace("ctx.tries += 1", "pass"))
    log = sh("prove", "buggy:Poller", "--json", code=16).json["counterexample"]["log"]
    assert "tries_left" in sh("show", log).out
    sh("report", log, "-o", "report.html")
    assert "tries_left" in sh.read("report.html")
    assert "3 steps replayed" in sh("replay", log, "--machine", "buggy:Poller", code=15).out


def test_a_dry_run_prints_the_worst_case(sh):
    dry = sh(
        "auto", "x", "--agent", "true", "--check", "true", "--max-iterations", "10k", "--dry-run"
    )
    assert "worst case  10,000 agent turns and 200,001 checks, 1d in all; " in dry.out


def test_the_worst_case_sets_retries_apart_and_counts_a_workers_first_turn(sh):
    dry = ("--agent", "true", "--dry-run")
    goal = sh("goal", "x", "--check", "true", *dry).out
    assert "10 agent turns and 201 checks, 1d in all; failed turns can add 240 retries" in goal
    sh.write("criteria.md", "it works")
    validate = ("validate", "--criteria", "criteria.md", "--validator", "true", *dry)
    retries = "1d in all; failed turns can add"
    assert f"2 agent turns and 3 validations, {retries} 120" in sh(*validate).out
    assert f"3 agent turns and 3 validations, {retries} 144" in sh(*validate, "do it").out
    node = 'prompt = "x"\nloop = "validator"\nvalidator = "true"\ncriteria = ["it works"]'
    sh.write("flow.toml", f'agent = "true"\n[nodes.a]\n{node}\n[nodes.b]\ncommand = "true"')
    flow = sh("graph", "run", "flow.toml", "--dry-run").out
    assert "3 agent turns, 3 validations and 1 other node run, 1d in all" in flow
    sh.write("flow.toml", f'agent = "true"\n[nodes.a]\n{node}\nmax_attempts = 1')
    assert "at most 1d, given the timeouts" in sh("prove", "flow.toml").out


def test_a_machine_is_found_by_path_and_a_miss_says_what_and_where(sh):
    assert sh("prove", f"{pollers.__file__}:Poller").out.startswith("proved")
    assert "pollers.py:Poller" in sh("prove", pollers.__file__, code=2).err
    sh.write("broken.py", "\n\noops")
    assert "broken.py, line 3): NameError" in sh("prove", "broken:Poller", code=2).err
