"""The pages and the requests that they make. A page asks for news a few times a second."""

from asyncio import to_thread
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from loopchart.audit.format import encode
from loopchart.diagrams.report.document import asset, document
from loopchart.diagrams.report.fields import one_line, readable
from loopchart.diagrams.report.page import run_page
from loopchart.engine import StateKind
from loopchart.engine.amounts import format_cost
from loopchart.engine.errors import ConfigError, LoopchartError
from loopchart.reporting.overview import shown_kind
from loopchart.runs.api import Runs
from loopchart.runs.listing import ListedRun
from loopchart.runs.store import RunStore, UnknownRun
from loopchart.ui.access import AccessCheck, Tokens, require_person_behind
from loopchart.ui.commands import ChoiceForm, Commands, quote
from loopchart.ui.watching import WatchedRun, WatchedRuns

MAX_FORM_BYTES = 1_000_000
_ENDED_RUNS_LISTED = 200


def make_app(store: RunStore, tokens: Tokens, port: int) -> Starlette:
    endpoints = _Endpoints(store)
    return Starlette(
        routes=[
            Route("/", endpoints.list_page),
            Route("/news", endpoints.list_news),
            Route("/runs/{run}", endpoints.run_page),
            Route("/runs/{run}/news", endpoints.run_news),
            Route("/runs/{run}/pictures", endpoints.pictures),
            Route("/runs/{run}/diff", endpoints.diff),
            Route("/runs/{run}/diff/{turn:int}", endpoints.diff),
            Route("/runs/{run}/price", endpoints.price, methods=["POST"]),
            Route("/runs/{run}/commands", endpoints.command, methods=["POST"]),
        ],
        middleware=[Middleware(AccessCheck, tokens, port)],
        exception_handlers=dict.fromkeys((LoopchartError, OSError, msgspec.MsgspecError), _refused),
    )


class _Endpoints:
    def __init__(self, store: RunStore) -> None:
        self._runs = Runs(store.root)
        self._watched = WatchedRuns(store, self._runs)
        self._commands = Commands(self._runs)

    async def list_page(self, _request: Request) -> Response:
        page = document(
            "loopchart",
            _own("runs.html"),
            styles=[_own("ui.css")],
            scripts=[asset("dom.js"), _own("server.js"), _own("runs.js")],
            data=await to_thread(self._listing),
            connects=True,
        )
        return HTMLResponse(page)

    async def list_news(self, _request: Request) -> Response:
        return _json(await to_thread(self._listing))

    async def run_page(self, request: Request) -> Response:
        news = await to_thread(self._run(request).news)
        scripts = [_own(f"{name}.js") for name in ("server", "choosing", "live")]
        run = {**news["run"], "cursor": news["cursor"]}
        return HTMLResponse(await to_thread(run_page, run, scripts, [_own("ui.css")]))

    async def run_news(self, request: Request) -> Response:
        cursor = request.query_params.get("cursor", "")
        return _json(await to_thread(self._run(request).news, cursor))

    async def pictures(self, request: Request) -> Response:
        return _json(await to_thread(self._run(request).pictures))

    async def diff(self, request: Request) -> Response:
        return _json(await to_thread(self._run(request).diff, request.path_params.get("turn")))

    async def price(self, request: Request) -> Response:
        return _json(await to_thread(quote, self._run(request).stored, await _form(request)))

    async def command(self, request: Request) -> Response:
        stored, form = self._run(request).stored, await _form(request)
        await to_thread(require_person_behind, request, stored.header)
        return _json({"said": await to_thread(self._commands.carry_out, stored, form)})

    def _run(self, request: Request) -> WatchedRun:
        return self._watched.get(request.path_params["run"])

    def _listing(self) -> dict[str, Any]:
        groups: dict[str, list[ListedRun]] = {"waiting": [], "running": [], "ended": []}
        for run in self._runs.list():
            is_stuck = run.needs_person or shown_kind(run.kind, run.cause) is StateKind.PAUSE
            other = "running" if run.kind is StateKind.ACTIVE else "ended"
            groups["waiting" if is_stuck else other].append(run)
        older = len(groups["ended"][_ENDED_RUNS_LISTED:])
        del groups["ended"][_ENDED_RUNS_LISTED:]
        return {"older": older, **{name: list(map(_row, runs)) for name, runs in groups.items()}}


def _row(run: ListedRun) -> dict[str, Any]:
    waiting = run.waiting and f"waits at {', '.join(run.waiting)}"
    return {
        "id": run.run,
        "machine": run.machine,
        "title": one_line(run.title),
        "word": run.cause or run.status,
        "kind": shown_kind(run.kind, run.cause),
        "why": one_line(waiting or run.reason or ""),
        "folder": one_line(run.folder or ""),
        "cost": format_cost(run.spent) if run.spent.cost_usd else "",
        "started_ms": run.started_ms,
    }


async def _form(request: Request) -> ChoiceForm:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM_BYTES:
            raise ConfigError(f"a command may take at most {MAX_FORM_BYTES:,} bytes")
    return msgspec.json.decode(body, type=ChoiceForm)


def _own(name: str) -> str:
    return asset(name, "loopchart.ui")


def _json(data: Any) -> Response:
    return Response(encode(data), media_type="application/json")


def _refused(_request: Request, error: Exception) -> Response:
    is_malformed = isinstance(error, msgspec.MsgspecError)
    status = 404 if isinstance(error, UnknownRun) else 400 if is_malformed else 409
    return PlainTextResponse(readable(str(error)), status)
