"""Drives a run from the command line, new or stored: signals, progress, summary, exit code."""

import asyncio
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from loopchart.actors.process.orphans import stop_orphans
from loopchart.actors.seat import AgentFailed, spend_is_partial
from loopchart.amounts import format_cost, format_dollars, format_duration
from loopchart.audit import LogLocked, WriteFailed
from loopchart.audit.reader import LogReader
from loopchart.cli import store
from loopchart.cli.exit_codes import ExitCode, exit_code_of_rest
from loopchart.cli.launch import Fact, Launch, Stage, opening_facts
from loopchart.cli.limit_options import limits_given, require_raised
from loopchart.cli.progress import Progress
from loopchart.cli.signals import Signalled, run_until_signalled
from loopchart.cli.terminal import (
    COLOURS,
    complain,
    counted,
    excerpt,
    facts,
    fitted,
    one_line,
    print_json,
    styled,
    tell,
)
from loopchart.engine import Cancel, Extend, Machine, Rest, StateKind
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ConfigError, EventRefused, RepeatLimit, RunInterrupted
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.running import carry_on
from loopchart.sessions import new_run_id
from loopchart.stepper import Stepper

_OPENING_LINES, _OPENING_WIDTH = 4, 200
_PROSE = ("limits", "worst case")
_ENDED_BEFORE = "it had ended already, so nothing was run; files are compared as they are now"


def start_run(
    machine: Machine[Any], launch: Launch, log: Path | None, as_json: bool, dry_run: bool
) -> ExitCode:
    folder, run_id, opening = store.current_folder(), new_run_id(), opening_facts(launch, machine)
    if str(folder).encode(errors="replace").decode() != str(folder):
        raise ConfigError(f"a log cannot name the folder {folder}, whose path is not UTF-8")
    if dry_run:
        print_json(dict(opening)) if as_json else click.echo(facts(opening))
        return ExitCode.SUCCESS
    log = store.real_path(log or store.default_log(folder, run_id))
    progress = Progress(launch)
    stage = Stage(folder, log, progress)
    actors = launch.actors(machine, stage)
    store.runs_folder(folder, create=True)
    meta = {**launch.to_meta(folder), "limits": dict(opening)["limits"]}
    with Stepper(machine, log=log, listeners=[progress], meta=meta, run_id=run_id) as stepper:
        with LogReader(log) as written:
            store.register(
                folder, store.Entry(run_id, str(log), written.header.t, written.header.hash)
            )
        _announce(f"{machine.name} run {run_id}", opening)
        return _Drive(stepper, launch, stage, progress, run_id).to_rest(actors, as_json)


def continue_run(
    log: Path,
    command: object = None,
    *,
    limits: dict[str, Any] | None = None,
    as_json: bool,
    yes: bool,
    max_repeats: int = DEFAULT_MAX_REPEATS,
) -> ExitCode:
    """Drive a stored run on, after sending it `command` or raising the `limits` flags given."""
    with LogReader(log) as reader:
        header = reader.header
    shown, folder = Launch.from_header(header, refill=False)
    progress = Progress(shown)
    stage = Stage(folder, store.real_path(log), progress)
    known = any(Path(each.log) == stage.log for each in store.entries(None, header.run))
    name = header.run if known else shlex.quote(str(log))
    with _take_up(log, progress, name) as stepper:
        drive = _Drive(stepper, shown, stage, progress, name)
        if raised := limits_given(type(stepper.machine), limits or {}):
            require_raised(stepper.machine, raised)
            command = Extend(raised)
        run = progress.run
        if command is None and stepper.rest is not None:
            if not (run.awaits_resume or shown.asks_person(run)):
                if stepper.rest.kind is not StateKind.PAUSE:
                    progress.notices.append(_ENDED_BEFORE)
                return drive.sum_up(stepper.rest, as_json)
        elif isinstance(command, Cancel) and drive.cannot_end_cancelled:
            return drive.only_stop(as_json)
        elif command is not None:
            shown.refuse(stepper.machine, command)
            if not drive.sets_off_calls(command):
                return drive.only_send(command, as_json)
        machine = evolve(stepper.machine, **raised) if raised else stepper.machine  # type: ignore[misc]
        opening = [("folder", folder), *opening_facts(shown, machine)]
        trusted = store.was_written_here(header.run, header.hash)
        _announce(f"{header.machine} run {header.run}", opening, in_full=not trusted)
        if not (yes or trusted):
            _require_trust()
        if not folder.is_dir():
            raise ConfigError(f"the run's folder, {folder}, is gone")
        actors = Launch.from_header(header)[0].actors(machine, stage)
        return drive.to_rest(actors, as_json, command, max_repeats)


def _take_up(log: Path, progress: Progress, name: str) -> Stepper[Any]:
    try:
        return Stepper.open(log, listeners=[progress])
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


def _abridged(text: str) -> str:
    lines = text.split("\n")
    if len(lines) <= _OPENING_LINES + 1:
        return text
    shown = [one_line(line, _OPENING_WIDTH) for line in lines[:_OPENING_LINES]]
    return "\n".join([*shown, f"and {len(lines) - _OPENING_LINES:,} more lines"])


def _require_trust() -> None:
    why = "This log was not written by your loopchart on this machine"
    if not sys.stdin.isatty():
        raise ConfigError(f"{why}. To run the commands above, as you, pass --yes")
    if not click.confirm(f"{why}. Run the commands above, as you?", err=True):
        raise ConfigError("nothing was run")


@contextmanager
def _surviving_deletion(log: Path, progress: Progress) -> Iterator[None]:
    """A `--log` inside the workspace is within reach of an agent's `git clean`."""
    with log.open("rb") as original:
        try:
            yield
        finally:
            if not log.exists():
                log.parent.mkdir(parents=True, exist_ok=True)
                log.touch(0o600)
                with log.open("wb") as restored:
                    shutil.copyfileobj(original, restored)
                progress.notice(None, "the log was deleted during the run, and has been put back")


class _Drive:
    """`name` is what a person would type for this run."""

    def __init__(
        self, stepper: Stepper[Any], launch: Launch, stage: Stage, progress: Progress, name: str
    ) -> None:
        self._stepper = stepper
        self._launch = launch
        self._stage = stage
        self._progress = progress
        self._name = name

    def to_rest(
        self,
        actors: dict[str, Any],
        as_json: bool,
        command: object = None,
        max_repeats: int = DEFAULT_MAX_REPEATS,
    ) -> ExitCode:
        flags = ""
        try:
            with _surviving_deletion(self._stage.log, self._progress), self._progress:
                run_until_signalled(self._drive(actors, command, max_repeats))
        except Signalled as stopped:
            if self._stepper.rest is not None:  # it was only asking a person
                return self.sum_up(self._stepper.rest, as_json)
            why, code = str(stopped), stopped.exit_code
        except (RunInterrupted, WriteFailed) as error:
            cause = error.__cause__
            why, code = (
                str(cause if isinstance(cause, AgentFailed) else error),
                ExitCode.INTERRUPTED,
            )
            flags = f" --max-repeats {max_repeats + 3}" if isinstance(error, RepeatLimit) else ""
        else:
            assert self._stepper.rest is not None
            return self.sum_up(self._stepper.rest, as_json)
        self._sum_up_interruption(why, as_json, flags)
        return code

    @property
    def cannot_end_cancelled(self) -> bool:
        """Whether the run is under way in a chart that has no `cancel` transition here."""
        return (
            self._stepper.rest is None and "cancel" not in self._progress.run.root.state.transitions
        )

    def only_stop(self, as_json: bool) -> ExitCode:
        asyncio.run(self._stop_orphans())
        name = self._stepper.machine.name
        why = f"nothing of it is running; the {name} loop has no cancelled ending, so it can go on"
        self._sum_up_interruption(why, as_json)
        return ExitCode.CANCELLED

    def sets_off_calls(self, command: object) -> bool:
        """Tries the command on a replay, so that a refusal leaves everything as it was."""
        from loopchart.history import replay

        trial = replay(self._stage.log)._execution
        try:
            trial.advance(command, SYSTEM_CLOCK.now_ms())
        except EventRefused as refusal:
            if refusal.event in refusal.allowed or isinstance(command, Extend):
                raise
            rest = self._stepper.rest
            if rest is not None and rest.kind is not StateKind.PAUSE:
                raise EventRefused(f"the run has ended already, as {rest.status}") from None
            raise
        return bool(trial.pending)

    def only_send(self, command: object, as_json: bool) -> ExitCode:
        """For a command that runs nothing, and so needs no trust, no folder and no secrets."""
        asyncio.run(self._stop_orphans())
        self._stepper.send(command)
        assert self._stepper.rest is not None
        return self.sum_up(self._stepper.rest, as_json)

    def sum_up(self, rest: Rest, as_json: bool) -> ExitCode:
        next_command = self._launch.next_command(self._progress.run, self._name)
        summary = self._summary(rest, next_command or f"loopchart show {self._name}")
        try:
            if as_json:
                tell(summary)
                print_json(self._stepper.result)
            else:
                click.echo(summary)
        except OSError as error:
            complain(
                f"the run ended {rest.status}, but standard output cannot be written: "
                f"{error.strerror}. See `loopchart show {self._name}`"
            )
            return ExitCode.SIGPIPE
        return exit_code_of_rest(rest)

    def _sum_up_interruption(self, why: str, as_json: bool, flags: str = "") -> None:
        if as_json:
            with suppress(OSError):  # its reader may have had the same signal
                print_json({"status": "interrupted", "error": why})
        interrupted = Rest("interrupted", StateKind.PAUSE, why)
        tell(self._summary(interrupted, f"loopchart resume {self._name}{flags}"))

    async def _drive(self, actors: dict[str, Any], command: object, max_repeats: int) -> None:
        await self._stop_orphans()
        unsent = [command]

        async def to_rest() -> None:
            first = unsent.pop() if unsent else None
            await carry_on(self._stepper, first, max_repeats, None, actors)

        await self._launch.drive(self._stepper, self._progress, to_rest)

    async def _stop_orphans(self) -> None:
        run = self._progress.run
        if stopped := await stop_orphans(run.run_id, run.memos.get):
            processes = counted(stopped, "process", "processes")
            self._progress.notice(None, f"stopped {processes} left by the last driver")

    def _summary(self, rest: Rest, next_command: str) -> str:
        run = self._progress.run
        spent = run.root.context.spent
        tokens, cost = f"{spent.tokens:,}", format_cost(spent)
        if spend_is_partial(run.memos):
            tokens = f"at least {tokens}"
            cost = f"at least {format_dollars(spent.cost_usd)}" if spent.cost_usd else "unknown"
        rows: list[Fact] = [
            ("why", rest.reason and excerpt(rest.reason)),
            *self._launch.closing_facts(run, self._stage),
            ("tokens", tokens if spent.tokens else "none reported"),
            ("cost", cost),
            ("time", format_duration(run.elapsed_ms)),
            *(("note", notice) for notice in self._progress.notices),
            ("log", self._stage.log),
            ("last hash", self._stepper.last_hash),
            ("next", next_command),
        ]
        heading = styled(rest.status, fg=COLOURS[rest.kind], bold=True)
        return f"\n{heading}\n" + facts(row for row in rows if row[1] is not None)
