"""Any program that speaks the Agent Client Protocol as an agent, such as Gemini CLI or opencode.

Each turn starts the program, loads the session and sends one prompt. The protocol has no output
schema, so the model ends its last message with JSON, which is checked here.
"""

import asyncio
import json
import os
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import attrs

from loopchart.actors.agent import Reply, Session, Turn
from loopchart.actors.agents.acp_permissions import PERMIT, AcpPermissions, split_permits
from loopchart.actors.agents.acp_transcript import AcpTranscript
from loopchart.actors.agents.streaming import DONE_KEYS, StreamingAgent, Transcript
from loopchart.actors.process.command import CommandResult, OnRecord
from loopchart.actors.usage import TokenUsage
from loopchart.engine.errors import ConfigError

_ANSWER_GUIDANCE = "End your last message with one JSON object, and write nothing after it. "
_DONE_GUIDANCE = f'{_ANSWER_GUIDANCE}It has the keys "done", "summary" and "blocked". {DONE_KEYS}'


@attrs.frozen(kw_only=True)
class AcpAgent(StreamingAgent):
    """`program` is a shell command."""

    kind = "acp"

    def __attrs_post_init__(self) -> None:
        if not self.program.strip():
            raise ConfigError('acp: needs the command that starts the agent, as in "acp:goose acp"')
        if self.args[-1:] == (PERMIT,):
            raise ConfigError(
                f"{PERMIT} needs the start of a command, as in {PERMIT} 'npm install'"
            )
        if find_spec("acp") is None:
            raise ConfigError(
                "this agent needs the Agent Client Protocol's library: in a clone of loopchart, "
                'run `pip install ".[acp]"`'
            )

    def _guidance(self, turn: Turn) -> str:
        if turn.ask_done:
            return _DONE_GUIDANCE
        return f"{_ANSWER_GUIDANCE}It must fit this JSON Schema:\n{json.dumps(turn.schema)}"

    def _argv(self, turn: Turn, temp_folder: Path) -> list[str]:
        return ["/bin/sh", "-c", f"{self.program} {shlex.join(split_permits(self.args)[1])}"]

    def _transcript(self) -> Transcript:
        return AcpTranscript()

    def _for_protocol(self, turn: Turn) -> Turn:
        """Less what the command line says already."""
        return turn

    async def _converse(
        self, turn: Turn, transcript: Transcript, temp_folder: Path, on_record: OnRecord
    ) -> CommandResult:
        from loopchart.actors.agents.acp_client import AcpClient

        assert isinstance(transcript, AcpTranscript)
        folder = Path(turn.folder).absolute()
        permissions = AcpPermissions(
            folder,
            self._prefixes(turn, temp_folder),
            split_permits(self.args)[0],
            read_only=self.read_only,
        )
        client = AcpClient(self._for_protocol(turn), transcript, permissions, on_record)
        turn = attrs.evolve(turn, timeout=None)  # the client cancels the turn instead
        running = asyncio.create_task(
            self._run_program(turn, temp_folder, client.take, client.attach, stdin=None)
        )
        return await client.converse(running)

    def _counted(
        self, transcript: Transcript, session: Session | None, turned_away: bool = False
    ) -> Reply:
        """Cost is the session's running total. Tokens are the turn's, or a part of them."""
        assert isinstance(transcript, AcpTranscript)
        if session is None or not transcript.has_prompted:
            return Reply(session=session)
        usage, counted = transcript.tokens or TokenUsage(), session["counted"]["cost_usd"] or 0
        if (total := transcript.session_cost) is not None:
            cost = round(total - counted if total >= counted else total, 10)
            usage = attrs.evolve(usage, cost_usd=cost)
            session = {**session, "counted": attrs.asdict(TokenUsage(cost_usd=total))}
        usage = self._priced(usage) if usage.tokens else usage
        if turned_away or transcript.tokens_are_whole:
            return Reply(usage=usage, session=session)
        unknown = total is None or not transcript.has_answered or transcript.budgets_tokens
        return Reply(usage=usage, session=session, partial_usage=True, unknown_usage=unknown)


@attrs.frozen(kw_only=True)
class GeminiAgent(AcpAgent):
    kind = "gemini"
    program: str = "gemini --acp"

    def _argv(self, turn: Turn, temp_folder: Path) -> list[str]:
        *shell, command = super()._argv(turn, temp_folder)
        return [*shell, f"{command} --model {shlex.quote(turn.model)}" if turn.model else command]

    def _for_protocol(self, turn: Turn) -> Turn:
        return attrs.evolve(turn, model=None)

    def _environment(self, temp_folder: Path) -> dict[str, str]:
        # In a folder that it does not trust, it reads none of the project's instructions.
        return {"GEMINI_CLI_TRUST_WORKSPACE": "false"} if self.judges else {}


@attrs.frozen(kw_only=True)
class OpencodeAgent(AcpAgent):
    kind = "opencode"
    program: str = "opencode acp"
    promises_cost: bool = True

    def _environment(self, temp_folder: Path) -> dict[str, str]:
        """Left to itself it asks for no permission, and ends its turn at the first refusal."""
        asks = json.dumps(dict.fromkeys(("bash", "edit", "webfetch"), "ask"))
        own = os.environ.get("OPENCODE_CONFIG_CONTENT", "").strip() or "{}"
        setting = '{"experimental": {"continue_loop_on_deny": true}'
        environment = {
            "OPENCODE_PERMISSION": os.environ.get("OPENCODE_PERMISSION", asks),
            "OPENCODE_CONFIG_CONTENT": re.sub(
                r"\A\{(\s*\})?", lambda found: setting + (found[1] or ","), own
            ),
        }
        return environment | ({"OPENCODE_DISABLE_CLAUDE_CODE": "1"} if self.judges else {})
