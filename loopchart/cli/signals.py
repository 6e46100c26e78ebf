"""INT, TERM and HUP all stop the work in good order, so that it leaves no process behind."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

from loopchart.cli.exit_codes import ExitCode

T = TypeVar("T")


class Signalled(Exception):
    def __init__(self, received: signal.Signals) -> None:
        super().__init__(f"stopped by {received.name}")
        self.exit_code = ExitCode[received.name]


def run_until_signalled(work: Coroutine[Any, Any, T]) -> T:
    """The first signal cancels the work. Once that has unwound, this raises `Signalled`."""
    received: list[signal.Signals] = []

    async def watched() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()

        def stop(number: signal.Signals) -> None:
            if task is not None and not received:
                task.cancel()
            received.append(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # nohup has HUP ignored, and means it.
            if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                loop.add_signal_handler(number, stop, number)
        return await work

    try:
        return asyncio.run(watched())
    except asyncio.CancelledError:
        raise Signalled(received[0] if received else signal.SIGINT) from None
