"""One table of a workflow file, with the file's defaults, as a node and its job."""

from enum import StrEnum
from pathlib import Path
from typing import Any

from attrs import evolve
from msgspec.structs import replace

from loopchart.actors.agent import DEFAULT_TURN_SECONDS
from loopchart.actors.criteria import Criteria
from loopchart.actors.graph import QUESTION
from loopchart.actors.recipe import JOB, AgentSettings, CheckSettings, Recipe
from loopchart.actors.secrets import Secrets
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError
from loopchart.machines.auto import AutoLoop
from loopchart.machines.goal import GoalLoop, VerificationKind
from loopchart.machines.graph import Node
from loopchart.machines.graph.review import CommandReview
from loopchart.machines.validator import ValidatorLoop
from loopchart.workflow.criteria_file import parse_criteria
from loopchart.workflow.tables import AGENT_KEYS, Defaults, NodeTable, WorkflowFile
from loopchart.workflow.text_file import read_text
from loopchart.workflow.toml_file import errors_at, fault

DEFAULT_TIMEOUT_MS = round(DEFAULT_TURN_SECONDS * 1000)
_ASKING_TIMEOUT_MS = 60_000
"""A gate asks its question at once, and its wait is no running time. This lets a proof say so."""


class Kind(StrEnum):
    GATE = "a gate with no prompt"
    COMMAND = "a command"
    AGENT = "an agent with no loop"
    GOAL = 'loop = "goal"'
    AUTO = 'loop = "auto"'
    VALIDATOR = 'loop = "validator"'


_CHECKED = (Kind.GOAL, Kind.AUTO)
_LOOPS = (*_CHECKED, Kind.VALIDATOR)
_KINDS_OF_KEY = {
    key: kinds
    for keys, kinds in [
        ("prompt prompt_file agent model agent_args prices", (Kind.AGENT, *_LOOPS)),
        ("fallback_agent fallback_model fallback_args fallback_prices", (Kind.AGENT, *_LOOPS)),
        ("idle_timeout limit_wait max_tokens max_cost", (Kind.AGENT, *_LOOPS)),
        ("folder worktree timeout max_retries backoff", (Kind.COMMAND, Kind.AGENT, *_LOOPS)),
        ("revises", (Kind.GATE, Kind.COMMAND, Kind.AGENT)),
        ("command", (Kind.COMMAND,)),
        ("output", (Kind.COMMAND, Kind.AGENT)),
        ("read_only", (Kind.AGENT,)),
        ("agent_timeout fresh_context", _LOOPS),
        ("check hidden_check check_timeout protect allow max_iterations", _CHECKED),
        ("stall_limit", (Kind.GOAL,)),
        ("criteria max_attempts validator validator_model", (Kind.VALIDATOR,)),
        ("validator_args validator_prices validator_timeout", (Kind.VALIDATOR,)),
    ]
    for key in keys.split()
}
_DEFAULTS = set(Defaults.__struct_fields__) - {"max_tokens", "max_cost", "max_time"}


def given(**settings: Any) -> dict[str, Any]:
    """Those that are set, so that the others keep the library's defaults."""
    return {name: value for name, value in settings.items() if value is not None}


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000


class NodeReader:
    """The reader of one node's table. `home` is the workflow file's folder."""

    def __init__(self, name: str, file: WorkflowFile, home: Path, secrets: Secrets) -> None:
        self._name = name
        self._file = file
        self._table = table = file.nodes[name]
        self._home = home
        self._hide = secrets.hide
        if table.loop is not None:
            self._kind = Kind[table.loop.upper()]
        elif table.command is not None:
            self._kind = Kind.COMMAND
        elif table.gate is not False and table.prompt is table.prompt_file is table.agent is None:
            self._kind = Kind.GATE
        else:
            self._kind = Kind.AGENT
        self._refuse_idle_keys()
        self._table = replace(table, **self._defaults())

    def job(self) -> Recipe:
        kind, table = self._kind, self._table
        if kind is Kind.GATE:
            return Recipe()
        folder = table.folder or "."
        answers_json = table.output == "json"
        if kind is Kind.COMMAND:
            return Recipe(folder=folder, command=table.command, answers_json=answers_json)
        if table.prompt is table.prompt_file is None:
            raise self._fault("prompt", "is missing; a node needs a prompt, a command or a gate")
        judged = kind is Kind.VALIDATOR
        return Recipe(
            folder=folder,
            agent=self._worker(),
            check=self._check() if kind in _CHECKED else None,
            validator=self._timed_agent("validator", table.validator_timeout) if judged else None,
            criteria=self._criteria() if judged else None,
            answers_json=answers_json,
            read_only=bool(table.read_only),
        )

    def merge_job(self) -> Recipe:
        """Its own agent resolves a conflict among its inputs' work, or else the file's."""
        file, job = self._file, self.job()
        own = None if job.read_only else job.agent
        stand_in = replace(file, nodes={self._name: NodeTable(loop="auto")})
        top = NodeReader(self._name, stand_in, self._home, Secrets())
        agent = own or (top._worker() if file.agent else None)
        check = top._check() if file.check else None
        return Recipe(folder=file.folder or ".", agent=agent, check=check)

    def node(self, job_number: int) -> Node:
        kind, table = self._kind, self._table
        data: dict[str, Any] = {JOB: job_number}
        if table.gate is not False:
            data[QUESTION] = "" if table.gate is True else self._hide(table.gate)
        # A loop has limits of its own.
        default_timeout_ms = None if kind in _LOOPS else DEFAULT_TIMEOUT_MS
        if kind is Kind.GATE:
            default_timeout_ms = _ASKING_TIMEOUT_MS
        timeout_ms = table.timeout or default_timeout_ms
        return Node(
            self._name,
            "" if kind in (Kind.GATE, Kind.COMMAND) else self._prompt(),
            table.needs,
            on_signal=dict(table.on_signal),
            on_condition=table.on_condition,
            join=table.join,
            quorum=table.quorum,
            # `Node.gate` would hold a person's own request for a revision for another verdict.
            gate=table.gate is not False and not (kind is Kind.GATE and table.revises),
            revises=table.revises,
            timeout_ms=timeout_ms,
            max_tokens=table.max_tokens,
            max_cost_usd=table.max_cost,
            max_time_ms=table.max_time,
            loop=self._loop(),
            data=data,
            for_each=table.for_each,
            worktree=bool(table.worktree),
            turn_policy=self._worker().turn_policy if kind is Kind.AGENT else None,
            spends=kind not in (Kind.GATE, Kind.COMMAND),
            **given(
                max_revisions=table.max_revisions,
                max_items=table.max_items,
                max_retries=table.max_retries,
                backoff_ms=table.backoff,
            ),
        )

    def _refuse_idle_keys(self) -> None:
        """A key that would do nothing is most likely a limit that its author relies on."""
        for key, kinds in _KINDS_OF_KEY.items():
            if self._kind not in kinds and getattr(self._table, key) is not None:
                raise self._fault(
                    key, f"does not go with {self._kind}; it is for {' or '.join(kinds)}"
                )
        if self._table.gate in ("true", "false"):
            raise self._fault("gate", f"write {self._table.gate} without quotes")
        if self._table.max_revisions is not None and self._table.revises is None:
            raise self._fault("max_revisions", "does nothing without `revises`")
        if self._table.max_items is not None and self._table.for_each is None:
            raise self._fault("max_items", "does nothing without `for_each`")

    def _defaults(self) -> dict[str, Any]:
        """The file's keys that apply. A node with another agent takes none of the file's for it."""
        file, table = self._file, self._table
        keys = {key for key in _DEFAULTS if self._kind in _KINDS_OF_KEY.get(key, Kind)}
        for role, its_keys in AGENT_KEYS.items():
            if len({getattr(file, role), getattr(table, role)} - {None}) > 1:
                keys -= set(its_keys)
        return {key: getattr(file, key) for key in keys if getattr(table, key) is None}

    def _required(self, key: str) -> Any:
        if (value := getattr(self._table, key)) is None:
            where = "; set it here, or once at the top of the file" * (key in _DEFAULTS)
            raise self._fault(key, f"is missing{where}")
        return value

    def _fault(self, key: str, why: object) -> ConfigError:
        return fault(("nodes", self._name, key), why)

    def _file_text(self, key: str) -> str:
        path = self._home / self._required(key)
        try:
            text = read_text(path)
        except ConfigError as error:
            raise self._fault(key, f"{path} {error}") from None
        if not text.strip():
            raise self._fault(key, f"{path} is empty")
        return self._hide(text)

    def _prompt(self) -> str:
        if self._table.prompt_file is None:
            return self._hide(self._required("prompt"))
        if self._table.prompt is not None:
            raise self._fault("prompt_file", "does not go with `prompt`; give one of them")
        return self._file_text("prompt_file").strip()

    def _worker(self) -> AgentSettings:
        keys = ("fallback_agent", *AGENT_KEYS["fallback_agent"])
        has_fallback = any(getattr(self._table, key) is not None for key in keys)
        fallback = self._agent("fallback_agent") if has_fallback else None
        return evolve(self._timed_agent("agent", self._table.agent_timeout), fallback=fallback)

    def _agent(self, role: str) -> AgentSettings:
        name, keys = self._required(role), AGENT_KEYS[role]
        model, args, prices = (getattr(self._table, key) for key in keys)
        with errors_at("nodes", self._name, keys[-1]):
            return AgentSettings(name, model, args or (), prices)

    def _timed_agent(self, role: str, timeout_ms: int | None) -> AgentSettings:
        times = given(
            timeout=_seconds(timeout_ms),
            idle_timeout=_seconds(self._table.idle_timeout),
            limit_wait=_seconds(self._table.limit_wait),
            fresh_context=self._table.fresh_context,
        )
        return evolve(self._agent(role), **times)

    def _check(self) -> CheckSettings:
        command, table = self._required("check"), self._table
        options = given(
            timeout=_seconds(table.check_timeout), protect=table.protect, allow=table.allow
        )
        with errors_at("nodes", self._name, "check"):
            return CheckSettings(command, hidden=table.hidden_check, **options).validated()

    def _criteria(self) -> Criteria:
        written = self._required("criteria")
        text = self._file_text("criteria") if isinstance(written, str) else None
        with errors_at("nodes", self._name, "criteria"):
            criteria = parse_criteria(text or "\n".join(map(self._as_item, written)))
        if not criteria.items:
            raise self._fault("criteria", "holds no criterion")
        return criteria

    def _as_item(self, criterion: str) -> str:
        return "- " + self._hide(criterion).strip().replace("\n", "\n  ")

    def _loop(self) -> Machine[Any] | None:
        """The prompt stays the node's, so that a retry's instruction goes before it."""
        if self._kind is Kind.COMMAND and self._table.revises is not None:
            return CommandReview()
        if self._kind not in _LOOPS:
            return None
        worker, table = self._worker(), self._table
        settings = given(turn_policy=worker.turn_policy, max_iterations=table.max_iterations)
        match self._kind:
            case Kind.AUTO:
                return AutoLoop("", judge=self._check().judge, **settings)
            case Kind.GOAL:
                if table.stall_limit is not None:
                    settings["stall_limit"] = table.stall_limit or None
                return GoalLoop(
                    "",
                    verification_kind=VerificationKind.MECHANICAL,
                    judge=self._check().judge,
                    **settings,
                )
            case Kind.VALIDATOR:
                # The retry file would count as a change in a folder that other loops watch.
                return ValidatorLoop(
                    self._name,
                    suppress_audit=True,
                    first_turn=True,
                    turn_policy=worker.turn_policy,
                    worker_timeout_ms=worker.deadline_ms,
                    **given(
                        validator_retry_max=table.max_attempts,
                        subagent_timeout_ms=table.validator_timeout,
                    ),
                )
        return None
