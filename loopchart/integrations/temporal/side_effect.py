"""Runs a function for a workflow once. A replay gets the stored result, and runs nothing."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from io import BytesIO
from itertools import count

from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from loopchart.integrations.temporal import wire

_LAST, _MORE, _LOST = b".", b"+", b"!"
_functions: dict[int, Callable[[], bytes]] = {}
_keys = count()


async def side_effect(function: Callable[[], RawValue]) -> RawValue | None:
    """What it returned, stored in pages. None if its worker went before all were stored."""
    unsent: BytesIO | None = None
    pages: list[bytes] = []

    def next_page() -> bytes:
        nonlocal unsent
        if unsent is None:
            if pages:
                return _LOST
            unsent = BytesIO(function().payload.SerializeToString())
        page = unsent.read(wire.PAGE_BYTES)
        return (_MORE if len(page) == wire.PAGE_BYTES else _LAST) + page

    # A local activity runs in this process, and its input is no part of the history.
    _functions[key := next(_keys)] = next_page
    try:
        while (page := await _call(key)).startswith(_MORE):
            pages.append(page[1:])
            await asyncio.sleep(0.001)  # which ends the workflow task, whose size has a limit
    finally:
        del _functions[key]
    if page == _LOST:
        return None
    return RawValue(Payload.FromString(b"".join(pages) + page[1:]))


async def _call(key: int) -> bytes:
    try:
        result: RawValue = await workflow.execute_local_activity(
            wire.DECIDE_ACTIVITY,
            wire.pack(key),
            result_type=RawValue,
            start_to_close_timeout=timedelta(hours=1),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
    except (ActivityError, ApplicationError):
        return _LOST
    return result.payload.data


@activity.defn(name=wire.DECIDE_ACTIVITY)
async def run_side_effect(key: RawValue) -> RawValue:
    return wire.binary(await asyncio.to_thread(_functions[wire.unpack(key, int)]))
