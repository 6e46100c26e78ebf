"""`loopchart merge`"""

import click

from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.files import (
    change_lines,
    confirm,
    dont_ask_option,
    first_of,
    line_counts,
    path_line,
    reason_fact,
)
from loopchart.cli.options import json_option
from loopchart.cli.terminal import Fact, excerpt, facts, one_line, print_json, say
from loopchart.engine import StateKind
from loopchart.runs.branches import BranchMerge, BranchMerges, merge_of
from loopchart.runs.workspace import RunWorkspace

_SPARED = "your uncommitted work, which the run had discarded"
_HEADINGS = {
    "merged": "merged",
    "conflict": "not merged: there are conflicts, and nothing was changed",
    "check_failed": "not merged: the merged files fail the check, and nothing was changed",
}


@click.command()
@click.argument("run")
@dont_ask_option
@json_option
def merge(run: str, yes: bool, as_json: bool) -> ExitCode:
    """Merge a run's worktree into your files, and remove it.

    Nothing changes if there is a conflict, or if the merged files fail the run's check. Your own
    staged and uncommitted edits stay as they are. A backlog's achieved tickets are merged one by
    one, each checked with those before it, and the exit code is 0 only if none is left out.
    """
    workspace = RunWorkspace(run, trust=yes)
    merging = merge_of(workspace)
    confirm("Merging", merging.preview, yes)
    if isinstance(merging, BranchMerges):
        return _merge_each(merging, workspace, as_json)
    result = merging.apply()
    merged = result.status == "merged"
    rows: list[Fact] = [reason_fact("conflicts", result.conflicts)]
    if merged:
        rows += [
            ("changed", change_lines(result.changes)),
            reason_fact("kept", dict.fromkeys(result.spared, _SPARED)),
            reason_fact("left out", result.left_out),
            ("check", "none: the run has no check" if result.report is None else "passed"),
            ("note", _unfinished(workspace)),
            ("commit", f"none: {result.uncommitted}" if result.uncommitted else result.commit),
            ("branch", result.branch and f"{result.branch} stays, with the agent's commits"),
            ("to undo", f"loopchart rewind {workspace.stored.name} --undo" * bool(result.changes)),
        ]
    else:
        again = f"loopchart merge {workspace.stored.name}"
        rows += [
            ("check", result.report and excerpt(result.report)),
            ("worktree", workspace.stored.folder),
            ("next", f"put it right there or in your own files, then {again}"),
        ]
    if as_json:
        print_json(result)
    else:
        say(_HEADINGS[result.status], fg="green" if merged else "red", bold=True)
        click.echo(facts(rows))
    return ExitCode.SUCCESS if merged else ExitCode.FAILED


def _unfinished(run: RunWorkspace) -> str | None:
    """A check that passed before the work began passes half of the work too."""
    if (rest := run.status).kind is StateKind.SUCCESS:
        return None
    return f"the run had not succeeded ({rest.word}), so this work may be unfinished"


def _merge_each(branches: BranchMerges, run: RunWorkspace, as_json: bool) -> ExitCode:
    outcomes = []
    for outcome in branches.apply():
        outcomes.append(outcome)
        if not as_json:
            click.echo(facts([_line(outcome)]))
    left_out = sum(outcome.left_out is not None for outcome in outcomes)
    if as_json:
        print_json({"status": "left_out" if left_out else "merged", "branches": outcomes})
    else:
        tally = f"{len(outcomes) - left_out:,} merged, {left_out:,} left out"
        say(tally, fg="red" if left_out else "green", bold=True)
        if any(each.left_out and each.result for each in outcomes):
            advice = "mend it in its worktree, or `git merge` its branch yourself"
            click.echo(facts([("next", f"{advice}\nloopchart merge {run.stored.name}")]))
        has_own = any(each.node is None and each.left_out is None for each in outcomes)
        if has_own and (note := _unfinished(run)):
            click.echo(facts([("note", note)]))
    return ExitCode.FAILED if left_out else ExitCode.SUCCESS


def _line(outcome: BranchMerge) -> Fact:
    name, result = f"{outcome.node or 'the run'}  {one_line(outcome.title, 50)}", outcome.result
    if outcome.left_out is not None:
        failed = result.report if result else None
        lines = [
            name,
            excerpt(outcome.left_out, 3),
            failed and excerpt(failed),
            outcome.worktree and f"{outcome.branch}, in {outcome.worktree}",
        ]
        return "left out", "\n".join(filter(None, lines))
    if result is None:
        return "merged", f"{name}  (earlier)"
    commit = (
        f"uncommitted: {result.uncommitted}" if result.uncommitted else (result.commit or "")[:10]
    )
    line = "  ".join(filter(None, (name, line_counts(result.changes), commit)))
    kept = [f"kept {path_line(path)}: {_SPARED}" for path in result.spared]
    left_out = [f"left out {path_line(path)}: {why}" for path, why in result.left_out.items()]
    return "merged", first_of([line, *kept, *left_out])
