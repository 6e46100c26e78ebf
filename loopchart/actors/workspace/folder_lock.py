"""One editor to a folder: among runs, by a lock, and among a workflow's nodes, by a queue."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from attrs import define

from loopchart.audit.lock import try_lock
from loopchart.engine.active_call import current_call
from loopchart.engine.errors import ConfigError
from loopchart.engine.part import Part
from loopchart.machines.turns.values import Waited

_POLL_SECONDS = 0.02


class FolderInUse(ConfigError):
    """Another run is editing these files."""

    def __init__(self, root: Path, holder: str = "another run") -> None:
        super().__init__(f"{holder} is editing {root}")
        self.root = root


def overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


@contextmanager
def locked_folders(roots: Iterable[Path]) -> Iterator[None]:
    """Keep other runs out of these folders, those in them and those around them.

    The lock is on the folder itself. So no file is written, the system frees it when its holder
    dies, and runs with different state folders still see each other.
    """
    roots = set(roots)
    # A worktree is no part of the work around it.
    around = {up: root for root in roots if not (root / ".git").is_file() for up in root.parents}
    with ExitStack() as held:
        for folder, root in sorted({**around, **{root: root for root in roots}}.items()):
            with suppress(OSError):  # it is not there yet, or its file system has no locks
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                held.callback(os.close, descriptor)
                # A child that a killed holder was just starting has the lock for a moment.
                if not try_lock(descriptor, exclusive=folder in roots, for_seconds=0.5):
                    raise FolderInUse(root)
        yield


async def wait_while(is_held_up: Callable[[], bool]) -> None:
    """The wait counts neither against the current call's timeout, nor against its node's."""
    call, untold_ms = current_call(), 0.0
    is_watched = call.call.part.nested and Waited in call.machine.compiled.event_names
    watchdog_ms = is_watched and call.call.part.parent.context.config.timeout_ms
    while is_held_up():
        began_ms = call.clock.steady_ms()
        await asyncio.sleep(_POLL_SECONDS)
        call.extend_timeout(waited_ms := call.clock.steady_ms() - began_ms)
        untold_ms += waited_ms
        # The node's watchdog is a rule of the chart, so it must hear of the wait before it wakes.
        if watchdog_ms and (untold_ms > watchdog_ms / 4 or not is_held_up()):
            call.report(Waited(round(untold_ms)))
            untold_ms = 0


@define(eq=False)
class _Editor:
    part: Part
    folder: Path
    in_call: bool = True
    has_started: bool = False

    @property
    def is_at_work(self) -> bool:
        """A loop keeps the folder from one call to the next, so that it judges its own work."""
        return self.in_call or (self.part.nested and bool(self.part.calls))


class EditQueue:
    """The nodes of one run that edit. Those whose folders overlap go in the order of asking."""

    def __init__(self) -> None:
        self._editors: list[_Editor] = []

    def at_work(self) -> dict[str | None, Path]:
        """The folder of each node that is editing now."""
        started = (each for each in self._editors if each.has_started and each.is_at_work)
        return {each.part.node: each.folder for each in started}

    @asynccontextmanager
    async def editing(self, folder: Path) -> AsyncIterator[None]:
        """For the current call."""
        call = current_call()
        self._editors = [each for each in self._editors if each.is_at_work]
        editor = next((each for each in self._editors if each.part is call.call.part), None)
        if editor is None:
            self._editors.append(editor := _Editor(call.call.part, folder.resolve()))
        editor.in_call = True
        try:
            await wait_while(lambda: self._is_held_up(editor))
            editor.has_started = True
            yield
        except BaseException:  # the call may stay pending until the run is resumed
            self._editors = [each for each in self._editors if each is not editor]
            raise
        finally:
            editor.in_call = False

    def _is_held_up(self, editor: _Editor) -> bool:
        ahead = self._editors[: self._editors.index(editor)]
        return any(each.is_at_work and overlap(each.folder, editor.folder) for each in ahead)
