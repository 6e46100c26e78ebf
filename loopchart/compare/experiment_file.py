"""The tables and keys of an experiment file. docs/compare.md describes them."""

from attrs import Factory, frozen

from loopchart.actors.workspace.check_command import require_own_exit_code
from loopchart.compare.budget import Arm
from loopchart.engine.errors import ConfigError, suggest
from loopchart.workflow.toml_file import Count, Dollars, Duration, fault, key

MAX_CELLS = 100_000


def _require_text(table: object, *names: str) -> None:
    for name in names:
        if (text := getattr(table, name)) is not None and not text.strip():
            raise ConfigError(f"{name} is empty")


@frozen
class BudgetTable:
    max_tokens: Count
    max_cost_usd: Dollars
    max_turns: int = key("Runs of an agent, and claude's requests within one.", 50, least=1)
    max_rounds: int = key("Rounds of work, check and fix.", 3, least=1)
    sup_auto_budget: int = key("Approvals that take no review time.", 1, least=0)
    timeout: Duration = key("Real time for a cell's agents, and for its oracle.", 3_600_000)


@frozen
class ReviewTable:
    time: Duration = key("The modelled time of one review.", 120_000)
    command: str | None = key("SUP's supervisor, which can send back work that passed.", None)

    def __attrs_post_init__(self) -> None:
        _require_text(self, "command")


@frozen
class WorkerTable:
    prompt: str = key("Its part, which follows the task's prompt.")
    needs: tuple[str, ...] = key("The workers whose answers it waits for.", ())
    share: int = key("Its weight in the split of tokens and dollars.", 1, least=1)
    gate: bool = key("Whether a person reviews its work.", False)

    def __attrs_post_init__(self) -> None:
        _require_text(self, "prompt")


Team = dict[str, WorkerTable]
"""The last worker leads: it waits for all the others, and has the rounds."""

DEFAULT_TEAM: Team = {
    "plan": WorkerTable("You plan. Change no file, and answer with a short plan for the builder."),
    "build": WorkerTable("You build. Carry out the plan.", needs=("plan",), share=2),
    "finish": WorkerTable("You finish. Review the builder's work, and complete it.", share=2),
}


@frozen
class TaskTable:
    prompt: str
    folder: str = key("Each cell works in a fresh copy of it.")
    check: str = key("The command whose verdict the agents get.")
    oracle: str = key("The command that grades the work. The agents never see it.")
    oracle_folder: str | None = key("Hidden files, laid over the work for grading.", None)
    allow: tuple[str, ...] = key("Tests and test settings that are the agents' to write.", ())
    team: Team | None = key("A team for this task alone.", None)

    def __attrs_post_init__(self) -> None:
        _require_text(self, "prompt", "folder", "check", "oracle", "oracle_folder")
        require_own_exit_code(self.check)
        require_own_exit_code(self.oracle)


@frozen
class ExperimentFile:
    budget: BudgetTable
    tasks: dict[str, TaskTable]
    agent: str | None = key("claude, codex or a shell command.", None)
    stand_in_agent: str | None = key("In place of agent: a script that imitates one.", None)
    model: str | None = None
    args: tuple[str, ...] = ()
    prices: str | None = key("IN,OUT in dollars per million tokens, or reported.", None)
    arms: tuple[str, ...] = tuple(Arm)
    repeats: int = key("Cells for each task and arm.", 3, least=1)
    parallel: int = key("Cells at once.", 2, least=1)
    seed: int = key("Decides the order of the cells.", 0)
    review: ReviewTable = ReviewTable()
    team: Team = Factory(DEFAULT_TEAM.copy)

    def __attrs_post_init__(self) -> None:
        _require_text(self, "agent", "stand_in_agent", "model")
        if (self.agent is None) == (self.stand_in_agent is None):
            raise ConfigError("give either agent or stand_in_agent")
        names = [name.lower() for name in self.arms]
        for name in names:
            if name not in tuple(Arm):
                raise fault(("arms",), f"{name!r:.60} is not solo, sup or team{suggest(name, Arm)}")
        if not names or len(set(names)) < len(names):
            raise fault(("arms",), "must name at least one arm, and none twice")
        if not self.tasks:
            raise fault(("tasks",), "must hold at least one task, as [tasks.NAME]")
        if len(self.tasks) * len(names) * self.repeats > MAX_CELLS:
            raise ConfigError(f"tasks, arms and repeats make more than {MAX_CELLS:,} cells")
