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
from loopchart.actors.structured import BadOutput, parse_json, validate
from loopchart.actors.usage import TokenUsage, dollars_text

MAX_REPORT_BYTES = 2**20
_DONE_FILE, _REPORT_FILE = "done", "report.json"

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
_OPTIONAL_OUTPUT = "What you print is your answer. To give a signal instead,"
_OUTPUT_GUIDANCE = """\
write the JSON object {"output": RESULT} to the file named in the environment variable \
LOOPCHART_REPORT_FILE, where RESULT fits this JSON Schema:
"""


@attrs.frozen
class CommandAgent(Agent):
    """A shell command that reads its prompt from standard input."""

    command: str
    args: tuple[str, ...] = ()

    def _guidance(self, turn: Turn) -> str:
        if turn.ask_done:
            return _DONE_GUIDANCE
        start = _OPTIONAL_OUTPUT if turn.may_print else "Before you finish,"
        return f"{start} {_OUTPUT_GUIDANCE}{json.dumps(turn.schema)}"

    async def _run(self, turn: Turn, temp_folder: Path) -> Reply:
        try:
            result = await self._run_command(turn, temp_folder)
        except asyncio.CancelledError:
            turn.on_end(self.recover(temp_folder, None))
            raise
        fault = process_fault(result)
        try:
            reply = _reported(turn, temp_folder, fault)
        except BadOutput as error:
            message = f"the agent's report (LOOPCHART_REPORT_FILE) is refused: {error}"
            reply = Reply(fault=fault or AgentFault(AgentFaultKind.BAD_OUTPUT, message))
        spent = self.recover(temp_folder, None)  # it counts even if the rest is refused
        turned_away = reply.fault is not None and reply.fault.kind in _SPENT_NOTHING
        return attrs.evolve(
            reply,
            text=result.stdout,
            usage=spent.usage,
            partial_usage=result.ending not in (Ending.EXITED, Ending.NOT_STARTED),
            unknown_usage=spent.unknown_usage and not turned_away,
        )

    def recover(self, temp_folder: Path, session: Session | None) -> Reply:
        """A command that has reported any usage is taken to report it as it goes."""
        with suppress(BadOutput):
            if given := _read_report(temp_folder).get("usage"):
                validate(given, _USAGE_SCHEMA)
                counts = {name: int(given[name]) for name in _COUNTS if name in given}
                usage = TokenUsage(**counts, cost_usd=given.get("cost_usd"))
                return Reply(usage=self._priced(usage) if counts else usage, partial_usage=True)
        return super().recover(temp_folder, None)

    async def _run_command(self, turn: Turn, temp_folder: Path) -> CommandResult:
        return await run_command(
            f"{self.command.rstrip()} {shlex.join(self.args)}" if self.args else self.command,
            folder=turn.folder,
            stdin=turn.prompt,
            env={
                **turn.env,
                "LOOPCHART_DONE_FILE": str(temp_folder / _DONE_FILE),
                "LOOPCHART_REPORT_FILE": str(temp_folder / _REPORT_FILE),
                "LOOPCHART_MODEL": turn.model or "",
                "LOOPCHART_MAX_COST": "" if turn.max_cost is None else dollars_text(turn.max_cost),
                "LOOPCHART_MAX_TOKENS": str(turn.max_tokens or ""),
            },
            timeout=turn.timeout,
            idle_timeout=turn.idle_timeout,
            on_output=turn.on_output,
            on_tree=turn.on_tree,
        )


def _reported(turn: Turn, temp_folder: Path, fault: AgentFault | None) -> Reply:
    """What the two files say. `fault` is that of the process."""
    if report := _read_report(temp_folder):
        validate(report, _REPORT_SCHEMA)
    for key, (kind, message) in _WAITS.items():
        if report.get(key):
            fault = AgentFault(kind, message, report.get("retry_after"))
    if fault:
        return Reply(fault=fault)
    if blocked := cap(report.get("blocked") or "").strip():
        return Reply(blocked=blocked)
    done = (temp_folder / _DONE_FILE).exists()
    if turn.schema is None or (turn.may_print and report.get("output") is None):
        return Reply(done=done)
    validate(report, {"required": ["output"]})
    validate(report["output"], turn.schema)
    return Reply(output=report["output"], done=done)


def _read_report(temp_folder: Path) -> dict[str, Any]:
    if not (path := temp_folder / _REPORT_FILE).exists():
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
