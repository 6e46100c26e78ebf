"""A run as its host drives it: from taking over the session to the result, or step by step."""

import asyncio
from contextlib import ExitStack, closing, suppress
from time import monotonic
from typing import Any

from loopchart.engine.actors import Actors
from loopchart.engine.cancel import CancelToken
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import LoopchartError, RunInterrupted
from loopchart.engine.listener import Listener
from loopchart.engine.owner import HostStopped, Owner
from loopchart.engine.records import Step
from loopchart.engine.session import Journal, Session
from loopchart.engine.streaming import Chunk
from loopchart.engine.threads import DaemonThreads

_QUICK_SYNC_SECONDS = 0.001


class Driver(Owner, Listener):
    """Calls start only while the host waits in `advance`.

    The owner's task is never the host's, so no actor or listener can swallow its cancellation.

    Args:
        iterating: Whether to hand the host each step, and start no call until it has had them.
        owns_session: Whether to close the session at the end.
    """

    def __init__(
        self,
        session: Session[Any],
        actors: Actors,
        cancel: CancelToken | None,
        iterating: bool,
        owns_session: bool,
    ) -> None:
        super().__init__(session, actors, cancel)
        self.new_steps: list[Any] = []
        self._iterating = iterating
        self._owns_session = owns_session
        self._cancel_watch: ExitStack | None = None
        self._task: asyncio.Task[None] | None = None
        self._disk_is_quick = False

    def open(self, max_repeats: int, command: object = None) -> None:
        """Take over the session, and send it `command` or whatever else gets it going."""
        session = self.session
        with session.lock:
            if session.queue is not None:
                raise LoopchartError("this run is being driven already")
            session.queue, session.inbox = self.queue, self.inbox
            if self._iterating:
                session.listeners += (self,)
            try:
                self._get_going(max_repeats, command)
            except BaseException:
                self.release()
                raise

    def _get_going(self, max_repeats: int, command: object) -> None:
        session, execution = self.session, self.session.execution
        has_inherited_calls = bool(execution.pending)
        if self._cancel is not None:
            self._cancel_watch = ExitStack()
            self._cancel_watch.enter_context(self._cancel.watch(self.on_cancel))
        if not execution.started:
            self.take_cancellation()
        if not (self.halted or execution.started):
            session.start()
        if command is not None and not self.halted:
            session.take(command)
        self.take_cancellation()
        if has_inherited_calls and not self.halted:
            session.commit()
            session.repeat_stale_calls(max_repeats)

    async def advance(self) -> None:
        """Make calls until none is left or, when iterating, until there is a step to hand over."""
        try:
            await self.wait_for_news()
        except GeneratorExit:
            raise  # the loop is gone, and this coroutine is being collected
        except BaseException as error:
            self.halt(error)
            if isinstance(error, asyncio.CancelledError):
                self.failure = error  # over any other: the host must end cancelled
            await self._unwind()

    async def wait_for_news(self) -> None:
        self.host = host = asyncio.current_task()
        assert host is not None
        self.earlier_cancels = host.cancelling()
        self.news = host.get_loop().create_future()
        if self.new_steps:
            self._announce()
        elif self.is_serving:
            self.inbox.put(None)
        else:
            self._task = asyncio.create_task(self._serve_and_announce())
        await self.news
        if host.cancelling() > self.earlier_cancels:  # while an eager task factory ran the owner
            await asyncio.sleep(0)

    @property
    def is_serving(self) -> bool:
        return self._task is not None and not self._task.done()

    @property
    def is_done(self) -> bool:
        """False if another thread has just asked for more, with a command or a cancellation."""
        with self.session.lock:
            if self.is_serving:
                return False
            return self.halted or not (self.queue.next_call() or self.is_cancelling)

    def hand_over(self) -> list[Any]:
        """The steps that have reached the log since last time."""
        with self.session.lock:
            steps, self.new_steps = self.new_steps, []
            return [] if self.halted and not isinstance(self.failure, RunInterrupted) else steps

    def raise_failure(self) -> None:
        if self.failure is not None:
            raise self.failure

    def result(self) -> Any:
        self.raise_failure()
        return self.session.execution.result()

    async def close(self) -> None:
        try:
            if self.is_serving:
                self.halt(HostStopped("the host stopped iterating"))
                await self._unwind()
        finally:
            self.release()

    def release(self) -> None:
        """Hand the session back. All calls must have ended."""
        session = self.session
        with session.lock:
            session.queue = session.inbox = None
            session.stopped |= bool(session.execution.pending)
            if self._iterating:
                session.listeners = tuple(each for each in session.listeners if each is not self)
        if self._cancel_watch is not None:
            self._cancel_watch.close()
        self.threads.close()
        if self._owns_session:
            session.close()

    def on_cancel(self) -> None:
        """Called by whichever thread or signal handler cancels the token."""
        self.inbox.post()

    async def sync(self, journal: Journal) -> None:
        """On a thread, unless this run's last sync was quick, so that the host's tasks go on."""

        def timed_sync() -> None:
            began = monotonic()
            with suppress(Exception):  # `commit` meets the same failure, and stops the run
                journal.commit()
            self._disk_is_quick = monotonic() - began < _QUICK_SYNC_SECONDS

        # A virtual clock would jump ahead while a thread waits for the disk.
        if self._disk_is_quick or self.clock is not SYSTEM_CLOCK:
            timed_sync()
        else:  # not in the loop's own executor, which the host's long jobs may have filled
            with closing(DaemonThreads()) as thread:
                await asyncio.wrap_future(thread.submit(timed_sync))

    def stepped(self, step: Step) -> None:
        self.new_steps.append(step)

    def commit(self) -> None:
        super().commit()
        if self.new_steps:
            self._announce()

    async def _serve_and_announce(self) -> None:
        await self.serve()
        self._announce()

    def _announce(self) -> None:
        if self.news is not None and not self.news.done():
            self.news.set_result(None)

    async def _unwind(self) -> None:
        """Wait for the calls that `halt` has stopped, even if cancelled meanwhile."""
        cancelled = None
        while self._task is not None and not self._task.done():
            try:
                await asyncio.wait([self._task])
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled is not None:
            raise cancelled


class StreamingDriver(Driver):
    """Hands over chunks too, in their places among the steps."""

    def streamed(self, chunk: Chunk) -> None:
        self.new_steps.append(chunk)
