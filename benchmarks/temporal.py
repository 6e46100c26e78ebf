"""Times 200 concurrent auto-loops on Temporal, beside the same loop as a plain workflow.

python benchmarks/temporal.py TEMPORAL_CLI [ROUNDS]

The plain workflow gets every advantage: no sandbox, no heartbeat timeout, no log.
"""

import asyncio
import sys
import time
from datetime import timedelta
from statistics import median
from uuid import uuid4

import psutil
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from loopchart import AutoLoop, Completed, NeedsContinuation
from loopchart.integrations.temporal import LoopchartPlugin, start

RUNS = 200
ITERATIONS = 2
TARGET = 1.2
PROMPT = "fix the build"
ONCE = {
    "start_to_close_timeout": timedelta(minutes=5),
    "retry_policy": RetryPolicy(maximum_attempts=1),
}


@activity.defn
async def dispatch(prompt: str, attempt: int) -> str:
    return f"draft {attempt}"


@activity.defn
async def is_done(draft: str, attempt: int) -> bool:
    return attempt == ITERATIONS


async def verify(draft: str, attempt: int) -> Completed | NeedsContinuation:
    return Completed(draft) if await is_done(draft, attempt) else NeedsContinuation(draft, "again")


@workflow.defn(sandboxed=False)
class PlainLoop:
    @workflow.run
    async def run(self, prompt: str) -> str | None:
        for attempt in range(1, 11):
            draft = await workflow.execute_activity(dispatch, args=[prompt, attempt], **ONCE)
            if await workflow.execute_activity(is_done, args=[draft, attempt], **ONCE):
                return draft
            prompt = "again"
        return None


async def plain(client: Client) -> str | None:
    return await client.execute_workflow(PlainLoop.run, PROMPT, id=str(uuid4()), task_queue="plain")


async def loopchart(client: Client) -> str:
    run = await start(client, AutoLoop(PROMPT), task_queue="loopchart")
    return (await run.result()).final_result


def cpu_seconds() -> float:
    """Of this process, which is worker and client, and of the server."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (own, *own.children()))


async def timed(one_run, client: Client, runs: int) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), cpu_seconds()
    results = await asyncio.gather(*(one_run(client) for _ in range(runs)))
    assert set(results) == {f"draft {ITERATIONS}"}
    return time.perf_counter() - wall, cpu_seconds() - cpu


async def measure(client: Client, rounds: int) -> float:
    seconds = {plain: [], loopchart: []}
    for contender in seconds:
        await timed(contender, client, 20)
    print(f"{RUNS} concurrent runs of {2 * ITERATIONS} calls; CPU includes the server's")
    for number in range(rounds):
        for contender in (plain, loopchart)[:: -1 if number % 2 else 1]:
            wall, cpu = await timed(contender, client, RUNS)
            seconds[contender].append(wall)
            print(f"  round {number + 1}  {contender.__name__:<10}{wall:6.2f} s ({cpu:.2f} CPU)")
    ours, theirs = median(seconds[loopchart]), median(seconds[plain])
    print(f"median: plain {theirs:.2f} s, loopchart {ours:.2f} s")
    print(f"ratio: {ours / theirs:.2f}x (the target is {TARGET}x)")
    return ours / theirs


async def main(cli: str, rounds: str = "3") -> bool:
    server = await WorkflowEnvironment.start_local(
        ip="127.0.0.1", dev_server_existing_path=cli, dev_server_log_level="never"
    )
    client, plugin = server.client, LoopchartPlugin(dispatcher=dispatch, verifier=verify)
    async with (
        server,
        Worker(client, task_queue="plain", workflows=[PlainLoop], activities=[dispatch, is_done]),
        Worker(client, task_queue="loopchart", plugins=[plugin]),
    ):
        return await measure(client, int(rounds)) <= TARGET


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(*sys.argv[1:])))
