"""A scripted stand-in for the model behind each real agent program, on a loopback port."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import attrs

INPUT, CACHE_READ, CACHE_WRITE, OUTPUT = 1000, 200, 30, 4
"""The tokens that every reply reports."""


@attrs.frozen
class Answer:
    """The model ends its turn with this structured output."""

    value: dict


@attrs.frozen
class Say:
    """The model ends its turn with this text."""

    text: str


@attrs.frozen
class Write:
    """The model creates a file."""

    path: str
    text: str


@attrs.frozen
class Shell:
    """The model runs a command."""

    command: str
    options: dict = attrs.Factory(dict)


@attrs.frozen
class Refuse:
    """The server answers with an HTTP error."""

    status: int
    retry_after: int | None = None
    message: str = "scripted refusal"
    fields: dict = attrs.Factory(dict)


class HangUp:
    """The server closes the connection without an answer."""


class ModelServer(ThreadingHTTPServer):
    """Plays `script`, one step to a request, and keeps the requests' bodies."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = deque()
        self.requests = []
        self.paths = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.endswith("/chat/completions") and not body.get("tools"):
            step = Say("A title")  # opencode names each session
        else:
            self.server.requests.append(body)
            self.server.paths.append(self.path)
            step = self.server.script.popleft() if self.server.script else Refuse(400)
        if isinstance(step, HangUp):
            return
        if isinstance(step, Refuse):
            error = {"type": "error", "error": {"type": "error", "message": step.message}}
            error["error"] |= {"code": step.status, **step.fields}
            self._send(step.status, "application/json", json.dumps(error), step.retry_after)
            return
        number = len(self.server.requests)
        if "/models/" in self.path:
            stream = f"data: {json.dumps(_gemini_chunk(step))}\n\n"
        elif self.path.endswith("/chat/completions"):
            stream = f"data: {json.dumps(_chat_chunk(step, number))}\n\ndata: [DONE]\n\n"
        else:
            events = _claude_events if self.path.startswith("/v1/messages") else _codex_events
            stream = "".join(
                f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
                for kind, fields in events(step, number)
            )
        self._send(200, "text/event-stream", stream)

    def _send(self, status, content_type, text, retry_after=None):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text.encode())))
        if retry_after is not None:
            self.send_header("retry-after", str(retry_after))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


def _claude_events(step, number):
    match step:
        case Answer(value):
            tool, arguments = "StructuredOutput", value
        case Write(path, text):
            tool, arguments = "Write", {"file_path": path, "content": text}
        case Shell(command, options):
            tool, arguments = "Bash", {"command": command, **options}
    usage = {
        "input_tokens": INPUT,
        "cache_read_input_tokens": CACHE_READ,
        "cache_creation_input_tokens": CACHE_WRITE,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    block = {"type": "tool_use", "id": f"toolu_{number}", "name": tool, "input": {}}
    delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    return [
        ("message_start", {"message": {**message, "model": "claude-opus-5-6", "usage": usage}}),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("content_block_delta", {"index": 0, "delta": delta}),
        ("content_block_stop", {"index": 0}),
        (
            "message_delta",
            {"delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": OUTPUT}},
        ),
        ("message_stop", {}),
    ]


def _codex_events(step, number):
    def call(tool, argument):
        script = f"text(await tools.{tool}({json.dumps(argument)}))"
        return {
            "type": "custom_tool_call",
            "call_id": f"c{number}",
            "name": "exec",
            "input": script,
        }

    match step:
        case Answer(value):
            content = [{"type": "output_text", "text": json.dumps(value)}]
            item = {"type": "message", "id": f"m{number}", "role": "assistant", "content": content}
        case Write(path, text):
            lines = "".join(f"+{line}\n" for line in text.splitlines())
            item = call(
                "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"
            )
        case Shell(command, options):
            item = call("exec_command", {"cmd": command, **options})
    usage = {
        "input_tokens": INPUT,
        "input_tokens_details": {"cached_tokens": CACHE_READ, "cache_write_tokens": CACHE_WRITE},
        "output_tokens": OUTPUT,
        "total_tokens": INPUT + OUTPUT,
    }
    return [
        ("response.created", {"response": {"id": f"resp_{number}"}}),
        ("response.output_item.done", {"item": item}),
        ("response.completed", {"response": {"id": f"resp_{number}", "usage": usage}}),
    ]


def _gemini_chunk(step):
    match step:
        case Say(text):
            part = {"text": text}
        case Answer(value):
            part = {"text": f"```json\n{json.dumps(value)}\n```"}
        case Write(path, text):
            arguments = {"file_path": path, "content": text}
            part = {"functionCall": {"name": "write_file", "args": arguments}}
        case Shell(command):
            part = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
    return {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": INPUT,
            "cachedContentTokenCount": CACHE_READ,
            "candidatesTokenCount": OUTPUT,
            "totalTokenCount": INPUT + OUTPUT,
        },
    }


def _chat_chunk(step, number):
    def call(tool, **arguments):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        return {"tool_calls": [{"index": 0, "id": f"c{number}", "function": function}]}

    match step:
        case Say(text):
            delta = {"content": text}
        case Answer(value):
            delta = {"content": f"```json\n{json.dumps(value)}\n```"}
        case Write(path, text):
            delta = call("write", filePath=path, content=text)
        case Shell(command):
            delta = call("bash", command=command, description="A command")
    reason = "stop" if "content" in delta else "tool_calls"
    return {
        "id": f"chat_{number}",
        "choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": reason}],
        "usage": {"prompt_tokens": INPUT, "completion_tokens": OUTPUT},
    }
