"""What the command line asks of each loop's presenter, and the wording that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeVar

from attrs import frozen
from rich.console import RenderableType

from loopchart.actors.recipe import AgentSettings, Recipe
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.cli.terminal import Fact
from loopchart.cli.worst_case import worst_case_line
from loopchart.engine import Machine, Step
from loopchart.engine.amounts import format_dollars, format_duration
from loopchart.engine.errors import ConfigError
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition
from loopchart.machines.turns.config import TurnConfig

T = TypeVar("T")


@frozen
class Presenter(ABC):
    """The words for one kind of loop, run by this recipe."""

    recipe: Recipe

    def opening_facts(self, machine: Machine[Any]) -> list[Fact]:
        commands = command_facts(self.recipe)
        worst_case = worst_case_line(machine)
        return [*commands, ("limits", ", ".join(self.limits(machine))), ("worst case", worst_case)]

    def dry_run_facts(self) -> Iterable[Fact]:
        """Each criterion as it was understood."""
        files = [job.criteria for job in (self.recipe, *self.recipe.jobs) if job.criteria]
        if files:
            listed = ("\n".join(map(": ".join, each.items.items())) or "none" for each in files)
            yield "criteria", "\n\n".join(listed)
        if notes := "\n\n".join(each.notes for each in files if each.notes):
            yield "their notes", notes

    @abstractmethod
    def limits(self, machine: Any) -> Iterable[str]:
        """The limits in force, each in a few words."""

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


def command_facts(recipe: Recipe) -> list[Fact]:
    """Every command that a run can execute, with placeholders for its secrets."""
    listed: dict[str, dict[str, None]] = {}
    for job in (recipe, *recipe.jobs):
        where = "" if job.folder == "." else f"  (in {job.folder})"
        for label, command in (
            ("worker" if recipe.validator else "agent", job.agent),
            ("validator", job.validator),
            ("check", job.check and job.check.command),
            ("hidden check", job.check and job.check.hidden),
            ("command", job.command),
            ("set-up", job.setup),
        ):
            if command is not None:
                listed.setdefault(label, {})[f"{str(command).strip()}{where}"] = None
    secrets = Secrets()
    secrets.note_command("\n".join(line for lines in listed.values() for line in lines))
    return [(label, secrets.hide("\n".join(lines))) for label, lines in listed.items()]


def budgets(machine: TurnConfig, *agents: AgentSettings) -> Iterable[str]:
    if machine.total_timeout_ms is not None:
        yield f"{format_duration(machine.total_timeout_ms)} in all"
    overshoot = " (a single call may overshoot)"
    if machine.budget_tokens is not None:
        yield f"{machine.budget_tokens:,} tokens{overshoot}"
    if machine.budget_cost_usd is not None:
        enforced = all(agent.build().enforces_budget for agent in agents)
        yield format_dollars(machine.budget_cost_usd) + ("" if enforced else overshoot)


def required(setting: T | None) -> T:
    """Only a log that was edited lacks a setting that its loop needs."""
    if setting is None:
        raise ConfigError("the commands in this log cannot be read: one is missing")
    return setting
