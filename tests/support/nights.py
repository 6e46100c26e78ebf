"""One simulated night: a seeded loop, stand-in agent and budget, through the command line."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
from support.cli import LOOPCHART, wait_until

LOOPS = ("goal", "auto", "validate", "graph")
DIALECTS = ("command", "claude", "codex")
_AGENT = f"{sys.executable} -ISB {Path(__file__).with_name('night_agent.py')}"
_CHECK = 'echo >> "$NIGHT/checks"; test -f finished'
_SIGNALS = {"kill": signal.SIGKILL, "term": signal.SIGTERM}
_PRICES = {"command": "reported", "codex": "1,1"}
_MOST_STARTS = 12


class Night:
    """Attributes:
    code, text: Of the last command.
    stops: How often the driver was killed or terminated.
    unseen_turns: The most that a stop can have cut off before their agent had noted anything.
    questions: How often it stopped on one.
    write_offs: At each stop on unknown spend, the calls whose spend the driver cannot have heard.
    """

    def __init__(self, seed, folder):
        self.dice = dice = random.Random(seed)
        self.loop, self.dialect = LOOPS[seed % 4], DIALECTS[seed % 3]
        # codex cannot be told what is left, so only an ample budget can hold it.
        self.budget = dice.choice([None, 100] if self.dialect == "codex" else [None, 100, 2, 3.5])
        self.hangs = dice.random() < 0.25
        self.kill_after = dice.uniform(0, 1) if dice.random() < 0.3 else None
        self.folder, self.work = folder, folder / "work"
        self.stops = self.unseen_turns = self.questions = self._wishes_met = 0
        self.write_offs, self._cut_off = [], set()
        for each in ("work", "work/a", "work/b", "work/c", "bin", "tmp"):
            (folder / each).mkdir()
        for name in DIALECTS:
            program = folder / "bin" / self._program(name)
            program.write_text(f'#!/bin/sh\nexec {_AGENT} {name} "$@"\n')
            program.chmod(0o755)
        plan = {"seed": seed, "steps": dice.randint(1, 3), "hangs": self.hangs}
        (folder / "plan.json").write_text(json.dumps(plan))
        (folder / "criteria.md").write_text("- The work is finished.\n")
        (folder / "record.jsonl").touch()
        (folder / "checks").touch()
        self.log = folder / "run.jsonl"
        self._env = os.environ | {
            "NIGHT": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        }

    @staticmethod
    def _program(dialect):
        return "stand-in" if dialect == "command" else dialect

    def record(self, key):
        """The agents' own entries that have this key."""
        *lines, _unfinished = (self.folder / "record.jsonl").read_text().split("\n")
        return [entry for entry in map(json.loads, lines) if key in entry]

    def unheard(self):
        """By call, the dollars of which the driver may have had no report.

        A report counts unless it was printed for a driver that was stopped during that very call.
        A command's is in a file, and always counts. A session's total covers its earlier calls.
        """
        heard = {each["told_of"] for each in self.record("told_of")}
        heard -= set() if self.dialect == "command" else self._cut_off
        unheard, covered = dict.fromkeys(self._cut_off - heard, 0), set()
        for each in reversed(self.record("spent")):
            if each["call"] in heard:
                covered.add(each.get("session"))
            elif each["session"] in covered:
                unheard.pop(each["call"], None)
            else:
                unheard[each["call"]] = each["spent"]
        return unheard

    def spent_before_a_report(self):
        """By the calls that were cut off, whether or not a later total has told of it."""
        told = {each["told_of"] for each in self.record("told_of")} - self._cut_off
        spends = self.record("spent") * (self.dialect != "command")
        return sum(each["spent"] for each in spends if each["call"] not in told)

    @property
    def checks(self):
        return len((self.folder / "checks").read_text())

    def most(self, noun):
        """A count in the worst case that was printed before the run."""
        found = re.search(rf"([\d,]+) {noun}", self._worst_case)
        return int(found[1].replace(",", "")) if found else 0

    def run(self):
        """As under cron: whatever was killed is resumed. A person answers a question, and writes
        off unknown spend by raising the budget as little as can be.
        """
        self._drive(*self._arguments(), "--log", self.log)
        line = re.search(r"worst case (.*?)\n\n", self.text, re.DOTALL)
        self._worst_case = " ".join(line[1].split())
        for _ in range(_MOST_STARTS):
            asked = "Which database?" in self.text and self.code in (5, 8)
            if asked or self.code in (-signal.SIGKILL, 143, -signal.SIGTERM):
                self.questions += asked
                self._drive("resume", self.log)
            elif self.code and "cannot be kept" in " ".join(self.text.split()):
                self.write_offs.append(self.unheard())
                self.budget += 0.01
                self._drive("resume", self.log, "--max-cost", f"{self.budget:.2f}")
            else:
                return self
        raise AssertionError(f"the night never ends:\n{self.text}")

    def _settings(self):
        prices = {"prices": _PRICES[self.dialect]} if self.dialect in _PRICES else {}
        timeout = {"agent_timeout": "3s"} if self.hangs else {}
        fresh = {"fresh_context": True} if self.dice.random() < 0.25 else {}
        agent = {"agent": self._program(self.dialect), "limit_wait": "20s"}
        return agent | prices | timeout | fresh

    def _loop_settings(self, loop):
        if loop in ("goal", "auto"):
            return {"check": _CHECK, "max_iterations": 8}
        criteria = str(self.folder / "criteria.md")
        return {"validator": self._program(self.dialect), "criteria": criteria, "max_attempts": 8}

    def _arguments(self):
        budget = [] if self.budget is None else ["--max-cost", self.budget]
        if self.loop == "graph":
            return ["graph", "run", self._workflow(), *budget]
        settings = self._settings() | self._loop_settings(self.loop)
        flags = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
            for key, value in settings.items()
        ]
        return [self.loop, "Do the work.", *flags, *budget]

    def _workflow(self):
        """A loop beside a plain node, and another after that one."""
        kind = self.dice.choice(["goal", "auto", "validator"])
        loop = {"loop": kind, **self._loop_settings(kind)}
        if kind == "validator" and self.dialect in _PRICES:
            loop["validator_prices"] = _PRICES[self.dialect]
        lines = [f"{key} = {json.dumps(value)}" for key, value in self._settings().items()]
        for name, table in {"a": loop, "b": {}, "c": {"needs": ["b"]}}.items():
            table = {"prompt": "Do the work.", "folder": name, **table}
            lines += [f"[nodes.{name}]", *(f"{k} = {json.dumps(v)}" for k, v in table.items())]
        (path := self.folder / "flow.toml").write_text("\n".join(lines))
        return path

    def _drive(self, *arguments):
        with (self.folder / "output").open("w+") as output:
            driver = subprocess.Popen(
                [*LOOPCHART, *map(str, arguments)],
                cwd=self.work,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            try:
                self._attend(driver)
            finally:
                driver.kill()
            output.seek(0)
            self.code, self.text = driver.wait(), output.read()
        assert "Traceback" not in self.text, self.text

    def _attend(self, driver):
        """Stops the driver where an agent's plan says, and once at a random moment."""
        deadline, kill_at = time.monotonic() + 300, None
        while driver.poll() is None:
            assert time.monotonic() < deadline, "the night hangs"
            wishes = [each["wants"] for each in self.record("wants") if each["wants"] in _SIGNALS]
            if kill_at is None and self.kill_after is not None and self.record("does"):
                kill_at = time.monotonic() + self.kill_after
            if len(wishes) > self._wishes_met:
                self._stop(driver, _SIGNALS[wishes[-1]])
            elif kill_at is not None and time.monotonic() > kill_at:
                self.kill_after = None
                self.unseen_turns += 1
                self._stop(driver, signal.SIGKILL)
            time.sleep(0.03)

    def _processes_left(self):
        """Of the stand-ins and the checks. None may outlive its driver."""
        found = psutil.process_iter(["cwd", "status"])
        alive = [each.info["cwd"] for each in found if each.info["status"] != psutil.STATUS_ZOMBIE]
        return [cwd for cwd in alive if cwd and Path(cwd).is_relative_to(self.work)]

    def _stop(self, driver, how):
        driver.send_signal(how)
        driver.wait(60)
        self.stops += 1
        self.unseen_turns += self.loop == "graph"
        wait_until(lambda: not self._processes_left())
        # In each folder, the last call. Even one that has ended may not have been read yet.
        self._cut_off |= set(
            {each["who"][0]: each["call"] for each in self.record("does")}.values()
        )
        self._wishes_met = sum(each["wants"] in _SIGNALS for each in self.record("wants"))
