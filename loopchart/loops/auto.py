"""The auto-loop in one call."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from loopchart.machines.auto import AutoLoop, AutoLoopResult, Completed, Failed, NeedsContinuation
from loopchart.running import arun

T = TypeVar("T")
Verdict = Completed[T] | NeedsContinuation[T] | Failed[T]


async def run_auto_loop(
    initial_prompt: str,
    max_iterations: int,
    *,
    dispatcher: Callable[[str, int], Awaitable[T]] | Callable[[str, int], T],
    verifier: Callable[[T, int], Verdict[T] | Awaitable[Verdict[T]]],
    **options: Any,
) -> AutoLoopResult[T]:
    """`arun` for an `AutoLoop`; `options` are those of `arun`."""
    loop: AutoLoop[T] = AutoLoop(initial_prompt, max_iterations)
    return await arun(loop, dispatcher=dispatcher, verifier=verifier, **options)
