"""Values of format 1 read as they did. Release 0.1.0 wrote the log, by running this file."""

import dataclasses
import enum
import shutil
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar

from attrs import define, field, frozen
from statemachine import State, StateMachine

from loopchart import Stepper, replay, resume
from loopchart.engine import Actor, Call, Context, Machine, Success, calls

LOG = Path(__file__).with_name("format_1_values.jsonl")
LIKE_A_TAG = {"$type": "tuple", "$value": [1]}
T = TypeVar("T")
Name = NewType("Name", str)


class Level(enum.Enum):
    LOW = "low"
    HIGH = 2


@frozen
class Count:
    count: int


@frozen
class Label:
    label: str
    weight: float = 1


@frozen
class Box(Generic[T]):
    item: T


class Place(TypedDict):
    path: Path


class Pair(NamedTuple):
    number: int
    level: Level


@dataclasses.dataclass
class Seen:
    numbers: frozenset[int]


@frozen
class Got:
    either: Count | Label = Label("a")
    box: Box[Count] = Box(Count(1))
    place: Place = field(factory=lambda: {"path": Path("a")})
    pair: Pair = field(default=Pair(1, Level.HIGH))
    seen: Seen = field(factory=lambda: Seen(frozenset({1})))
    counts: Sequence[Count] = (Count(2),)
    labels: Mapping[str, Label] = field(factory=lambda: {"$type": Label("b", 2.5)})
    queue: deque[int] = field(factory=lambda: deque([1]))
    name: Name = Name("n")
    word: Literal["a", 1] = 1
    level: Level | None = Level.LOW
    anything: Any = field(factory=lambda: {**LIKE_A_TAG, "long": "é" * 5000})
    _private: int = 3


@define
class Collected(Context):
    got: list[Got] = field(factory=list)


def keep(ctx, payload):
    ctx.got.append(payload)


@calls("get")
def get(ctx, payload):
    return Call([each.anything for each in ctx.got], {1: (2, 3)}, b"x", {5, 100, 33, 64})


class TwiceChart(StateMachine):
    idle = State(initial=True)
    first = State()
    second = State()
    done = Success()

    start = idle.to(first, on=get)
    got = first.to(second, on=[keep, get]) | second.to(done, on=keep)


@frozen
class Twice(Machine):
    option: Any = None

    chart = TwiceChart
    context = Collected
    events = {"got": Got}
    actors = {"get": Actor(returns=(Got,))}

    def result(self, state, ctx):
        return ctx.config.option, ctx.got


def test_they_replay_and_resume_beside_tagged_ones(log):
    shutil.copy(LOG, log)
    assert replay(log, machine=Twice, strict=True).context.got == [Got()]
    later = Got(anything=((1,), LIKE_A_TAG))
    result = resume(log, machine=Twice, get=lambda *_: later)
    assert result == replay(log, machine=Twice).result == (LIKE_A_TAG, [Got(), later])


if __name__ == "__main__":
    with Stepper(Twice(LIKE_A_TAG), log=LOG) as stepper:
        stepper.answer(stepper.start().calls[0], Got())
