"""Drives many runs in this process, with the host's own actors, on one event loop."""

import asyncio
import atexit
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from loopchart.engine import Machine
from loopchart.engine.actors import Actors
from loopchart.engine.blocking_driver import LoopThread
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ConfigError
from loopchart.engine.machine import classes_of
from loopchart.runs.held_run import HeldRun

LOGGER = logging.getLogger("loopchart.runs")
_SWEEP_SECONDS = 0.5


class RunHost:
    """Its loop is that of the first async caller or, failing one, a thread of its own."""

    def __init__(self, actors: dict[str, Any], max_repeats: int) -> None:
        self.actors = actors
        self.held: dict[str, HeldRun] = {}
        self._max_repeats = max_repeats
        self._lock = threading.RLock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: LoopThread | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._sweeper: asyncio.Task[None] | None = None
        self._is_closing = False

    @property
    def is_on_its_loop(self) -> bool:
        with suppress(RuntimeError):
            return asyncio.get_running_loop() is self._loop
        return False

    def actors_for(self, machine: Machine[Any]) -> dict[str, Any]:
        """Those that this machine calls. Raises `ConfigError` if one is missing."""
        names = {name for each in classes_of(machine).values() for name in each.compiled.actors}
        own = {name: actor for name, actor in self.actors.items() if name in names}
        Actors(machine, own, SYSTEM_CLOCK)
        return own

    def can_drive(self, machine: Machine[Any]) -> bool:
        with suppress(ConfigError):
            return bool(self.actors_for(machine))
        return False

    def use_this_loop(self) -> None:
        with self._lock:
            if self._loop is None or self._loop.is_closed():
                self._loop = asyncio.get_running_loop()

    def adopt(self, run: HeldRun) -> None:
        """Drive it until it rests, and then close it. From any thread."""
        run.hand_on()
        with self._lock:
            if self._is_closing:
                run.close()
            else:
                self.held[run.stored.header.run] = run
                self._own_loop().call_soon_threadsafe(self._start, run)

    def keep_calling(self, sweep: Callable[[], object]) -> None:
        """Call it on a thread, twice a second, until this is closed."""

        async def sweep_on() -> None:
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                try:
                    await asyncio.to_thread(sweep)
                except Exception:
                    LOGGER.exception("could not look for runs to recover")

        def begin() -> None:
            self._sweeper = self._sweeper or asyncio.create_task(sweep_on())

        self._own_loop().call_soon_threadsafe(begin)

    async def aclose(self) -> None:
        if self.is_on_its_loop:
            await self._let_go()
        else:
            await asyncio.to_thread(self.close)

    def close(self) -> None:
        if self.is_on_its_loop:
            raise ConfigError("these runs are driven on this event loop, so use `await aclose()`")
        if (loop := self._loop) is not None and loop.is_running():
            asyncio.run_coroutine_threadsafe(self._let_go(), loop).result()
        if (thread := self._thread) is not None:
            self._thread = self._loop = None
            atexit.unregister(self.close)
            thread.close()

    def reopen(self) -> None:
        self._is_closing = False

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        async def note_the_loop() -> None:
            self._loop = asyncio.get_running_loop()

        with self._lock:
            if self._loop is None or self._loop.is_closed():
                self._thread = LoopThread()
                self._thread.run(note_the_loop())
                atexit.register(self.close)
            assert self._loop is not None
            return self._loop

    def _start(self, run: HeldRun) -> None:
        task = asyncio.create_task(self._drive(run))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _task: self._release(run))  # even if it never began

    async def _drive(self, run: HeldRun) -> None:
        try:
            while run.stepper.rest is None:  # a command may come just as it has come to rest
                await run.drive_with(self.actors_for(run.stepper.machine), self._max_repeats)
        except Exception as error:
            run.give_up(error)
            LOGGER.warning("run %s was interrupted: %s", run.stored.header.run, error)
        finally:
            self._release(run)

    def _release(self, run: HeldRun) -> None:
        if self.held.get(run.stored.header.run) is run:
            del self.held[run.stored.header.run]
            run.close()

    async def _let_go(self) -> None:
        with self._lock:
            self._is_closing = True
        await asyncio.sleep(0)  # so that whatever was adopted before has its task
        tasks, self._sweeper = [*self._tasks, *filter(None, [self._sweeper])], None
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)
