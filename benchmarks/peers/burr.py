"""Burr: one graph, built once, and an application for each run."""

from burr.core import ApplicationBuilder, State, action, default, when
from burr.core.graph import GraphBuilder
from burr.core.persistence import SQLitePersister
from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister
from burr.tracking import LocalTrackingClient

from benchmarks.work import PROMPT

_DISPATCH = action(reads=["prompt", "attempt"], writes=["text", "attempt"])
_VERIFY = action(reads=["text", "attempt"], writes=["text", "done", "stop"])
_START = {"prompt": PROMPT, "attempt": 0, "done": False, "stop": False}
_END = {"halt_before": ["finish"]}  # so that the ending costs no step


@action(reads=[], writes=[])
def finish(state: State) -> State:
    """Not Burr's `Result`, whose source its tracker would parse anew for every run."""
    return state


def _graph(work, is_async):
    def judged(state, done, text):
        return state.update(text=text, done=done, stop=done or state["attempt"] >= work.iterations)

    @_DISPATCH
    def dispatch(state: State) -> State:
        attempt = state["attempt"] + 1
        return state.update(text=work.dispatch(state["prompt"], attempt), attempt=attempt)

    @_VERIFY
    def verify(state: State) -> State:
        return judged(state, *work.verify(state["text"], state["attempt"]))

    @_DISPATCH
    async def adispatch(state: State) -> State:
        attempt = state["attempt"] + 1
        return state.update(text=await work.adispatch(state["prompt"], attempt), attempt=attempt)

    @_VERIFY
    async def averify(state: State) -> State:
        return judged(state, *await work.averify(state["text"], state["attempt"]))

    return (
        GraphBuilder()
        .with_actions(
            dispatch=adispatch if is_async else dispatch,
            verify=averify if is_async else verify,
            finish=finish,
        )
        .with_transitions(
            ("dispatch", "verify"),
            ("verify", "finish", when(stop=True)),
            ("verify", "dispatch", default),
        )
        .build()
    )


def _builder(graph, number):
    builder = ApplicationBuilder().with_graph(graph).with_identifiers(app_id=f"run-{number}")
    return builder.with_state(**_START).with_entrypoint("dispatch")


def _last_text(ending):
    _, _, state = ending
    return state["done"] and state["text"]


def _runs(work, is_async, equip):
    graph = _graph(work, is_async)

    async def arun_once(number):
        application = await equip(_builder(graph, number)).abuild()
        return _last_text(await application.arun(**_END))

    if is_async:
        return arun_once
    return lambda number: _last_text(equip(_builder(graph, number)).build().run(**_END))


def plain(work, folder, cleanup, is_async=False):
    return _runs(work, is_async, lambda builder: builder)


def tracked(work, folder, cleanup, is_async=False):
    """The tracker flushes each line, and never syncs."""
    return _runs(
        work,
        is_async,
        lambda builder: builder.with_tracker(LocalTrackingClient("bench", str(folder))),
    )


def _persister(folder, cleanup):
    options = {"check_same_thread": False}
    persister = SQLitePersister.from_values(str(folder / "burr.db"), connect_kwargs=options)
    cleanup.callback(persister.cleanup)
    persister.initialize()
    return persister


def persisted(work, folder, cleanup, wal=False):
    persister = _persister(folder, cleanup)
    if wal:
        persister.connection.execute("PRAGMA journal_mode=WAL")
    assert persister.connection.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
    return _runs(work, False, lambda builder: builder.with_state_persister(persister))


async def persisted_async(work, folder, cleanup):
    persister = await AsyncSQLitePersister.from_values(str(folder / "burr.db"))
    cleanup.push_async_callback(persister.cleanup)
    await persister.initialize()
    return _runs(work, True, lambda builder: builder.with_state_persister(persister))


def resumable(work, folder, cleanup):
    """Stores a run up to its last call, and returns a function that resumes and ends it."""
    graph, persister = _graph(work, False), _persister(folder, cleanup)
    persister.connection.execute("PRAGMA synchronous=OFF")  # only to get there quickly
    application = _builder(graph, 0).with_state_persister(persister).build()
    for _ in range(2 * work.iterations - 1):
        application.step()
    persister.connection.execute("PRAGMA synchronous=FULL")

    def resume():
        builder = ApplicationBuilder().with_graph(graph).with_identifiers(app_id="run-0")
        builder = builder.initialize_from(persister, True, _START, "dispatch")
        return _last_text(builder.with_state_persister(persister).build().run(**_END))

    return resume
