"""Adds to a run's turns and nodes what only the page has room for: words, results and findings."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from attrs import define, field

from loopchart.audit.format import CallRecord, Record
from loopchart.audit.tags import plain
from loopchart.diagrams.report.fields import one_line, readable
from loopchart.diagrams.report.timeline import Timeline
from loopchart.diagrams.workflow import NODE_CHART
from loopchart.engine import SLEEP, NoteKind, Spend
from loopchart.engine.amounts import format_cost, format_spend
from loopchart.machines.judge.values import Trial
from loopchart.reporting.outcomes import PageOutcome, read_outcome, trial_of
from loopchart.runs.turns import RecordedTurn, explanation_of, prompt_sent, tone_of


@define
class _TurnWords:
    """Its texts are indexes into the page's."""

    call: int | None
    prompt: int | None
    output: int | None = None
    said: str = ""
    outcomes: list[PageOutcome] = field(factory=list)


@define
class NodeWork:
    """What one node has done or, outside a graph, the run."""

    turns: list[int] = field(factory=list)
    spent: Spend = field(factory=Spend)
    said: str = ""
    judgement: PageOutcome | None = None


class WorkReader:
    """Give it each record, after the timeline and with the turn that the record belongs to.

    Args:
        criteria: Gives the wording of a node's acceptance criteria, by their ids.
    """

    def __init__(
        self, timeline: Timeline, criteria: Callable[[str | None], Mapping[str, str]]
    ) -> None:
        self._timeline, self._criteria = timeline, criteria
        self._calls: dict[int | None, CallRecord] = {}
        self._words: dict[int, _TurnWords] = defaultdict(lambda: _TurnWords(None, None))
        declared = timeline.workflow.nodes if timeline.workflow else ()
        self.nodes: dict[str | None, NodeWork] = {None: NodeWork()}
        self.nodes |= {node.id: NodeWork() for node in declared}

    def read(self, record: Record, turn: RecordedTurn | None) -> None:
        if record.note is None:
            self._note_nodes()
        node, call = self._node_of(record.part), self._calls.get(record.call)
        self.nodes[node].spent = self.nodes[node].spent.joined(self._timeline.last_spend)
        if turn is not None:
            self._read_turn(record, turn, call, self.nodes[node])
        if call is not None and record.note in (None, NoteKind.INTERRUPTED):
            self._read_outcome(record, call, node, turn)
        if record.note is None:
            for number in (record.call, *record.withdrawn):
                self._calls.pop(number, None)
            self._calls |= {each.id: each for each in record.calls if each.actor != SLEEP}

    def page_turn(self, turn: RecordedTurn, is_live: bool) -> dict[str, Any]:
        words = self._words[turn.number]
        is_at_work = is_live and not turn.is_over
        verdict = turn.verdict or ("under way" if is_live else "cut short")
        return {
            "number": turn.number,
            "node": turn.node,
            "verdict": one_line(verdict),
            "tone": "working" if is_at_work else tone_of(verdict),
            "brief": words.said,
            "cost": format_cost(turn.spent) if turn.spent.cost_usd else None,
            "cost_usd": turn.spent.cost_usd,
            "spend": format_spend(turn.spent).replace("unknown", "cost unknown"),
            "started_ms": turn.started_ms,
            "took_ms": turn.ended_ms and turn.ended_ms - turn.started_ms,
            "first_step": turn.first_step,
            "changes": [(readable(path), *rest) for path, *rest in turn.changes],
            "changed": turn.changed,
            "left_out": [(readable(path), why) for path, why in turn.left_out.items()],
            "prompt": words.prompt,
            "output": words.output,
            "outcomes": words.outcomes,
        }

    def _note_nodes(self) -> None:
        """The items of a fan-out are nodes that the header does not list."""
        charts = self._timeline.trace.charts
        for move, chart, _ in self._timeline.steps[-1].moves if self._timeline.workflow else ():
            if move.part not in self.nodes and charts[chart].outline.name == NODE_CHART:
                self.nodes[move.part] = NodeWork()

    def _node_of(self, part: str | None) -> str | None:
        owners = part, part and part.rpartition("/")[0]
        return next((each for each in owners if each in self.nodes), None)

    def _read_turn(
        self, record: Record, turn: RecordedTurn, call: CallRecord | None, work: NodeWork
    ) -> None:
        index = self._timeline.text
        if record.n == turn.first_step:
            prompt = call and _prompt_in(plain(call.args))
            self._words[turn.number] = _TurnWords(record.call, index(prompt) if prompt else None)
            work.turns.append(turn.number)
        elif (sent := prompt_sent(record)) and record.call == self._words[turn.number].call:
            self._words[turn.number].prompt = index(sent)
        elif record.n == turn.end_step and turn.output.strip():
            words = self._words[turn.number]
            words.output = index(turn.output.rstrip())
            words.said = one_line(turn.output.rstrip().rpartition("\n")[2])

    def _read_outcome(
        self, record: Record, call: CallRecord, node: str | None, turn: RecordedTurn | None
    ) -> None:
        work, index = self.nodes[node], self._timeline.text
        if (outcome := read_outcome(record, call, self._criteria(node), index)) is None:
            return
        said = one_line(explanation_of(plain(record.payload)) or "")
        work.said = said or work.said
        if outcome.is_judgement:
            work.judgement = outcome
        if turn is None or trial_of(call) == Trial.BASELINE:
            return
        words = self._words[turn.number]
        if record.call == words.call and outcome.tone in ("success", "ended"):
            # The agent's own answer, which its output holds already if that was stored.
            words.output = outcome.text if words.output is None else words.output
            words.said = words.said or said
        else:
            words.outcomes.append(outcome)


def _prompt_in(args: Any) -> str | None:
    first = args[0] if isinstance(args, list) and len(args) in (1, 2) else None
    prompt = first.get("prompt") if isinstance(first, dict) else first
    return prompt if isinstance(prompt, str) else None
