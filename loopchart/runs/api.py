"""`Runs`: many stored runs, as any process on the machine can start, watch and command them."""

import asyncio
import builtins
import os
from collections.abc import AsyncGenerator, Generator, Iterable
from contextlib import ExitStack, aclosing, closing
from functools import partial
from pathlib import Path
from typing import Any, Self

from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import Watcher
from loopchart.audit.errors import LogLocked
from loopchart.audit.format import Record
from loopchart.audit.reader import LogReader
from loopchart.audit.spare import is_live
from loopchart.catalog import MachineClasses
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError, LoopchartError, RunInterrupted
from loopchart.engine.machine import by_name, classes_of
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.engine.streaming import Chunk
from loopchart.history import Replay, replay
from loopchart.runs.detaching import resume_detached
from loopchart.runs.following import RunFollower
from loopchart.runs.held_run import HeldRun
from loopchart.runs.hosting import LOGGER, RunHost
from loopchart.runs.listing import ListedRun, list_runs, listed_run
from loopchart.runs.permission import origin_meta, require_person
from loopchart.runs.recipe_run import RecipeRun
from loopchart.runs.sending import Submission, new_sender, send_or_take_up
from loopchart.runs.store import RunStore, current_folder, real_path
from loopchart.runs.stored_run import StoredRun
from loopchart.sessions import StrPath, new_run_id, require_machine, with_actors_defaults
from loopchart.stepper import Stepper


class Runs:
    """The runs kept in a folder, which is by default the command line's.

    Any number of processes can each have one over the same folder. With actors, it drives the runs
    that it starts or carries on. Within `with` or `async with` it also recovers those whose
    process has gone, and on leaving it hands its own on. Each method has an async twin, named
    with an `a` before it.

    Args:
        machine: The classes of stored runs, if they are not built in.
        types: Your classes that their values are of, unless an annotation leads to them.
        max_repeats: How often one interrupted call may be made again.
        notify: A shell command that gets JSON when a run ends, needs a person or waits long.
        **actors: By name, for all the machines that it is to drive.
    """

    def __init__(
        self,
        folder: StrPath | None = None,
        /,
        *,
        machine: MachineClasses = None,
        types: Iterable[type] = (),
        max_repeats: int = DEFAULT_MAX_REPEATS,
        notify: str | None = None,
        **actors: Any,
    ) -> None:
        self._store = RunStore() if folder is None else RunStore(real_path(Path(folder)))
        self._classes = by_name([machine] if isinstance(machine, type) else machine or ())
        self._types = tuple(types)
        self._host = RunHost(actors, max_repeats)
        self._beyond_us: set[str] = set()
        self._notify = notify and Secrets().hide(notify)
        self._is_entered = False

    def start(self, machine: Machine[Any], *, meta: dict[str, Any] | None = None) -> str:
        """Store a new run, drive it in the background, and return its id.

        Args:
            meta: JSON of your own, to keep in the log's header. A `title` shows in lists.
        """
        require_machine(machine)
        machine = with_actors_defaults(machine, self._host.actors_for(machine))
        self._classes = by_name([*self._classes.values(), *classes_of(machine).values()])
        store, run, folder = self._store, new_run_id(), current_folder()
        log = real_path(store.default_log(folder, run))
        with ExitStack() as on_error:
            meta = (meta or {}) | origin_meta()
            stepper = on_error.enter_context(Stepper(machine, log=log, meta=meta, run_id=run))
            store.register(folder, log)
            held = self._hold(StoredRun.read(store, log), stepper)
            stepper.start()
            on_error.pop_all()
        self._host.adopt(held)
        return run

    def list(self, *, started_in: StrPath | None = None) -> builtins.list[ListedRun]:
        """Where every run stands, or those that were started in one folder. The newest is first."""
        return list_runs(self._store, None if started_in is None else Path(started_in))

    def get(self, run: str) -> ListedRun:
        """Where one run stands. Every method raises `UnknownRun` for an id that no run has."""
        return listed_run(self._store.entry(run))

    def replay(self, run: str) -> Replay[Any]:
        """The run as its log has it now, with its state, context and result."""
        log = self._store.entry(run).log
        return replay(log, machine=self._classes.values(), types=self._types)

    def send(
        self,
        run: str,
        command: object,
        *,
        by: str | None = None,
        comment: str | None = None,
        key: str | None = None,
        seen: int | None = None,
    ) -> int:
        """Give a run a command, and return the number of its record, which is on disk by then.

        A run that has no owner is carried on: here if this has its actors, in a process of its
        own if the command line started it, and otherwise by whoever recovers it.

        Args:
            by: Who gives it. By default, this process's user.
            key: Names the command. Sent again under this key, it is not applied again.
            seen: The last record that the sender has seen. The command is refused if the run,
                or the node that it names, has moved since.

        Raises:
            EventRefused: The run does not take it now, and nothing has changed.
        """
        stored, sent = self._stored(run), Submission(command, new_sender(by, comment, key), seen)
        if self._host.is_on_its_loop and (own := self._host.held.get(run)) is not None:
            require_person(stored.header)
            return own.send(sent)
        held = send_or_take_up(stored, sent, partial(self._take_up, stored))
        if isinstance(held, int):
            return held
        with ExitStack() as on_error:
            on_error.enter_context(held)
            if held.sets_off_calls(sent):
                held.require_drivable()
            step = held.send(sent)
            on_error.pop_all()
        self._carry_on(held)
        return step

    def resume(self, run: str) -> None:
        """Carry on a run that was interrupted, once the cause is mended. It passes no pause."""
        stored = self._stored(run)
        require_person(stored.header)
        if not is_live(stored.log):
            self._carry_on(self._take_up(stored))

    def recover(self) -> builtins.list[str]:
        """Carry on each run whose process died or handed it on, and return their ids.

        A run that an error or a person stopped is left for `resume`.
        """
        return self._recover(with_recipes=True)

    def follow(
        self, run: str, *, after: int = 0, to_end: bool = False
    ) -> Generator[Record | Chunk, None, None]:
        """The run's records after the number `after`, and its chunks, as they come.

        It stops when the run is no longer live or, with `to_end`, only when it has ended.
        """
        if self._host.is_on_its_loop:
            raise ConfigError("this would block the loop that drives the runs; use the async form")
        with LogReader(self._store.entry(run).log) as reader:
            yield from self._follower(run, reader, after, to_end).items()

    def wait(self, run: str) -> Any:
        """The run's result, once it ends or waits for a person. Raises `RunInterrupted` if not."""
        with closing(self.follow(run)) as items:
            for _ in items:
                pass
        return self._result(run)

    def close(self) -> None:
        """Stop driving. The runs are left for any other process, and use up no repeat."""
        self._is_entered = False
        self._host.close()

    def __enter__(self) -> Self:
        self._host.reopen()
        if self._host.actors:
            self._is_entered = True
            self._recover()
            self._host.keep_calling(self._recover)
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    async def astart(self, machine: Machine[Any], *, meta: dict[str, Any] | None = None) -> str:
        self._host.use_this_loop()
        return await asyncio.to_thread(self.start, machine, meta=meta)

    async def alist(self, *, started_in: StrPath | None = None) -> builtins.list[ListedRun]:
        return await asyncio.to_thread(self.list, started_in=started_in)

    async def aget(self, run: str) -> ListedRun:
        return await asyncio.to_thread(self.get, run)

    async def areplay(self, run: str) -> Replay[Any]:
        return await asyncio.to_thread(self.replay, run)

    async def asend(
        self,
        run: str,
        command: object,
        *,
        by: str | None = None,
        comment: str | None = None,
        key: str | None = None,
        seen: int | None = None,
    ) -> int:
        self._host.use_this_loop()
        send = partial(self.send, by=by, comment=comment, key=key, seen=seen)
        return await asyncio.to_thread(send, run, command)

    async def aresume(self, run: str) -> None:
        self._host.use_this_loop()
        await asyncio.to_thread(self.resume, run)

    async def arecover(self) -> builtins.list[str]:
        self._host.use_this_loop()
        return await asyncio.to_thread(self.recover)

    async def afollow(
        self, run: str, *, after: int = 0, to_end: bool = False
    ) -> AsyncGenerator[Record | Chunk, None]:
        with LogReader(self._store.entry(run).log) as reader:
            async with aclosing(self._follower(run, reader, after, to_end).aitems()) as items:
                async for item in items:
                    yield item

    async def await_(self, run: str) -> Any:
        async with aclosing(self.afollow(run)) as items:
            async for _ in items:
                pass
        return await asyncio.to_thread(self._result, run)

    async def aclose(self) -> None:
        self._is_entered = False
        await self._host.aclose()

    async def __aenter__(self) -> Self:
        self._host.use_this_loop()
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *_exception: object) -> None:
        await self.aclose()

    def _stored(self, run: str) -> StoredRun:
        return StoredRun.read(self._store, Path(self._store.entry(run).log))

    def _take_up(self, stored: StoredRun) -> HeldRun:
        if stored.has_recipe:
            return RecipeRun.take_up(stored, watcher=Watcher())
        with ExitStack() as on_error:
            stepper = Stepper.open(stored.log, machine=self._classes.values(), types=self._types)
            held = self._hold(stored, on_error.enter_context(stepper))
            on_error.pop_all()
        return held

    def _hold(self, stored: StoredRun, stepper: Stepper[Any]) -> HeldRun:
        held = HeldRun(stored, stepper, self._types)
        held.notifier.command = self._notify or held.notifier.command
        held.notifier.on_failure = LOGGER.warning
        return held

    def _carry_on(self, held: HeldRun) -> bool:
        """Takes the run over. Returns whether somebody now drives it."""
        has_work, has_recipe = held.stepper.rest is None, held.stored.has_recipe
        if has_work and not has_recipe and self._host.can_drive(held.stepper.machine):
            self._host.adopt(held)
            return True
        with held:
            held.hand_on()
        if has_work and has_recipe:
            resume_detached(held.stored)
        return has_work and has_recipe

    def _recover(self, with_recipes: bool = False) -> builtins.list[str]:
        recovered = []
        for run, log in self._store.under_way():
            if is_live(log) or (run in self._beyond_us and not with_recipes):
                continue
            try:
                stored = StoredRun.read(self._store, log)
                if stored.has_recipe and not with_recipes:
                    self._beyond_us.add(run)
                    continue
                held = self._take_up(stored)
                has_work = held.stepper.rest is None
                if not self._store.is_under_way(run):  # its owner gave up in the meantime
                    held.close()
                elif self._carry_on(held):
                    recovered.append(run)
                elif has_work:
                    self._beyond_us.add(run)
            except LogLocked:
                continue  # another process was quicker
            except LoopchartError as error:
                self._beyond_us.add(run)
                LOGGER.warning("run %s cannot be recovered here: %s", run, error)
        return recovered

    def _follower(self, run: str, reader: LogReader, after: int, to_end: bool) -> RunFollower:
        def is_to_be_recovered() -> bool:
            return self._is_entered and run not in self._beyond_us and self._store.is_under_way(run)

        return RunFollower(self._store, reader, after, lambda: to_end or is_to_be_recovered())

    def _result(self, run: str) -> Any:
        if (replayed := self.replay(run)).rest is None:
            why = self.get(run).reason or "no process is driving it"
            raise RunInterrupted(f"run {run} was interrupted: {why}")
        return replayed.result

    def __repr__(self) -> str:
        return f"Runs({os.fspath(self._store.root)!r})"
