"""The first page's answers: did it work, how do we know, what do I do now, and at what cost."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from loopchart.actors.recipe import Recipe
from loopchart.diagrams.report.fields import one_line, readable
from loopchart.diagrams.report.timeline import Timeline
from loopchart.engine import Rest, StateKind
from loopchart.engine.amounts import format_cost
from loopchart.engine.execution import Execution
from loopchart.machines.graph.state import GraphContext
from loopchart.machines.judge.wording import strength
from loopchart.machines.turns.rules import QUESTION, STALLED
from loopchart.reporting.outcomes import PageOutcome
from loopchart.reporting.work import WorkReader
from loopchart.runs.backlog import TicketRow
from loopchart.runs.choices import Choice, ChoiceKind
from loopchart.runs.evidence import grounds
from loopchart.runs.gates import as_text, nodes_under_review, outcome_of, question_of
from loopchart.runs.limits import limit_name, typed_amount
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.turns import RecordedTurn

_MOST_JUDGEMENTS = 3
_MOST_TURNS_AT_A_GATE = 10
_HEADLINES = {
    StateKind.SUCCESS: "It worked.",
    StateKind.FAILURE: "It did not work.",
    StateKind.PAUSE: "It waits for you.",
    StateKind.ACTIVE: "It is running.",
    StateKind.ENDED: "It has ended.",
}
_LABELS = {
    ChoiceKind.APPROVE: "Approve",
    ChoiceKind.SEND_BACK: "Send back",
    ChoiceKind.REJECT: "Reject",
    ChoiceKind.RETRY: "Retry",
    ChoiceKind.RESUME: "Carry on",
    ChoiceKind.RAISE_LIMIT: "Raise the limit",
    ChoiceKind.MERGE: "Merge",
    ChoiceKind.TELL: "Tell the agent",
    ChoiceKind.CANCEL: "Cancel the run",
}


def shown_kind(kind: StateKind, cause: str | None) -> StateKind:
    """A goal's chart counts a question or a stall as a failure, though it only waits."""
    return StateKind.PAUSE if cause in (QUESTION, STALLED) else kind


def headline(rest: Rest, verified: str | None, offered: list[Choice], asks: bool) -> str:
    if rest.cause == QUESTION:
        return "The agent has a question."
    if rest.cause == STALLED:
        return "It has stalled, and waits for you."
    if rest.status == "interrupted":
        return "It was interrupted."
    if rest.status in ("cancelled", "aborted"):
        return "It was cancelled."
    if rest.kind is StateKind.ACTIVE and asks:
        return "It is running, and part of it waits for you."
    if rest.kind is StateKind.SUCCESS and (verified or "").startswith("no"):
        return "The agent says that it worked."
    if any(choice.kind is ChoiceKind.RAISE_LIMIT for choice in offered):
        return "It reached a limit before it was done."
    return _HEADLINES[rest.kind]


def verified_sentence(verified: str | None) -> str | None:
    if verified is None:
        return None
    answer, _, why = verified.partition(": ")
    if answer == "no":
        return readable(f"Not verified{': ' * bool(why)}{why}.")
    return readable(f"Verified{':' * (not verified.startswith('by '))} {verified}.")


def page_choice(choice: Choice, name: str) -> dict[str, Any]:
    label = _LABELS[choice.kind]
    if choice.kind is ChoiceKind.APPROVE and choice.node is None:
        label += " the edits to tests"
    elif choice.kind is ChoiceKind.RETRY:
        label += f" {one_line(choice.node or '')}"
    return {
        "kind": choice.kind,
        "node": choice.node,
        "launch": choice.launch,
        "snapshot": choice.snapshot,
        "label": label,
        "command": readable(choice.command(name)),
        "limits": {limit_name(each): typed_amount(each, to) for each, to in choice.limits.items()},
    }


def page_questions(graph: GraphContext, turns: list[RecordedTurn]) -> Iterator[dict[str, Any]]:
    """Each has the latest of the turns whose changes it is about. None stands for the whole run."""
    changing = [turn for turn in turns if turn.changed]
    for node in graph.blocked.values():
        covered = nodes_under_review(node)
        about = [None] if covered is None else [t.number for t in changing if t.node in covered]
        yield {
            "node": node.config.id,
            "question": readable(question_of(node)),
            "answer": readable(as_text(node.attempt.result)),
            "turns": about[-_MOST_TURNS_AT_A_GATE:],
            "earlier": len(about[:-_MOST_TURNS_AT_A_GATE]),
        }


def page_evidence(run: Execution[Any], recipe: Recipe) -> list[dict[str, Any]]:
    """A ticket's own row has its evidence."""
    return [
        {"node": node, "shown": [*map(readable, shown)], "test_edits": [*map(readable, edits)]}
        for node, shown, edits in grounds(run, recipe)
        if edits or (shown and not recipe.is_backlog)
    ]


def judgements(work: WorkReader, timeline: Timeline) -> list[PageOutcome]:
    """The run's last or, in a graph, those that stand against a node, and a validator's."""
    if timeline.workflow is None:
        return list(filter(None, [work.nodes[None].judgement]))
    kinds, states = timeline.workflow.kinds, timeline.trace.states
    found = [
        replace(last, title=f"in {one_line(node)}: {last.title}")
        for node, each in work.nodes.items()
        if node is not None and (last := each.judgement) is not None
        if last.findings or kinds.get(states.get(node, "")) is not StateKind.SUCCESS
    ]
    return sorted(found, key=lambda each: each.tone == "success")[:_MOST_JUDGEMENTS]


def page_nodes(work: WorkReader, graph: GraphContext | None) -> list[dict[str, Any]]:
    outcomes = {node.config.id: outcome_of(node) for node in graph.nodes.values()} if graph else {}
    return [
        {
            "name": name,
            "note": one_line(outcomes.get(name) or each.said),
            "turns": len(each.turns),
            "last_turn": each.turns[-1] if each.turns else None,
            "cost": format_cost(each.spent) if each.spent.cost_usd else None,
        }
        for name, each in work.nodes.items()
        if name is not None
    ]


def page_tickets(tickets: list[TicketRow]) -> list[dict[str, Any]]:
    return [
        {
            "name": row.node,
            "id": one_line(row.id),
            "title": one_line(row.title),
            "ending": "merged" if row.merged else row.ending,
            "note": one_line(next(strength(row.evidence)) if row.evidence else row.reason or ""),
            "branch": row.branch,
            "lines": [row.lines_added, row.lines_removed],
            "cost": format_cost(row.spent) if row.spent.cost_usd else None,
        }
        for row in tickets
    ]


def settings(stored: StoredRun, recipe: Recipe | None) -> Iterator[tuple[str, str]]:
    jobs = (recipe, *recipe.jobs) if recipe else ()
    rows: dict[str, list[Any]] = {
        "Agent": [job.agent for job in jobs],
        "Validator": [job.validator for job in jobs],
        "Check": [job.check and job.check.command for job in jobs],
        "Limits at the start": [stored.header.meta.get("limits")],
    }
    for label, values in rows.items():
        if given := dict.fromkeys(str(each).strip() for each in values if each):
            yield label, readable("\n".join(given))
