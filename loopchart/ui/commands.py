"""A person's choice on a live page: its price, and carrying it out. Both block."""

import threading
from collections.abc import Callable
from typing import Any

from attrs import evolve
from msgspec import Struct

from loopchart.actors.secrets import Secrets
from loopchart.diagrams.report.fields import readable
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ConfigError
from loopchart.engine.execution import Execution
from loopchart.engine.wording import counted
from loopchart.history import replay
from loopchart.machines.turns import Tell
from loopchart.runs.api import Runs
from loopchart.runs.branches import BranchMerges, merge_of
from loopchart.runs.choices import Choice, ChoiceKind
from loopchart.runs.limits import limit_name, limits_in_force, typed_amount
from loopchart.runs.merge import MergeResult
from loopchart.runs.prices import price
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.workspace import RunWorkspace
from loopchart.workflow.amounts import parse_count, parse_dollars, parse_duration_ms

_PARSERS: dict[str, Callable[[str], float]] = {
    "max_cost": parse_dollars,
    "max_time": parse_duration_ms,
}


class ChoiceForm(Struct, forbid_unknown_fields=True):
    """What a page sends.

    Attributes:
        limits: As they were typed, by the names of their flags.
        key: The same for every click on one button, so that the command is applied once.
        seen: The last record that the page showed.
    """

    kind: ChoiceKind
    node: str | None = None
    launch: str | None = None
    snapshot: str | None = None
    limits: dict[str, str] = {}
    text: str = ""
    now: bool = False
    key: str | None = None
    seen: int | None = None


def quote(stored: StoredRun, form: ChoiceForm) -> dict[str, Any]:
    """The most that the choice can lead to, and the limits that are in force."""
    if form.kind is ChoiceKind.MERGE:
        files = len({change.path for change in merge_of(RunWorkspace(stored)).preview()})
        return {
            "price": f"No agent runs. The changes to {counted(files, 'file')} go into "
            "your own, unless they conflict or the merged files fail the check."
        }
    if form.kind is ChoiceKind.CANCEL:
        return {"price": "Nothing more is spent. What is running is stopped, and the files stay."}
    run = replay(stored.log)._execution
    limits = {
        limit_name(name): typed_amount(name, to)
        for name, to in limits_in_force(run.machine).items()
    }
    choice = _choice(form, run)
    if choice.kind is ChoiceKind.RAISE_LIMIT and not choice.limits:
        return {"price": None, "limits": limits}
    if (event := _event(choice, run, form.text.strip() or "…", form.now)) is None:
        return {"price": "It goes on where it stopped, within the limits that it had."}
    if (most := price(run, event)) is None:
        run.advance(event, SYSTEM_CLOCK.now_ms())  # only a replay: this raises any refusal
    unknown = "No bound on what follows could be proved. The run's limits still hold."
    return {"price": f"{most[0].upper()}{most[1:]}." if most else unknown, "limits": limits}


class Commands:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._merging = threading.Lock()
        self._merges: dict[str | None, str] = {}

    def carry_out(self, stored: StoredRun, form: ChoiceForm) -> str:
        """Returns what to tell the person."""
        if form.key is None:
            raise ConfigError("a command needs a key")
        if form.kind is ChoiceKind.MERGE:
            with self._merging:  # a merge is no record in the log, which keeps the other keys
                if form.key not in self._merges:
                    self._merges[form.key] = _merge(stored)
                return self._merges[form.key]
        run, text = replay(stored.log)._execution, Secrets().hide(form.text.strip())
        if (event := _event(_choice(form, run), run, text, form.now)) is None:
            self._runs.resume(stored.header.run)
        else:
            self._runs.send(stored.header.run, event, key=form.key, seen=form.seen)
        return "The run has your command."


def _event(choice: Choice, run: Execution[Any], text: str, now: bool) -> object | None:
    """An interrupted run needs no command to go on."""
    if choice.kind is ChoiceKind.RESUME and run.rest() is None:
        return None
    event = choice.event(text)
    return evolve(event, now=now) if isinstance(event, Tell) else event


def _choice(form: ChoiceForm, run: Execution[Any]) -> Choice:
    fields, limits = {limit_name(name): name for name in limits_in_force(run.machine)}, {}
    for name, typed in form.limits.items():
        if name not in fields:
            raise ConfigError(f"this run has no limit {name!r} to raise")
        limits[fields[name]] = _PARSERS.get(name, parse_count)(typed)
    if form.node is None and form.kind in (
        ChoiceKind.SEND_BACK,
        ChoiceKind.REJECT,
        ChoiceKind.RETRY,
    ):
        raise ConfigError(f"{form.kind} needs a node")
    return Choice(form.kind, form.node, form.launch, limits, form.snapshot)


def _merge(stored: StoredRun) -> str:
    if isinstance(merging := merge_of(RunWorkspace(stored)), BranchMerges):
        branches = list(merging.apply())
        left_out = [f"{each.title}: {each.left_out}" for each in branches if each.left_out]
        merged = f"Merged {len(branches) - len(left_out):,} of {len(branches):,} branches."
        files = (line for each in branches if each.result for line in _left_out(each.result))
        return readable("\n".join([merged, *left_out, *files]))
    result = merging.apply()
    if result.status == "conflict":
        lines = "\n".join(f"{path}: {why}" for path, why in result.conflicts.items())
        raise ConfigError(readable(f"there are conflicts, so nothing was changed\n{lines}"))
    if result.status == "check_failed":
        raise ConfigError(
            f"the merged files fail the check, so nothing was changed\n{result.report}"
        )
    merged = f"Merged as commit {result.commit[:12]}." if result.commit else "Merged."
    if result.uncommitted:
        merged = f"Merged, and left uncommitted: {result.uncommitted}"
    return readable("\n".join([merged, *_left_out(result)]))


def _left_out(result: MergeResult) -> list[str]:
    return [f"Left out {path}: {why}" for path, why in result.left_out.items()]
