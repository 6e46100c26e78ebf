"""The closing summary of a run that this process has driven."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from loopchart.actors.agent_session import overspent
from loopchart.actors.judge.case import Case
from loopchart.actors.process.output import cap
from loopchart.actors.recipe import Recipe
from loopchart.actors.secrets import Secrets
from loopchart.actors.workspace.git import WorkspaceError
from loopchart.cli.files import file_facts, first_of, known_files
from loopchart.cli.node_table import closing_table
from loopchart.cli.terminal import COLOURS, Fact, excerpt, facts, one_line, styled
from loopchart.cli.ticket_table import ticket_facts, ticket_table
from loopchart.cli.waiting import choice_facts, gate_facts
from loopchart.engine import Rest, Spend, StateKind
from loopchart.engine.amounts import format_cost, format_dollars, format_duration, format_tokens
from loopchart.engine.execution import Execution
from loopchart.machines.auto import AutoLoop
from loopchart.machines.graph import Graph
from loopchart.machines.validator import ValidatorLoop
from loopchart.runs.backlog import ticket_rows
from loopchart.runs.commands import undelivered
from loopchart.runs.evidence import Grounds, grounds, how_verified
from loopchart.runs.recipe_run import RecipeRun
from loopchart.runs.verifying import in_review

_LINES_OF_A_CHECK, _LINES_OF_EVIDENCE = 4, 100
_REVIEWS_SHOWN, _DIFF_CHARS = 10, 8000


def summary(
    held: RecipeRun, rest: Rest, notices: Iterable[str], next_command: str = ""
) -> tuple[str, dict[str, object]]:
    """Its text, and what `--json` adds to the result."""
    stored, run = held.stored, held.execution
    spent, table = run.root.context.spent, ""
    more: dict[str, object] = {}
    if tickets := ticket_rows(stored, run, is_live=False):
        table, more["tickets"] = f"{ticket_table(tickets)}\n\n", tickets
        work = [*ticket_facts(tickets), *_review_facts(held)]
    else:
        if files := known_files(stored):
            more |= {"changes": files.changes, "discarded": files.discarded}
        work = [
            *_verdict_facts(run, held.recipe),
            *evidence_facts(grounds(run, held.recipe)),
            *_review_facts(held),
            *gate_facts(stored, run),
            *file_facts(stored, files),
        ]
    choices = dict(choice_facts(stored, run, is_live=False))
    rows: list[Fact] = [
        ("why", rest.reason and excerpt(rest.reason)),
        *work,
        ("tokens", format_tokens(spent) if spent.tokens else "none reported"),
        ("cost", format_cost(spent)),
        ("overspent", _over_shares(overspent(run.memos))),
        ("time", format_duration(run.elapsed_ms)),
        *(("note", notice) for notice in notices),
        *(("note", f"not delivered: {one_line(text)}") for _, text in undelivered(run)),
        ("log", stored.log),
        ("last hash", held.stepper.last_hash),
        ("price", choices["price"]),
        ("next", next_command or choices["next"] or f"loopchart show {stored.name}"),
    ]
    return f"\n{styled(rest.word, fg=COLOURS[rest.kind], bold=True)}\n{table}{facts(rows)}", more


def evidence_facts(found: Iterable[Grounds]) -> Iterator[Fact]:
    for node, shown, test_edits in found:
        for label, lines in (("evidence", shown), ("test edits", test_edits)):
            named = [f"{node}: {each}" if node else each for each in lines]
            yield label, first_of(named, _LINES_OF_EVIDENCE)


def _verdict_facts(run: Execution[Any], recipe: Recipe) -> Iterator[Fact]:
    ctx: Any = run.root.context
    if isinstance(run.machine, Graph):
        yield "nodes", closing_table(run)
        return
    yield "verified", how_verified(run, recipe)
    if isinstance(run.machine, ValidatorLoop):
        findings = ctx.verdict.findings if ctx.verdict else ()
        lines = (f"{f.criterion_id} {f.status}: {one_line(f.reasoning)}" for f in findings)
        yield "findings", "\n".join(lines)
        attempts = ctx.attempts[-1].attempt_number if ctx.attempts else 0
        yield "attempts", f"{attempts} of {ctx.config.validator_retry_max}"
        return
    if run.root.state.kind is not StateKind.SUCCESS:
        yield "last check", excerpt(ctx.report or _last_check(ctx) or "", _LINES_OF_A_CHECK)
    yield "iterations", f"{ctx.iterations} of {ctx.config.max_iterations}"


def _last_check(ctx: Any) -> str | None:
    """For a loop whose judge has made no report: how the check ended, or why it has not run."""
    if isinstance(ctx.config, AutoLoop):
        return ctx.result.get("check") if isinstance(ctx.result, dict) else None
    if ctx.verdict is not None:
        return str(ctx.verdict.reason)
    if ctx.check_owed or ctx.error_code or not ctx.iterations:
        return None
    return "none: it runs when the agent declares done, which it has not"


def _review_facts(held: RecipeRun) -> Iterator[Fact]:
    """The edits to tests that wait for a person."""
    for work in in_review(held.execution, held.recipe, held.folder)[:_REVIEWS_SHOWN]:
        with suppress(OSError, WorkspaceError):  # its snapshots may have been freed
            if case := Case.stored(work.folder, work.node, held.execution.memos.get):
                diff = case.work.diff(case.progress.snapshot, case.progress.test_edits)
                heading = "" if work.node is None else f"{work.node}:\n"
                yield "to review", heading + cap(Secrets().mask(diff), _DIFF_CHARS).rstrip()


def _over_shares(over: Spend) -> str | None:
    amounts = [format_dollars(over.cost_usd)] * (over.cost_usd > 0)
    amounts += [f"{over.tokens:,} tokens"] * (over.tokens > 0)
    return f"{' and '.join(amounts)} more than the agents were told was left" if amounts else None
