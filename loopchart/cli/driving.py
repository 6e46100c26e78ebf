"""Drives a run from the command line, new or stored: signals, progress, summary, exit code."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import click
from attrs import evolve, frozen

from loopchart.actors.agent import AgentFailed
from loopchart.actors.agent_session import overspent
from loopchart.actors.recipe import Recipe
from loopchart.actors.secrets import Secrets
from loopchart.audit import LogLocked, WriteFailed
from loopchart.catalog import machine_finder
from loopchart.cli.background_output import BackgroundOutput, dropped_lines
from loopchart.cli.exit_codes import ExitCode, exit_code_of_rest
from loopchart.cli.files import FileSummary, worktree_facts
from loopchart.cli.gates import Gates, awaits_answer, diffs_at_gates
from loopchart.cli.limit_options import limits_given, require_raised
from loopchart.cli.presenters.backlog import (
    BacklogPresenter,
    backlog_next,
    ticket_facts,
    ticket_table,
)
from loopchart.cli.presenters.base import Presenter
from loopchart.cli.presenters.checked import AutoPresenter, GoalPresenter
from loopchart.cli.presenters.graph import GraphPresenter
from loopchart.cli.presenters.validator import ValidatorPresenter
from loopchart.cli.progress import ProgressDisplay
from loopchart.cli.signals import Signalled, run_until_signalled
from loopchart.cli.terminal import (
    COLOURS,
    Fact,
    complain,
    excerpt,
    facts,
    fitted,
    one_line,
    plain_json,
    print_json,
    styled,
    tell,
)
from loopchart.engine import Cancel, Extend, Machine, Rest, Resume, Spend, StateKind
from loopchart.engine.amounts import format_cost, format_dollars, format_duration, format_tokens
from loopchart.engine.errors import ConfigError, RepeatLimit, RunInterrupted
from loopchart.engine.records import Sender
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.machines.graph import Graph
from loopchart.machines.turns.rules import INTERRUPTED
from loopchart.runs.api import Runs
from loopchart.runs.backlog import TicketRow, ticket_rows
from loopchart.runs.choices import first_choices, next_commands
from loopchart.runs.detaching import resume_detached
from loopchart.runs.mending import Mend, mend_run, unread_edit
from loopchart.runs.notifying import NOTIFY
from loopchart.runs.open_run import Needs, OpenRun
from loopchart.runs.prices import price_list
from loopchart.runs.sending import Submission, new_sender, send_or_take_up
from loopchart.runs.store import RunStore, current_folder
from loopchart.runs.stored_run import StoredRun

T = TypeVar("T")

_PRESENTERS: dict[str, type[Presenter]] = {
    "auto": AutoPresenter,
    "goal": GoalPresenter,
    "validator": ValidatorPresenter,
    "graph": GraphPresenter,
}
_OPENING_LINES, _OPENING_WIDTH = 4, 200
_NOTIFY_SECONDS = 1
_PROSE = ("limits", "worst case")
_ENDED_BEFORE = "it had ended already, so nothing was run"


def start_run(machine: Machine[Any], recipe: Recipe, options: dict[str, Any]) -> ExitCode:
    """`options` has those of `run_options`."""
    as_json = options["as_json"]
    if options["setup"] is not None:
        if not (options["worktree"] or recipe.node_worktrees):
            raise click.UsageError("--setup prepares a worktree, so it needs --worktree.")
        recipe = evolve(recipe, setup=options["setup"])
    folder, presenter = current_folder(), _presenter(machine.name, recipe)
    opening = presenter.opening_facts(machine)
    if options["dry_run"]:
        opening += presenter.dry_run_facts()
        print_json(dict(opening)) if as_json else click.echo(facts(opening))
        return ExitCode.SUCCESS
    progress, meta = ProgressDisplay(presenter), {"limits": dict(opening)["limits"]}
    if options["notify"] is not None:
        meta[NOTIFY] = Secrets().hide(options["notify"])
    with OpenRun.start(
        RunStore(),
        machine,
        recipe,
        folder,
        log=options["log"],
        worktree=options["worktree"],
        watcher=progress,
        listeners=[progress],
        meta=meta,
    ) as run:
        _announce(
            f"{machine.name} run {run.stepper.run_id}", [*worktree_facts(run.stored), *opening]
        )
        if not options["detach"]:
            return _Foreground(run, presenter, progress, run.stepper.run_id, as_json).drive()
        run.hand_on()
    return _detach(run.stored, as_json)


def continue_run(
    log: Path,
    command: object = None,
    *,
    limits: dict[str, Any] | None = None,
    as_json: bool,
    yes: bool,
    max_repeats: int = DEFAULT_MAX_REPEATS,
    sender: Sender | None = None,
    notify: str | None = None,
    detach: bool = False,
    mend: Mend | None = None,
    passes_pauses: bool = True,
) -> ExitCode:
    """Drive a stored run on, after sending it `command` or raising the `limits` flags given.

    A run that is live gets the command from its own process, and goes on there.
    """
    stored, sender = StoredRun.read(RunStore(), log), sender or new_sender()
    if command is not None and not stored.has_recipe and stored.indexed:
        by, comment = sender.by, sender.comment
        return _sum_up_sent(
            stored, Runs().send(stored.header.run, command, by=by, comment=comment), as_json
        )
    changes = _unless_live(partial(mend_run, stored, mend, sender), stored.name) if mend else []
    stored = StoredRun.read(stored.store, log) if changes else stored
    header, recipe = stored.header, stored.recipe()
    presenter = _presenter(header.machine, recipe)
    progress = ProgressDisplay(presenter)
    name = stored.name
    if raised := limits_given(machine_finder(None)(header.machine), limits or {}):
        command = Extend(raised)
    sent = None if command is None else Submission(command, sender)
    take_up = partial(OpenRun.take_up, stored, watcher=progress, listeners=[progress])
    held = _unless_live(take_up, name) if sent is None else send_or_take_up(stored, sent, take_up)
    if isinstance(held, int):
        return _sum_up_sent(stored, held, as_json)
    with held as run:
        if notify is not None:
            run.notifier.command = Secrets().hide(notify)
        foreground = _Foreground(run, presenter, progress, name, as_json)
        progress.notices.extend(f"changed {each}" for each in changes)
        edit = None if isinstance(command, Cancel) else unread_edit(run)
        progress.notices.extend(filter(None, [edit]))
        machine: Any = run.stepper.machine
        if sent is not None and run.step_of(sent) is not None:  # by an owner that has died since
            command, sent, raised = None, None, {}
        require_raised(machine, raised)
        if sent is not None and raised and run.takes_resume and run.needs(command) is Needs.SENDING:
            run.send(sent)  # and then it goes on, as if no limit had been given
            command, raised = None, {}
        if command is None and passes_pauses and run.takes_resume:
            command = Resume()
            sent = Submission(command, new_sender(sender.by))
        match run.needs(command):
            case Needs.NOTHING if not awaits_answer(run):
                if run.has_ended:
                    progress.notices.append(_ENDED_BEFORE)
                return foreground.sum_up()
            case Needs.SENDING:
                asyncio.run(run.stop_orphans())
                assert sent is not None
                run.send(sent)
                return foreground.sum_up()
        opening = presenter.opening_facts(evolve(machine, **raised) if raised else machine)
        trusted, notes = stored.trusted, [("note", each) for each in progress.notices]
        title = f"{header.machine} run {header.run}"
        _announce(title, [("folder", stored.folder), *opening, *notes], in_full=not trusted)
        if not (yes or trusted):
            require_trust()
        run.prepare(trust=True)
        if not detach:
            return foreground.drive(sent, max_repeats)
        if sent is not None:
            run.send(sent)
        run.hand_on()
    flags = ["--yes", f"--max-repeats={max_repeats}", *([f"--notify={notify}"] if notify else [])]
    return _detach(stored, as_json, flags)


def _presenter(machine: str, recipe: Recipe) -> Presenter:
    return BacklogPresenter(recipe) if recipe.is_backlog else _PRESENTERS[machine](recipe)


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


def _unless_live(take_up: Callable[[], T], name: str) -> T:
    try:
        return take_up()
    except LogLocked as error:
        raise LogLocked(
            f"the run is live: {error}. Stop that first, with Ctrl-C or `kill`, "
            f"or watch it with `loopchart show {name} --follow`"
        ) from None


def _announce(title: str, opening: list[Fact], in_full: bool = False) -> None:
    """A person who is asked to trust commands must see every one of them, whole."""
    # `inert` would drop an escape sequence, and with it any command hidden inside.
    rows = [(label, str(value).replace("\x1b", "\\x1b")) for label, value in opening]
    rows = rows if in_full else [(label, _abridged(text)) for label, text in rows]
    rows = [(label, fitted(text) if label in _PROSE else text) for label, text in rows]
    tell(styled(title, bold=True) + "\n" + facts(rows) + "\n")


def _over_shares(over: Spend) -> str | None:
    amounts = [format_dollars(over.cost_usd)] * (over.cost_usd > 0)
    amounts += [f"{over.tokens:,} tokens"] * (over.tokens > 0)
    return f"{' and '.join(amounts)} more than the agents were told was left" if amounts else None


def _abridged(text: str) -> str:
    lines = text.split("\n")
    if len(lines) <= _OPENING_LINES + 1:
        return text
    shown = [one_line(line, _OPENING_WIDTH) for line in lines[:_OPENING_LINES]]
    return "\n".join([*shown, f"and {len(lines) - _OPENING_LINES:,} more lines"])


def require_trust() -> None:
    why = "This log was not written by your loopchart on this machine"
    if not sys.stdin.isatty():
        raise ConfigError(f"{why}. To run the commands above, as you, pass --yes")
    if not click.confirm(f"{why}. Run the commands above, as you?", err=True):
        raise ConfigError("nothing was run")


@frozen
class _Foreground:
    """An open run at this terminal. `name` is what a person would type for it."""

    _run: OpenRun
    _presenter: Presenter
    _progress: ProgressDisplay
    _name: str
    _as_json: bool

    def __attrs_post_init__(self) -> None:
        self._run.notifier.on_failure = self._progress.notices.append

    def drive(
        self, command: Submission | None = None, max_repeats: int = DEFAULT_MAX_REPEATS
    ) -> ExitCode:
        with BackgroundOutput() as output:
            try:
                run_until_signalled(self._drive(command, max_repeats, output))
            except Signalled as stopped:
                output.hurry()
                if self._run.stepper.rest is None:  # otherwise it was only asking a person
                    self.sum_up_interruption(str(stopped))
                    return stopped.exit_code
            except (RunInterrupted, WriteFailed) as error:
                cause = error.__cause__ if isinstance(error.__cause__, AgentFailed) else error
                flags = f" --max-repeats {max_repeats + 3}" * isinstance(error, RepeatLimit)
                self._run.give_up(cause)
                output.catch_up()
                self.sum_up_interruption(str(cause), flags)
                return ExitCode.INTERRUPTED
            if unwritten := output.catch_up():
                self._progress.notices.append(f"up to {dropped_lines(unwritten)}")
            return self.sum_up()

    def sum_up(self) -> ExitCode:
        rest = self._run.stepper.rest
        assert rest is not None
        if rest.cause == INTERRUPTED:
            self.sum_up_interruption(rest.reason or "")
            return ExitCode.INTERRUPTED
        summary = self._summary(rest, self._next_command() or f"loopchart show {self._name}")
        try:
            if self._as_json:
                tell(summary)
                tickets = {"tickets": self._tickets} if self._tickets else {}
                print_json(plain_json(self._run.stepper.result) | self._files.as_json() | tickets)
            else:
                click.echo(summary)
        except OSError as error:
            complain(
                f"the run ended {rest.status}, but standard output cannot be written: "
                f"{error.strerror}. See `loopchart show {self._name}`"
            )
            return ExitCode.SIGPIPE
        return exit_code_of_rest(rest)

    def sum_up_interruption(self, why: str, flags: str = "") -> None:
        if self._as_json:
            with suppress(OSError):  # its reader may have had the same signal
                print_json({"status": "interrupted", "error": why})
        interrupted = Rest("interrupted", StateKind.PAUSE, why)
        tell(self._summary(interrupted, f"loopchart resume {self._name}{flags}"))

    def _next_command(self) -> str | None:
        if self._run.recipe.is_backlog:
            return backlog_next(self._run.stored, self._run.execution)
        return next_commands(self._run.execution, self._run.stored, self._name)

    @cached_property
    def _files(self) -> FileSummary:
        """Ask only once the run has stopped."""
        return FileSummary() if self._tickets else FileSummary.of(self._run.stored)

    @cached_property
    def _tickets(self) -> list[TicketRow]:
        return ticket_rows(self._run.stored, self._run.execution)

    async def _drive(
        self, command: Submission | None, max_repeats: int, output: BackgroundOutput
    ) -> None:
        run, unsent = self._run, [command]

        async def to_rest() -> None:
            await run.drive(unsent.pop() if unsent else None, max_repeats)

        with self._progress.live(output):
            await run.stop_orphans()
            if isinstance(run.stepper.machine, Graph):
                async with run.taking_commands():
                    await Gates(run, self._progress).attend(to_rest)
            else:
                await to_rest()

    def _summary(self, rest: Rest, next_command: str) -> str:
        self._run.notifier.linger(_NOTIFY_SECONDS)
        run = self._run.execution
        spent = run.root.context.spent
        rows: list[Fact] = [
            ("why", rest.reason and excerpt(rest.reason)),
            *ticket_facts(self._tickets),
            *self._presenter.closing_facts(run, self._run.folder),
            *diffs_at_gates(self._run),
            *self._files.facts(),
            *([] if self._tickets else worktree_facts(self._run.stored)),
            ("tokens", format_tokens(spent) if spent.tokens else "none reported"),
            ("cost", format_cost(spent)),
            ("overspent", _over_shares(overspent(run.memos))),
            ("time", format_duration(run.elapsed_ms)),
            *(("note", notice) for notice in self._progress.notices),
            ("log", self._run.stored.log),
            ("last hash", self._run.stepper.last_hash),
            ("price", price_list(run, first_choices(run, self._run.stored))),
            ("next", next_command),
        ]
        heading = styled(rest.word, fg=COLOURS[rest.kind], bold=True)
        table = f"{ticket_table(self._tickets)}\n\n" if self._tickets else ""
        return f"\n{heading}\n{table}" + facts(row for row in rows if row[1] is not None)
