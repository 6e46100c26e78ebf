"""Finds and stops what a command started, where its supervisor cannot: it was killed, or this is
not Linux.

A process belongs to a tree if it carries the tree's tag in its environment, is in the session of
the tree's first process, or descends from one that does. The tag outlives `setsid`, a double fork
and the death of the driver; the other two catch a child that cleared its environment.

A daemon such as redis or nginx leaves the session and writes its title over its environment. So on
Linux the tag is also kept in a resource limit that children inherit and the kernel ignores.
"""

import asyncio
import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from hashlib import sha256
from itertools import product
from typing import NotRequired, TypedDict, TypeVar

import psutil

from loopchart.actors.process.supervisor import KILL, RLIMIT_LOCKS, TERMINATE

T = TypeVar("T")

GRACE_SECONDS = 3.0
VARIABLE_PREFIX = "LOOPCHART_TREE_"
_POLL_SECONDS = 0.02
# Process ids do not come round again within this time, and start times are not more exact.
_SAME_MOMENT_SECONDS = 2.0
_LEAST_MARK = 2**56


class TreeIdentity(TypedDict):
    """The name of a process tree, as JSON. The tag is known before the first process starts."""

    tag: str
    pid: NotRequired[int]
    started: NotRequired[float]


async def stop_leftovers(identity: TreeIdentity) -> int:
    """Stop what a dead driver left of this tree, and return how many processes that was.

    A process that merely got the same id since is left alone.
    """
    return await ProcessTree(identity).stop()


async def see_through(stopping: asyncio.Future[T]) -> T:
    """Cancelling this, however often, takes effect only once the work is done."""
    cancelled = None
    while not stopping.done():
        try:
            await asyncio.shield(stopping)
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled
    return stopping.result()


class ProcessTree:
    """The processes of one command. The first of them is the command's supervisor."""

    def __init__(self, identity: TreeIdentity | None = None) -> None:
        self.identity = identity or TreeIdentity(tag=os.urandom(12).hex())
        tag = self.identity["tag"]
        # Never a limit that a process would have by chance, whatever the tag.
        self.mark = int.from_bytes(sha256(tag.encode()).digest()[:7]) + _LEAST_MARK
        # A variable of its own for each tree, so that nested trees keep their outer tags.
        self._variable = VARIABLE_PREFIX + tag
        self._session: int | None = None
        self._known: set[psutil.Process] = set()  # they stay members when their parents die

    def environment(self, run_id: str | None) -> dict[str, str]:
        return {self._variable: run_id or self.identity["tag"]}

    def started(self, pid: int) -> None:
        self.identity = TreeIdentity(tag=self.identity["tag"], pid=pid, started=time.time())
        self._session = pid

    async def stop(self) -> int:
        """Returns how many processes it found."""
        loop = asyncio.get_running_loop()
        return await see_through(loop.run_in_executor(None, self._terminate_then_kill))

    def _terminate_then_kill(self) -> int:
        asked: set[psutil.Process] = set()
        kill_at = time.monotonic() + GRACE_SECONDS
        # A process stuck in the kernel, or one of another user, must not hang the driver.
        while time.monotonic() < kill_at + GRACE_SECONDS and (members := self._members()):
            is_late = time.monotonic() >= kill_at
            due = [each for each in members if is_late or each not in asked]
            for number, process in product(KILL if is_late else TERMINATE, due):
                with suppress(psutil.Error):
                    process.send_signal(number)
            asked.update(members)
            time.sleep(_POLL_SECONDS)
        return len(asked)

    def _members(self) -> list[psutil.Process]:
        # One look can miss a process that is between fork and exec, or just being forked.
        if found := self._look():
            return found
        time.sleep(_POLL_SECONDS / 10)
        return self._look()

    def _look(self) -> list[psutil.Process]:
        """The members, oldest first, so that parents come before their children."""
        found, births = [], {}
        children = defaultdict(list)
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.status() == psutil.STATUS_ZOMBIE:
                    continue
                births[process] = process.create_time(), pid
                children[process.ppid()].append(process)
                if self._belongs(process):
                    found.append(process)
        for process in found:
            found.extend(children.pop(process.pid, ()))
        self._known.update(found)
        return sorted(set(found), key=births.__getitem__)

    def _belongs(self, process: psutil.Process) -> bool:
        session = os.getsid(process.pid)
        if session == self._session or process in self._known:
            return True
        ours = (
            self._is_first(process)
            or _limit_on_locks(process.pid) == self.mark
            or self._variable in process.environ()
        )
        if ours and session == self.identity.get("pid"):
            self._session = session  # only now is it sure that the id was not reused
        return ours

    def _is_first(self, process: psutil.Process) -> bool:
        return (
            process.pid == self.identity.get("pid")
            and abs(process.create_time() - self.identity.get("started", 0)) < _SAME_MOMENT_SECONDS
        )


def is_marked(pid: int) -> bool:
    """Whether it has the resource limit of any tree."""
    return _LEAST_MARK <= _limit_on_locks(pid) < 2 * _LEAST_MARK


def _limit_on_locks(pid: int) -> int:
    """The soft limit, or 0 where it cannot be had."""
    if sys.platform == "linux":
        import resource

        with suppress(OSError, ValueError):
            return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    return 0
