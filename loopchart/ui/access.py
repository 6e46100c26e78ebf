"""Who may use the server: a browser on this machine that has its token, and no other site."""

import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import psutil
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopchart.audit.format import Header
from loopchart.engine.errors import EventRefused
from loopchart.runs.permission import require_person

HOST = "127.0.0.1"
_TOKEN_SECONDS = 7 * 86_400
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Tokens:
    """A new token, and those of the last week's servers, so that an open page outlives a restart.

    Only their hashes are stored, as the names of files, since an agent can read the folder.
    """

    def __init__(self, folder: Path) -> None:
        self.own = secrets.token_urlsafe(24)
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        (folder / _hashed(self.own)).touch(0o600)
        for file in list(folder.iterdir()):
            with suppress(FileNotFoundError):
                if time.time() - file.stat().st_mtime > _TOKEN_SECONDS:
                    file.unlink()
        self._hashes = {file.name for file in folder.iterdir()}

    def __contains__(self, token: str) -> bool:
        return _hashed(token) in self._hashes


def _hashed(token: str) -> str:
    return sha256(token.encode()).hexdigest()


class AccessCheck:
    """Middleware. The token is no cookie, which a browser would give to every port of this host."""

    def __init__(self, app: ASGIApp, tokens: Tokens, port: int) -> None:
        self._app, self._tokens = app, tokens
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in (HOST, "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(HTTPConnection(scope))
        app = self._app if refusal is None else PlainTextResponse(refusal, 403)
        await app(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> str | None:
        host = request.headers.get("host")
        if host not in self._hosts:
            return "This server answers only under its own address."
        if any(origin != f"http://{host}" for origin in request.headers.getlist("origin")):
            return "This server answers no other site."
        if request.query_params.get("token", "") not in self._tokens:
            return "Open the whole address that `loopchart ui` printed, with its token."
        return None


def require_person_behind(request: HTTPConnection, header: Header) -> None:
    """An agent that has come by the token must still not approve its own work."""
    ends = tuple(request.scope["client"]), tuple(request.scope["server"])
    for pid, connection in _connections():
        if (connection.laddr, connection.raddr) == ends and connection.status == "ESTABLISHED":
            if pid is not None:  # or else it is another user's, as a tunnel's is
                require_person(header, pid=pid)
            return
    raise EventRefused("the process that sent this cannot be found")


def _connections() -> Iterator[tuple[int | None, Any]]:
    try:
        yield from ((each.pid, each) for each in psutil.net_connections("tcp4"))
    except psutil.AccessDenied:  # macOS lists them only process by process
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                yield from ((process.pid, each) for each in process.net_connections("tcp4"))
