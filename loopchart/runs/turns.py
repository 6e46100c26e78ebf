"""Reads a log as turns. Everything that shows, compares or rewinds turns starts here."""

from typing import Any

import msgspec
from attrs import define, field

from loopchart.actors.workspace.changes import Change, ChangeKind
from loopchart.actors.workspace.turn_recorder import START_KEY, TURN_KEY, TurnMemo
from loopchart.audit import LogError
from loopchart.audit.format import Record
from loopchart.audit.tags import plain
from loopchart.engine import NoteKind, Spend
from loopchart.engine.records import MEMO_PROMPT

_VERDICTS = {
    "task_ended": "not declared done",
    "completed": "check passed",
    "checked": "check failed",
    "verdict": "check failed",
    "needs_continuation": "check failed",
    "attest": "attested",
    "reject": "rejected",
    "answer": "answered",
    "escalate": "escalated",
    "revise_needed": "asks for a revision",
    "need_approval": "asks for approval",
    "timed_out": "timed out",
    "question": "asks a question",
    "blocked": "asks a question",
    "respawned": "awaits validation",
    "dispatched": "awaits the check",
}
"""By the event that followed the turn. Any other event stands for itself."""
_GOOD = {"check passed", "attested", "answered"}
_BAD = {
    *("check failed", "rejected", "escalated", "asks for a revision", "timed out"),
    *("failed", "fault", "turn failed", "aborted"),
}
_FOR_A_PERSON = {"asks for approval", "asks a question", "needs review", "interrupted", "cut short"}
NO_VERDICTS = ("woke", "opened", "saved")
"""The outcomes of waits, and of keeping a node's worktree."""
_EXPLANATIONS = (
    "reason",
    "report",
    "summary",
    "feedback",
    "message",
    "error",
    "text",
    "result",
)


@define(kw_only=True)
class RecordedTurn:
    """One run of an agent, or of a workflow's command, and what the run made of it.

    Attributes:
        number: From 1, in the order of starting.
        root: The path of its repository or folder, from the run's own.
        before, after: Its snapshots. There is no `after` while it runs, or if it was killed.
        changes: The first thousand files that it changed. `changed` counts them all.
        left_out: Which of those the snapshot does not hold, and why.
        others: Folders that other nodes were editing meanwhile.
        output: What the agent or the command printed: its words and its actions.
        spent: Its spend, with that of judging it.
        verdict, explanation: The last outcome before its node's next turn.
        first_step, last_step: Its records in the log, up to that next turn.
        end_step: The record of `after`.
        rewinds: How many rewinds came before it.
        is_over: Whether no further verdict on it is under way.
    """

    number: int
    node: str | None
    root: str
    before: str
    after: str | None = None
    changes: tuple[Change, ...] = ()
    changed: int = 0
    left_out: dict[str, str] = field(factory=dict)
    others: list[str] = field(factory=list)
    output: str = ""
    spent: Spend = field(factory=Spend)
    verdict: str | None = None
    explanation: str | None = None
    started_ms: int
    ended_ms: int | None = None
    first_step: int
    end_step: int | None = None
    last_step: int
    rewinds: int = 0
    is_over: bool = False


class TurnReader:
    """Give it each record in turn. It needs neither the machine's code nor the snapshots.

    Attributes:
        starts: By root, the first snapshot.
        began_earlier: Whether an agent had worked before the first snapshot, as in a run that
            loopchart 0.1 started.
    """

    def __init__(self) -> None:
        self.turns: list[RecordedTurn] = []
        self.starts: dict[str, str] = {}
        self.began_earlier = False
        self._latest: dict[str | None, RecordedTurn] = {}
        self._spent = Spend()

    def read(self, record: Record) -> RecordedTurn | None:
        """Returns the turn that the record belongs to."""
        payload = plain(record.payload)
        if record.note == NoteKind.MEMO and isinstance(payload, dict):
            try:
                for key, value in payload.items():
                    self._read_memo(key, value, record)
            except (ValueError, KeyError, TypeError) as error:
                raise LogError(f"step {record.n} holds a damaged turn: {error}") from None
        spent = self._spent
        if (totals := record.spent) is not None:
            self._spent = totals.as_spend()
        if (turn := self._turn_of(record.part)) is None:
            return None
        turn.last_step = record.n
        if self._spent != spent:
            turn.spent = turn.spent.joined(self._spent.since(spent))
        if record.note == NoteKind.INTERRUPTED:
            turn.verdict, turn.explanation = "interrupted", explanation_of(payload)
        elif record.note is None and record.call is not None and record.event not in NO_VERDICTS:
            turn.verdict = verdict_of(record.event or "", payload)
            turn.is_over = all(call.part != record.part for call in record.calls)
            turn.explanation = explanation_of(payload)
        return turn

    def _turn_of(self, part: str | None) -> RecordedTurn | None:
        loops_node = part and part.rpartition("/")[0]
        return self._latest.get(part) or self._latest.get(loops_node)

    def _read_memo(self, key: str, value: Any, record: Record) -> None:
        if key.startswith(START_KEY) and isinstance(value, dict) and "snapshot" in value:
            self.starts.setdefault(str(value["root"]), str(value["snapshot"]))
        elif key.startswith(TURN_KEY) and self.starts:
            self._read_turn(key.removeprefix(TURN_KEY) or None, value, record)
        elif key.startswith("processes:") and not self.starts:
            self.began_earlier = True

    def _read_turn(self, node: str | None, value: Any, record: Record) -> None:
        memo, earlier = msgspec.convert(value, TurnMemo), self._latest.get(node)
        if memo.after is None:
            if earlier is not None:
                earlier.verdict, earlier.is_over = earlier.verdict or "cut short", True
            self._latest[node] = turn = RecordedTurn(
                number=len(self.turns) + 1,
                node=node,
                root=memo.root,
                before=memo.before,
                started_ms=record.t,
                first_step=record.n,
                last_step=record.n,
                rewinds=memo.rewinds,
            )
            self.turns.append(turn)
            return
        turn = self._latest[node]
        turn.after, turn.ended_ms, turn.end_step = memo.after, record.t, record.n
        turn.changes = tuple(
            Change(**{**each, "kind": ChangeKind(each["kind"])}) for each in memo.changes
        )
        turn.changed, turn.left_out, turn.others = memo.changed, memo.left_out, memo.others
        turn.output = memo.output


def verdict_of(event: str, payload: Any) -> str:
    match event, payload:
        case "checked", {"passed": False, "evidence": {"failing_originals": [_, *_]}}:
            return "original tests fail"
        case "checked", {"nothing_done": True}:
            return "check failed"
        case ("checked", {"passed": True}) | ("verdict", {"done": True}):
            return "check passed"
        case "task_ended", {"declared_done": True}:
            return "declared done"
        case "task_ended", {"status": str(status)} if status != "completed":
            event = status
    return _VERDICTS.get(event) or event.replace("_", " ")


def tone_of(verdict: str) -> str:
    tones = (_GOOD, "success"), (_BAD, "failure"), (_FOR_A_PERSON, "pause")
    return next((tone for verdicts, tone in tones if verdict in verdicts), "ended")


def explanation_of(payload: Any) -> str | None:
    if isinstance(payload, dict) and isinstance(result := payload.get("result"), dict):
        payload = {**payload, "reason": result.get("check")}  # the auto-loop's
    values = map(payload.get, _EXPLANATIONS) if isinstance(payload, dict) else [payload]
    return next((value for value in values if isinstance(value, str) and value.strip()), None)


def prompt_sent(record: Record) -> str | None:
    """All that its call has sent to an agent, if the record is that memo."""
    is_memo = record.note == NoteKind.MEMO and isinstance(record.payload, dict)
    sent = record.payload.get(MEMO_PROMPT) if is_memo else None
    return sent if isinstance(sent, str) else None
