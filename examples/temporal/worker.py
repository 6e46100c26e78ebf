"""A Temporal worker for loopchart's machines: python worker.py [ADDRESS]

Start as many as you like, and kill any of them at any time. The actors stand in for real agents.
"""

import asyncio
import sys

from temporalio.client import Client
from temporalio.worker import Worker

from loopchart import Completed, NeedsContinuation
from loopchart.integrations.temporal import LoopchartPlugin
from loopchart.machines.graph import Request


async def work(request: Request) -> str:
    return f"{request.node_id} is done"


async def dispatch(prompt: str, attempt: int) -> str:
    return f"patch {attempt}"


def verify(patch: str, attempt: int) -> Completed | NeedsContinuation:
    return Completed(patch) if attempt == 2 else NeedsContinuation(patch, "A test still fails.")


async def main(address: str = "localhost:7233") -> None:
    plugin = LoopchartPlugin(worker=work, dispatcher=dispatch, verifier=verify)
    await Worker(await Client.connect(address), task_queue="releases", plugins=[plugin]).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
