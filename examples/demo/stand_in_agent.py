"""A stand-in for a coding agent: a script, not a model.

It keeps to the protocol of docs/agents.md. Like a hasty agent, it fixes one bug a turn and
declares itself done every time.
"""

import os
import sys
from pathlib import Path

SUBTRACTIVE = """\
NUMERALS += [(900, "CM"), (400, "CD"), (90, "XC"), (40, "XL"), (9, "IX"), (4, "IV")]
NUMERALS.sort(reverse=True)


def to_roman(number):
"""
REFUSAL = """\
    if number < 1:
        raise ValueError("only positive numbers have numerals")
    letters = ""
"""

prompt, module = sys.stdin.read(), Path("roman.py")
source = module.read_text()
if "Put that right" in prompt and "test_zero_has_no_numeral" in prompt:
    module.write_text(source.replace('    letters = ""\n', REFUSAL))
    print("[stand-in agent] The check showed me a bug with zero. Fixed. Done!")
else:
    module.write_text(source.replace("\n\ndef to_roman(number):\n", SUBTRACTIVE))
    print("[stand-in agent] Added the subtractive numerals. Done!")
Path(os.environ["LOOPCHART_DONE_FILE"]).touch()
