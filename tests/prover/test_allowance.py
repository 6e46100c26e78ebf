"""The step holds a run to its machine's bound, even if its rules are wrong."""

import pytest
from support.pollers import swap

from loopchart import AutoLoop, Extend, Graph, Node, Stepper, run
from loopchart.engine.errors import ChartError
from loopchart.machines.auto import NeedsContinuation, chart
from loopchart.machines.graph import Escalate, Retry, node_rules
from loopchart.testing import VirtualClock


def never_done(result, attempt):
    return NeedsContinuation(result, "again")


@pytest.mark.parametrize("is_nested", [False, True])
def test_the_call_past_the_bound_is_not_made(is_nested, monkeypatch):
    swap(monkeypatch, chart.attempts_left, lambda ctx, payload: True)
    loop, made = AutoLoop("x", 3), []
    with pytest.raises(ChartError, match="its worst case of 3 calls to dispatcher"):
        run(
            Graph([Node("a", loop=loop)]) if is_nested else loop,
            dispatcher=lambda prompt, attempt: made.append(attempt),
            verifier=never_done,
        )
    assert made == [1, 2, 3]


def test_retries_count(monkeypatch):
    swap(monkeypatch, node_rules.retries_left, lambda ctx, payload: True)
    graph = Graph([Node("a", max_retries=2)])
    with pytest.raises(ChartError, match="3 calls to worker"):
        run(graph, worker=lambda request: Escalate("no"), clock=VirtualClock())


def test_a_raised_limit_gives_a_new_allowance():
    stepper = Stepper(AutoLoop("x", 1))
    stepper.start()
    for command in (Extend({"max_iterations": 4}), None):
        while stepper.pending:
            call = stepper.pending[0]
            stepper.answer(call, "work" if call.actor == "dispatcher" else never_done("work", 0))
        if command:
            stepper.send(command)
    assert stepper.result.iterations == 4


def test_so_does_any_other_command():
    stepper = Stepper(Graph([Node("a")]))
    stepper.start()
    for _ in range(3):
        stepper.answer(stepper.pending[0], Escalate("no"))
        stepper.send(Retry("a"))
    assert len(stepper.pending) == 1
