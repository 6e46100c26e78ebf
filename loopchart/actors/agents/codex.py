"""OpenAI's Codex as an agent."""

import json
import os
import re
import shlex
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import attrs

from loopchart.actors.agent import AgentFault, AgentFaultKind, Denial, Reply, Turn
from loopchart.actors.agents.reset_time import seconds_until_reset
from loopchart.actors.agents.streaming import (
    DONE_SCHEMA,
    FAULT_OF_STATUS,
    Event,
    StreamingAgent,
    Transcript,
    kind_by_words,
)
from loopchart.actors.process.command import CommandResult, OnRecord
from loopchart.actors.process.output import cap
from loopchart.actors.usage import TokenUsage

# The server takes a schema only if it requires every property.
_STRICT_DONE_SCHEMA = {**DONE_SCHEMA, "required": list(DONE_SCHEMA["properties"])}
_SANDBOX_FLAGS = ("--approve-for-me", "--yolo", "--dangerously-bypass-approvals-and-sandbox")
_SETS_SANDBOX = re.compile(r"-s|--sandbox|(-c|--config=)?\s*(sandbox_mode|default_permissions)\s*=")
# In its own `read-only` sandbox, a test runner dies for want of a temporary folder.
_READ_ONLY_PROFILE = 'permissions.loopchart.filesystem={":root" = "read", ":tmpdir" = "write"}'
_SETS_NETWORK = re.compile(r"^[^#\n]*network_(access|proxy)", re.MULTILINE)
# With no network at all, tests can start no server, and even asyncio hangs. Behind a proxy that
# allows no host, they have loopback, and still reach nothing outside.
_LOOPBACK_ONLY = "features.network_proxy={enabled = true, allow_local_binding = true}"
_LACKS_PROXY = re.compile(
    r"Unknown feature flag: network_proxy|unexpected argument '--enable'|boolean\s+in `features"
)
_MOUNT_POINTS = (".git", ".codex", ".agents", ".aws")
_GIT_NOTE = "Your sandbox keeps .git read-only, so do not commit."
_NETWORK_NOTE = (
    "It may also keep tests from a server or a socket. If they fail only for that reason, it is "
    "no fault in the work."
)
# codex's error events have no code, only a message that codex itself words.
_STATUS = re.compile(r"\bstatus:? (\d{3})\b")
_FAULT_OF_WORDS = {
    r"quota exceeded|you.ve hit your usage limit|rate limit reached": AgentFaultKind.RATE_LIMIT,
    r"context[ _](window|length)": AgentFaultKind.SESSION_FULL,
    r"stream disconnected|error sending request|connection (failed|closed|reset)|timed out"
    r"|at capacity|high demand|overloaded|server error": AgentFaultKind.OUTAGE,
}


@attrs.frozen(kw_only=True)
class CodexAgent(StreamingAgent):
    """`codex exec`, in a sandbox that lets it run commands and write to the workspace.

    Attributes:
        loopback: Whether commands get loopback. If not, they get no network at all.
    """

    kind = "codex"
    program: str = "codex"
    loopback: bool = True

    def _transcript(self) -> Transcript:
        return _CodexTranscript(self.read_only, self._user_chose_sandbox)

    async def _run(self, turn: Turn, temp_folder: Path) -> Reply:
        """If it exits while a command runs, its sandbox leaves empty folders, such as a `.git`."""
        paths = (Path(turn.folder, name) for name in _MOUNT_POINTS)
        absent = [path for path in paths if not os.path.lexists(path)]
        try:
            return await super()._run(turn, temp_folder)
        finally:
            for path in absent:
                with suppress(OSError):
                    path.rmdir()

    async def _converse(
        self, turn: Turn, transcript: Transcript, temp_folder: Path, on_record: OnRecord
    ) -> CommandResult:
        result = await super()._converse(turn, transcript, temp_folder, on_record)
        if not (self.loopback and not transcript.session_id and _LACKS_PROXY.search(result.stderr)):
            return result
        turn.on_output("stderr", "This codex has no network proxy, so tests get no loopback.\n")
        closed = attrs.evolve(self, loopback=False)
        return await closed._converse(turn, transcript, temp_folder, on_record)

    def _argv(self, turn: Turn, temp_folder: Path) -> list[str]:
        # A login shell would reset PATH, and lose the virtual environment.
        argv = [self.program, "exec", *_settings("allow_login_shell=false")]
        if self.judges:
            argv += _settings("project_doc_max_bytes=0", "features.memories=false")
        argv += [*self.args, "--json"]
        if not self._user_gave("--skip-git-repo-check"):
            argv.append("--skip-git-repo-check")
        if not self._user_chose_sandbox:
            argv += self._sandbox()
        if turn.model:
            argv += ["--model", turn.model]
        if (schema := _STRICT_DONE_SCHEMA if turn.ask_done else turn.schema) is not None:
            schema_file = temp_folder / "schema.json"
            schema_file.write_text(json.dumps(schema), encoding="utf-8")
            argv += ["--output-schema", str(schema_file)]
        # Options have to come before `resume`.
        return [*argv, "resume", turn.session["id"], "-"] if turn.session else [*argv, "-"]

    @property
    def _user_chose_sandbox(self) -> bool:
        return self._user_gave(*_SANDBOX_FLAGS) or any(map(_SETS_SANDBOX.match, self.args))

    @property
    def _only_reads(self) -> bool:
        """A judge's tests may need to build. What it changes is found and put back afterwards."""
        return self.read_only and not self.judges

    @property
    def _user_chose_network(self) -> bool:
        """For the `workspace-write` sandbox, in the arguments or in codex's own file."""
        settings = "\n".join(self.args)
        with suppress(OSError):
            home = os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex")
            settings += "\n" + Path(home, "config.toml").read_text("utf-8", "replace")
        return not self._only_reads and _SETS_NETWORK.search(settings) is not None

    def _sandbox(self) -> list[str]:
        if self._only_reads:
            argv = _settings(_READ_ONLY_PROFILE, 'default_permissions="loopchart"')
            network = "permissions.loopchart.network.enabled=true"
        else:
            argv = ["--sandbox", "workspace-write"]
            network = "sandbox_workspace_write.network_access=true"
        if self.loopback and not self._user_chose_network:
            # A codex with no proxy would ignore its setting and open the network. It refuses this.
            argv += ["--enable", "network_proxy", *_settings(network, _LOOPBACK_ONLY)]
        return argv

    def _environment(self, temp_folder: Path) -> dict[str, str]:
        if not self.read_only:
            return {}
        (own := temp_folder / "tmp").mkdir(exist_ok=True)  # the usual one may hold the workspace
        return {"TMPDIR": str(own)}

    def _prompt(self, prompt: str, temp_folder: Path) -> str:
        prompt = super()._prompt(prompt, temp_folder)
        if self._user_chose_sandbox:
            return prompt
        notes = _GIT_NOTE if self._user_chose_network else f"{_GIT_NOTE} {_NETWORK_NOTE}"
        return f"{prompt}\n\n{notes}"


def _settings(*settings: str) -> list[str]:
    return [word for each in settings for word in ("-c", each)]


class _CodexTranscript(Transcript):
    def __init__(self, read_only: bool, user_chose_sandbox: bool) -> None:
        super().__init__()
        self._sandbox_to_advise = ["--sandbox", "workspace-write"] if user_chose_sandbox else []
        self._read_only = read_only

    def read(self, event: Event) -> str | None:
        self.retrying = None
        self.has_worked |= event["type"].startswith("item.") and event["item"]["type"] != "error"
        match event["type"]:
            case "thread.started":
                self.session_id = event["thread_id"]
            case "item.started" if event["item"]["type"] == "command_execution":
                return f"> {cap(event['item']['command'], 300)}"
            case "item.completed":
                return self._read_item(event["item"])
            case "error":  # not fatal: only `turn.failed` is
                self.retrying = _fault_of(event["message"])
                return self.retrying.message
            case "turn.failed":
                self.is_over = True
                self.failure = _fault_of(event["error"]["message"])
            case "turn.completed":
                self.completed = self.is_over = True
                self.totals = _usage(event["usage"])
        return None

    def fault(self, result: CommandResult) -> AgentFault | None:
        # No event is printed for this one, and no model has spoken yet.
        if self.session_id is None and "no rollout found for thread id" in result.stderr:
            return AgentFault(AgentFaultKind.UNKNOWN_SESSION, f"codex: {result.stderr.strip()}")
        return super().fault(result)

    def _read_item(self, item: Event) -> str | None:
        if item["type"] == "agent_message":
            self.text = self.structured = str(item["text"])
            return self.text
        if item["type"] == "file_change":
            action = cap("edit " + ", ".join(change["path"] for change in item["changes"]), 300)
            if item["status"] == "failed":
                folders = dict.fromkeys(os.path.dirname(each["path"]) for each in item["changes"])
                added = (word for folder in folders for word in ("--add-dir", folder))
                fix = shlex.join([*self._sandbox_to_advise, *added])
                self.denials.append(Denial(action, None if self._read_only else fix))
            return f"> {action}"
        return None


def _fault_of(message: str) -> AgentFault:
    kind = kind_by_words(_FAULT_OF_WORDS, message)
    if status := _STATUS.search(message):
        kind = FAULT_OF_STATUS.get(int(status[1]), kind)
    retry_after = seconds_until_reset(message, datetime.now())
    return AgentFault(kind, f"codex: {cap(message, 2000)}", retry_after)


def _usage(totals: Event) -> TokenUsage:
    """codex counts cached tokens inside its input, and reasoning inside its output."""
    read, written = totals.get("cached_input_tokens", 0), totals.get("cache_write_input_tokens", 0)
    fresh = max(0, totals["input_tokens"] - read - written)
    return TokenUsage(fresh, read, written, totals["output_tokens"])
