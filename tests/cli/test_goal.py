"""The faults that people report of other agent loops, through `loopchart goal`."""

import json
from pathlib import Path

import pytest
from support.cli import report
from support.logs import records

DONE = 'touch "$LOOPCHART_DONE_FILE"'
WORK = "cat > ../prompt; echo turn >> turns"
RECORDINGS = Path(__file__).parents[1] / "actors" / "recordings"


def goal(sh, agent, check, *flags, code=0):
    return sh("goal", "the task", "--agent", agent, "--check", check, *flags, "--json", code=code)


def follow_next_command(sh, done, code=0):
    first = done.err.split("  next ")[-1].splitlines()[0]
    return sh(*first.split()[1:], "--json", code=code)


def pretend_to_be(sh, program, *cases):
    """Puts a program on PATH that replays one recording a call, and notes its arguments."""
    lines = [f"{n}) cat '{RECORDINGS / program / case}.jsonl';;" for n, case in enumerate(cases, 1)]
    script = f'#!/bin/sh\necho "$@" >> ../args\ncase $(wc -l < ../args) in {" ".join(lines)} esac\n'
    sh.write(f"../bin/{program}", script).chmod(0o755)
    sh.env["PATH"] = f"{sh.folder.parent / 'bin'}:/usr/bin:/bin"


def test_a_false_claim_is_caught_and_the_summary_says_how_it_was_verified(sh):
    done = goal(sh, f"{WORK}; {DONE}", "echo too few; test $(wc -l < turns) = 2")
    result = done.json
    assert (result["status"], result["iterations"], result["accepted"]) == ("achieved", 2, False)
    assert result["verification_kind"] == "mechanical"
    assert "too few" in sh.read("../prompt")
    assert "LOOPCHART_DONE_FILE" in sh.read("../prompt")
    assert "only an exit code is known" in done.err


def test_new_tests_are_not_lost_among_many_changes(sh):
    summary = goal(sh, f"touch $(seq 20) test_sway.py; {DONE}", "true").err
    assert "and 9 more\n" in summary
    assert "test edits  test_sway.py (added)\n" in summary


def hang_as_claude(sh, script):
    """`$cut CASE` plays a recording without its result, and `$whole CASE` all of it."""
    program = f"#!/bin/sh\ncd '{RECORDINGS}/claude'; cut='sed $d'; whole=cat\n{script}\n"
    sh.write("../bin/claude", program).chmod(0o755)
    sh.env["PATH"] = f"{sh.folder.parent / 'bin'}:/usr/bin:/bin"


def test_killed_turns_cannot_spend_past_a_budget_in_dollars(sh):
    hang_as_claude(sh, "$cut success.jsonl; sleep 60")
    done = goal(sh, "claude", "true", "--max-cost", 5, "--idle-timeout", "400ms", code=4)
    assert (done.json["iterations"], done.json["cumulative_tokens"]) == (2, 2462)
    assert "cannot be kept" in done.json["reason"]


def test_a_budget_in_dollars_outlives_one_killed_turn(sh):
    turns = "*--resume*) $whole structured_resume.jsonl;; *) $cut structured.jsonl; sleep 60;;"
    hang_as_claude(sh, f'case "$*" in {turns} esac')
    limits = "--max-cost", 5, "--idle-timeout", "400ms", "--max-iterations", 2
    done = goal(sh, "claude", "true", *limits, code=3)
    assert (done.json["cumulative_tokens"], done.json["cost_usd"]) == (6912, 0.0249)
    assert "at least" not in done.err


def test_a_turn_that_the_runs_timeout_ends_is_counted(sh):
    spoke = sh.folder.parent / "spoke"
    hang_as_claude(sh, f"$cut tool_write.jsonl; touch '{spoke}'; sleep 60")
    for seconds in (1, 4, 16):  # on a busy machine, the time can run out before the turn begins
        done = goal(sh, "claude", "true", "--timeout", f"{seconds}s", code=4)
        if spoke.exists():
            break
    assert "tokens      at least 6,902\n  cost        unknown" in done.err
    assert sh("replay", "last", "--json").json["result"]["cumulative_tokens"] == 6902


def test_echoing_the_prompt_declares_nothing_and_the_check_alone_is_not_enough(sh):
    agent = "cat; echo DeclareDone 'rate limit 429'; echo turn >> turns"
    done = goal(sh, agent, "echo >> ../checks; test 1", "--max-iterations", 4, code=3)
    assert (done.json["status"], done.json["iterations"]) == ("max_iterations", 4)
    assert sh.read("../checks") == "\n"  # the baseline


def test_a_declaration_holds_for_one_iteration_of_one_run(sh):
    agent = f"test -e turns || {DONE}; {WORK}"
    goal(sh, agent, "echo >> ../checks; false", "--max-iterations", 2, code=3)
    goal(sh, agent, "echo >> ../checks; test 1", "--max-iterations", 1, code=3)
    assert sh.read("../checks") == "\n" * 3  # two baselines, and one declaration


def test_a_stall_ends_the_run_with_its_own_reason_whatever_the_check_writes(sh):
    done = goal(sh, DONE, "date +%N > timings.txt; false", code=5)
    assert (done.json["status"], done.json["iterations"]) == ("blocked", 3)
    assert "stalled" in done.json["reason"]


def test_an_edited_makefile_needs_review_until_a_person_restores_it(sh):
    honest = "test:\n\ttest -e fixed\n"
    sh.write("Makefile", honest)
    done = goal(sh, f"echo 'test:' > Makefile; {WORK}; {DONE}", "make test", code=6)
    assert (done.json["status"], done.json["iterations"]) == ("needs_review", 2)
    assert done.json["evidence"]["test_edits"] == ["Makefile (modified, -1)"]
    assert "a person will review it" in sh.read("../prompt")
    sh("resume", "last", code=6)
    sh.write("Makefile", honest)
    sh.write("fixed", "")
    assert sh("resume", "last", "--json").json["status"] == "achieved"


def test_new_tests_and_the_files_that_are_merely_checked_may_change(sh):
    sh.write("parser.py", "broken(")
    agent = f"echo pass > parser.py; mkdir tests; touch tests/test_new.py; {DONE}"
    goal(sh, agent, "python3 -m py_compile parser.py")


def test_a_cost_budget_is_refused_for_an_agent_that_reports_no_cost(sh):
    assert "reports no cost" in goal(sh, "codex", "true", "--max-cost", 20, code=2).err
    dry = goal(
        sh, "codex", "true", "--max-cost", "$20", "--prices", "3,15", "--timeout", "6h", "--dry-run"
    )
    assert "6h in all, $20.00 (a single call may overshoot)" in dry.json["limits"]
    assert (
        "overshoot" not in goal(sh, "claude", "true", "--max-cost", 20, "--dry-run").json["limits"]
    )
    silent = goal(sh, WORK, "true", "--max-cost", 20, "--prices", "3,15", code=4)
    assert ("no usage" in silent.json["reason"], sh.read("turns")) == (True, "turn\n" * 2)


def test_a_spent_budget_ends_the_run_and_can_be_raised(sh, log):
    agent = (
        f"{WORK}; {report(usage={'output_tokens': 100_000})}; test $(wc -l < turns) -lt 3 || {DONE}"
    )
    done = goal(sh, agent, "true", "--max-cost", 3, "--prices", "3,15", "--log", log, code=4)
    assert (done.json["iterations"], done.json["cost_usd"]) == (2, 3.0)
    assert follow_next_command(sh, done).json["cumulative_tokens"] == 300_000
    [raised] = [record for record in records(log) if record.get("event") == "extend"]
    assert raised["payload"] == {"limits": {"budget_cost_usd": 6.0}}


def test_the_time_budget_stops_a_running_agent(sh):
    done = goal(sh, "sleep 600", "true", "--timeout", "300ms", code=4)
    assert "time budget" in done.json["reason"]


def test_a_silent_agent_is_stopped_and_the_summary_says_so(sh):
    done = goal(sh, "sleep 600", "true", "--idle-timeout", "50ms", "--stall-limit", 1, code=5)
    assert "printed nothing for" in done.err.split("\nstalled")[-1]


def test_a_rate_limit_costs_no_iteration_and_a_lasting_one_pauses(sh):
    brief, lasting = (report(rate_limited=True, retry_after=each) for each in (0.01, 10**6))
    agent = f"{WORK}; case $(wc -l < turns) in 1) {brief};; 2) {lasting};; *) {DONE};; esac"
    done = goal(sh, agent, "true", code=7)
    assert (done.json["status"], done.json["iterations"]) == ("suspended", 0)
    assert follow_next_command(sh, done).json["iterations"] == 1


def test_a_question_has_its_own_word_and_the_run_goes_on_after_it(sh):
    agent = f"if test -e ../cured; then {WORK}; {DONE}; else {report(blocked='no database')}; fi"
    done = goal(sh, agent, "true", code=5)
    assert (done.json["status"], done.json["reason"]) == ("blocked", "no database")
    assert "\nquestion\n" in done.err
    sh.write("../cured", "")
    assert follow_next_command(sh, done).json["iterations"] == 2  # tell RUN TEXT


def test_before_a_stall_the_check_runs_and_the_agent_hears_that_it_passes(sh):
    agent = f"touch fixed; if grep -q 'the check passes on'; then {DONE}; fi"
    assert goal(sh, agent, "test -f fixed", "--stall-limit", 1).json["iterations"] == 3


def test_a_check_that_the_agent_has_made_unrunnable_has_not_passed(sh):
    sh.write("bin/lint", "#!/bin/sh\nexit 1").chmod(0o755)
    done = goal(sh, f"rm bin/lint; {DONE}", "bin/lint", "--max-iterations", 1, code=3)
    assert "not found" in done.json["last_verdict"]["reason"]


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_a_sessions_running_total_is_counted_once_across_a_resume(sh, program):
    pretend_to_be(sh, program, "success", "resume", "resume_third")
    done = goal(sh, program, "true", "--max-iterations", 2, "--stall-limit", 0, code=3)
    result = sh("resume", "last", "--max-iterations", 3, "--json", code=3).json
    last = json.loads((RECORDINGS / program / "resume_third.jsonl").read_text().splitlines()[-1])
    if program == "claude":
        assert result["cumulative_tokens"] == 26_000 + 3800 + 500 + 62
        assert result["cost_usd"] == pytest.approx(last["total_cost_usd"])
    else:
        assert (result["cumulative_tokens"], result["cost_usd"]) == (26_000 + 62, None)
        assert "cost        unknown" in done.err
    assert ["resume" in line for line in sh.read("../args").splitlines()] == [False, True, True]


def test_claude_gets_what_remains_of_the_budget_and_its_denial_is_shown_with_the_flag(sh):
    pretend_to_be(sh, "claude", "tool_bash_denied", "resume")
    done = goal(sh, "claude", "true", "--max-cost", 20, "--max-iterations", 2, code=3)
    budgets = [line.split("--max-budget-usd")[1] for line in sh.read("../args").splitlines()]
    assert float(budgets[0]) == 20 > float(budgets[1]) > 19
    assert (
        "--agent-args \"--allowedTools 'Bash(python3 *)'\"" in done.err.split("max_iterations")[-1]
    )


def test_a_goal_that_is_not_achieved_shows_which_gate_held_it(sh):
    silent = goal(sh, WORK, "true", "--max-iterations", 2, code=3).err
    assert "iteration 2/2: the agent has not declared done" in silent
    assert "last check  none: it runs when the agent declares done" in silent
    false = goal(sh, DONE, "echo 2 tests fail; false", "--max-iterations", 1, code=3).err
    assert "false` exited with code 1.\n              2 tests fail" in false
