"""Runs the real command in a folder of its own."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil

LOOPCHART = [sys.executable, "-m", "loopchart"]


class Shell:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.env = {}

    def start(self, *args, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.folder,
            **options,
        }
        command = [*LOOPCHART, *map(str, args)]
        return subprocess.Popen(command, env=os.environ | self.env, text=True, **options)

    def __call__(self, *args, code=0, stdin="", **options):
        """Runs to the end, and requires this exit code and no traceback."""
        process = self.start(*args, stdin=subprocess.PIPE, **options)
        out, err = process.communicate(stdin, timeout=60)
        assert "\nTraceback" not in f"\n{err}", err  # a check's own is indented
        assert process.returncode == code, f"exit {process.returncode}\n{out}\n{err}"
        return Outcome(out, err)

    def read(self, name):
        return (self.folder / name).read_text()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def wait_for(self, name):
        """The file's text, once it has some."""
        path = self.folder / name
        wait_until(lambda: path.exists() and path.read_text())
        return path.read_text()


class Outcome:
    def __init__(self, out, err):
        self.out, self.err, self.text = out, err, out + err

    @property
    def json(self):
        return json.loads(self.out)


def report(**fields):
    """A shell command that writes an agent's report file."""
    return f'echo {shlex.quote(json.dumps(fields))} > "$LOOPCHART_REPORT_FILE"'


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
