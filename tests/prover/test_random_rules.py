"""Whatever Python its rules are written in, no real run of a chart passes its proof."""

import random
import runpy
from collections import Counter
from contextlib import suppress

import pytest
from support.chart_grammar import random_answer, random_source

from loopchart import prove
from loopchart.engine import SLEEP, Start, Woke
from loopchart.engine.execution import Execution


class Probe:
    """It equals nothing, and notes what it was compared with."""

    def __init__(self):
        self.seen = []

    def __eq__(self, other):
        if type(other) in (bool, int, str, type(None)):
            self.seen.append(other)
        return False


def random_run(machine, names, rng):
    """Its calls and the transitions that it took. A rule that raises ends it."""
    answers = [random_answer(rng) for _ in range(rng.randint(1, 3))]
    run, calls, taken = Execution(machine, "run"), 0, set()
    with suppress(Exception):
        step = run.advance(Start("run"), 0)
        while (calls := calls + sum(e.actor != SLEEP for e in step.calls)) < 12 and run.pending:
            call = rng.choice([*run.pending.values()])
            event = Woke() if call.actor == SLEEP else eval(rng.choice(answers), names)
            step = run.advance(event, 0, call)
            taken |= {str(step.transition), *(str(each) for _, each in step.moves)}
    return calls, taken


def held_against_runs(seed, folder):
    """The machine is told to look for values that its rules were seen to give, the rarest first."""
    (file := folder / f"chart{seed}.py").write_text(random_source(random.Random(seed)))
    names = runpy.run_path(str(file))

    def runs(wanted):
        rng = random.Random(seed)
        return [random_run(names["Generated"](wanted), names, rng) for _ in range(60)]

    runs(probe := Probe())
    verdicts = []
    for wanted, _ in Counter(probe.seen).most_common()[:-3:-1]:
        proof = prove(names["Generated"](wanted), max_states=300)
        for calls, taken in runs(wanted) if proof else ():
            assert calls <= proof.max_calls["agent"], (file, wanted)
            assert not taken & set(proof.never_fire or ()), (file, wanted)
        verdicts.append(proof.verdict)
    return verdicts


@pytest.mark.parametrize(
    "seeds",
    [range(30), *(pytest.param(range(n, n + 150), marks=pytest.mark.proofs) for n in (30, 180))],
)
def test_no_run_passes_its_proof(seeds, tmp_path):
    verdicts = Counter(each for seed in seeds for each in held_against_runs(seed, tmp_path))
    assert verdicts["proved"] > verdicts.total() / 2
