"""LangGraph: a graph compiled once, and a thread for each run."""

import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send

from benchmarks.work import PROMPT

NO_STEP_LIMIT = {"recursion_limit": 10**7}


class LoopState(TypedDict, total=False):
    prompt: str
    attempt: int
    text: str
    done: bool


def _runs(work, is_async, checkpointer=None):
    def dispatch(state):
        attempt = state["attempt"] + 1
        return {"text": work.dispatch(state["prompt"], attempt), "attempt": attempt}

    def judged(state, done, text):  # quicker than a conditional edge, which is a call of its own
        stop = done or state["attempt"] >= work.iterations
        return Command(update={"done": done, "text": text}, goto=END if stop else "dispatch")

    def verify(state):
        return judged(state, *work.verify(state["text"], state["attempt"]))

    async def adispatch(state):
        attempt = state["attempt"] + 1
        return {"text": await work.adispatch(state["prompt"], attempt), "attempt": attempt}

    async def averify(state):
        return judged(state, *await work.averify(state["text"], state["attempt"]))

    builder = StateGraph(LoopState)
    builder.add_node("dispatch", adispatch if is_async else dispatch)
    builder.add_node("verify", averify if is_async else verify)
    builder.add_edge(START, "dispatch")
    builder.add_edge("dispatch", "verify")
    graph = builder.compile(checkpointer=checkpointer)

    def arguments(number):
        config = {**NO_STEP_LIMIT, "configurable": {"thread_id": str(number)}}
        durability = {} if checkpointer is None else {"durability": "sync"}
        return {"input": {"prompt": PROMPT, "attempt": 0}, "config": config, **durability}

    def run_once(number):
        state = graph.invoke(**arguments(number))
        return state["done"] and state["text"]

    async def arun_once(number):
        state = await graph.ainvoke(**arguments(number))
        return state["done"] and state["text"]

    return arun_once if is_async else run_once


def plain(work, folder, cleanup, is_async=False):
    return _runs(work, is_async)


def persisted(work, folder, cleanup):
    saver = cleanup.enter_context(SqliteSaver.from_conn_string(str(folder / "langgraph.db")))
    saver.setup()
    assert saver.conn.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
    return _runs(work, False, saver)


async def persisted_async(work, folder, cleanup):
    opening = AsyncSqliteSaver.from_conn_string(str(folder / "langgraph.db"))
    saver = await cleanup.enter_async_context(opening)
    await saver.setup()
    return _runs(work, True, saver)


class GraphState(TypedDict):
    """The cheapest that parallel nodes can share: it keeps only the last result."""

    text: Annotated[str, lambda _old, new: new]
    finished: Annotated[int, operator.add]


def compiled(needs_by_node, text, is_async):
    def node(state):
        return {"text": text, "finished": 1}

    async def anode(state):
        return {"text": text, "finished": 1}

    builder = StateGraph(GraphState)
    for name, needs in needs_by_node.items():
        builder.add_node(name, anode if is_async else node)
        builder.add_edge(needs if len(needs) > 1 else needs[0] if needs else START, name)
    return builder.compile()


class FanState(TypedDict):
    items: list[int]
    results: Annotated[list[str], operator.add]


def fanning(count, text, is_async):
    """A planner, and one `Send` for each of its items. Like ours, it collects every result."""

    def each(item):
        return {"results": [text]}

    async def aeach(item):
        return {"results": [text]}

    builder = StateGraph(FanState)
    builder.add_node("plan", lambda state: {"items": list(range(count))})
    builder.add_node("each", aeach if is_async else each)
    builder.add_edge(START, "plan")
    builder.add_conditional_edges("plan", lambda state: [Send("each", n) for n in state["items"]])
    return builder.compile()
