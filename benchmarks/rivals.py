"""What a rival is, and the floors.

A rival is a function of the work, an empty folder and an `AsyncExitStack`. It does what an
application would do once, such as compiling a graph or opening a database, and that is not timed.
It returns a function that makes one run, given its number, and returns the last text.
"""

import asyncio
import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from benchmarks.harness import Case, Watch
from benchmarks.work import PROMPT, Work

_sync_data = getattr(os, "fdatasync", os.fsync)


def timed(
    rival: Callable[..., Any],
    new_work: Callable[[], Work],
    *,
    stores: float = 0,
) -> Case:
    """A case whose unit is a call. `stores` is the share of the texts that must reach the disk."""

    async def make_runs(watch: Watch, work: Work) -> list[str]:
        async with AsyncExitStack() as cleanup:
            run_once = rival(work, watch.folder, cleanup)
            if isawaitable(run_once):
                run_once = await run_once
            if not iscoroutinefunction(run_once):
                # Away from the event loop, which some libraries' sync interfaces refuse.
                return await asyncio.to_thread(in_turn, watch, work, run_once)
            with watch:
                return [await run_once(number) for number in range(work.runs)]

    def in_turn(watch: Watch, work: Work, run_once: Callable[[int], str]) -> list[str]:
        with watch:
            return [run_once(number) for number in range(work.runs)]

    def case(watch: Watch) -> int:
        work = new_work()
        calls = work.checked(asyncio.run(make_runs(watch, work)))
        stored = sum(file.stat().st_size for file in watch.folder.rglob("*") if file.is_file())
        assert stored >= stores * calls * work.size, f"only {stored} bytes were stored"
        return calls

    return case


def hand_written(work, folder, cleanup):
    def run_once(number):
        for attempt in range(1, work.iterations + 1):
            done, text = work.verify(work.dispatch(PROMPT, attempt), attempt)
            if done:
                return text
        return None

    return run_once


def bare_sync(work, folder, cleanup):
    """The hand-written loop, appending each text to one open file and syncing it."""
    descriptor = _create(folder / "log", cleanup)
    return lambda number: _run_storing(work, partial(_write_synced, descriptor))


def bare_sync_of_new_files(work, folder, cleanup):
    """The same with a file for each run, whose name is synced with its first line."""
    parent = os.open(folder, os.O_RDONLY)
    cleanup.callback(os.close, parent)

    def run_once(number):
        descriptor = _create(folder / str(number), cleanup)
        _write_synced(descriptor, PROMPT)
        os.fsync(parent)
        return _run_storing(work, partial(_write_synced, descriptor))

    return run_once


def _create(path, cleanup):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    cleanup.callback(os.close, descriptor)
    return descriptor


def _write_synced(descriptor, text):
    os.write(descriptor, text.encode())
    _sync_data(descriptor)


def _run_storing(work, store):
    for attempt in range(1, work.iterations + 1):
        store(draft := work.dispatch(PROMPT, attempt))
        done, text = work.verify(draft, attempt)
        store(text)
        if done:
            return text
    return None
