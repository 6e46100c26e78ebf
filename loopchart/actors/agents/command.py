"""Any shell command as an agent. It speaks through two files, never through its output."""

import asyncio
import json
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from loopchart.actors.agent import (
    Agent,
    AgentFault,
    AgentFaultKind,
    Reply,
    Session,
    Turn,
    process_fault,
)
from loopchart.actors.process.command import CommandResult, Ending, run_command
from loopchart.actors.process.output import cap
from loopchart.actors.structured import BadOutput, Schema, parse_json, validate
from loopchart.actors.usage import TokenUsage, dollars_text

MAX_REPORT_BYTES = 2**20
REPORT_FILE = "report.json"

_WAITS = {
    "unavailable": (AgentFaultKind.OUTAGE, "the agent reported that its server is unavailable"),
    "rate_limited": (AgentFaultKind.RATE_LIMIT, "the agent reported a rate limit"),
}
_SPENT_NOTHING = (AgentFaultKind.OUTAGE, AgentFaultKind.RATE_LIMIT, AgentFaultKind.MISSING_PROGRAM)

_COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_AMOUNT = {"minimum": 0, "maximum": 10**15}
_USAGE_SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        **{name: {"type": "integer", **_AMOUNT} for name in _COUNTS},
        "cost_usd": {"type": ["number", "null"], **_AMOUNT},
    },
}
_REPORT_SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "usage": _USAGE_SCHEMA,
        "blocked": {"type": ["string", "null"]},
        "rate_limited": {"type": "boolean"},
        "unavailable": {"type": "boolean"},
        "retry_after": {"type": ["number", "null"], **_AMOUNT},
        "output": True,
    },
}

_DONE_GUIDANCE = """\
When the whole task is done, and only then, say so by creating the file named in the environment \
variable LOOPCHART_DONE_FILE, with any content: touch "$LOOPCHART_DONE_FILE". Saying so in your \
answer has no effect.
If you cannot go on without a person, write {"blocked": "the reason"} to the file named in \
LOOPCHART_REPORT_FILE."""
_OUTPUT_GUIDANCE = """\
Before you finish, write the JSON object {"output": RESULT} to the file named in the environment \
variable LOOPCHART_REPORT_FILE, where RESULT fits this JSON Schema:
"""


@attrs.frozen
class CommandAgent(Agent):
    """A shell command that reads its prompt from standard input."""

    command: str
    args: tuple[str, ...] = ()

    def guidance(self, *, ask_done: bool = False, schema: Schema | None = None) -> str:
        if schema is not None:
            return _OUTPUT_GUIDANCE + json.dumps(schema)
        return _DONE_GUIDANCE if ask_done else ""

    async def _run(self, turn: Turn, temp_folder: Path) -> Reply:
        done_file, report_file = temp_folder / "done", temp_folder / REPORT_FILE
        try:
            result = await self._run_command(turn, done_file, report_file)
        except asyncio.CancelledError:
            if turn.on_cancel:
                turn.on_cancel(self.recover(temp_folder, None))
            raise
        reply = self._reply(turn, result, done_file, report_file)
        killed = result.ending not in (Ending.EXITED, Ending.NOT_STARTED)
        turned_away = reply.fault is not None and reply.fault.kind in _SPENT_NOTHING
        unknown = not turned_away and self.recover(temp_folder, None).unknown_usage
        return attrs.evolve(reply, partial_usage=killed, unknown_usage=unknown)

    def recover(self, temp_folder: Path, session: Session | None) -> Reply:
        """A command that has reported any usage is taken to report it as it goes."""
        with suppress(BadOutput):
            if (report := read_report(temp_folder / REPORT_FILE)).get("usage"):
                return Reply(usage=self._usage_in(report), partial_usage=True)
        return Reply(partial_usage=True, unknown_usage=True)

    async def _run_command(self, turn: Turn, done_file: Path, report_file: Path) -> CommandResult:
        return await run_command(
            f"{self.command.rstrip()} {shlex.join(self.args)}" if self.args else self.command,
            folder=turn.folder,
            stdin=turn.prompt,
            env={
                **turn.env,
                "LOOPCHART_DONE_FILE": str(done_file),
                "LOOPCHART_REPORT_FILE": str(report_file),
                "LOOPCHART_MODEL": turn.model or "",
                "LOOPCHART_MAX_COST": "" if turn.max_cost is None else dollars_text(turn.max_cost),
                "LOOPCHART_MAX_TOKENS": str(turn.max_tokens or ""),
            },
            timeout=turn.timeout,
            idle_timeout=turn.idle_timeout,
            on_output=turn.on_output,
            on_tree=turn.on_tree,
        )

    def _reply(
        self, turn: Turn, result: CommandResult, done_file: Path, report_file: Path
    ) -> Reply:
        fault = process_fault(result)
        usage = TokenUsage()
        try:
            report = read_report(report_file)
            # Spend counts even when the rest of the report is refused.
            usage = self._usage_in(report)
            if report:
                validate(report, _REPORT_SCHEMA)
            for key, (kind, message) in _WAITS.items():
                if report.get(key):
                    fault = AgentFault(kind, message, report.get("retry_after"))
            blocked = cap(report.get("blocked") or "").strip() or None
            if turn.schema is not None and not fault and not blocked:
                validate(report, {"required": ["output"]})
                validate(report["output"], turn.schema)
        except BadOutput as error:
            message = f"the agent's report (LOOPCHART_REPORT_FILE) is refused: {error}"
            fault = fault or AgentFault(AgentFaultKind.BAD_OUTPUT, message)
        if fault:
            return Reply(result.stdout, usage=usage, fault=fault)
        if blocked:
            return Reply(result.stdout, usage=usage, blocked=blocked)
        output = None if turn.schema is None else report["output"]
        return Reply(result.stdout, output, done=done_file.exists(), usage=usage)

    def _usage_in(self, report: dict[str, Any]) -> TokenUsage:
        if "usage" not in report:
            return TokenUsage()
        validate(report, {"properties": {"usage": _USAGE_SCHEMA}})
        given = report["usage"]
        counts = {name: int(given[name]) for name in _COUNTS if name in given}
        usage = TokenUsage(**counts, cost_usd=given.get("cost_usd"))
        return self._priced(usage) if counts else usage


def read_report(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    if not path.is_file() or path.stat().st_size > MAX_REPORT_BYTES:
        raise BadOutput(f"it must be a file of at most {MAX_REPORT_BYTES:,} bytes")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadOutput(f"it cannot be read: {error.strerror}") from None
    report = parse_json(data) if data.strip() else {}
    if not isinstance(report, dict):
        raise BadOutput("it must hold one JSON object")
    return report
