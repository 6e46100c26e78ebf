"""INT, TERM and HUP all stop the work in good order, so that it leaves no process behind."""

import asyncio
import signal
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

from loopchart.cli.exit_codes import ExitCode
from loopchart.engine.errors import LoopchartError

T = TypeVar("T")


class Signalled(Exception):
    def __init__(self, received: signal.Signals) -> None:
        super().__init__(f"stopped by {received.name}")
        self.exit_code = ExitCode[received.name]


def run_until_signalled(work: Coroutine[Any, Any, T]) -> T:
    """The first signal cancels the work. Once that has unwound, this raises `Signalled`.

    It does so even if the work was just ending, or the process would go on to wait for a reader.
    """
    received: list[int] = []

    async def watched() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        cancel_once = cache(task.cancel)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # nohup has HUP ignored, and means it.
            if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                loop.add_signal_handler(number, cancel_once)
                # The loop still hears it, by its wake-up file, but not once it has stopped.
                signal.signal(number, lambda got, _frame: received.append(got))
        return await work

    try:
        result = asyncio.run(watched())
        if not received:
            return result
    except asyncio.CancelledError:
        pass
    except LoopchartError:
        if not received:
            raise
    raise Signalled(signal.Signals(received[0]) if received else signal.SIGINT)
