"""The example and the manual run, and so does a machine that lives in its worker's script."""

import ast
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

pytestmark = pytest.mark.temporal

ROOT = Path(__file__).parents[2]
OWN_WORKER = """
async def serve():
    plugin = LoopchartPlugin(machine=Editing, writer=writer, reviewer=reviewer)
    await Worker(await Client.connect(sys.argv[1]), task_queue="own", plugins=[plugin]).run()

if __name__ == "__main__":
    asyncio.run(serve())
"""
OWN_CLIENT = """
from editing import *

async def main():
    run = await start(await Client.connect(sys.argv[1]), Editing(), task_queue="own")
    assert await run.result() == Article("approved", 2, "Release notes.")

asyncio.run(main())
"""
IMPORTS = """from __future__ import annotations
import asyncio
from temporalio.client import Client
from temporalio.worker import Worker
from loopchart.integrations.temporal import LoopchartPlugin, start
"""


@contextmanager
def serving(script, cluster):
    with subprocess.Popen([sys.executable, script, cluster.address]) as worker:
        try:
            yield
        finally:
            worker.kill()


def output_of(script, cluster, folder):
    command = [sys.executable, script, cluster.address]
    return subprocess.check_output(command, cwd=folder, text=True, timeout=60)


def test_the_example(cluster, tmp_path):
    with serving(ROOT / "examples/temporal/worker.py", cluster):
        printed = output_of(ROOT / "examples/temporal/release.py", cluster, tmp_path)
    assert printed == "waiting for a verdict: ['fix']\nsucceeded with patch 2\n"


def test_a_machine_in_the_workers_own_script(cluster, tmp_path):
    machine = (ROOT / "examples/own_loop.py").read_text().partition("if __name__")[0]
    machine += "@frozen\nclass Note:\n    text: str\n"
    machine = machine.replace("list[str]\n", "list[str]\n    note: Note | None = None\n")
    (tmp_path / "editing.py").write_text(IMPORTS + machine + OWN_WORKER)
    (tmp_path / "client.py").write_text(OWN_CLIENT)
    with serving(tmp_path / "editing.py", cluster):
        assert output_of("client.py", cluster, tmp_path) == ""


async def test_the_manual(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/temporal.md").read_text().replace("localhost:7233", cluster.address)
    code = "\n".join(re.findall(r"^```python no-run\n(.*?)^```$", page, re.MULTILINE | re.DOTALL))
    await eval(compile(code, "temporal.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
    assert Path("release.jsonl").exists()
