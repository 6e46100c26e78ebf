"""Claude Code as an agent."""

import json
import os
import re
import shlex
import time
from contextlib import suppress
from pathlib import Path

import attrs

from loopchart.actors.agent import AgentFault, AgentFaultKind, Denial, Turn
from loopchart.actors.agents.streaming import (
    DONE_SCHEMA,
    FAULT_OF_STATUS,
    Event,
    StreamingAgent,
    Transcript,
    kind_by_words,
)
from loopchart.actors.permissions import is_nameable, prefix_of, unpermitted
from loopchart.actors.process.command import StopCommand
from loopchart.actors.process.output import cap
from loopchart.actors.usage import TokenUsage, dollars_text

_EDIT_TOOLS = ("Edit", "Write", "NotebookEdit")
_OWN_FOLDERS = {".claude", ".git", ".vscode", ".idea", ".husky"}
"""No allow rule lets claude edit these unattended."""
_LOGIN_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "env", "model")
_FIRST_WITH_RUNNING_TOTALS = [2, 1, 277]
# claude retries a refused key for three minutes. The first retries may be a login being renewed.
_AUTH_ATTEMPTS = 3
_STREAMED_COUNTS = (
    *("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    "output_tokens",
)
_FAULT_OF_FIELD = {
    "error_max_budget_usd": AgentFaultKind.BUDGET,
    "error_max_turns": AgentFaultKind.MAX_TURNS,
    "error_max_structured_output_retries": AgentFaultKind.BAD_OUTPUT,
    "resume_target_not_found": AgentFaultKind.UNKNOWN_SESSION,
    "authentication_failed": AgentFaultKind.AUTH,
    "rate_limit": AgentFaultKind.RATE_LIMIT,
    "billing_error": AgentFaultKind.RATE_LIMIT,
    "server_error": AgentFaultKind.OUTAGE,
}
# Where it got no status, or one that says too little, only claude's own wording tells.
_FAULT_OF_WORDS = {
    r"prompt is too long|exceeds? context limit|context window": AgentFaultKind.SESSION_FULL,
    r"^API Error.*(connect|socket|timed out|timeout|overloaded|terminated|\b5\d\d\b)"
    r"|^Request timed out|^Unable to connect": AgentFaultKind.OUTAGE,
}


@attrs.frozen(kw_only=True)
class ClaudeAgent(StreamingAgent):
    """`claude -p`, permitted to edit the workspace and to run its tests and tools."""

    kind = "claude"
    enforces_budget = True
    program: str = "claude"
    promises_cost: bool = True

    def _transcript(self) -> Transcript:
        return _ClaudeTranscript(self.read_only)

    def _argv(self, turn: Turn, temp_folder: Path) -> list[str]:
        argv = [self.program, "-p", "--output-format", "stream-json", "--verbose", *self.args]
        if not self._user_gave("--permission-mode", "--dangerously-skip-permissions"):
            argv += ["--permission-mode", "default" if self.read_only else "acceptEdits"]
        if self.read_only:
            argv += ["--disallowedTools", *_EDIT_TOOLS]
        if self.judges:
            argv += self._without_customisations(temp_folder)
        # A rule cannot hold a bracket, and a star in one would be a wildcard.
        prefixes = [p for p in self._prefixes(turn, temp_folder) if not re.search(r"[()*]", p)]
        if rules := [f"Bash({prefix} *)" for prefix in prefixes]:
            argv += ["--allowedTools", *rules]
        # It refuses a budget of zero.
        budget = None if turn.max_cost is None else dollars_text(max(turn.max_cost, 1e-6))
        schema = DONE_SCHEMA if turn.ask_done else turn.schema
        options = {
            "--resume": turn.session and turn.session["id"],
            "--model": turn.model,
            "--json-schema": None if schema is None else json.dumps(schema),
            "--max-budget-usd": budget,
            "--max-turns": turn.max_turns,
        }
        for flag, value in options.items():
            if value is not None:
                argv += [flag, str(value)]
        return argv

    def _without_customisations(self, temp_folder: Path) -> list[str]:
        """No CLAUDE.md, memory, hooks or allow rules; but the user's settings for logging in."""
        argv = ["--safe-mode"]
        if not self._user_gave("--setting-sources"):
            argv.append("--setting-sources=")
        home = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
        with suppress(OSError, ValueError, TypeError):
            settings = json.loads(Path(home, "settings.json").read_bytes())
            login = {name: settings[name] for name in _LOGIN_SETTINGS if name in settings}
            if login and not self._user_gave("--settings"):
                (file := temp_folder / "settings.json").write_text(json.dumps(login))
                argv += ["--settings", str(file)]
        return argv


class _ClaudeTranscript(Transcript):
    def __init__(self, read_only: bool) -> None:
        super().__init__()
        self._read_only = read_only
        self._requests: dict[str, TokenUsage] = {}
        self._api_error: str | None = None
        self._retry_after: float | None = None

    def read(self, event: Event) -> str | None:
        match event["type"], event.get("subtype"):
            case "system", "init":
                self.session_id = event["session_id"]
                version = [int(n) for n in re.findall(r"\d{1,9}", event["claude_code_version"])]
                self.totals_span_turns = version >= _FIRST_WITH_RUNNING_TOTALS
            case "system", "api_retry":
                return self._read_retry(event)
            case "rate_limit_event", _ if event["rate_limit_info"]["status"] == "rejected":
                self._retry_after = max(0.0, event["rate_limit_info"]["resetsAt"] - time.time())
            case "assistant", _:
                return self._read_message(event)
            case "result", _:
                self._read_result(event)
        return None

    def _read_retry(self, event: Event) -> str:
        kind = _kind_of(event.get("error_status"), event.get("error"))
        if event.get("error_status") is None and kind is AgentFaultKind.EXIT:
            kind = AgentFaultKind.OUTAGE  # no answer came
        message = f"claude's request failed: {event.get('error')} ({event.get('error_status')})"
        self.retrying = AgentFault(kind, message, event["retry_delay_ms"] / 1000)
        if kind is AgentFaultKind.AUTH and event["attempt"] >= _AUTH_ATTEMPTS:
            self.failure = AgentFault(kind, f"{message}; check its login or API key")
            raise StopCommand
        return f"{message}; retrying"

    def _read_message(self, event: Event) -> str:
        self.retrying, self.is_over = None, False
        self._api_error = event.get("error")
        self.has_worked |= self._api_error is None
        shown = []
        for block in event["message"]["content"]:
            if block["type"] == "text":
                self.text = block["text"]
                shown.append(self.text)
            elif block["type"] == "tool_use":
                shown.append(f"> {_action(block['name'], block['input'])}")
        self._read_tokens(event["message"])
        return "\n".join(shown)

    def _read_tokens(self, message: Event) -> None:
        """Each block of a message repeats them. The output is only that of its first moment."""
        usage = message.get("usage") or {}
        fresh, cache_read, cache_write, output = (usage.get(name) or 0 for name in _STREAMED_COUNTS)
        if (counts := TokenUsage(fresh, cache_read, cache_write, output)).tokens:
            earlier = self._requests.get(message["id"], TokenUsage())
            self._requests[message["id"]] = counts
            self.streamed = self.streamed.less(earlier).plus(counts)

    def _read_result(self, event: Event) -> None:
        # After a background job it may give another result, and the last one counts.
        self.is_over, self.completed, self.failure, self.structured = True, False, None, None
        # `usage` leaves out some requests; the figures by model do not.
        self.totals = _usage(event.get("modelUsage") or {}, event.get("total_cost_usd"))
        recent = event.get("model_usage_since_last_result") or {}
        self.at_least = _usage(recent, sum(model.get("costUSD", 0) for model in recent.values()))
        self.denials += (_denial(d, self._read_only) for d in event.get("permission_denials") or ())
        if event["is_error"]:
            fields = event["subtype"], event.get("startup_failure_reason"), self._api_error
            kind = _kind_of(event.get("api_error_status"), *fields)
            message = event.get("result") or "; ".join(event.get("errors") or [event["subtype"]])
            if kind is AgentFaultKind.EXIT:
                kind = kind_by_words(_FAULT_OF_WORDS, message)
            retry_after = self._retry_after if kind is AgentFaultKind.RATE_LIMIT else None
            self.failure = AgentFault(kind, f"claude: {cap(message, 2000)}", retry_after)
            return
        self.completed = True
        self.text = event.get("result") or ""
        if "structured_output" in event:
            self.structured = json.dumps(event["structured_output"])


def _kind_of(status: int | None, *fields: str | None) -> AgentFaultKind:
    named = (_FAULT_OF_FIELD[field] for field in fields if field in _FAULT_OF_FIELD)
    return next(named, FAULT_OF_STATUS.get(status or 0, AgentFaultKind.EXIT))


def _usage(by_model: Event, cost: float | None) -> TokenUsage:
    def total(field: str) -> int:
        return sum(model.get(field, 0) for model in by_model.values())

    return TokenUsage(
        input_tokens=total("inputTokens"),
        cache_read_tokens=total("cacheReadInputTokens"),
        cache_write_tokens=total("cacheCreationInputTokens"),
        output_tokens=total("outputTokens"),
        cost_usd=cost,
    )


def _action(tool: str, arguments: Event) -> str:
    subject = arguments.get("command") or arguments.get("file_path") or arguments.get("url") or ""
    return cap(f"{tool} {subject}".strip(), 300)


def _denial(denied: Event, read_only: bool) -> Denial:
    tool, arguments = denied["tool_name"], denied.get("tool_input") or {}
    action, command = _action(tool, arguments), arguments.get("command", "")
    if path := arguments.get("file_path") or arguments.get("notebook_path"):
        edits = tool in _EDIT_TOOLS
        if edits and (read_only or _OWN_FOLDERS & set(Path(path).parts)):
            return Denial(action, None)
        mode = ["--permission-mode", "acceptEdits"] if edits else []
        return Denial(action, shlex.join([*mode, "--add-dir", os.path.dirname(path)]))
    rules = [tool]
    if tool == "Bash" and is_nameable(command):
        rules = [f"Bash({prefix_of(part)} *)" for part in unpermitted(command, [])] or rules
    return Denial(action, cap(shlex.join(["--allowedTools", *dict.fromkeys(rules)]), 300))
