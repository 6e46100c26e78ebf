"""A held run at this terminal: its signals, its questions, its summary and its exit code."""

from contextlib import suppress

import click

from loopchart.actors.agent import AgentFailed
from loopchart.audit import WriteFailed
from loopchart.cli.background_output import BackgroundOutput, dropped_lines
from loopchart.cli.exit_codes import ExitCode, exit_code_of_rest
from loopchart.cli.gates import Gates
from loopchart.cli.progress import ProgressDisplay
from loopchart.cli.signals import Signalled, run_until_signalled
from loopchart.cli.summary import summary
from loopchart.cli.terminal import (
    complain,
    plain_json,
    print_json,
    tell,
)
from loopchart.engine import Rest, StateKind
from loopchart.engine.errors import RepeatLimit, RunInterrupted
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.machines.graph import Graph
from loopchart.machines.turns.rules import INTERRUPTED
from loopchart.runs.recipe_run import RecipeRun

_NOTIFY_SECONDS = 1


class Foreground:
    def __init__(self, run: RecipeRun, progress: ProgressDisplay, as_json: bool) -> None:
        self._run, self._progress, self._as_json = run, progress, as_json
        run.notifier.on_failure = progress.notices.append

    def drive(self, max_repeats: int = DEFAULT_MAX_REPEATS) -> ExitCode:
        with BackgroundOutput() as output:
            try:
                run_until_signalled(self._drive(max_repeats, output))
            except Signalled as stopped:
                output.hurry()
                if self._run.stepper.rest is None:  # otherwise it was only asking a person
                    self._sum_up_interruption(str(stopped))
                    return stopped.exit_code
            except (RunInterrupted, WriteFailed) as error:
                cause = error.__cause__ if isinstance(error.__cause__, AgentFailed) else error
                flags = f" --max-repeats {max_repeats + 3}" * isinstance(error, RepeatLimit)
                self._run.give_up(cause)
                output.catch_up()
                return self._sum_up_interruption(str(cause), flags)
            if unwritten := output.catch_up():
                self._progress.notices.append(f"up to {dropped_lines(unwritten)}")
            return self.sum_up()

    def sum_up(self) -> ExitCode:
        rest, name = self._run.stepper.rest, self._run.stored.name
        assert rest is not None
        if rest.cause == INTERRUPTED:
            return self._sum_up_interruption(rest.reason or "")
        text, more = self._summary(rest)
        try:
            if self._as_json:
                tell(text)
                print_json(plain_json(self._run.stepper.result) | more)
            else:
                click.echo(text)
        except OSError as error:
            complain(
                f"the run ended {rest.status}, but standard output cannot be written: "
                f"{error.strerror}. See `loopchart show {name}`"
            )
            return ExitCode.SIGPIPE
        return exit_code_of_rest(rest)

    def _sum_up_interruption(self, why: str, flags: str = "") -> ExitCode:
        if self._as_json:
            with suppress(OSError):  # its reader may have had the same signal
                print_json({"status": "interrupted", "error": why})
        stored = self._run.stored
        resume = "" if stored.lost_worktree else f"loopchart resume {stored.name}{flags}"
        tell(self._summary(Rest("interrupted", StateKind.PAUSE, why), resume)[0])
        return ExitCode.INTERRUPTED

    def _summary(self, rest: Rest, next_command: str = "") -> tuple[str, dict[str, object]]:
        self._run.notifier.linger(_NOTIFY_SECONDS)
        return summary(self._run, rest, self._progress.notices, next_command)

    async def _drive(self, max_repeats: int, output: BackgroundOutput) -> None:
        run = self._run
        with self._progress.live(output):
            await run.stop_orphans()
            if isinstance(run.stepper.machine, Graph):
                async with run.taking_commands():
                    await Gates(run, self._progress).attend(lambda: run.drive(max_repeats))
            else:
                await run.drive(max_repeats)
