"""DBOS on SQLite: a workflow whose calls are steps."""

import asyncio

from dbos import DBOS

from benchmarks.work import PROMPT


async def persisted(work, folder, cleanup):
    url = f"sqlite:///{folder / 'dbos.db'}"
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "application_version": "1",
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    # Its background threads must not run while the others are timed.
    cleanup.push_async_callback(asyncio.to_thread, DBOS.destroy, destroy_registry=True)

    @DBOS.step()
    def dispatch(prompt, attempt):
        return work.dispatch(prompt, attempt)

    @DBOS.step()
    def verify(draft, attempt):
        return work.verify(draft, attempt)

    @DBOS.workflow()
    def loop(prompt):
        for attempt in range(1, work.iterations + 1):
            done, text = verify(dispatch(prompt, attempt), attempt)
            if done:
                return text
        return None

    await asyncio.to_thread(DBOS.launch)
    return lambda number: loop(PROMPT)
