"""Reads a turn from the messages of the Agent Client Protocol."""

import json
import re
from typing import Any

from loopchart.actors.agent import AgentFault, AgentFaultKind
from loopchart.actors.agents.streaming import FAULT_OF_STATUS, Event, Transcript, kind_by_words
from loopchart.actors.process.output import MAX_OUTPUT_CHARS, cap
from loopchart.actors.secrets import Secrets
from loopchart.actors.usage import TokenUsage

# Gemini CLI gives the HTTP status as the code.
_FAULT_OF_CODE = {
    -32000: AgentFaultKind.AUTH,
    -32003: AgentFaultKind.RATE_LIMIT,
    -32004: AgentFaultKind.OUTAGE,
    **FAULT_OF_STATUS,
}
# opencode gives one code for everything, with the provider's words.
_FAULT_OF_WORDS = {
    r"rate.?limit|quota|usage limit|too many requests|credit balance": AgentFaultKind.RATE_LIMIT,
    r"api.?key|unauthori[sz]ed|authenticat|ProviderAuth": AgentFaultKind.AUTH,
    r"context.?(window|length|overflow)|prompt is too long": AgentFaultKind.SESSION_FULL,
    r"overloaded|unavailable|server error|fetch failed|cannot connect|ECONN": AgentFaultKind.OUTAGE,
}
_FAULT_OF_STOP = {
    "max_tokens": AgentFaultKind.MAX_TURNS,
    "max_turn_requests": AgentFaultKind.MAX_TURNS,
}
_COUNTS_WHOLE_TURNS = {"gemini-cli"}
_MOST_OBJECTS_TRIED = 200


def fault_of_error(code: int, message: str, data: Any) -> AgentFault:
    text = message if data is None else f"{message} {json.dumps(data, ensure_ascii=False)}"
    kind = _FAULT_OF_CODE.get(code) or kind_by_words(_FAULT_OF_WORDS, text)
    return AgentFault(kind, f"the agent says: {cap(text, 2000)}")


class AcpTranscript(Transcript):
    """The client says when the prompt is sent. What comes before that is a replay of old turns."""

    def __init__(self) -> None:
        super().__init__()
        self.has_prompted = self.has_answered = self.budgets_tokens = False
        self.tokens: TokenUsage | None = None
        self.session_cost: float | None = None
        self.tool_calls: dict[str, dict[str, Any]] = {}
        self._program = ""
        self._chunks: list[str] = []
        self._announced: set[str] = set()

    @property
    def tokens_are_whole(self) -> bool:
        """The protocol does not say what they cover, and opencode counts only the last request."""
        one_request = not self.tool_calls
        return self.tokens is not None and (one_request or self._program in _COUNTS_WHOLE_TURNS)

    def read(self, event: Event) -> str | None:
        result = event.get("result") or {}
        if "agentInfo" in result:
            self._program = result["agentInfo"]["name"]
        if not self.has_prompted:
            return None
        if event.get("method") == "session/update":
            return self._read_update(event["params"]["update"])
        return self._read_answer(result) if "stopReason" in result else None

    def _read_update(self, update: Event) -> str | None:
        match update["sessionUpdate"]:
            case "agent_message_chunk":
                self.has_worked = True
                self._chunks.append(update["content"]["text"])
            case "tool_call" | "tool_call_update":
                self.has_worked = True
                name = update["toolCallId"]
                call = self.tool_calls.setdefault(name, {})
                call |= {key: value for key, value in update.items() if value}
                shown = [self._end_message()] if update["sessionUpdate"] == "tool_call" else []
                if call.get("status") in ("completed", "failed") and name not in self._announced:
                    self._announced.add(name)
                    shown.append(f"> {cap(call.get('title', ''), 300)}")
                    self.tool_calls[name] = {}
                return "\n".join(filter(None, shown))
            case "usage_update" if update["cost"]["currency"] == "USD":
                self.session_cost = max(0.0, update["cost"]["amount"])
        return None

    def _end_message(self) -> str:
        """Masked once more, since a secret may have been cut between two chunks."""
        message, self._chunks = Secrets().mask("".join(self._chunks)).strip(), []
        self.text = message or self.text
        return message

    def _read_answer(self, result: Event) -> str:
        self.has_answered, message = True, self._end_message()
        if (reason := result["stopReason"]) == "end_turn":
            self.completed, self.structured = True, _closing_object(message)
        elif self.failure is None:
            kind = _FAULT_OF_STOP.get(reason, AgentFaultKind.EXIT)
            self.failure = AgentFault(kind, f"the agent stopped its turn: {reason}")
        if usage := result.get("usage"):
            self.tokens = _tokens(usage)
        return message


def _tokens(usage: Event) -> TokenUsage:
    """Programs differ on whether the input includes cached tokens. Their total does not."""
    names = "cachedReadTokens", "cachedWriteTokens", "outputTokens", "thoughtTokens"
    read, written, output, thought = (max(0, usage.get(name) or 0) for name in names)
    total = usage.get("totalTokens") or usage["inputTokens"] + output + thought
    output = min(output + thought, max(0, total - read - written))
    return TokenUsage(max(0, total - read - written - output), read, written, output)


def _closing_object(message: str) -> str | None:
    """The JSON object that a message ends with, bare or in a code block."""
    text = message[-8 * MAX_OUTPUT_CHARS :].removesuffix("```").rstrip()
    starts = [found.start() for found in re.finditer(r'\{\s*"', text)]
    for start in starts[:_MOST_OBJECTS_TRIED]:
        try:
            json.loads(text[start:])
        except (ValueError, RecursionError):
            continue
        return text[start:]
    return None
