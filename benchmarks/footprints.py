"""What `peak_bytes` runs in a new process. It imports no peer."""

from pathlib import Path

from benchmarks.shapes import SHAPES, as_graph
from loopchart import replay, run


def run_graph(shape: str, count: int) -> None:
    async def work(request):
        return "done"

    result = run(as_graph(SHAPES[shape](count)), worker=work)
    assert (result.outcome, len(result.nodes)) == ("succeeded", count)


def replay_log(log: Path) -> None:
    assert replay(log).finished
