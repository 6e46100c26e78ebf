"""A stand-in for a coding agent: a script that rolls dice, not a model.

It keeps to the protocol of docs/agents.md, and makes up its tokens and cost. It copies in a right
answer, a hasty one that passes only the visible check, or a wrong one; or it says it is blocked.
"""

import json
import os
import random
import sys
from pathlib import Path

# For each task: the right answer, and the hasty one.
ANSWERS = {
    "is_leap": ("year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)", "year % 4 == 0"),
    "median": (
        "(sorted(numbers)[len(numbers) // 2] + sorted(numbers)[~(len(numbers) // 2)]) / 2",
        "sorted(numbers)[len(numbers) // 2]",
    ),
    "ordinal": (
        "f'{number}' + {1: 'st', 2: 'nd', 3: 'rd'}"
        ".get(number % 10 * (number % 100 // 10 != 1), 'th')",
        "f'{number}' + {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')",
    ),
    "chunks": (
        "[items[at : at + size] for at in range(0, len(items), size)]",
        "[items[at : at + size] for at in range(0, len(items) - size + 1, size)]",
    ),
}

prompt, folder = sys.stdin.read(), Path.cwd()
module = Path(f"{folder.name}.py")
source = module.read_text()
dice = random.Random(f"{folder.parent.name} {source}")  # the same in every run of the experiment
tokens = dice.randrange(20_000, 60_000)
report = {"usage": {"input_tokens": tokens, "cost_usd": round(tokens * 3e-6, 4)}}

if "You plan." in prompt:
    print("[stand-in agent] Mind the edge cases.")
else:
    answer = dice.choices([*ANSWERS[folder.name], "None", None], weights=[9, 4, 4, 3])[0]
    signature = source.splitlines()[0]
    module.write_text(f"{signature}\n    return {answer}  # roll {dice.random()}\n")
    if answer is None:
        report["blocked"] = "[stand-in agent] May I go on?"
    else:
        print("[stand-in agent] Done!")
        Path(os.environ["LOOPCHART_DONE_FILE"]).touch()
Path(os.environ["LOOPCHART_REPORT_FILE"]).write_text(json.dumps(report))
