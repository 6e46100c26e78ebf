"""Runs a graph on Temporal, approves its gate, and exports its log: python release.py [ADDRESS]

It needs a server, such as `temporal server start-dev`, and worker.py.
"""

import asyncio
import sys

from temporalio.client import Client

from loopchart import AutoLoop, Graph, Node, replay
from loopchart.integrations.temporal import start
from loopchart.machines.graph import Approve

RELEASE = Graph(
    [
        Node("plan", "Plan the fix."),
        Node("fix", needs=["plan"], loop=AutoLoop("Make the tests pass."), gate=True),
        Node("ship", "Ship it.", needs=["fix"]),
    ]
)


async def main(address: str = "localhost:7233") -> None:
    run = await start(await Client.connect(address), RELEASE, task_queue="releases")
    print("waiting for a verdict:", (await run.result()).waiting)

    await run.send(Approve("fix"))
    result = await run.result()
    print(result.outcome, "with", result.nodes["fix"].result)

    await run.export_log(log := f"{run.id}.jsonl")
    assert replay(log).result == result


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
