"""Starts a run from the command line, or takes a stored one on."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

import click
from attrs import evolve

from loopchart.actors.recipe import Recipe
from loopchart.actors.secrets import Secrets
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.files import worktree_facts
from loopchart.cli.foreground import Foreground
from loopchart.cli.gates import awaits_answer
from loopchart.cli.opening import criteria_facts, opening_facts
from loopchart.cli.progress import ProgressDisplay
from loopchart.cli.terminal import (
    Fact,
    facts,
    fitted,
    one_line,
    print_json,
    require_trust,
    spelt_out,
    styled,
    tell,
)
from loopchart.engine import Cancel, Extend, Machine, Resume
from loopchart.engine.records import Sender
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.runs.api import Runs
from loopchart.runs.detaching import resume_detached
from loopchart.runs.mending import Mend, mend_run, unread_edit
from loopchart.runs.notifying import NOTIFY
from loopchart.runs.recipe_run import RecipeRun
from loopchart.runs.sending import Submission, new_sender, send_or_take_up
from loopchart.runs.store import RunStore, current_folder
from loopchart.runs.stored_run import StoredRun

_OPENING_LINES, _OPENING_WIDTH = 4, 200
_PROSE = ("limits", "worst case")


def start_run(machine: Machine[Any], recipe: Recipe, options: dict[str, Any]) -> ExitCode:
    """`options` has those of `run_options`, and perhaps `worktree`."""
    as_json, worktree = options["as_json"], options.get("worktree", False)
    if options["setup"] is not None:
        if not (worktree or recipe.node_worktrees):
            raise click.UsageError("--setup prepares a worktree, so it needs --worktree.")
        recipe = evolve(recipe, setup=options["setup"])
    folder, opening = current_folder(), opening_facts(machine, recipe)
    if options["dry_run"]:
        opening += criteria_facts(recipe)
        print_json(dict(opening)) if as_json else click.echo(facts(opening))
        return ExitCode.SUCCESS
    progress, meta = ProgressDisplay(recipe.is_backlog), {"limits": dict(opening)["limits"]}
    if options["notify"] is not None:
        meta[NOTIFY] = Secrets().hide(options["notify"])
    with RecipeRun.start(
        RunStore(),
        machine,
        recipe,
        folder,
        log=options["log"],
        worktree=worktree,
        watcher=progress,
        listeners=[progress],
        meta=meta,
    ) as run:
        _announce(run.stored, [*worktree_facts(run.stored), *opening])
        if not options["detach"]:
            return Foreground(run, progress, as_json).drive()
        run.hand_on()
    return _detach(run.stored, as_json)


def continue_run(
    stored: StoredRun,
    command: object = None,
    *,
    as_json: bool,
    yes: bool,
    max_repeats: int = DEFAULT_MAX_REPEATS,
    sender: Sender | None = None,
    notify: str | None = None,
    detach: bool = False,
    mend: Mend | None = None,
    passes_pauses: bool = False,
) -> ExitCode:
    """Drive a stored run on, after sending it `command`, if any.

    A run that is live gets the command from its own process, and goes on there.
    """
    sender = sender or new_sender()
    if command is not None and not stored.has_recipe and stored.indexed:
        step = Runs().send(stored.header.run, command, by=sender.by, comment=sender.comment)
        return _sum_up_sent(stored, step, as_json)
    changes = mend_run(stored, mend, sender) if mend else []
    stored = StoredRun.read(stored.store, stored.log) if changes else stored
    progress = ProgressDisplay(stored.recipe().is_backlog)
    sent = None if command is None else Submission(command, sender)
    take_up = partial(RecipeRun.take_up, stored, watcher=progress, listeners=[progress])
    run = take_up() if sent is None else send_or_take_up(stored, sent, take_up)
    if isinstance(run, int):
        return _sum_up_sent(stored, run, as_json)
    with run:
        if notify is not None:
            run.notifier.command = Secrets().hide(notify)
        foreground = Foreground(run, progress, as_json)
        edit = None if isinstance(command, Cancel) else unread_edit(run)
        for note in filter(None, [*(f"changed {each}" for each in changes), edit]):
            progress.remind(note)
        unsent = sent and _sent_unless_it_calls(run, sent)
        if unsent is None and passes_pauses and run.takes_resume:
            unsent = _sent_unless_it_calls(run, Submission(Resume(), new_sender(sender.by)))
        is_idle = unsent is None and run.stepper.rest is not None
        if is_idle and not (command is None and awaits_answer(run)):
            if command is None and run.has_ended and not changes:
                progress.notices.append("it had ended already, so nothing was run")
            return foreground.sum_up()
        machine: Any = run.stepper.machine
        raised = command.limits if isinstance(command, Extend) else {}
        opening = opening_facts(evolve(machine, **raised), run.recipe)
        _announce(stored, [("folder", stored.folder), *opening])
        if not (yes or stored.trusted):
            require_trust()
        run.prepare(trust=True)
        if unsent is not None:
            _send(run, unsent)
        if not detach:
            return foreground.drive(max_repeats)
        run.hand_on()
    flags = ["--yes", f"--max-repeats={max_repeats}", *([f"--notify={notify}"] if notify else [])]
    return _detach(stored, as_json, flags)


def _sent_unless_it_calls(run: RecipeRun, command: Submission) -> Submission | None:
    """Returns a command that must wait until the run's own commands are trusted, and can run."""
    if run.sets_off_calls(command):
        return command
    _send(run, command)
    return None


def _send(run: RecipeRun, command: Submission) -> None:
    asyncio.run(run.stop_orphans())
    run.send(command)


def _detach(stored: StoredRun, as_json: bool, flags: Sequence[str] = ()) -> ExitCode:
    resume_detached(stored, flags)
    output = stored.store.output_of(stored.log)
    tell(facts([("output", output), ("next", f"loopchart show {stored.name} --follow")]))
    run_id = stored.header.run
    print_json({"status": "detached", "run_id": run_id}) if as_json else click.echo(run_id)
    return ExitCode.SUCCESS


def _sum_up_sent(stored: StoredRun, step: int, as_json: bool) -> ExitCode:
    if as_json:
        print_json({"status": "sent", "step": step})
    else:
        rows = [("step", step), ("next", f"loopchart show {stored.name} --follow")]
        click.echo(styled("sent", fg="green", bold=True) + "\n" + facts(rows))
    return ExitCode.SUCCESS


def _announce(stored: StoredRun, opening: list[Fact]) -> None:
    """A person who is asked to trust commands must see every one of them, whole."""
    rows = [(label, spelt_out(value)) for label, value in opening]
    rows = [(label, _abridged(text)) for label, text in rows] if stored.trusted else rows
    rows = [(label, fitted(text) if label in _PROSE else text) for label, text in rows]
    title = f"{stored.header.machine} run {stored.header.run}"
    tell(styled(title, bold=True) + "\n" + facts(rows) + "\n")


def _abridged(text: str) -> str:
    lines = text.split("\n")
    if len(lines) <= _OPENING_LINES + 1:
        return text
    shown = [one_line(line, _OPENING_WIDTH) for line in lines[:_OPENING_LINES]]
    return "\n".join([*shown, f"and {len(lines) - _OPENING_LINES:,} more lines"])
