"""What the command line keeps in a log's header, so that `resume` needs no flag repeated."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from attrs import asdict, frozen

from loopchart.actors.secrets import Secrets
from loopchart.actors.site import Site, Watcher
from loopchart.actors.workspace.watched import WatchedWorkspace
from loopchart.audit.codec import load
from loopchart.audit.format import Header
from loopchart.cli import store
from loopchart.cli.worst_case import worst_case_line
from loopchart.engine import Machine, Step
from loopchart.engine.errors import ConfigError
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition

if TYPE_CHECKING:
    from rich.console import RenderableType

    from loopchart.cli.progress import Progress
    from loopchart.stepper import Stepper

Fact = tuple[str, object]

_FILES_LISTED, _TESTS_LISTED = 12, 100
_READ_NEW_TESTS = "read these before you merge: a new test can make the others pass"
_BY_MACHINE = {
    "auto": "loopchart.cli.auto:AutoLaunch",
    "goal": "loopchart.cli.goal:GoalLaunch",
    "validator": "loopchart.cli.validate:ValidateLaunch",
    "graph": "loopchart.cli.graph:GraphLaunch",
}


class Stage(NamedTuple):
    """What a launch's actors work with in this process."""

    folder: Path
    log: Path
    watcher: Watcher

    def site(self, folder: str = ".") -> Site:
        return Site(self.folder / folder, self.watcher)

    @property
    def own_files(self) -> list[Path]:
        """Ours, and so no part of the agent's work, should they lie in its folder."""
        return [self.log, Path(f"{self.log}.torn"), store.state_folder()]


@frozen
class Launch(ABC):
    """One command's way to cast, show and sum up its machine. Its fields are plain data."""

    @abstractmethod
    def actors(self, machine: Any, stage: Stage) -> dict[str, Any]: ...

    @abstractmethod
    def commands(self, machine: Any) -> Iterable[Fact]:
        """Every command that the run can execute, each with a label."""

    @abstractmethod
    def limits(self, machine: Any) -> Iterable[str]:
        """The limits in force, each in a few words."""

    def first_turn_ms(self, machine: Any) -> int | None:
        """The limit on a worker's turn ahead of a validator loop, if there is such a turn."""
        return None

    def progress(self, run: Execution[Any]) -> str:
        """How far along it is, such as `iteration 2/10`."""
        return ""

    def remark(
        self, run: Execution[Any], step: Step, part: str | None, transition: Transition
    ) -> str | None:
        """What to print after the state that a part has entered. None leaves the line out."""
        return self.progress(run) if part is None else ""

    def refuse(self, machine: Any, command: object) -> None:  # noqa: B027
        """Raise `EventRefused` for a command that the chart allows and the actors cannot honour."""

    def asks_person(self, run: Execution[Any]) -> bool:
        """Whether `drive` has a question to ask about this run, which is at rest."""
        return False

    async def drive(
        self,
        stepper: "Stepper[Any]",
        progress: "Progress",
        to_rest: Callable[[], Awaitable[object]],
    ) -> None:
        await to_rest()

    def live_view(self, run: Execution[Any]) -> "RenderableType | None":
        """What to keep on a terminal's screen, above the status line."""
        return None

    def closing_facts(self, run: Execution[Any], stage: Stage) -> Iterable[Fact]:
        return ()

    def next_command(self, run: Execution[Any], name: str) -> str | None:
        """What a person would type next about the run called `name`, at rest, if not `show`."""
        return None

    def to_meta(self, folder: Path) -> dict[str, Any]:
        return {"folder": str(folder), "launch": _map_text(asdict(self), Secrets().hide)}

    @classmethod
    def from_header(cls, header: Header, refill: bool = True) -> tuple[Self, Path]:
        """The launch and the folder that it ran in. Without `refill`, secrets stay placeholders."""
        stored, folder = header.meta.get("launch"), header.meta.get("folder")
        if stored is None or not isinstance(folder, str) or header.machine not in _BY_MACHINE:
            raise ConfigError(
                "this run was started from Python, so the log holds no commands to run; "
                "go on with loopchart.resume(log, **actors)"
            )
        if refill:
            stored = _map_text(stored, Secrets().refill)
        try:
            return load(stored, resolve_name(_BY_MACHINE[header.machine])), Path(folder)
        except ValueError as error:
            raise ConfigError(f"the commands in this log cannot be read: {error}") from None


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def file_facts(stage: Stage, run: Execution[Any]) -> Iterable[Fact]:
    try:
        inspection = WatchedWorkspace(stage.site()).inspect_stored(run.memos)
    except ConfigError as error:
        return [("changed", f"unknown: {error}")]
    if inspection is None:
        return [("changed", "no files")]
    changed = _first_of([str(change) for change in inspection.changes], _FILES_LISTED)
    return [("changed", changed or "no files"), *new_test_facts(inspection.new_tests)]


def new_test_facts(paths: Sequence[str]) -> list[Fact]:
    """Apart from the other changes, among which they could be cut off."""
    if not paths:
        return []
    return [("new tests", f"{_first_of(paths, _TESTS_LISTED)}\n{_READ_NEW_TESTS}")]


def _first_of(names: Sequence[str], most: int) -> str:
    more = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return "\n".join([*names[:most], *more])


def opening_facts(launch: Launch, machine: Machine[Any]) -> list[Fact]:
    hide = Secrets().hide
    commands = [(label, hide(str(command))) for label, command in launch.commands(machine)]
    limits = ", ".join(launch.limits(machine))
    worst_case = worst_case_line(machine, launch.first_turn_ms(machine))
    return [*commands, ("limits", limits), ("worst case", worst_case)]
