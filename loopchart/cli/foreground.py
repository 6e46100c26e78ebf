"""An open run at this terminal: its signals, its questions, its summary and its exit code."""

from contextlib import suppress

import click

from loopchart.actors.agent import AgentFailed
from loopchart.actors.agent_session import overspent
from loopchart.audit import WriteFailed
from loopchart.cli.background_output import BackgroundOutput, dropped_lines
from loopchart.cli.exit_codes import ExitCode, exit_code_of_rest
from loopchart.cli.files import FileSummary, worktree_facts
from loopchart.cli.gates import Gates
from loopchart.cli.presenters.backlog import ticket_facts, ticket_table
from loopchart.cli.progress import ProgressDisplay
from loopchart.cli.signals import Signalled, run_until_signalled
from loopchart.cli.terminal import (
    COLOURS,
    Fact,
    complain,
    excerpt,
    facts,
    one_line,
    plain_json,
    print_json,
    styled,
    tell,
)
from loopchart.cli.waiting import choice_facts, gate_facts
from loopchart.engine import Rest, Spend, StateKind
from loopchart.engine.amounts import format_cost, format_dollars, format_duration, format_tokens
from loopchart.engine.errors import RepeatLimit, RunInterrupted
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.machines.graph import Graph
from loopchart.machines.turns.rules import INTERRUPTED
from loopchart.runs.backlog import ticket_rows
from loopchart.runs.commands import undelivered
from loopchart.runs.open_run import OpenRun
from loopchart.runs.sending import Submission

_NOTIFY_SECONDS = 1


class Foreground:
    def __init__(self, run: OpenRun, progress: ProgressDisplay, as_json: bool) -> None:
        self._run, self._progress, self._as_json = run, progress, as_json
        run.notifier.on_failure = progress.notices.append

    def drive(
        self, command: Submission | None = None, max_repeats: int = DEFAULT_MAX_REPEATS
    ) -> ExitCode:
        with BackgroundOutput() as output:
            try:
                run_until_signalled(self._drive(command, max_repeats, output))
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
        summary, more = self._summary(rest)
        try:
            if self._as_json:
                tell(summary)
                print_json(plain_json(self._run.stepper.result) | more)
            else:
                click.echo(summary)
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
        resume = f"loopchart resume {self._run.stored.name}{flags}"
        tell(self._summary(Rest("interrupted", StateKind.PAUSE, why), resume)[0])
        return ExitCode.INTERRUPTED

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

    def _summary(self, rest: Rest, next_command: str = "") -> tuple[str, dict[str, object]]:
        """Its text, and what `--json` adds to the result."""
        self._run.notifier.linger(_NOTIFY_SECONDS)
        stored, run = self._run.stored, self._run.execution
        spent, tickets = run.root.context.spent, ticket_rows(stored, run)
        files = FileSummary() if tickets else FileSummary.of(stored)
        choices = dict(choice_facts(stored, run))
        rows: list[Fact] = [
            ("why", rest.reason and excerpt(rest.reason)),
            *ticket_facts(tickets),
            *self._progress.presenter.closing_facts(run, self._run.folder),
            *gate_facts(stored, run),
            *files.facts(),
            *([] if tickets else worktree_facts(stored)),
            ("tokens", format_tokens(spent) if spent.tokens else "none reported"),
            ("cost", format_cost(spent)),
            ("overspent", _over_shares(overspent(run.memos))),
            ("time", format_duration(run.elapsed_ms)),
            *(("note", notice) for notice in self._progress.notices),
            *(("note", f"not delivered: {one_line(text)}") for _, text in undelivered(run)),
            ("log", stored.log),
            ("last hash", self._run.stepper.last_hash),
            ("price", choices["price"]),
            ("next", next_command or choices["next"] or f"loopchart show {stored.name}"),
        ]
        heading = styled(rest.word, fg=COLOURS[rest.kind], bold=True)
        table = f"{ticket_table(tickets)}\n\n" if tickets else ""
        more: dict[str, object] = {"tickets": tickets} if tickets else files.as_json()
        return f"\n{heading}\n{table}{facts(rows)}", more


def _over_shares(over: Spend) -> str | None:
    amounts = [format_dollars(over.cost_usd)] * (over.cost_usd > 0)
    amounts += [f"{over.tokens:,} tokens"] * (over.tokens > 0)
    return f"{' and '.join(amounts)} more than the agents were told was left" if amounts else None
