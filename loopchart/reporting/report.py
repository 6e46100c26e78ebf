"""The reading of a log for its page. A report takes it once, and a live page as it grows."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

from loopchart.actors.recipe import JOB, Recipe
from loopchart.audit.reader import LogReader
from loopchart.catalog import BUILT_IN
from loopchart.diagrams.report.fields import one_line, readable
from loopchart.diagrams.report.page import run_data, run_page, run_pictures
from loopchart.diagrams.report.timeline import Timeline
from loopchart.engine import Rest, StateKind
from loopchart.engine.amounts import format_cost, format_tokens
from loopchart.engine.errors import ConfigError, LoopchartError
from loopchart.engine.execution import Execution
from loopchart.history import replay
from loopchart.machines.graph import NodeStatus
from loopchart.machines.graph.state import GraphContext
from loopchart.reporting import overview
from loopchart.reporting.diffs import all_diffs
from loopchart.reporting.work import WorkReader
from loopchart.runs.backlog import ticket_rows
from loopchart.runs.branches import finished_merges
from loopchart.runs.choices import choices
from loopchart.runs.evidence import how_verified
from loopchart.runs.prices import price
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.workspace import RunWorkspace

_LONGEST_TITLE = 2_000
_CHOICES_PRICED = 9


class RunReport:
    """Close it to release the log, on which it takes no lock."""

    def __init__(self, stored: StoredRun) -> None:
        self.stored, self.records = stored, 0
        self.recipe: Recipe | None = None
        with suppress(ConfigError):  # it was started from Python
            self.recipe = stored.recipe()
        self.workspace = RunWorkspace(stored, records=())
        self._reader = LogReader(stored.log)
        self.timeline = Timeline(self._reader)
        self._work = WorkReader(self.timeline, self._criteria)
        self._replay: tuple[object, Execution[Any] | None] = None, None
        self._replay_error: str | None = None
        self._files: tuple[object, dict[str, Any]] = None, {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()

    def catch_up(self) -> Rest:
        for record in self._reader:
            self.timeline.read(record)
            self._work.read(record, self.workspace.read(record))
            self.records = record.n
        rest = self.workspace.status
        return Rest(
            rest.status, overview.shown_kind(rest.kind, rest.cause), rest.reason, rest.cause
        )

    def page(self) -> str:
        """The report, which holds all that it can show. A live page asks for the rest."""
        data = self.data(self.catch_up(), prices=_CHOICES_PRICED)
        diffs = {} if data["overview"]["changes"] is None else all_diffs(self.workspace)
        return run_page({**data, "pictures": run_pictures(self.timeline), "diffs": diffs})

    def data(
        self, rest: Rest, after: int = 0, steps: int = 0, texts: int = 0, *, prices: int = 0
    ) -> dict[str, Any]:
        """For a page that has the records up to `after`, and this many steps and texts."""
        is_live = rest.kind is StateKind.ACTIVE
        if not after:  # a person's edits in a worktree add no record, so a new page looks again
            self._files = None, {}
        latest = {number for work in self._work.nodes.values() for number in work.turns[-2:]}
        turns = [
            self._work.page_turn(turn, is_live)
            for turn in self.workspace.turns
            if turn.last_step > after or turn.number in latest
        ]
        run = run_data(self.timeline, rest, steps, texts)
        return {
            **run,
            "records": self.records,
            "turns": turns,
            "overview": self._overview(rest, prices),
        }

    @property
    def merge_state(self) -> str:
        """A merge adds no record to the log."""
        merges = finished_merges(self.stored) if self.recipe else ()
        return f"{self.stored.awaits_merge}-{len(merges)}"

    def _replayed(self, is_live: bool) -> Execution[Any] | None:
        """A replay takes time, so a live run has one only when a gate or a ticket changes."""
        states = self.timeline.trace.states
        waiting = [node for node, state in states.items() if state == NodeStatus.BLOCKED]
        if not is_live:
            key: object = self.records
        elif self.recipe and self.recipe.is_backlog:
            key = [states.get(node) for node in self._work.nodes]
        elif waiting:
            key = [(node, self._work.nodes[node].turns[-1:]) for node in waiting]
        else:
            return None
        if key != self._replay[0]:
            try:
                self._replay = key, replay(self.stored.log, until=self.records)._execution
            except LoopchartError as error:  # which is to be expected of a machine from Python
                self._replay = key, None
                self._replay_error = one_line(str(error)) if self.recipe else None
        return self._replay[1]

    def _overview(self, rest: Rest, prices: int) -> dict[str, Any]:
        stored, recipe, spent = self.stored, self.recipe, self.workspace.spent
        worktree, is_live = stored.worktree, rest.kind is StateKind.ACTIVE
        run = self._replayed(is_live)
        graph = run.root.context if run and isinstance(run.root.context, GraphContext) else None
        verified = how_verified(run, recipe) if run and recipe and not graph else None
        questions = list(overview.page_questions(graph, self.workspace.turns)) if graph else []
        tickets = ticket_rows(stored, run, is_live=is_live) if run else []
        offered = choices(run, stored, is_live=is_live) if run and recipe else []
        shown = [overview.page_choice(each, stored.name) for each in offered]
        for each, choice in zip(shown, offered[:prices], strict=False):
            each["price"] = run and price(run, choice.event("…"))
        in_own_files = recipe and worktree is None and not is_live
        awaits_merge = stored.awaits_merge and not tickets  # each has its own branch
        return {
            "title": readable(self.workspace.title, _LONGEST_TITLE),
            "folder": recipe and readable(str(worktree.tree.main if worktree else stored.folder)),
            "worktree": readable(str(stored.folder)) if awaits_merge else None,
            "headline": overview.headline(rest, verified, offered, bool(questions)),
            "unreplayed": None if run else self._replay_error,
            "verified": overview.verified_sentence(verified),
            "evidence": overview.page_evidence(run, recipe or Recipe()) if run else [],
            "outcomes": overview.judgements(self._work, self.timeline),
            "questions": questions,
            "choices": shown,
            "takes_commands": stored.header.machine in BUILT_IN,
            "undo": f"loopchart rewind {stored.name} --turn 0" if in_own_files else None,
            "tickets": overview.page_tickets(tickets),
            "nodes": overview.page_nodes(self._work, graph),
            "cost": format_cost(spent),
            "tokens": format_tokens(spent) if spent.tokens else None,
            "settings": list(overview.settings(stored, recipe)),
            **self._changed_files(rest),
        }

    def _changed_files(self, rest: Rest) -> dict[str, Any]:
        workspace = self.workspace
        ended = sum(turn.after is not None for turn in workspace.turns)
        version = [ended, None if rest.kind is StateKind.ACTIVE else self.records]
        if version != self._files[0]:
            files: dict[str, Any] = {"changes": None, "left_out": [], "files_version": version}
            if workspace.turns:
                with suppress(LoopchartError, OSError):  # a page must not fail for want of them
                    changes, left_out, _ = workspace.summary()
                    files["changes"] = [(readable(path), *more) for path, *more in changes]
                    files["left_out"] = [(readable(path), why) for path, why in left_out.items()]
            self._files = version, files
        return self._files[1]

    @cached_property
    def _jobs(self) -> dict[str | None, Recipe]:
        if (recipe := self.recipe) is None:
            return {}
        nodes = self.timeline.workflow.nodes if self.timeline.workflow else ()
        jobs = dict(enumerate(recipe.jobs))
        return {
            None: recipe,
            **{each.id: jobs.get(each.data.get(JOB, -1), recipe) for each in nodes},
        }

    def _criteria(self, node: str | None) -> Mapping[str, str]:
        job = self._jobs.get(node) or self._jobs.get((node or "").rpartition("[")[0])
        return job.criteria.items if job and job.criteria else {}
