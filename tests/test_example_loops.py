"""Each example loop runs, is drawn, is proved, and survives `kill -9` in any of its calls."""

import importlib
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from loopchart import EventRefused, Graph, Node, current_call, draw, prove, replay, resume, run
from loopchart.machines.graph import Approve

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"


class Example(NamedTuple):
    machine: str
    actors: str
    prints: str
    drawn: tuple[str, ...]
    max_calls: dict[str, int]
    killed_in: int


LOOPS = {
    "evaluator_optimizer": Example(
        "Editing",
        "dict(write=model.text, evaluate=model.structured(Review))",
        "status='accepted'",
        ("rounds_left", "evaluate"),
        {"write": 3, "evaluate": 3},
        3,
    ),
    "orchestrator_workers": Example(
        "Reporting",
        "dict(orchestrator=orchestrator, worker=worker, editor=editor)",
        "How to resume agent loops: a paragraph.",
        ("all_written", "worker"),
        {"orchestrator": 1, "worker": 4, "editor": 1},
        4,
    ),
    "tool_agent": Example(
        "Assistant",
        "dict(model=model, tools=tools)",
        "replied I asked for a refund. Refunded $30.",
        ("needs_approval", "helping"),
        {"model": 5, "tools": 5},
        3,
    ),
}
each_example = pytest.mark.parametrize("name", LOOPS)


@pytest.fixture(autouse=True)
def examples_on_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def load(name):
    names = vars(importlib.import_module(name))
    return names[LOOPS[name].machine], eval(LOOPS[name].actors, names)


def telling(actors, tell):
    """The actors, each of which first tells the number of its call."""

    def around(actor):
        async def call(*args):
            tell(current_call().call.number)
            returned = actor(*args)
            return await returned if hasattr(returned, "__await__") else returned

        return call

    return {name: around(actor) for name, actor in actors.items()}


@each_example
def test_it_runs(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert LOOPS[name].prints in capsys.readouterr().out


@each_example
def test_it_is_drawn(name):
    diagram = draw(load(name)[0])
    assert [word for word in LOOPS[name].drawn if word not in diagram.mermaid()] == []
    assert "<svg" in diagram.svg()


@each_example
def test_it_is_proved(name):
    proof = prove(load(name)[0]())
    assert (proof.verdict, proof.max_calls) == ("proved", LOOPS[name].max_calls)
    assert proof.never_fire == ()


@each_example
def test_it_is_killed_and_resumed(name, log):
    machine, actors = load(name)
    environment = {**os.environ, "PYTHONPATH": str(EXAMPLES)}
    killed = subprocess.run([sys.executable, "-P", __file__, name, log], env=environment)
    assert killed.returncode == -signal.SIGKILL
    unanswered, made = {call.number for call in replay(log, machine=machine).pending}, []
    assert LOOPS[name].killed_in in unanswered

    result = resume(log, machine=machine, **telling(actors, made.append))

    assert result == run(machine(), **actors) == replay(log, machine=machine).result
    assert {number for number in made if number <= max(unanswered)} == unanswered


def test_the_evaluator_and_optimizer_takes_at_most_thirty_lines():
    count_lines = runpy.run_path(str(ROOT / "benchmarks/lines.py"))["count_lines"]
    assert count_lines(EXAMPLES / "evaluator_optimizer.py") <= 30


def test_the_docs_show_the_evaluator_and_optimizer_as_it_is():
    source, page = (EXAMPLES / "evaluator_optimizer.py").read_text(), ROOT / "docs/own-loop.md"
    assert (
        source[source.index("@dataclass") : source.index("\n\n\nif __name__")] in page.read_text()
    )


def test_a_nested_agents_pause_takes_a_persons_decision(log):
    from tool_agent import Decision, Reply

    assistant, actors = load("tool_agent")
    graph = Graph([Node("refund", loop=assistant()), Node("after", needs=["refund"], gate=True)])
    actors |= {"worker": lambda request: request.inputs["refund"]["messages"][-1]}
    assert run(graph, log=log, **actors).waiting == ["refund"]
    for wrong in (None, Reply("yes")):
        with pytest.raises(EventRefused, match="it takes Decision or Cancel, not"):
            resume(log, Approve("refund", event=wrong), machine=assistant, **actors)

    refusal = Approve("refund", event=Decision(False, "too late"))
    result = resume(log, refusal, machine=assistant, **actors)

    assert result.nodes["after"].result == "I asked for a refund. Refused: too late"
    assert replay(log, machine=assistant).result == result
    with pytest.raises(EventRefused, match="has no paused loop"):
        resume(log, Approve("after", event=Decision(True)), machine=assistant, **actors)


if __name__ == "__main__":
    name, log = sys.argv[1:]
    machine, actors = load(name)

    def die_in_one(number):
        if number == LOOPS[name].killed_in:
            os.kill(os.getpid(), signal.SIGKILL)

    run(machine(), log=log, **telling(actors, die_in_one))
