"""Two real agents as the validator loop's actors: one works, the other judges."""

from typing import Any

from attrs import evolve, frozen

from loopchart.actors.agent import AgentFaultKind, Reply
from loopchart.actors.agent_session import AgentSession
from loopchart.actors.criteria import Criteria
from loopchart.actors.judge.review import edits_to_tests
from loopchart.actors.structured import closed_object
from loopchart.engine.active_call import current_call
from loopchart.engine.errors import RunInterrupted
from loopchart.machines.fence import fenced
from loopchart.machines.validator import (
    Attest,
    Fault,
    Finding,
    FindingStatus,
    Reject,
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
    AgentFaultKind.MAX_TURNS: "conduit-drop",
    AgentFaultKind.MISSING_PROGRAM: "tool-not-resolved",
    AgentFaultKind.OUT_OF_MEMORY: "validator-OOM",
}
_NO_CRITERIA = "validator-rejected-no-acs"
_BASELINE_ALLOWANCE_MS = 60_000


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

    async def spawn_validator(self, request: SpawnRequest) -> Attest | Reject | Fault:
        if not self.criteria.items:
            return Fault(_NO_CRITERIA, "there are no acceptance criteria")
        await self._do_task_once()
        task = "" if self._task is None else f"Its task was:\n\n{self._task}\n\n"
        reply = await self.validator.patient_turn(
            f"Judge another agent's work in this folder, and change nothing. {task}"
            "Give one finding for each acceptance criterion, under its id, from evidence that you "
            f"have seen yourself.\n\n{self.criteria}{await self._edits_to_tests()}",
            fresh=True,
            schema=VERDICT_SCHEMA,
            model=self.downgrade_model if request.downgrade_model_tier else None,
        )
        return _fault_in(reply) or self._verdict(reply.output)

    async def respawn_worker(self, task_id: str, rejection: Reject, attempt: int) -> Fault | None:
        findings = [
            f"{each.criterion_id}: {each.status}. {each.reasoning} {each.evidence}".rstrip()
            for each in rejection.findings
            if each.status is not FindingStatus.PASS
        ]
        report = "\n".join([rejection.summary, *findings, *rejection.remediation_hints])
        feedback = "A validator rejected the work. Put it right. " + fenced(report, "Its report")
        return _fault_in(await self._work(f"\n\n{feedback}"))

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

    async def _do_task_once(self) -> None:
        """The chart starts at the validation, so the worker's first turn goes ahead of that."""
        call = current_call()
        key = f"task done:{call.part or ''}"
        if self._task is None or call.recall(key):
            return
        call.extend_timeout(1000 * (self.worker.timeout or 0) + _BASELINE_ALLOWANCE_MS)
        if fault := _fault_in(await self._work("")):
            raise RunInterrupted(f"the worker's first turn failed: {fault.message}")
        call.remember(key, True)

    async def _work(self, feedback: str) -> Reply:
        brief = f"{self._task or ''}\n\nThe work must meet these criteria:\n\n{self.criteria}"
        reply = await self.worker.patient_turn(f"{brief.lstrip()}{feedback}\n")
        # A turn that stops at its share of dollars has not broken down, and its work stands.
        stopped = reply.fault is not None and reply.fault.kind is AgentFaultKind.BUDGET
        return evolve(reply, fault=None) if stopped else reply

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


def _fault_in(reply: Reply) -> Fault | None:
    if reply.fault is not None:
        row = _ROW_OF_FAULT.get(reply.fault.kind, "validator-unreachable")
        return Fault(row, reply.fault.message)
    if reply.blocked is not None:
        return Fault("validator-unreachable", f"the agent is blocked: {reply.blocked}")
    return None
