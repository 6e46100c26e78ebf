"""A loop of one actor, whose guard and action a test supplies."""

import itertools
from enum import Enum

from attrs import define, field, frozen
from statemachine import State, StateMachine

from loopchart import Stepper, prove
from loopchart.engine import Actor, Call, Context, Failure, Machine, Success, Usage, calls
from loopchart.engine.prover import Declaration


class Mood(Enum):
    CALM = "calm"
    BUSY = "busy"


@frozen
class Detail:
    retry: bool = False
    level: int = 0


@define
class Job:
    tries: int = 0

    def bump(self):
        self.tries += 1


@frozen
class Ran:
    code: int = 1
    text: str = ""
    score: float = 0.0
    mood: Mood = Mood.CALM
    items: list[str] = field(factory=list)
    detail: Detail | None = None
    data: dict = field(factory=dict)
    anything: object = None
    usage: Usage | None = None
    job: Job = field(factory=Job)

    @property
    def is_transient(self):
        return self.anything is not None


@define
class Tally(Context):
    rounds: int = 0
    last: str = ""
    seen: set[str] = field(factory=set)
    notes: list[str] = field(factory=list)
    flagged: bool = False


def rounds_left(ctx, ran):
    return ctx.rounds < 3


def count(ctx, ran):
    ctx.rounds += 1


@calls("agent")
def ask(ctx, event):
    return Call(timeout_ms=1000)


def looping(goes_on=rounds_left, action=count, actor=None, **members):
    """Asks again while `goes_on`. Its declared outcomes are harmless, and must not be trusted."""

    class Chart(StateMachine):
        idle, working, good, bad = State(initial=True), State(), Success(), Failure()
        start = idle.to(working, on=ask)
        ran = (
            working.to(good, cond=passed)
            | working.to(working, cond=goes_on, on=[action, ask])
            | working.to(bad)
        )

    body = {
        "chart": Chart,
        "context": Tally,
        "events": {"ran": Ran},
        "actors": {"agent": actor or Actor(returns=(Ran,))},
        "declaration": lambda self: Declaration(outcomes={"agent": [Ran(0), Ran(1)]}),
    }
    return frozen(type("Looping", (Machine,), body | members))()


def passed(ctx, ran):
    return ran.code == 0


def goes_on_and_on(machine, outcomes):
    stepper = Stepper(machine)
    stepper.start()
    for outcome in itertools.islice(itertools.cycle(outcomes), 50):
        if stepper.pending:
            stepper.send(outcome)
    return bool(stepper.pending)


def assert_refused(machine, named=""):
    proof = prove(machine, max_states=2000)
    assert not proof
    assert proof.max_calls is None
    if proof.verdict == "violated":
        assert "for ever" in proof.reason
    else:
        assert named in proof.reason
