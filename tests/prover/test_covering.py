"""A few scenarios take every transition that can fire."""

import pytest
from support.pollers import Poller

from loopchart import AutoLoop, GoalLoop, Graph, Listener, Node, ValidatorLoop, prove, run
from loopchart.audit.reader import LogReader
from loopchart.engine.prover.verify import transitions
from loopchart.testing import VirtualClock, assert_replays, covering_scenarios


class Taken(Listener):
    def __init__(self):
        self.transitions = set()

    def stepped(self, step):
        self.transitions |= {step.transition, *(transition for _, transition in step.moves)}


@pytest.mark.parametrize(
    "machine",
    [
        AutoLoop("x", 3),
        ValidatorLoop("T1", suppress_audit=True),
        pytest.param(
            GoalLoop("x", 2, stall_limit=1, max_limit_waits=1, budget_tokens=10),
            marks=pytest.mark.proofs,
        ),
        pytest.param(GoalLoop("x"), marks=pytest.mark.proofs),
        Graph([Node("a", max_retries=1, timeout_ms=50)]),
        Poller(),
    ],
    ids=lambda machine: machine.name,
)
def test_they_cover_all_that_can_fire_and_real_runs_take_what_they_say(machine):
    scenarios, names = covering_scenarios(machine), dict(transitions(machine))
    reachable = set(names.values()) - set(prove(machine).never_fire)
    assert set().union(*(each.transitions for each in scenarios)) == reachable
    assert len(scenarios) < len(reachable)
    assert scenarios[0].scriptable
    for scenario in filter(lambda each: each.scriptable, scenarios):
        taken = Taken()
        run(machine, clock=VirtualClock(), listeners=[taken], **scenario.scripts())
        assert {names[transition] for transition in taken.transitions} == scenario.transitions, (
            scenario.story
        )


def test_one_that_needs_an_operator_is_played_into_a_log(log):
    extend = "exhausted --extend--> deciding"
    scenario = next(s for s in covering_scenarios(AutoLoop("x", 1)) if extend in s.transitions)
    assert not scenario.scriptable
    assert scenario.play(log) == assert_replays(log)
    with LogReader(log) as reader:
        assert "extend" in [record.event for record in reader]
