"""Each kind of ending has its own exit code. docs/command-line.md lists them."""

from enum import IntEnum

from loopchart.audit import DamagedLog, ReplayMismatch, WriteFailed
from loopchart.engine import Rest
from loopchart.engine.errors import LoopchartError, RunInterrupted


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILED = 1
    BAD_INPUT = 2
    OUT_OF_ITERATIONS = 3
    OUT_OF_BUDGET = 4
    BLOCKED = 5
    NEEDS_REVIEW = 6
    SUSPENDED = 7
    WAITING = 8
    CANCELLED = 9
    ESCALATED = 10
    ESCALATED_PERMANENTLY = 11
    INTERRUPTED = 12
    LOG_DAMAGED = 13
    REPLAY_DIFFERS = 14
    UNFINISHED = 15
    VIOLATED = 16
    NOT_PROVED = 17
    SIGHUP = 129
    SIGINT = 130
    SIGPIPE = 141
    SIGTERM = 143


_BY_STATUS = {
    "exhausted": ExitCode.OUT_OF_ITERATIONS,
    "max_iterations": ExitCode.OUT_OF_ITERATIONS,
    "budget": ExitCode.OUT_OF_BUDGET,
    "blocked": ExitCode.BLOCKED,
    "needs_review": ExitCode.NEEDS_REVIEW,
    "suspended": ExitCode.SUSPENDED,
    "aborted": ExitCode.CANCELLED,
    "cancelled": ExitCode.CANCELLED,
    "escalate-hitl": ExitCode.ESCALATED,
    "escalate-permanent": ExitCode.ESCALATED_PERMANENTLY,
}
_BY_KIND = {"success": ExitCode.SUCCESS, "pause": ExitCode.WAITING}


def exit_code_of_rest(rest: Rest) -> ExitCode:
    by_kind = _BY_KIND.get(rest.kind, ExitCode.FAILED)
    return by_kind and _BY_STATUS.get(rest.status, by_kind)


def exit_code_of_error(error: BaseException) -> ExitCode | None:
    """None for an error that is a bug in loopchart, and deserves its traceback."""
    for kinds, code in (
        (DamagedLog, ExitCode.LOG_DAMAGED),
        (ReplayMismatch, ExitCode.REPLAY_DIFFERS),
        ((RunInterrupted, WriteFailed), ExitCode.INTERRUPTED),
        ((LoopchartError, OSError), ExitCode.BAD_INPUT),
    ):
        if isinstance(error, kinds):
            return code
    return None
