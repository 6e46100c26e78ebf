"""What only real agents and checks show of the turn policy. The soak has the faults."""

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
