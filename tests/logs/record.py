"""Records a release's stored runs: run it with that release's Python, and name a new folder.

    python tests/logs/record.py tests/logs/VERSION

Each run gives NAME.jsonl, its log, and NAME.json: its index entry, the files that it left, what
that release said of it, and what happened when that release took it on to its end.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import attrs
import psutil
from support import released_runs
from support.errand import Errand

import loopchart
from loopchart.machines.graph import Approve

PROJECT, STATE, TRACE = Path("/tmp/project"), Path("/tmp/project-state"), Path("/tmp/project-trace")
LOOPCHART = [sys.executable, "-m", "loopchart"]


def traced(line):
    return f'echo "{line}" >> "$TRACE"; [ "$HANG" != "{line}" ] || exec sleep 60'


def report(**fields):
    return f"echo '{json.dumps(fields)}' > \"$LOOPCHART_REPORT_FILE\""


def agent(second_turn=":"):
    """Adds a line to work.txt in each turn, and declares done from the second on."""
    usage = report(usage={"output_tokens": 100, "cost_usd": 0.25})
    return (
        f"n=$(($(wc -l < work.txt) + 1)); {traced('turn $n')}; "
        f'if [ $n = 2 ] && [ -n "$RECORDING" ]; then {second_turn}; fi; '
        f'echo $n >> work.txt; echo "did part $n"; {usage}; '
        '[ $n = 1 ] || touch "$LOOPCHART_DONE_FILE"'
    )


def verdict(status):
    finding = {"criterion_id": "AC1", "status": status, "reasoning": "counted", "evidence": ""}
    return report(output={"summary": status, "remediation_hints": [], "findings": [finding]})


CHECK = f"n=$(wc -l < work.txt | xargs); {traced('check $n')}; [ $n -ge 3 ]"
JUDGE = (
    f"n=$(wc -l < work.txt | xargs); {traced('judge $n')}; "
    f"if [ $n -ge 2 ]; then {verdict('pass')}; else {verdict('fail')}; fi"
)
LIMITED = report(rate_limited=True, retry_after=2) + "; exit 1"
LIMITED_FOR_DAYS = report(rate_limited=True, retry_after=200_000) + "; exit 1"
CHEATING = "echo 3 >> work.txt; echo weakened > tests/test_work.py"
FILES = {"work.txt": "", "tests/test_work.py": "assert True\n", "criteria.md": "- Two parts\n"}
ASLEEP = '"actor":"sleep"'


def loop(kind, *flags, second_turn=":"):
    return [kind, "Do three parts.", "--agent", agent(second_turn), "--check", CHECK, *flags]


def validate(*flags, judge=JUDGE):
    criteria = ["--criteria", "criteria.md"]
    return ["validate", "Do it.", *criteria, "--agent", agent(), "--validator", judge, *flags]


def workflow(*flags, **nodes):
    tables = (
        f"[nodes.{name}]\n" + "".join(f"{key} = {json.dumps(each)}\n" for key, each in keys.items())
        for name, keys in nodes.items()
    )
    return ["graph", "run", "".join(tables), *flags]


def command(name, then="echo fine", **keys):
    return {"command": f"{traced(name)}; {then}", **keys}


def nested(kind, second_turn=":"):
    judged = {"validator": JUDGE, "criteria": ["Two parts"]}
    keys = judged if kind == "validator" else {"check": CHECK}
    build = {"prompt": "Build.", "needs": ["plan"], "loop": kind, "agent": agent(second_turn)}
    return workflow(plan=command("plan"), build=build | keys, ship=SHIP)


SHIP = command("ship", needs=["build"])
BUILD = {"prompt": "Build.", "agent": agent()}
REVIEW = command("review", "[ $(wc -l < work.txt) -ge 2 ]", needs=["build"], revises="build")
FLAKY = command("flaky", '[ -z "$RECORDING" ]', max_retries=1, backoff="2s")
RESUME = ["resume", "last"]
APPROVE = ["approve", "last", "build"]

# By name: the command, where it is killed, and the command that takes it on.
COMMANDS = {
    "auto-finished": (loop("auto"), None, None),
    "auto-killed": (loop("auto"), "turn 2", RESUME),
    "auto-interrupted": (loop("auto", second_turn="exit 1"), None, RESUME),
    "auto-capped": (loop("auto", "--max-iterations=2"), None, [*RESUME, "--max-iterations=5"]),
    "goal-finished": (loop("goal"), None, None),
    "goal-killed": (loop("goal"), "turn 3", RESUME),
    "goal-killed-in-check": (loop("goal"), "check 2", RESUME),
    "goal-capped": (loop("goal", "--max-iterations=2"), None, [*RESUME, "--max-iterations=5"]),
    "goal-over-budget": (
        loop("goal", "--max-cost=0.5", "--prices=reported"),
        None,
        [*RESUME, "--max-cost=5"],
    ),
    "goal-suspended": (loop("goal", second_turn=LIMITED_FOR_DAYS), None, RESUME),
    "goal-in-backoff": (loop("goal", second_turn=LIMITED), ASLEEP, RESUME),
    "goal-needs-review": (loop("goal", second_turn=CHEATING), None, RESUME),
    "validate-finished": (validate(), None, None),
    "validate-killed-in-first-turn": (validate(), "turn 1", RESUME),
    "validate-killed": (validate(), "turn 2", RESUME),
    "validate-capped": (validate("--max-attempts=1"), None, [*RESUME, "--max-attempts=3"]),
    "validate-in-backoff": (
        validate(judge=f'[ -z "$RECORDING" ] || exit 1; {JUDGE}'),
        ASLEEP,
        RESUME,
    ),
    "workflow-finished": (workflow(build=BUILD, review=REVIEW), None, None),
    "workflow-killed": (workflow(build=BUILD, review=REVIEW), "turn 2", RESUME),
    "workflow-capped": (
        workflow("--max-tokens=100", build=BUILD, ship=SHIP),
        None,
        [*RESUME, "--max-tokens=1000"],
    ),
    "workflow-at-gate": (workflow(build=BUILD | {"gate": "Ship it?"}, ship=SHIP), None, APPROVE),
    "workflow-in-backoff": (workflow(flaky=FLAKY), ASLEEP, RESUME),
    "nested-goal-killed": (nested("goal"), "turn 3", RESUME),
    "nested-goal-needs-review": (nested("goal", CHEATING), None, APPROVE),
    "nested-auto-killed": (nested("auto"), "check 2", RESUME),
    "nested-validator-killed": (nested("validator"), "judge 1", RESUME),
}
LIBRARY_COMMANDS = {
    "auto-capped": {"max_iterations": 5},
    "goal-capped": {"max_iterations": 5},
    "goal-over-budget": {"budget_tokens": 1000},
    "validator-capped": {"validator_retry_max": 3},
    "graph-capped": {"max_tokens": 1000},
    "graph-at-gate": "build",
    "nested-goal-suspended": "build",
}


def start(argv, killed_at):
    """Runs it to its end, or until the trace or the log holds `killed_at`. Gives the log."""
    for folder in (PROJECT, STATE):
        shutil.rmtree(folder, ignore_errors=True)
    for name, text in FILES.items():
        (PROJECT / name).parent.mkdir(parents=True, exist_ok=True)
        (PROJECT / name).write_text(text)
    STATE.mkdir()
    TRACE.write_text("")
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    env = os.environ | {"RECORDING": "1", "HANG": killed_at or ""}
    process = psutil.Popen(argv, cwd=PROJECT, env=env, **quiet)
    while killed_at:
        assert process.poll() is None, argv
        if any(killed_at in each.read_text() for each in (TRACE, *STATE.rglob("*.jsonl"))):
            time.sleep(0.3)
            for each in (process, *process.children(recursive=True)):
                each.kill()
            break
        time.sleep(0.02)
    process.wait()
    (log,) = STATE.rglob("*.jsonl")
    return log


def ask(*args):
    done = subprocess.run(
        [*LOOPCHART, *args, "--json"],
        cwd=PROJECT,
        input=b"",
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    return done.returncode, json.loads(done.stdout)


def said_of(log):
    replayed = loopchart.replay(log, machine=Errand)
    result = replayed.result
    return {
        "status": replayed.rest.status if replayed.rest else "interrupted",
        "spent": replayed.spent._asdict(),
        "result": attrs.asdict(result) if attrs.has(type(result)) else result,
        "steps": replayed.steps,
        "last_hash": replayed.last_hash,
    }


def record(target, log, facts, take_on):
    shutil.copyfile(log, target.with_suffix(".jsonl"))
    facts |= said_of(log)
    if take_on:
        TRACE.write_text("")
        take_on()
        ending = said_of(log)
        facts["then"] |= {name: ending[name] for name in ("status", "spent")}
        facts["then"]["trace"] = TRACE.read_text().splitlines()
    target.with_suffix(".json").write_text(json.dumps(facts, indent=1) + "\n")
    print(target.name, facts["status"], facts.get("then"))


def record_command(target, args, killed_at, then):
    if args[0] == "graph":
        (flow := Path("/tmp/project-flow.toml")).write_text(args[2])
        args = [*args[:2], str(flow), *args[3:]]
    log = start([*LOOPCHART, *args], killed_at)
    files = (each for each in PROJECT.rglob("*") if each.is_file())
    facts = {
        "entry": json.loads(log.with_suffix(".json").read_text()),
        "files": {str(each.relative_to(PROJECT)): each.read_text() for each in files},
    }
    assert ask("runs")[1]["runs"][0]["status"] == said_of(log)["status"]

    def take_on():
        facts["then"] = {"args": then}
        (PROJECT / "tests/test_work.py").write_text(FILES["tests/test_work.py"])
        assert ask(*then)[0] == 0, target

    record(target, log, facts, then and take_on)


def record_library(target, name, killed_at):
    log, facts = start([sys.executable, __file__, "--run", name], killed_at), {}

    def take_on():
        given = LIBRARY_COMMANDS.get(name)
        kind = Approve if isinstance(given, str) else loopchart.Extend
        facts["then"] = {"command": given}
        actors = released_runs.actors_for(released_runs.starts()[name][0])
        loopchart.resume(log, given and kind(given), machine=Errand, **actors)

    is_over = name.endswith(("finished", "shares"))
    record(target, log, facts, None if is_over else take_on)


if __name__ == "__main__":
    os.environ.update(LOOPCHART_STATE_DIR=str(STATE), TRACE=str(TRACE))
    if sys.argv[1] == "--run":
        machine = released_runs.starts()[sys.argv[2]][0]
        loopchart.run(machine, log=STATE / "run.jsonl", **released_runs.actors_for(machine))
    else:
        for name, case in COMMANDS.items():
            record_command(Path(sys.argv[1], f"cli-{name}"), *case)
        for name, (_, killed_at) in released_runs.starts().items():
            record_library(Path(sys.argv[1], f"library-{name}"), name, killed_at)
