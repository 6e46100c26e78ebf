"""What the command line asks of each loop's presenter, and the wording that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeVar

from attrs import frozen
from rich.console import RenderableType

from loopchart.actors.recipe import Recipe
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.cli.terminal import Fact
from loopchart.cli.worst_case import worst_case_line
from loopchart.engine import Machine, Step
from loopchart.engine.errors import ConfigError
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition

T = TypeVar("T")


@frozen
class Presenter(ABC):
    """The words for one kind of loop, run by this recipe."""

    recipe: Recipe

    def opening_facts(self, machine: Machine[Any]) -> list[Fact]:
        hide = Secrets().hide
        commands = [(label, hide(str(command))) for label, command in self.commands(machine)]
        worst_case = worst_case_line(machine, self.first_turn_ms(machine))
        return [*commands, ("limits", ", ".join(self.limits(machine))), ("worst case", worst_case)]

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

    def live_view(self, run: Execution[Any]) -> RenderableType | None:
        """What to keep on a terminal's screen, above the status line."""
        return None

    def closing_facts(self, run: Execution[Any], folder: WorkFolder) -> Iterable[Fact]:
        return ()

    def next_command(self, run: Execution[Any], name: str) -> str | None:
        """What a person would type next about the run called `name`, at rest, if not `show`."""
        return None


def required(setting: T | None) -> T:
    """Only a log that was edited lacks a setting that its loop needs."""
    if setting is None:
        raise ConfigError("the commands in this log cannot be read: one is missing")
    return setting
