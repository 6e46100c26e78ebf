"""Looks back at a stored run: replay it, stop at any step, or fork it there."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from typing_extensions import TypeVar

from loopchart.actors.workspace.changes import Change
from loopchart.audit.codec import Codec
from loopchart.audit.errors import LogError
from loopchart.audit.forking import fork_log
from loopchart.audit.format import Header, fingerprint
from loopchart.audit.reader import LogReader
from loopchart.audit.restore import restore
from loopchart.audit.restored_run import Difference, RestoredRun
from loopchart.catalog import MachineClasses, machine_finder
from loopchart.engine import StateKind
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ConfigError
from loopchart.engine.machine import Result_co
from loopchart.run_view import RunView
from loopchart.sessions import StrPath, new_run_id

R = TypeVar("R", default=Any)


class Replay(RunView[Result_co]):
    """A run as its log leaves it.

    Attributes:
        steps: How many records were replayed.
        last_hash: The hash of the last of them, which vouches for all before it.
        torn: Whether the log ends in half a line.
        differences: The first hundred texts that today's code words otherwise.
        difference_count: How many there are in all.
        migrated: Whether an older version wrote some of the steps, which were then followed.
        result_is_recorded: Whether the log holds the result. If not, as in format 1, today's code
            has worked `result` out from the recorded events.
    """

    def __init__(self, run: RestoredRun, reader: LogReader) -> None:
        super().__init__(run)
        self.header: Header = reader.header
        self.steps = run.records
        self.last_hash = reader.last_hash
        self.torn = bool(reader.torn)
        self.differences: tuple[Difference, ...] = tuple(run.differences)
        self.difference_count = run.difference_count
        self.migrated = run.was_migrated
        self.result_is_recorded = run.result_is_recorded
        self._fingerprint = reader.written_by.fingerprint
        self._log = reader.path.absolute()

    @property
    def result(self) -> Result_co | None:
        """What the run returned, or None if the log stops while it is under way."""
        return None if self.rest is None else self._execution.result()

    @property
    def changes(self) -> list[Change]:
        """The files that the whole run changed. Only the command line's runs know of any."""
        from loopchart.runs.workspace import RunWorkspace  # slow to import

        return RunWorkspace(self._log).summary().changes

    @property
    def finished(self) -> bool:
        """Whether it came to an ending, rather than a pause or an interruption."""
        return (rest := self.rest) is not None and rest.kind is not StateKind.PAUSE

    @property
    def chart_changed(self) -> bool:
        """Whether today's chart differs from the recorded one, though it took the same steps."""
        return fingerprint(self.machine.outlines()) != self._fingerprint


def replay(
    log: StrPath,
    *,
    machine: MachineClasses[R] = None,
    types: Iterable[type] = (),
    until: int | None = None,
    strict: bool = False,
) -> Replay[R]:
    """Run a log's events through today's chart, calling no actor.

    Args:
        machine: The run's class if it is not built in, or several if it nests others.
        types: Your classes that its values are of, unless an annotation leads to them.
        until: Stop after this step, to see the state and context as they were then.
        strict: Whether a difference of wording is a mismatch too.

    Raises:
        DamagedLog: A line was edited, dropped or reordered.
        ReplayMismatch: Today's chart takes a different step, or gives another result.
    """
    if until is not None:
        _require_step(until)
    with LogReader(log) as reader:
        codec = Codec(types, machine_finder(machine, reader.header.loopchart))
        execution = restore(reader, codec, until, strict)
        if until is not None and execution.records < until:
            raise LogError(f"{log} has no step {until}: its last is {execution.records}")
        return Replay(execution, reader)


def fork(log: StrPath, step: int, new_log: StrPath) -> None:
    """Copy a run up to `step` into a new log, ready to resume. The workspace is not rewound."""
    _require_step(step)
    fork_log(Path(log), step, Path(new_log), new_run_id(), SYSTEM_CLOCK.now_ms())
    # Slow to import, and only a fork needs them.
    from loopchart.actors.workspace.run_snapshots import RunSnapshots, beside
    from loopchart.runs.store import RunStore, real_path

    with LogReader(log) as reader:
        snapshots = RunStore().snapshots_folder(real_path(Path(log)), reader.header.run)
    RunSnapshots(snapshots, Path()).copy_to(beside(real_path(Path(new_log))))


def _require_step(step: object) -> None:
    if type(step) is not int or step < 0:
        raise ConfigError(f"a step is a whole number, zero or more, not {step!r}")
