"""The recipe: what a run's real actors are built from, as plain data.

The command line, a workflow file and a comparison each write one, a log's header keeps it, and
`wiring.py` builds the actors from it. A new field needs a default, which stored runs will get.
"""

import shlex
from typing import TYPE_CHECKING, Any

from attrs import field, frozen

from loopchart.actors.agent import DEFAULT_IDLE_SECONDS, DEFAULT_TURN_SECONDS, Agent
from loopchart.actors.agent_session import AgentSession
from loopchart.actors.agents import agent_for
from loopchart.actors.criteria import Criteria
from loopchart.actors.judge.check import CheckSettings as CheckSettings
from loopchart.actors.usage import Prices
from loopchart.actors.work_folder import WorkFolder
from loopchart.engine.errors import ConfigError
from loopchart.machines.turns.policy import DEFAULT_LIMIT_WAIT_MS, TurnPolicy

if TYPE_CHECKING:  # `--help` needs this file, and no graph
    from loopchart.machines.graph import Node

_SNAPSHOT_ALLOWANCE_MS = 120_000
REPORTED = "reported"
JOB = "job"
"""The key in a node's `data` for the number of its job."""
MERGE_JOB = "merge job"
"""Likewise, for the agent and the check that serve the merge of its inputs' work."""


def _prices(text: str | None) -> Prices | None:
    if text is None or text == REPORTED:
        return None
    try:
        return Prices(*(float(price.strip().removeprefix("$")) for price in text.split(",")))
    except (TypeError, ValueError):
        raise ConfigError(
            f"the prices {text!r:.60} must be dollars per million tokens, as IN,OUT or "
            f"IN,OUT,CACHE_READ,CACHE_WRITE, or else the word {REPORTED}"
        ) from None


@frozen
class AgentSettings:
    """An agent, with a `name` as `agent_for` takes it. Times are in seconds."""

    name: str
    model: str | None = None
    args: tuple[str, ...] = ()
    prices: str | None = field(default=None, validator=lambda _self, _field, text: _prices(text))
    timeout: float = DEFAULT_TURN_SECONDS
    idle_timeout: float = DEFAULT_IDLE_SECONDS
    limit_wait: float = DEFAULT_LIMIT_WAIT_MS / 1000
    fresh_context: bool = False
    fallback: "AgentSettings | None" = None

    @property
    def turn_policy(self) -> TurnPolicy:
        return TurnPolicy(round(self.limit_wait * 1000), fresh_context=self.fresh_context)

    @property
    def deadline_ms(self) -> int:
        """For the call of one turn, which meets its own timeout first and so keeps its work."""
        return round(self.timeout * 1000) + _SNAPSHOT_ALLOWANCE_MS

    def build(
        self, *, check: str | None = None, read_only: bool = False, judges: bool = False
    ) -> Agent:
        return agent_for(
            self.name,
            model=self.model,
            args=self.args,
            check=check,
            prices=_prices(self.prices),
            read_only=read_only,
            judges=judges,
            promises_cost=self.prices == REPORTED,
        )

    def session(self, folder: WorkFolder, **role: Any) -> AgentSession:
        """`role` is as for `build`."""
        return AgentSession(
            self.build(**role),
            folder,
            self.timeout,
            self.idle_timeout,
            judges=role.get("judges", False),
            fallback=None if self.fallback is None else self.fallback.build(**role),
        )

    def require_cost(self) -> None:
        """Refuse a dollar budget that nothing could be counted against."""
        if self.fallback is not None:
            self.fallback.require_cost()
        if (prices := _prices(self.prices)) and prices.cache_read > prices.input:
            raise ConfigError(
                f"the prices {self.prices!r:.60} make a cached token dearer than a new one. "
                "Write a fraction with a point, as in 2.50,10"
            )
        if not self.build().reports_cost:
            raise ConfigError(
                f"the agent {self.name!r} reports no cost, so a budget in dollars would do "
                f"nothing. Give its prices (IN,OUT per million tokens; or {REPORTED}, if its "
                "report file holds cost_usd), or limit tokens or time instead"
            )

    def __str__(self) -> str:
        model = f" (model {self.model})" if self.model else ""
        fallback = f", falling back on {self.fallback}" if self.fallback else ""
        return f"{self.name} {shlex.join(self.args)}".rstrip() + model + fallback


@frozen(kw_only=True)
class Recipe:
    """What one loop, one workflow or one of its nodes runs.

    Attributes:
        folder: Where it works, from the run's folder.
        agent: Does the work.
        check: Judges it, in an auto or goal loop.
        validator: Judges it by `criteria`, in a validator loop.
        criteria_file: Where they were read from, as its name was typed.
        task: What the agent does before the first validation.
        downgrade_model: The validator's model after it has run out of memory.
        command: What a node runs in place of an agent. With neither, it only asks a person.
        answers_json: Whether a node's answer is read as JSON.
        file: The workflow file, as its name was typed.
        node_worktrees: Some nodes have worktrees of their own, and so the run has one too.
        setup: The shell command that prepares each worktree.
        is_backlog: The file is a list of tickets.
        jobs: The recipes of a workflow's nodes. Nodes that run alike share one.
    """

    folder: str = "."
    agent: AgentSettings | None = None
    check: CheckSettings | None = None

    validator: AgentSettings | None = None
    criteria: Criteria | None = None
    criteria_file: str | None = None
    task: str | None = None
    downgrade_model: str | None = None

    command: str | None = None
    answers_json: bool = False
    read_only: bool = False

    file: str | None = None
    node_worktrees: bool = False
    setup: str | None = None
    is_backlog: bool = False
    jobs: "tuple[Recipe, ...]" = ()

    @property
    def only_asks(self) -> bool:
        return self.command is None and self.agent is None and self.check is None

    @property
    def edited_folders(self) -> list[str]:
        """Those in which an agent may edit, from the run's folder."""
        jobs = (self, *self.jobs)
        return [job.folder for job in jobs if job.agent is not None and not job.read_only]

    @property
    def check_commands(self) -> str:
        return "\n".join(job.check.command for job in (self, *self.jobs) if job.check is not None)

    def job_of(self, node: "Node") -> "Recipe":
        number: int = node.data[JOB]
        return self.jobs[number]
