"""What the page says of a run that only a replay can tell: its evidence, questions and choices."""

from typing import Any

from attrs import field, frozen

from loopchart.actors.recipe import Recipe
from loopchart.engine.errors import LoopchartError
from loopchart.engine.execution import Execution
from loopchart.history import replay
from loopchart.machines.graph.state import GraphContext
from loopchart.runs.backlog import TicketRow, ticket_rows
from loopchart.runs.choices import Choice, choices
from loopchart.runs.evidence import Grounds, grounds, how_verified
from loopchart.runs.gates import GateQuestion, nodes_under_review, outcome_of, question_of
from loopchart.runs.stored_run import StoredRun


@frozen
class Standing:
    """It is empty for a run that cannot be replayed here. Only one from Python needs no reason."""

    run: Execution[Any] | None = None
    verified: str | None = None
    evidence: list[Grounds] = field(factory=list)
    questions: list[GateQuestion] = field(factory=list)
    choices: list[Choice] = field(factory=list)
    node_outcomes: dict[str, str] = field(factory=dict)
    tickets: list[TicketRow] = field(factory=list)
    under_review: dict[str, set[str]] = field(factory=dict)
    why_empty: str | None = None


def read_standing(stored: StoredRun, recipe: Recipe | None, step: int) -> Standing:
    try:
        run = replay(stored.log, until=step)._execution
    except LoopchartError as error:
        return Standing(why_empty=str(error) if recipe else None)
    evidence = [each for each in grounds(run, recipe or Recipe()) if each.shown or each.test_edits]
    offered = choices(run, stored) if recipe else []
    if not isinstance(ctx := run.root.context, GraphContext):
        return Standing(run, how_verified(run, recipe) if recipe else None, evidence, [], offered)
    questions = [question_of(ctx.nodes[number]) for number in ctx.blocked]
    outcomes = {node.config.id: outcome_of(node) for node in ctx.nodes}
    tickets = ticket_rows(stored, run) if recipe else []
    in_table = {each.node for each in tickets}
    evidence = [each for each in evidence if each.node not in in_table or each.test_edits]
    covered = {each.node: nodes_under_review(ctx.node(each.node)) for each in questions}
    return Standing(run, None, evidence, questions, offered, outcomes, tickets, covered)
