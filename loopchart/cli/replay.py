"""`loopchart replay`"""

from pathlib import Path
from typing import Any

import click

from loopchart import history
from loopchart.audit import LogError
from loopchart.audit.restored_run import excerpts
from loopchart.catalog import MachineClasses
from loopchart.cli.commands import WholeNumber
from loopchart.cli.exit_codes import ExitCode, exit_code_of_error
from loopchart.cli.lookup import own_machines, own_types
from loopchart.cli.terminal import complain, facts, print_json, styled
from loopchart.engine.errors import ConfigError
from loopchart.engine.wording import counted
from loopchart.runs.store import RunStore

_VERDICTS = {
    ExitCode.SUCCESS: "same",
    ExitCode.UNFINISHED: "unfinished",
    ExitCode.REPLAY_DIFFERS: "differs",
    ExitCode.LOG_DAMAGED: "damaged",
    ExitCode.BAD_INPUT: "unreadable",
}
_MILDEST_FIRST = list(_VERDICTS)
_DIFFERENCES_SHOWN, _EXCERPT_LENGTH = 3, 64
_NO_RESULT = "is not in this log, so only states, calls, spend and ending were compared"


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option(
    "--until",
    type=WholeNumber(),
    metavar="STEP",
    help="Stop after this step, and print the state and context there.",
)
@click.option("--strict", is_flag=True, help="Fail on a reworded prompt or message too.")
@own_machines
@own_types
@click.option("--json", "as_json", is_flag=True, help="Print one object for each log.")
def replay(
    runs: tuple[str, ...],
    until: int | None,
    strict: bool,
    machines: MachineClasses,
    types: list[type],
    as_json: bool,
) -> ExitCode:
    """Check that today's charts take the steps that logs recorded.

    No agent is called. A folder stands for the .jsonl files in it. Exits 0 only if every log is
    sound, complete and the same but for wording, whatever its run's own ending.
    """
    codes = []
    for log in [log for run in runs for log in _logs(run)]:
        try:
            replayed = history.replay(
                log, machine=machines, types=types, until=until, strict=strict
            )
            found = _findings(replayed, with_context=until is not None)
        except LogError as error:
            code = exit_code_of_error(error) or ExitCode.BAD_INPUT
            complain(error)
            found = {"error": str(error)}
        else:
            unfinished = replayed.rest is None and until is None
            code = ExitCode.UNFINISHED if unfinished else ExitCode.SUCCESS
            if not as_json:
                _describe(log, replayed, code, with_context=until is not None)
        if as_json:
            print_json({"log": str(log), "verdict": _VERDICTS[code], **found})
        codes.append(code)
    if len(codes) > 1 and not as_json:
        counts = [
            f"{codes.count(code)} {word}" for code, word in _VERDICTS.items() if code in codes
        ]
        click.echo(f"{len(codes)} logs: {', '.join(counts)}")
    return max(codes, key=_MILDEST_FIRST.index)


def _logs(run: str) -> list[Path]:
    path = RunStore().find_log(run)
    found = sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]
    if not found:
        raise ConfigError(f"the folder {run} holds no .jsonl file")
    return found


def _findings(replayed: history.Replay[Any], with_context: bool) -> dict[str, Any]:
    names = ["run_id", "steps", "state", "finished", "result", "chart_changed", "torn", "last_hash"]
    names += ["differences", "difference_count", "migrated", "result_is_recorded"]
    names += ["context", "part_states"] if with_context else []
    return {name: getattr(replayed, name) for name in names}


def _describe(log: Path, replayed: history.Replay[Any], code: ExitCode, with_context: bool) -> None:
    rest = replayed.rest
    ending = f"stops in {replayed.state}" if rest is None else f"ends {rest.status}"
    verdict = styled(_VERDICTS[code], fg="yellow" if code else "green", bold=True)
    click.echo(verdict + styled(f"  {log}: {replayed.steps} steps replayed, {ending}"))
    rows: list[tuple[str, object]] = [("last hash", replayed.last_hash)]
    if replayed.difference_count:
        rows.append(("wording", _wording(replayed)))
    if rest is not None and not replayed.result_is_recorded:
        rows.append(("result", _NO_RESULT))
    if replayed.migrated:
        rows.append(("version", "an older one wrote steps that were followed, not decided again"))
    elif replayed.chart_changed:
        rows.append(("chart", "has changed since, and still takes these steps"))
    if replayed.torn:
        rows.append(("torn end", "the last line is incomplete; a resume sets it aside"))
    if with_context:
        from rich.pretty import pretty_repr

        rows += [("pending", repr(call)) for call in replayed.pending]
        rows.append(("context", pretty_repr(replayed.context, max_string=200, max_length=50)))
    click.echo(facts(rows))


def _wording(replayed: history.Replay[Any]) -> str:
    lines = [f"differs in {counted(replayed.difference_count, 'text')}; what was recorded stands"]
    for each in replayed.differences[:_DIFFERENCES_SHOWN]:
        recorded, today = excerpts(each.recorded or "", each.replayed or "", _EXCERPT_LENGTH)
        lines += [f"step {each.step}, {each.where}", f"  was {recorded!r}", f"  now {today!r}"]
    return "\n".join(lines)
