"""A service of many runs: `uvicorn service:app --workers 2`. Any worker answers for any run."""

import asyncio
from contextlib import asynccontextmanager

import msgspec
from fastapi import FastAPI
from fastapi.responses import JSONResponse, StreamingResponse

from loopchart import EventRefused, Graph, Node, Runs, UnknownRun, current_call
from loopchart.machines.graph import Approve


async def worker(request):  # a stand-in for a model
    for word in request.prompt.split():
        current_call().emit(word)
        await asyncio.sleep(0.1)
    return request.prompt


@asynccontextmanager
async def lifespan(app):
    async with runs:  # takes over from a worker that dies, and hands on at shutdown
        yield


runs, app = Runs("runs", worker=worker), FastAPI(lifespan=lifespan)
app.add_exception_handler(UnknownRun, lambda _, error: JSONResponse(str(error), 404))
app.add_exception_handler(EventRefused, lambda _, error: JSONResponse(str(error), 409))


@app.post("/runs")
async def start(topic: str):
    plan, research = Node("plan", "Plan it", gate=True), Node("research", topic)
    return await runs.astart(Graph([plan, research, Node("write", "Write", ["plan", "research"])]))


@app.get("/runs/{run}")
async def status(run: str):
    return msgspec.to_builtins(await runs.aget(run))


@app.post("/runs/{run}/approve/{node}")
async def approve(run: str, node: str, by: str):  # take `by` from your own log-in
    return await runs.asend(run, Approve(node), by=by)


@app.get("/runs/{run}/stream")
async def stream(run: str, after: int = 0):
    await runs.aget(run)
    items = runs.afollow(run, after=after, to_end=True)
    return StreamingResponse(msgspec.json.encode(each) + b"\n" async for each in items)
