"""A small machine that uses everything the drivers offer: deadlines, waits, pauses, fan-out."""

from typing import Any

from attrs import define, field, frozen
from statemachine import State, StateMachine

from loopchart.engine import (
    SLEEP,
    Actor,
    Call,
    Context,
    Failure,
    Machine,
    Pause,
    Success,
    Usage,
    calls,
)


@frozen
class Fetched:
    value: Any
    usage: Usage | None = None


@frozen
class Missed:
    why: str


@define
class ErrandContext(Context):
    tries: int = 0
    values: list = field(factory=list)
    misses: list = field(factory=list)


def more_to_come(ctx, payload):
    return len(ctx.values) + 1 < ctx.config.width


def tries_left(ctx, payload):
    return ctx.tries < ctx.config.max_tries


@calls("fetch")
def fetch_all(ctx, payload):
    ctx.tries += 1
    ctx.values = []
    config = ctx.config
    return [
        Call(index, timeout_ms=config.timeout_ms, budget_ms=config.budget_ms)
        for index in range(config.width)
    ]


def keep(ctx, payload):
    ctx.values.append(payload.value)


def keep_miss(ctx, payload):
    ctx.misses.append(payload.why)


@calls(SLEEP)
def back_off(ctx, payload):
    return Call(ctx.config.backoff_ms)


class ErrandChart(StateMachine):
    idle = State(initial=True)
    fetching = State()
    backing_off = State()
    stuck = Pause()
    done = Success()
    called_off = Failure()

    start = idle.to(fetching, on=fetch_all)
    fetched = fetching.to.itself(cond=more_to_come, on=keep) | fetching.to(done, on=keep)
    missed = fetching.to(backing_off, cond=tries_left, on=[keep_miss, back_off]) | fetching.to(
        stuck, on=keep_miss
    )
    woke = backing_off.to(fetching, on=fetch_all)
    resume = stuck.to(fetching, on=fetch_all)
    cancel = called_off.from_(idle, fetching, backing_off)


@frozen
class Errand(Machine):
    width: int = 1
    max_tries: int = 2
    backoff_ms: int = 0
    timeout_ms: int | None = None
    budget_ms: int | None = None

    chart = ErrandChart
    context = ErrandContext
    limits = ("max_tries",)
    events = {"fetched": Fetched, "missed": Missed}
    actors = {
        "fetch": Actor(
            returns=(Fetched, Missed),
            wrap=Fetched,
            raised=lambda error: Missed(type(error).__name__),
            timed_out=lambda: Missed("timeout"),
        )
    }

    def result(self, state, ctx):
        return state, ctx.values, ctx.misses
