"""The tables and keys of an experiment file. docs/compare.md describes them."""

from msgspec import field

from loopchart.actors.judge.shell import require_check_can_fail
from loopchart.compare.budget import Arm
from loopchart.engine.errors import ConfigError, suggest
from loopchart.workflow.toml_file import (
    Count,
    Dollars,
    Duration,
    NonBlank,
    NonNegative,
    Positive,
    TomlTable,
    fault,
)

MAX_CELLS = 100_000


class BudgetTable(TomlTable, frozen=True):
    """What one cell may spend.

    Attributes:
        max_turns: Runs of an agent, and claude's requests within one.
        max_rounds: Rounds of work, check and fix.
        sup_auto_budget: Approvals that take no review time.
        timeout: Real time for a cell's agents, and for its oracle.
    """

    max_tokens: Count
    max_cost_usd: Dollars
    max_turns: Positive = 50
    max_rounds: Positive = 3
    sup_auto_budget: NonNegative = 1
    timeout: Duration = Duration("1h")


class ReviewTable(TomlTable, frozen=True):
    """The modelled reviewer.

    Attributes:
        time: The modelled time of one review.
        command: SUP's supervisor, which can send back work that passed.
    """

    time: Duration = Duration("2m")
    command: NonBlank | None = None


class WorkerTable(TomlTable, frozen=True):
    """One worker of a team.

    Attributes:
        prompt: Its part, which follows the task's prompt.
        needs: The workers whose answers it waits for.
        share: Its weight in the split of tokens and dollars.
        gate: Whether a person reviews its work.
    """

    prompt: NonBlank
    needs: tuple[str, ...] = ()
    share: Positive = 1
    gate: bool = False


Team = dict[str, WorkerTable]
"""The last worker leads: it waits for all the others, and has the rounds."""

DEFAULT_TEAM: Team = {
    "plan": WorkerTable("You plan. Change no file, and answer with a short plan for the builder."),
    "build": WorkerTable("You build. Carry out the plan.", needs=("plan",), share=2),
    "finish": WorkerTable("You finish. Review the builder's work, and complete it.", share=2),
}


class TaskTable(TomlTable, frozen=True):
    """One task, which every arm attempts.

    Attributes:
        folder: Each cell works in a fresh copy of it.
        check: The command whose verdict the agents get.
        oracle: The command that grades the work. The agents never see it.
        oracle_folder: Hidden files, laid over the work for grading.
        allow: Tests and test settings that are the agents' to write.
        team: A team for this task alone.
    """

    prompt: NonBlank
    folder: NonBlank
    check: NonBlank
    oracle: NonBlank
    oracle_folder: NonBlank | None = None
    allow: tuple[str, ...] = ()
    team: Team | None = None

    def __post_init__(self) -> None:
        require_check_can_fail(self.check)
        require_check_can_fail(self.oracle, "oracle")


class ExperimentFile(TomlTable, frozen=True):
    """The top of the file.

    Attributes:
        agent: claude, codex, gemini, opencode, acp:COMMAND or a shell command.
        stand_in_agent: In place of agent: a script that imitates one.
        prices: IN,OUT in dollars per million tokens, or reported.
        repeats: Cells for each task and arm.
        parallel: Cells at once.
        seed: Decides the order of the cells.
    """

    budget: BudgetTable
    tasks: dict[str, TaskTable]
    agent: NonBlank | None = None
    stand_in_agent: NonBlank | None = None
    model: NonBlank | None = None
    args: tuple[str, ...] = ()
    prices: str | None = None
    arms: tuple[str, ...] = tuple(Arm)
    repeats: Positive = 3
    parallel: Positive = 2
    seed: int = 0
    review: ReviewTable = ReviewTable()
    team: Team = field(default_factory=DEFAULT_TEAM.copy)

    def __post_init__(self) -> None:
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
