"""The reading of a log for its page. A report takes it once, and a live page as it grows."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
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
from loopchart.machines.graph import NodeStatus
from loopchart.reporting import overview
from loopchart.reporting.diffs import all_diffs
from loopchart.reporting.standing import Standing, read_standing
from loopchart.reporting.work import WorkReader
from loopchart.runs.branches import finished_merges
from loopchart.runs.choices import Choice, ChoiceKind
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
        self._standing: tuple[object, Standing] = None, Standing()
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
        """The report, which holds all that it can show."""
        data = self.data(rest := self.catch_up())
        if (run := self.standing(rest).run) is not None:  # a live page asks when one is chosen
            offered = zip(data["overview"]["choices"], self.choices(rest), strict=True)
            for shown, choice in islice(offered, _CHOICES_PRICED):
                shown["price"] = price(run, choice.event("…"))
        diffs = {} if data["overview"]["changes"] is None else all_diffs(self.workspace)
        return run_page({**data, "pictures": run_pictures(self.timeline), "diffs": diffs})

    def data(self, rest: Rest, after: int = 0, steps: int = 0, texts: int = 0) -> dict[str, Any]:
        """For a page that has the records up to `after`, and this many steps and texts."""
        is_live = rest.kind is StateKind.ACTIVE
        latest = {number for work in self._work.nodes.values() for number in work.turns[-2:]}
        turns = [
            self._work.page_turn(turn, is_live)
            for turn in self.workspace.turns
            if turn.last_step > after or turn.number in latest
        ]
        run = run_data(self.timeline, rest, steps, texts)
        return {**run, "records": self.records, "turns": turns, "overview": self._overview(rest)}

    def standing(self, rest: Rest) -> Standing:
        """A replay takes time, so a running run has one only when a gate or a ticket changes."""
        states = self.timeline.trace.states
        waiting = [node for node, state in states.items() if state == NodeStatus.BLOCKED]
        if rest.kind is not StateKind.ACTIVE:
            key: object = self.records, self.merge_state
        elif self.recipe and self.recipe.is_backlog:
            key = [states.get(node) for node in self._work.nodes]
        elif waiting:
            key = [(node, self._work.nodes[node].turns[-1:]) for node in waiting]
        else:
            return Standing()
        if key != self._standing[0]:
            self._standing = key, read_standing(self.stored, self.recipe, self.records)
        return self._standing[1]

    @property
    def merge_state(self) -> str:
        """A merge adds no record to the log."""
        merges = finished_merges(self.stored) if self.recipe else ()
        return f"{self.stored.awaits_merge}-{len(merges)}"

    def choices(self, rest: Rest) -> list[Choice]:
        resumes = rest.status == "interrupted" and self.recipe is not None
        offered = [*[Choice(ChoiceKind.RESUME)] * resumes, *self.standing(rest).choices]
        return [each for at, each in enumerate(offered) if at == 0 or each != offered[0]]

    def _overview(self, rest: Rest) -> dict[str, Any]:
        stored, standing, spent = self.stored, self.standing(rest), self.workspace.spent
        worktree = stored.worktree
        in_own_files = self.recipe and worktree is None and rest.kind is not StateKind.ACTIVE
        awaits_merge = stored.awaits_merge and not standing.tickets  # each has its own branch
        return {
            "title": readable(self.workspace.title, _LONGEST_TITLE),
            "folder": self.recipe
            and readable(str(worktree.tree.main if worktree else stored.folder)),
            "worktree": readable(str(stored.folder)) if awaits_merge else None,
            "headline": overview.headline(rest, standing),
            "unreplayed": standing.why_empty and one_line(standing.why_empty),
            "verified": overview.verified_sentence(standing.verified),
            "evidence": [
                {
                    "node": node,
                    "shown": [*map(readable, shown)],
                    "test_edits": [*map(readable, edits)],
                }
                for node, shown, edits in standing.evidence
            ],
            "outcomes": overview.judgements(self._work, self.timeline),
            "questions": list(overview.page_questions(standing, self.workspace.turns)),
            "choices": [overview.page_choice(each, stored.name) for each in self.choices(rest)],
            "takes_commands": stored.header.machine in BUILT_IN,
            "undo": f"loopchart rewind {stored.name} --turn 0" if in_own_files else None,
            "tickets": overview.page_tickets(standing),
            "nodes": overview.page_nodes(self._work, standing),
            "cost": format_cost(spent),
            "tokens": format_tokens(spent) if spent.tokens else None,
            "settings": list(overview.settings(stored, self.recipe)),
            **self._changed_files(rest),
        }

    def _changed_files(self, rest: Rest) -> dict[str, Any]:
        workspace = self.workspace
        version = [sum(turn.after is not None for turn in workspace.turns), rest.status]
        if version != self._files[0]:
            files: dict[str, Any] = {"changes": None, "left_out": [], "files_version": version}
            if workspace.turns:
                with suppress(LoopchartError, OSError):  # a page must not fail for want of them
                    changes, left_out = workspace.listed_changes(), workspace.listed_left_out()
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
