"""What only real agents and checks show of the turn policy. The soak has the faults."""

import os
import re
import sys

from support.cli import report

DONE = 'touch "$LOOPCHART_DONE_FILE"'


def test_a_fresh_context_gets_the_task_and_an_account_of_the_work(sh):
    agent = "cat > ../prompt; echo Ported the lexer.; test -e lexer && touch parser; touch lexer"
    sh("auto", "Port it.", "--agent", agent, "--check", "test -e parser", "--fresh-context")
    prompt = sh.read("../prompt")
    assert prompt.startswith("Port it.")
    assert "Ported the lexer.\n```" in prompt
    assert "text\nlexer\n```" in prompt


def test_the_same_failure_after_five_declarations_is_a_stall(sh):
    sh.write("calc.py", "def add(a, b):\n    return a - b\n")
    test = "class T(unittest.TestCase):\n    def test_add(s): s.assertEqual(calc.add(1, 2), 3)"
    sh.write("test_calc.py", f"import unittest, calc\n{test}\n")
    agent, check = f"echo '# another try' >> calc.py; {DONE}", f"{sys.executable} -m unittest"
    done = sh("goal", "Fix add.", "--agent", agent, "--check", check, code=5)
    assert "\nstalled\n" in done.out
    assert "the same way after 5 declarations" in done.out


def test_the_summary_says_by_how_much_an_agent_ignored_its_share(sh):
    agent = report(usage={"output_tokens": 1, "cost_usd": 3.5})
    flags = ("--check", "false", "--prices", "reported", "--max-cost", 1)
    assert "overspent   $2.50 more" in sh("auto", "go", "--agent", agent, *flags, code=4).out


def test_a_run_whose_check_is_missing_goes_on_with_its_counters_and_baseline(sh):
    (away := sh.write("../away", "#!/bin/sh\ntest -e fixed\n")).chmod(0o755)
    check = away.with_name("check")
    agent = f"test -e fixed || mv {check} {away}; touch fixed; {DONE}"
    sh("goal", "Fix it.", "--agent", agent, "--check", check, "--stall-limit", 1, code=12)
    away.rename(check)
    assert "could not be started" in sh("resume", "last", code=5).out
    away.rename(check)
    resumed = sh("resume", "last")
    assert ("3 of 10" in resumed.out, "the baseline" in resumed.err) == (True, False)


def test_a_node_that_has_spent_its_share_goes_on_with_what_the_others_leave(sh):
    result = '{"type":"result","subtype":"%s","is_error":%s,"result":"ok","total_cost_usd":%s}'
    capped, done = result % ("error_max_budget_usd", "true", 4), result % ("success", "false", 1)
    claude = f"""#!/bin/sh
cat > /dev/null; echo "$*" >> ../args
if [ -e ../capped ]; then echo '{done}'; else touch ../capped; echo '{capped}'; fi"""
    sh.write("../bin/claude", claude).chmod(0o755)
    sh.env["PATH"] = f"{sh.folder.parent / 'bin'}:{os.environ['PATH']}"
    flow = '[nodes.a]\nagent="claude"\nprompt="x"\n[nodes.gate]\ngate=true\n'
    sh.write("flow.toml", flow + '[nodes.b]\nagent="claude"\nprompt="x"\nneeds=["gate"]\n')
    sh("graph", "run", "flow.toml", "--max-cost", 8, code=8)
    assert re.findall(r"--max-budget-usd (\d)", sh.read("../args")) == ["4", "2"]


def test_a_workflows_goal_that_stalls_goes_on_with_its_counters_unless_it_has_a_handler(sh):
    goal = f"""prompt = "x"\nloop = "goal"\nstall_limit = 1\ncheck = "test -e w"
    agent = 'grep -q hint && touch w && {DONE}; true'\n"""
    handler = '[nodes.c]\ncommand = "true"\non_signal = { b = "escalate" }'
    flow = sh.write("../flow.toml", f"[nodes.a]\n{goal}[nodes.b]\n{goal}{handler}")
    nodes = sh("graph", "run", flow, "--json", code=8).json["nodes"]
    assert [nodes[name]["status"] for name in "abc"] == ["blocked", "escalated", "completed"]
    assert "achieved  iteration 2/10" in sh("tell", "last", "a", "a hint").err
