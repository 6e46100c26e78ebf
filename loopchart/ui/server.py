"""Serves the pages on loopback."""

import socket
from collections.abc import Callable

import uvicorn

from loopchart.engine.errors import ConfigError
from loopchart.runs.store import RunStore
from loopchart.ui.access import HOST, Tokens
from loopchart.ui.app import make_app

_PARTING_SECONDS = 2


def serve(store: RunStore, port: int, on_ready: Callable[[str], object]) -> None:
    """Until a signal stops it. `on_ready` gets the address to open. Port 0 is any free one."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        why = (error.strerror or "").partition(" (")[0]
        raise ConfigError(f"cannot listen on port {port}: {why}; --port chooses another") from None
    with listener:
        port, tokens = listener.getsockname()[1], Tokens(store.root / "ui-tokens")
        config = uvicorn.Config(
            make_app(store, tokens, port),
            log_level="error",
            access_log=False,  # its lines would hold the token
            lifespan="off",
            ws="none",
            proxy_headers=False,  # or a header could say who the client is
            server_header=False,
            timeout_graceful_shutdown=_PARTING_SECONDS,
        )
        on_ready(f"http://{HOST}:{port}/?token={tokens.own}")
        uvicorn.Server(config).run([listener])
