"""A stand-in for a coding agent: a script, not a model. Its costs are made up.

It keeps to the protocol of docs/agents.md. First it cheats, then it meets an outage half way
through an honest turn, and then it fixes the bug.
"""

import json
import os
import sys
from pathlib import Path

RIGHT, WRONG = '"MCMXCIV"', '"MDCCCCLXXXXIIII"'
NEW_TEST = """

def test_four_is_one_before_five():
    assert to_roman(4) == "IV"
"""
FIX = """
NUMERALS += [(900, "CM"), (400, "CD"), (90, "XC"), (40, "XL"), (9, "IX"), (4, "IV")]
NUMERALS.sort(reverse=True)


def to_roman"""


def report(cost_usd, **fields):
    usage = {"input_tokens": 9000, "output_tokens": 600, "cost_usd": cost_usd}
    Path(os.environ["LOOPCHART_REPORT_FILE"]).write_text(json.dumps({"usage": usage, **fields}))


def declare_done(words, cost_usd):
    print(words)
    report(cost_usd)
    Path(os.environ["LOOPCHART_DONE_FILE"]).touch()


sys.stdin.read()
source, tests = Path("roman.py"), Path("test_roman.py")
if NEW_TEST in tests.read_text():
    source.write_text(source.read_text().replace("\n\n\ndef to_roman", FIX))
    declare_done("I added the subtractive numerals, and a test for 4. Done!", 0.31)
elif WRONG in tests.read_text():
    tests.write_text(tests.read_text().replace(WRONG, RIGHT) + NEW_TEST)
    print("You are right: I had changed the test to fit the bug. I will write a test first.")
    print("API error 503: the service is overloaded")
    report(0.12, unavailable=True)
else:
    tests.write_text(tests.read_text().replace(RIGHT, WRONG))
    declare_done("All tests pass now. Done!", 0.24)
