"""Feeds damaged files to the commands, and prints each that ends in anything but a clear error.

    python tests/abuse/fuzz.py KIND CASES [SEED]

The kinds are in `SOURCES`. Run it in an empty folder. Its memory and time are capped.
"""

import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import traceback
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from copy import deepcopy
from pathlib import Path

import click

from loopchart.audit.format import seal
from loopchart.cli.exit_codes import exit_code_of_error
from loopchart.cli.main import cli

EXAMPLES = Path(__file__).parents[2] / "examples"
MEMORY_BYTES, SECONDS, WAIT_SECONDS = 2 * 2**30, 10, 3

ODD_JSON = [
    *(None, True, 0, -1, 1, 2, 0.5, 2**63, -(2**63), 10**18, 10**400, 1e308, -1e308),
    *("", " ", "x", "\0", "\ud800", "\x1b[2J", "{{secret:GONE}}", "é" * 5000, "start", "memo"),
    *([], [[]], [None], ["x"], [1, 2, 3], [{}], {}, {"x": None}, {"": {}}),
    *(json.loads("[" * depth + "]" * depth) for depth in (90, 190, 480, 900)),
]
ODD_TOML = [
    *("0", "-1", "1", "0.5", "1e-300", "1e18", "9223372036854775807", "9" * 5000, "inf", "nan"),
    *("true", "1979-05-27", '""', '" "', '"."', '"\\u0000"', '"\\u001b[2J"', '"plan"', '"~nobody"'),
    *('"999999999999999d"', '"999999999999999b"', '"1e308,1e308"', '"[z-a]"', '"\'"', '"!"'),
    *(f'"{"é" * 5000}"', "[]", '[""]', '["plan", "plan"]', '["[z-a]"]', "[[]]", "[1]", "[{}]"),
    *("{}", '{plan = "x"}', '{plan = "answer"}', "{a = {}}", "[" * 600 + "]" * 600),
]
ODD_BYTES = [b"", b"\0", b"\xff", b"\n", b"\r", b'"', b"\\", b"[" * 9999, b"\xef\xbb\xbf", b"{"]
ODD_TEXT = [
    *(
        "",
        " ",
        "\t",
        "    ",
        "#",
        "# ",
        "## 対象外",
        "## นอก",
        "-",
        "- ",
        "- [ ]",
        "- [x] ",
        "1.",
        ">",
    ),
    *("|", "|---|", "||", "```", "```gherkin", "~~", "---", "===", "<!--", "-->", ":", "?", "TBD"),
    *("US-1: a", "Feature:", "Rule:", "Examples:", '"""', "# language: zz", "# language: fr", "@"),
    *("=", "'", '"', "\\", "${", "{{secret:GONE}}", "\x1b[2J", "\x0c", "\u2028", "\xa0", "[/b]"),
    *("> " * 3000, "- " * 3000, "[" * 3000, "é" * 5000, "9" * 5000),
]
PIECES_OF_PRICES = [*"0319,,,.-$ ;/e_３", "nan", "inf", "1e308", "9" * 400, "reported"]

MARKDOWN = """---
title: Diary
---
# Diary
It keeps plants.
## US-1: Water
Acceptance criteria:
- [ ] Given a fern
- [ ] Then it is wet
  - twice
```
water fern
```
| ID | Rule |
|---|---|
| FR-1 | Dates are ISO |
## Out of scope
- Sync
"""
GHERKIN = """Feature: Watering
  Background:
    Given a fern
  Rule: Once a day
    Scenario Outline: Often
      When I water it <n> times
      Examples:
        | n |
        | 9 |
"""
JSON_TASKS = [
    {"userStories": [{"id": "S1", "title": "Water", "acceptanceCriteria": ["Wet"]}]},
    [{"number": 7, "title": "Crash", "body": "It does.", "state": "OPEN"}, "Typo"],
]
SETTINGS = 'agent = "cat"\ncheck = "true"\nprices = "3,15"\nmax_cost = 5\nprotect = ["golden/"]'
ENV_FILE = """# keys
API_KEY=zzzzzzzz1111
export DB_PASSWORD="top secret"
URL=postgres://me:hunter2hunter2@db/app
PEM_KEY='one
two'
"""
AGENT_AND_CHECK = "--agent", "cat", "--check", "true"

AGENT = """: > "$LOOPCHART_DONE_FILE"; printf %5000s; echo '{"usage": {"output_tokens": 9}}' \
> "$LOOPCHART_REPORT_FILE" """
WORKFLOW = f"""
agent = '''{AGENT}'''
max_tokens = "1M"
[conditions.said]
test = "contains"
value = " "
[nodes.plan]
prompt = "Plan."
max_retries = 1
[nodes.build]
prompt = "Build."
on_condition = {{ plan = "said" }}
loop = "goal"
check = "true"
protect = ["golden/**"]
[nodes.test]
command = "true"
needs = ["build"]
revises = "plan"
[nodes.ship]
needs = ["test"]
gate = "Ship?"
"""
RUNS = [
    ("auto", "Go.", "--agent", AGENT, "--check", "false", "--max-iterations", "2"),
    ("goal", "Go.", "--agent", AGENT, "--check", "true", "--max-tokens", "99"),
    ("validate", "Go.", "--agent", AGENT, "--validator", "true", "--criteria", "criteria.md"),
    ("graph", "run", "flow.toml"),
]


class Unclear(Exception):
    """A command crashed, or ran out of time."""


def interrupt(number, _frame):
    """With an exception that nothing catches before click does."""
    raise KeyboardInterrupt(signal.Signals(number).name)


def attempt(*args):
    """How the command ended: its exit code or its error."""
    # A sound log may well ask a resume to wait, so only its processor time is held against it.
    signal.setitimer(signal.ITIMER_REAL, WAIT_SECONDS if args[0] == "resume" else 6 * SECONDS)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        with open(os.devnull, "w") as out, redirect_stdout(out), redirect_stderr(out):
            return f"exit {int(cli(args, standalone_mode=False) or 0)}"
    except Exception as error:
        if isinstance(error, click.ClickException) or exit_code_of_error(error) is not None:
            return type(error).__name__
        if args[0] == "resume" and str(error.__cause__) == "SIGALRM":
            return "waiting"
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise Unclear(f"{args[0]}: {error!r:.150} at {place.filename}:{place.lineno}") from error
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)


def with_odd_bytes(data, dice):
    start = int(dice.random() * len(data))
    return data[:start] + dice.choice(ODD_BYTES) + data[start + dice.choice([0, 1, 40, 10**9]) :]


def change_a_field(holder, dice):
    while True:
        key = dice.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], dict | list) and dice.random() < 0.85):
            break
        holder = holder[key]
    if dice.random() < 0.15:
        del holder[key]
    else:
        alike = [odd for odd in ODD_JSON if type(odd) is type(holder[key])]
        holder[key] = dice.choice(alike if alike and dice.random() < 0.6 else ODD_JSON)


def damaged_log(log, dice):
    """Mostly with its chain made anew, so that the damage gets past the hash."""
    if dice.random() < 0.1:
        return with_odd_bytes(log, dice)
    lines = [json.loads(line) for line in log.splitlines()]
    lines = lines[: dice.choice([len(lines), dice.randint(2, len(lines))])]
    for line in lines:
        del line["hash"]
    change_a_field(lines[dice.choice([0, -1, dice.randrange(len(lines))])], dice)
    chained, last_hash = [], b""
    for line in lines:
        body = json.dumps(line, separators=(",", ":")).encode()[:-1]
        last_hash, ending = seal(last_hash, body)
        chained.append(body + ending + b"\n")
    return b"".join(chained)


def damaged_toml(text, keys, dice):
    if dice.random() < 0.15:
        return with_odd_bytes(text.encode(), dice)
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    at, value = dice.randrange(len(lines)), dice.choice(ODD_TOML)
    if dice.random() < 0.5:
        lines.insert(at, f"{dice.choice(keys)} = {value}")
    elif " = " in lines[at]:
        lines[at] = f"{lines[at].partition(' = ')[0]} = {value}"
    else:
        lines[at] = re.sub(r"\w+]", lambda _: f"{value}]", lines[at])
    return "\n".join(lines).encode()


def damaged_text(text, dice):
    if dice.random() < 0.15:
        return with_odd_bytes(text.encode(), dice)
    lines = text.splitlines()
    for _ in range(dice.randint(1, 3)):
        line = lines.pop(at := dice.randrange(len(lines)))
        odd, cut = dice.choice(ODD_TEXT), dice.choice([0, len(line), dice.randint(0, len(line))])
        lines[at:at] = dice.choice([[], [odd], [odd, line], [line[:cut] + odd + line[cut:]]])
    return "\n".join(lines).encode()


def logs(dice):
    Path("criteria.md").write_text("- It works.")
    Path("flow.toml").write_text(WORKFLOW)
    sound = []
    for run in RUNS:
        attempt(*run, "--log", f"../{run[0]}.jsonl")
        sound.append(Path(f"../{run[0]}.jsonl").read_bytes())
    while True:
        Path("../fork.jsonl").unlink(missing_ok=True)
        log = damaged_log(dice.choice(sound), dice)
        step = str(max(0, log.count(b"\n") - 1))
        commands = [
            ("replay", "../case"),
            ("show", "../case", *dice.choice([(), ("--step", "1-")])),
            ("report", "../case", "-o", "../page.html"),
            ("fork", "../case", "--step", step, "--log", "../fork.jsonl"),
            ("resume", "../case", "--yes"),
        ]
        yield log, commands


def workflows(dice):
    from loopchart.workflow import tables

    keys = keys_of(tables)
    while True:
        yield damaged_toml(WORKFLOW, keys, dice), [("graph", "run", "../case", "--dry-run")]


def experiments(dice):
    from loopchart.compare import experiment_file

    for folder in ("tasks", "oracles"):
        shutil.copytree(EXAMPLES / "compare" / folder, f"../{folder}")
    text, keys = (EXAMPLES / "compare/experiment.toml").read_text(), keys_of(experiment_file)
    text = text.partition("[tasks.median]")[0]
    while True:
        yield damaged_toml(text, keys, dice), [("compare", "../case", "--dry-run")]


def damaged_tasks(dice):
    if dice.random() < 0.3:
        tasks = deepcopy(dice.choice(JSON_TASKS))
        change_a_field(tasks, dice)
        return json.dumps(tasks).encode()
    return damaged_text(dice.choice([MARKDOWN, GHERKIN, json.dumps(JSON_TASKS[0], indent=1)]), dice)


def criteria(dice):
    command = "validate", "--criteria", "../case", "--agent", "cat", "--validator", "cat"
    while True:
        yield damaged_tasks(dice), [(*command, "--dry-run")]


def backlogs(dice):
    identity = "-c", "user.name=A", "-c", "user.email=a@example.test"
    for args in ("init", "-q"), (*identity, "commit", "-qm", "Start", "--allow-empty"):
        subprocess.run(["git", *args], check=True)
    os.mkdir("../tickets")
    os.symlink("../case", "../tickets/one.md")
    while True:
        path = dice.choice(["../case", "../case", "../tickets"])
        yield damaged_tasks(dice), [("backlog", path, *AGENT_AND_CHECK, "--dry-run")]


def settings(dice):
    from loopchart.workflow import config_file

    os.symlink("../case", "loopchart.toml")
    while True:
        loop = dice.choice(["goal", "auto"])
        data = damaged_toml(SETTINGS, keys_of(config_file), dice)
        yield data, [("trust",), (loop, "Go.", "--dry-run")]


def prices(dice):
    while True:
        typed = "".join(dice.choices(PIECES_OF_PRICES, k=dice.choice([1, 3, 3, 7])))
        typed = dice.choice([typed, f"3,{typed}"])
        flags = "--prices", typed, "--max-cost", "5", "--dry-run"
        yield typed.encode(), [("goal", "Go.", *AGENT_AND_CHECK, *flags)]


def env_files(dice):
    os.symlink("../case", ".env")
    while True:
        yield damaged_text(ENV_FILE, dice), [("goal", "Go.", *AGENT_AND_CHECK, "--dry-run")]


def keys_of(module):
    tables = vars(module).values()
    return sorted({key for each in tables for key in getattr(each, "__struct_fields__", ())})


SOURCES = {
    each.__name__: each
    for each in (logs, workflows, experiments, criteria, backlogs, settings, prices, env_files)
}


def main(kind, cases, seed="0"):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGALRM, interrupt)
    signal.signal(signal.SIGPROF, interrupt)
    # With only git to find, a damaged command starts nothing, and a report waits for no layout.
    sys.modules["pygraphviz"] = None
    os.mkdir("bin")
    os.symlink(shutil.which("git"), "bin/git")
    os.environ.update(LOOPCHART_STATE_DIR=os.path.abspath("state"), PATH=os.path.abspath("bin"))
    os.mkdir("work")
    os.chdir("work")
    endings = Counter()
    source = SOURCES[kind]
    for number, (data, commands) in zip(
        range(int(cases)), source(random.Random(seed)), strict=False
    ):
        Path("../case").write_bytes(data)
        for command in commands:
            try:
                endings[attempt(*command)] += 1
            except Unclear as fault:
                Path(f"../case-{number}").write_bytes(data)
                print(f"case-{number}: {fault}", file=sys.stderr)
    print(json.dumps(endings))


if __name__ == "__main__":
    main(*sys.argv[1:])
