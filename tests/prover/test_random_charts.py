"""Each proof of a random chart is held against long random runs of it."""

import random
import runpy
from collections import Counter

import pytest

from loopchart import Graph, Node, ValidatorLoop, prove
from loopchart.engine import SLEEP, Start, Usage, Woke
from loopchart.engine.execution import Execution
from loopchart.engine.prover.memo import Memo

HEAD = """
import re
from attrs import define, field, frozen
from statemachine import State, StateMachine
from loopchart.engine import *

@frozen
class Ran:
    ok: bool
    code: int
    text: str
    items: list[int]
    hint: int | None
    usage: Usage | None

@define
class Notes(Context):
    a: int = 0
    b: int = 0
    flag: bool = False
    last: str = ""
    kept: int | None = None
    log: list[str] = field(factory=list)

@calls("agent")
def ask(ctx, ran):
    return Call()

@calls(SLEEP)
def wait(ctx, ran):
    return Call(min(max(ran.code, 0), 50) if ran.ok else 20)
"""
QUESTIONS = [
    *("ran.ok", "ran.code < {n}", "ran.code == {n}", "ran.code % 3 == 1", "ran.code > ctx.a"),
    *("'x' in ran.text", "ran.text == 'y'", "re.match('x+y', ran.text)", "ran.text == ctx.last"),
    *("len(ran.items) > {n}", "any(i < 0 for i in ran.items)", "ran.hint is None", "ran.hint"),
    *("ctx.flag", "ctx.kept is None", "ctx.kept == ran.code", "ctx.a < ctx.b", "ctx.b == {n}"),
    *("ctx.spent.tokens < 9", "ctx.elapsed_ms < 90", "f'{{ran.code}}' in ran.text"),
]
CAPS = ["ctx.a < {n}", "ctx.a <= {n}", "ctx.a + ctx.b < {n} + 2", "len(ctx.log) < {n}"]
CHANGES = [
    *("ctx.b = min(ctx.b + 1, 3)", "ctx.b = 0", "ctx.flag = bool({q})", "ctx.flag = not ctx.flag"),
    *("ctx.last = ran.text", "ctx.kept = ran.hint", "ctx.b = 1 if {q} else 2", "ctx.kept = {n}"),
]
PROGRESS = "ctx.a += 1; ctx.log.append(ran.text)"
LEAKS = [f"if {{q}}: {PROGRESS}", "ctx.a = 0 if {q} else ctx.a + 1", "ctx.a += bool({q})", "pass"]


def random_chart(rng):
    def question(depth=0):
        if depth < 2 and rng.random() < 0.3:
            return f"({question(depth + 1)} {rng.choice(['and', 'or'])} {question(depth + 1)})"
        return rng.choice(["", "not "]) + rng.choice(QUESTIONS).format(n=rng.randint(0, 3))

    def filled(choices):
        return rng.choice(choices).format(q=question(), n=rng.randint(1, 4))

    rules, rows = [], []
    for number, source in enumerate(["one", "one", "two", "two"]):
        guard = f"{filled(CAPS)} {'or' if rng.random() < 0.05 else 'and'} {question()}"
        lines = [filled(CHANGES), filled(LEAKS) if rng.random() < 0.2 else PROGRESS]
        if rng.random() < 0.3:
            lines.insert(0, f"if {question()}: {filled(CHANGES)}")
        rules.append(f"def guard{number}(ctx, ran):\n    return {guard}")
        rules.append(f"def action{number}(ctx, ran):\n    " + "\n    ".join(lines))
        target = ["two", "waiting"][number] if number < 2 else rng.choice(["one", "two", "waiting"])
        call = "wait" if target == "waiting" else "ask"
        rows.append(f"{source}.to({target}, cond=guard{number}, on=[action{number}, {call}])")
    rules = "\n".join(rules)
    return f"""{HEAD}
{rules}
class Chart(StateMachine):
    idle, one, two, waiting = State(initial=True), State(), State(), State()
    good, bad = Success(), Failure()
    start = idle.to(one, on=ask)
    ran = {" | ".join(rows)} | one.to(good) | two.to(bad)
    woke = waiting.to(one, on=ask)

@frozen
class Random(Machine):
    chart, context, events = Chart, Notes, {{"ran": Ran}}
"""


def random_run(machine, ran, rng, most_steps):
    """It draws on a few outcomes, so that a rare one can come again and again."""
    pool = [
        ran(
            rng.random() < 0.5,
            rng.choice([-9, 0, 1, 2, 3, 4, 70]),
            rng.choice(["", "x", "y", "xxy", "1 4"]),
            rng.choices([-1, 1], k=rng.choice([0, 1, 5])),
            rng.choice([None, 0, 1, 4]),
            rng.choice([None, Usage(0), Usage(5)]),
        )
        for _ in range(rng.randint(1, 4))
    ]
    run, calls, waited, taken = Execution(machine, "run"), Counter(), 0, set()
    run.advance(Start("run"), 0)
    while run.pending and run.records < most_steps:
        (call,) = run.pending.values()
        is_wait = call.actor == SLEEP
        calls[call.actor] += 1
        waited += call.args[0] if is_wait else 0
        now_ms = run.now_ms + (call.args[0] if is_wait else rng.choice([0, 0, 40]))
        taken.add(
            str(run.advance(Woke() if is_wait else rng.choice(pool), now_ms, call).transition)
        )
    return run, calls["agent"], waited, taken


def held_against_runs(seed, folder):
    rng, file = random.Random(seed), folder / f"chart{seed}.py"
    file.write_text(random_chart(rng))
    names = runpy.run_path(str(file))
    machine = names["Random"]()
    proof = prove(machine, max_states=200)
    for _ in range(60 if proof else 0):
        run, calls, waited, taken = random_run(machine, names["Ran"], rng, most_steps=500)
        assert not run.pending
        assert calls <= proof.max_calls["agent"]
        assert waited <= proof.max_backoff_ms
        assert run.rest().status in proof.endings
        assert not taken & set(proof.never_fire)
    return proof.verdict


@pytest.mark.parametrize("first", [0, 20])
def test_no_run_passes_its_proof(first, tmp_path):
    verdicts = Counter(held_against_runs(seed, tmp_path) for seed in range(first, first + 20))
    assert 8 <= verdicts["proved"] < 20


def test_reusing_steps_changes_no_proof(tmp_path, monkeypatch):
    machines = []
    for seed in range(100, 106):
        (file := tmp_path / f"chart{seed}.py").write_text(random_chart(random.Random(seed)))
        machines.append(runpy.run_path(str(file))["Random"]())
    machines += [ValidatorLoop("T1", 2), Graph([Node("a", max_retries=1), Node("b")], max_tokens=9)]

    def findings():
        proofs = [prove(each, max_states=300) for each in machines]
        return [each or None for each in proofs]

    reused = findings()
    assert all(reused[-2:])
    monkeypatch.setattr(Memo, "get", lambda self, slots: None)
    assert findings() == reused
