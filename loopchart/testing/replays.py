"""A stored log as a regression test."""

from collections.abc import Iterable
from typing import Any, cast

from typing_extensions import TypeVar

from loopchart.audit.errors import LogError
from loopchart.catalog import MachineClasses
from loopchart.history import replay
from loopchart.sessions import StrPath

R = TypeVar("R", default=Any)


def assert_replays(
    log: StrPath,
    *,
    machine: MachineClasses[R] = None,
    types: Iterable[type] = (),
    strict: bool = False,
) -> R:
    """Fail unless today's chart takes the log's every step and comes to rest. Gives the result.

    With `strict`, a reworded prompt or message fails too.
    """
    __tracebackhide__ = True
    try:
        replayed = replay(log, machine=machine, types=types, strict=strict)
        result = replayed.result
    except LogError as error:
        raise AssertionError(str(error)) from None
    if replayed.rest is None:
        raise AssertionError(f"{log} is unfinished: it stops in state {replayed.state!r}")
    return cast(R, result)
