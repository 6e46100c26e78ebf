"""A small machine of a user's own, whose rules a test can swap."""

from attrs import define, field, frozen
from statemachine import State, StateMachine

from loopchart.engine import SLEEP, Actor, Call, Context, Failure, Machine, Success, calls


@frozen
class Polled:
    ready: bool
    hint_ms: int = 5


@define
class Poll(Context["Poller"]):
    tries: int = 0
    seen: list[int] = field(factory=list)

    def has_seen_much(self):
        return len(self.seen) > 2


def ready(ctx, payload):
    return payload.ready


def tries_left(ctx, payload):
    return ctx.tries < ctx.config.max_tries


@calls("probe")
def probe(ctx, payload):
    return Call(timeout_ms=100)


@calls(SLEEP)
def wait(ctx, payload):
    ctx.tries += 1
    ctx.seen.append(payload.hint_ms)
    return Call(1000)


class PollChart(StateMachine):
    idle = State(initial=True)
    probing = State()
    waiting = State()
    up = Success()
    down = Failure()

    start = idle.to(probing, on=probe)
    polled = (
        probing.to(up, cond=ready)
        | probing.to(waiting, cond=tries_left, on=wait)
        | probing.to(down)
    )
    woke = waiting.to(probing, on=probe)


@frozen
class Poller(Machine[str]):
    max_tries: int = 2

    chart = PollChart
    context = Poll
    events = {"polled": Polled}
    actors = {"probe": Actor(returns=(Polled,), raised=lambda error: Polled(False))}

    def result(self, state, ctx):
        return state


def swap(monkeypatch, rule, new):
    """Give a rule another body. It can use only its arguments and its own module's names."""
    monkeypatch.setattr(rule, "__code__", new.__code__.replace(co_name=rule.__name__))
