"""The log of a conversation that grows by 2 KB a turn: python conversation.py"""

import asyncio
import random
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from statemachine import State, StateMachine

from loopchart import AutoLoop, NeedsContinuation, arun, replay, run
from loopchart.engine import Call, Context, Machine, Success


@dataclass(frozen=True)
class Frozen:
    role: str
    content: str


@dataclass
class Mutable:
    role: str
    content: str


MESSAGES = {
    "texts": lambda role, content: content,
    "frozen dataclasses": Frozen,
    "dicts": dict,
    "dataclasses": Mutable,
}


@dataclass
class Talk(Context["Chat"]):
    messages: list = field(default_factory=list)


def model(ctx: Talk, event: object) -> Call:
    return Call(["Go on.", *ctx.messages])


def keep(ctx: Talk, reply: str) -> None:
    ctx.messages.append(MESSAGES[ctx.config.shape](role="user", content=reply))


def turns_left(ctx: Talk, reply: str) -> bool:
    return len(ctx.messages) + 1 < ctx.config.turns


@dataclass(frozen=True)
class Chat(Machine):
    shape: str
    turns: int

    class chart(StateMachine):
        asking, over = State(initial=True, enter=model), Success()
        replied = asking.to.itself(cond=turns_left, on=keep) | asking.to(over)


def seconds(work) -> str:
    began = time.process_time()
    work()
    return f"{time.process_time() - began:.2f}"


def measure(shape: str, turns: int, folder: Path) -> str:
    texts = [random.Random(n).randbytes(1000).hex() for n in range(turns)]
    if shape in MESSAGES:
        machine, actors = Chat(shape, turns), {"model": lambda talk: texts[len(talk) - 1]}
    else:
        machine = AutoLoop("go", turns)
        actors = {
            "dispatcher": lambda _, n: [{"role": "user", "content": each} for each in texts[:n]],
            "verifier": lambda talk, _: NeedsContinuation(talk, "go on"),
        }

    def awaited(actor):
        async def call(*args):
            return actor(*args)

        return call

    async_actors = {name: awaited(actor) for name, actor in actors.items()}
    log, other = folder / "run", folder / "arun"
    times = [
        seconds(lambda: run(machine, **actors)),
        seconds(lambda: run(machine, log=log, fsync=False, **actors)),
        seconds(lambda: asyncio.run(arun(machine, log=other, fsync=False, **async_actors))),
        seconds(lambda: replay(log, machine=Chat)),
    ]
    return f"| {shape} | {turns:,} | {log.stat().st_size // 1000:,} | {' | '.join(times)} |"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure("texts", 2, Path(folder))  # so that no import is timed
    print("| messages | turns | log, KB | no log | `run` | `arun` | `replay` |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    cases = [(shape, turns) for shape in list(MESSAGES)[:3] for turns in (400, 4000)]
    for shape, turns in [*cases, ("dataclasses", 400), ("dicts, returned whole", 400)]:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(shape, turns, Path(folder)), flush=True)
