"""Two real agents as the validator loop's actors: one works, the other judges."""

from typing import Any

from attrs import frozen

from loopchart.actors.agent import AgentFaultKind, Reply
from loopchart.actors.agent_session import AgentSession, failure_of
from loopchart.actors.criteria import Criteria
from loopchart.actors.judge.review import edits_to_tests
from loopchart.actors.structured import closed_object
from loopchart.engine.active_call import current_call
from loopchart.machines.fence import fenced
from loopchart.machines.turns import Question, TurnFailed, TurnFault
from loopchart.machines.validator import (
    Attest,
    Fault,
    Finding,
    FindingStatus,
    Reject,
    Respawned,
    SpawnRequest,
    ValidatorLoop,
)

_TEXT = {"type": "string"}
_FINDING = closed_object(
    criterion_id=_TEXT,
    status={"type": "string", "enum": [status.value for status in FindingStatus]},
    reasoning=_TEXT,
    evidence=_TEXT,
)
VERDICT_SCHEMA = closed_object(
    summary=_TEXT,
    findings={"type": "array", "items": _FINDING},
    remediation_hints={"type": "array", "items": _TEXT},
)

_ROW_OF_FAULT = {
    AgentFaultKind.TIMEOUT: "timeout",
    AgentFaultKind.IDLE: "timeout",
    AgentFaultKind.BAD_OUTPUT: "conduit-drop",
    AgentFaultKind.VOID_VERDICT: "conduit-drop",
    AgentFaultKind.MAX_TURNS: "conduit-drop",
    AgentFaultKind.BUDGET: "conduit-drop",
    AgentFaultKind.MISSING_PROGRAM: "tool-not-resolved",
    AgentFaultKind.OUT_OF_MEMORY: "validator-OOM",
}
_NO_CRITERIA = "validator-rejected-no-acs"


@frozen
class ValidatorActors:
    """The validator loop's `spawn_validator` and `respawn_worker`.

    Attributes:
        task: The worker does this before the first validation. A workflow node's loop brings
            its own. Without one, the work that is already there is validated.
        downgrade_model: The validator's model for the spawn after it ran out of memory.
    """

    worker: AgentSession
    validator: AgentSession
    criteria: Criteria
    task: str | None = None
    downgrade_model: str | None = None

    async def spawn_validator(
        self, request: SpawnRequest
    ) -> Attest | Reject | Fault | TurnFailed | Question:
        if not self.criteria.items:
            return Fault(_NO_CRITERIA, "there are no acceptance criteria")
        ctx = current_call().context
        if not (ctx.has_worked or self._task_is_done):
            return TurnFailed(TurnFault.INTERRUPTED, "the worker has not had its first turn")
        task = "" if self._task is None else f"Its task was:\n\n{self._task}\n\n"
        reply = await self.validator.turn(
            "Judge another agent's work in this folder. You may run the tests, but change nothing: "
            f"if a file changes, your verdict is void. {task}"
            "Give one finding for each acceptance criterion, under its id, from evidence that you "
            f"have seen yourself.\n\n{self.criteria}{await self._edits_to_tests()}",
            schema=VERDICT_SCHEMA,
            model=self.downgrade_model if request.downgrade_model_tier else None,
        )
        return _fault_in(reply) or self._verdict(reply.output)

    async def respawn_worker(
        self, task_id: str, rejection: Reject | None, attempt: int
    ) -> Respawned | TurnFailed | Question:
        """With no rejection, this is the worker's first turn."""
        call = current_call()
        if rejection is None and self._task_is_done:
            return Respawned()
        brief = f"{self._task or ''}\n\nThe work must meet these criteria:\n\n{self.criteria}"
        feedback = "" if rejection is None else f"\n\n{_feedback(rejection)}"
        reply = await self.worker.work(call.context.turn_prompt(brief.lstrip() + feedback) + "\n")
        if isinstance(reply, TurnFailed):
            return reply
        if reply.blocked:
            return Question(reply.blocked)
        return Respawned(answer=reply.text)

    async def _edits_to_tests(self) -> str:
        diff = await edits_to_tests(self.worker.folder)
        return diff and (
            "\n\nThe agent has edited tests or their settings. New tests are welcome, but a test "
            "that passes because it was weakened, skipped or removed meets no criterion. "
            + fenced(diff, "The diff of those edits")
        )

    @property
    def _task(self) -> str | None:
        """A node's is known only once the node is launched with its inputs."""
        call = current_call()
        if call.node is None:
            return self.task
        assert isinstance(call.machine, ValidatorLoop)
        return call.machine.briefing

    @property
    def _task_is_done(self) -> bool:
        """Loopchart 0.1 had the worker's first turn within a validation, and left this memo."""
        call = current_call()
        return self._task is None or bool(call.recall(f"task done:{call.part or ''}"))

    def _verdict(self, output: dict[str, Any]) -> Attest | Reject | Fault:
        wanted = self.criteria.items
        if not output["findings"]:
            return Fault(_NO_CRITERIA, f"the validator gave no findings: {output['summary']}")
        findings = tuple(Finding(**each) for each in output["findings"])
        judged = {each.criterion_id for each in findings}
        if missing := [name for name in wanted if name not in judged]:
            message = f"the validator gave no finding for {', '.join(missing)}"
            return Fault("validator-partial", message, {"missing": missing})
        if all(each.status is FindingStatus.PASS for each in findings):
            return Attest(output["summary"], findings)
        return Reject(output["summary"], findings, output["remediation_hints"])


def _feedback(rejection: Reject) -> str:
    findings = [
        f"{each.criterion_id}: {each.status}. {each.reasoning} {each.evidence}".rstrip()
        for each in rejection.findings
        if each.status is not FindingStatus.PASS
    ]
    report = "\n".join([rejection.summary, *findings, *rejection.remediation_hints])
    return "A validator rejected the work. Put it right. " + fenced(
        report, "Its report", to_act_on=True
    )


def _fault_in(reply: Reply) -> Fault | TurnFailed | Question | None:
    """The fault table has rows for some of the validator's faults. The turn policy has the rest."""
    if reply.fault is not None and reply.fault.kind in _ROW_OF_FAULT:
        return Fault(_ROW_OF_FAULT[reply.fault.kind], reply.fault.message)
    return Question(reply.blocked) if reply.blocked else failure_of(reply)
