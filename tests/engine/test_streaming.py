"""Chunks and progress reach whoever follows a run, at once, and never its log."""

import asyncio
import threading

import pytest

from loopchart import (
    AutoLoop,
    Chunk,
    Completed,
    Graph,
    Listener,
    Node,
    Progress,
    Usage,
    astream,
    current_call,
    replay,
    run,
)


class Chunks(Listener):
    def __init__(self):
        self.heard = []

    def streamed(self, chunk):
        self.heard.append((chunk.node, chunk.kind, chunk.data))


@pytest.mark.parametrize("on_thread", [False, True])
def test_a_chunk_is_handed_over_while_its_call_still_runs(on_thread):
    heard = threading.Event()

    def sync(prompt, attempt):
        current_call().emit("hello")
        assert heard.wait(30)

    async def awaiting(prompt, attempt):
        current_call().emit("hello")
        assert await asyncio.to_thread(heard.wait, 30)

    async def read():
        actors = {
            "dispatcher": sync if on_thread else awaiting,
            "verifier": lambda *_: Completed(1),
        }
        async for item in astream(AutoLoop("go"), **actors):
            if isinstance(item, Chunk):
                heard.set()
            yield item if isinstance(item, Chunk) else item.event

    async def main():
        return [item async for item in read()]

    assert asyncio.run(main()) == ["start", Chunk("hello", 1), "dispatched", "completed"]


def test_an_inline_actors_progress_is_heard_at_once_and_only_its_usage_is_logged(log):
    chunks = Chunks()

    def dispatcher(prompt, attempt):
        current_call().report(Progress("half way", Usage(5)))
        assert chunks.heard == [(None, "progress", "half way")]

    actors = {"dispatcher": dispatcher, "verifier": lambda *_: Completed(1)}
    run(AutoLoop("go"), log=log, listeners=[chunks], **actors)
    assert replay(log).spent.tokens == 5
    assert "half way" not in log.read_text()


def test_a_graphs_progress_is_streamed_and_stays_in_its_ledger(log):
    chunks = Chunks()

    def worker(request):
        current_call().report(Progress("half way"))

    run(Graph([Node("a")]), log=log, listeners=[chunks], worker=worker)
    assert chunks.heard == [("a", "progress", "half way")]
    assert "half way" in log.read_text()
