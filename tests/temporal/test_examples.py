"""The example and the manual run, and so does a machine that lives in its worker's script."""

import ast
import re
import runpy
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from temporalio.worker import Worker

from loopchart import current_call
from loopchart.integrations.temporal import LoopchartPlugin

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


async def test_a_statechart_of_dataclasses_waits_for_a_decision(cluster):
    agent = runpy.run_path(str(ROOT / "examples" / "tool_agent.py"))

    def tools(use):
        assert current_call().context.tool_use == use
        return agent["tools"](use)

    plugin = LoopchartPlugin(machine=agent["Assistant"], model=agent["model"], tools=tools)
    async with Worker(cluster.client, task_queue="shop", plugins=[plugin]):
        run = await cluster.start(agent["Assistant"](), "shop")
        assert (await run.result()).values["tool_use"] == agent["ToolUse"]("refund", "order 7")
        await run.handle.execute_update("decision", {"approved": True})
        assert (await run.result()).values["messages"][-1].endswith("Refunded $30.")
