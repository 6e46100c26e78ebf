"""Runs worth a page, made by the real command line with shell scripts for agents."""

import shlex
import sys

from support import tickets
from support.cli import report
from support.folders import IDENTITY, commit_all

DONE = 'touch "$LOOPCHART_DONE_FILE"'
HOSTILE = (
    "</script></template><script>window.pwned = 1</script><!-- <script> "
    '<img src=x onerror="window.pwned = 1"><svg onload=alert(1)> &lt; $script ${run}'
)
TOKEN = "ghp_" + "a1B2c3D4e5" * 4
UNITTEST = f"{shlex.quote(sys.executable)} -B -m unittest -q"
_TESTS = """\
import unittest

from prices import total


class Prices(unittest.TestCase):
    def test_an_empty_basket_is_free(self):
        self.assertEqual(total([]), 0)

    def test_prices_add_up(self):
        self.assertEqual(total([2, 3]), 5)

    def test_ten_items_get_a_discount(self):
        self.assertEqual(total([1] * 10), 9)
"""
_FIXER = f"""\
if [ -e legacy.txt ]; then
    echo 'The total ignores its prices, so I will add them up.'
    echo '> Edit prices.py'
    sed -i.old 's/return 0/return sum(prices)/' prices.py
    echo '> Bash rm legacy.txt'
    rm legacy.txt prices.py.old
    echo 'Prices now add up.'
    {report(usage={"input_tokens": 52_000, "cost_usd": 1.5})}
else
    echo '> Edit prices.py'
    sed -i.old 's/sum(prices)/sum(prices) - len(prices) \\/\\/ 10/' prices.py
    rm prices.py.old
    echo '> Write "café notes.md"'
    printf '%s\\n' 'Every tenth item is free.' {shlex.quote(HOSTILE)} {TOKEN} > 'café notes.md'
    echo {shlex.quote(HOSTILE)}
    echo 'Every tenth item is now free.'
    {report(usage={"input_tokens": 98_000, "cost_usd": 3.21})}
fi
{DONE}
"""
LONG = "migrate-the-billing-service-to-the-new-schema"
_WORKFLOW = f"""\
[nodes.plan]
command = "echo 'Move one region at a time.'"

[nodes.notes]
prompt = "Write the release notes."
agent = '''echo 'Billing has a new schema.' | tee NOTES.md; {report(usage={"cost_usd": 0.42})}'''
needs = ["plan"]
gate = "Publish these notes?"

[nodes.publish]
command = "echo published"
needs = ["notes"]

[nodes.{LONG}-in-europe]
command = "until [ -e NOTES.md ]; do sleep 0.05; done; sleep 0.3; echo 'the disk is full'; exit 1"
needs = ["plan"]

[nodes.{LONG}-in-america]
command = "echo migrated"
needs = ["{LONG}-in-europe"]
"""


def _script(sh, name, text):
    (sh.folder.parent / name).write_text(text)
    return f"sh {sh.folder.parent / name}"


def run_goal(sh, *options, code=0):
    """Two turns that add, edit and delete files, for $4.71. The first falsely claims to be done."""
    sh.write("prices.py", '"""What a basket costs."""\n\n\ndef total(prices):\n    return 0\n')
    sh.write("test_prices.py", _TESTS)
    sh.write("legacy.txt", "An old price list.\n")
    commit_all(sh.folder)
    agent = _script(sh, "fixer.sh", _FIXER)
    task = "Make the basket's total right, with every tenth item free."
    return sh("goal", task, "--agent", agent, "--check", UNITTEST, *options, code=code)


def run_validation(sh):
    """Sixty criteria, of which the last fails."""
    sh.write("criteria.md", "".join(f"- Page {n} has a title.\n" for n in range(1, 61)))
    findings = [
        {
            "criterion_id": f"AC{n}",
            "status": "pass" if n < 60 else "fail",
            "reasoning": "It has one." if n < 60 else "Its title is empty.",
            "evidence": f"pages/{n}.html, line 4",
        }
        for n in range(1, 61)
    ]
    verdict = {"summary": "One page lacks a title.", "findings": findings, "remediation_hints": []}
    validator = _script(sh, "validator.sh", report(output=verdict, usage={"cost_usd": 0.25}))
    worker = "echo title > pages; echo 'I gave each page a title.'"
    options = "--agent", worker, "--validator", validator, "--max-attempts", 1
    return sh("validate", "Give each page a title.", "--criteria", "criteria.md", *options, code=10)


def run_to_a_gate(sh):
    """Beside the gate, a later branch fails, and so the node after that never runs."""
    sh.write("release.toml", _WORKFLOW)
    return sh("graph", "run", "release.toml", code=8)


def run_backlog(sh):
    """One ticket is achieved, and one asks a question."""
    sh.env |= IDENTITY
    tickets.make_project(sh)
    rename = f"sed -i.old s/shop/store/ shop.py; rm shop.py.old; {report(usage={'cost_usd': 0.8})}"
    todo = {"Rename the shop": rename, "Paint the sign": report(blocked="Which colour?")}
    sh.write("../todo.md", "".join(f"- [ ] {title}\n  run: {job}\n" for title, job in todo.items()))
    return sh("backlog", "../todo.md", "--agent", tickets.AGENT, "--check", tickets.CHECK, code=8)
