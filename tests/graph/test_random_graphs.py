"""Random graphs, outcomes, orders of completion and operator commands."""

import os
from random import Random

import pytest
from attrs import evolve
from support.graphs import Hand
from support.random_graphs import expected_ending, random_command, random_nodes, random_outcome

from loopchart import EventRefused, Usage, replay
from loopchart.loops.graph import graph_status
from loopchart.machines.graph import (
    Escalate,
)

GAMES = int(os.environ.get("LOOPCHART_GRAPH_GAMES", "300"))
COUNTERS = ["sessions_spawned", "tokens_consumed", "cost_usd", "traversal_count", "retry_count"]
UNFINISHED = {"pending", "ready", "running", "blocked"}
SIGNAL_LEADS_TO = {
    "pending": {"ready", "skipped", "escalated", "cancelled"},
    "ready": {"running", "escalated", "cancelled"},
    "running": {"completed", "blocked", "ready", "escalated", "timeout", "cancelled", "done"},
    "blocked": {"completed", "ready", "escalated", "cancelled"},
}


class Referee:
    """Follows a run by its steps alone, and checks what the run says of itself against that."""

    def __init__(self, hand, nodes):
        self.hand = hand
        self.nodes = {node.id: node for node in nodes}
        self.before = hand.status(include_history=True)
        self.ended = set()  # since their last reset
        self.forced = set()
        self.tokens = 0

    def check_step(self, step):
        for part, transition in [(step.part, step.transition), *step.moves]:
            source, target = transition.source.name, transition.target.name
            if part not in self.nodes:
                continue
            if transition.event == "reset":
                assert source not in ("running", "blocked")
                self.ended.discard(part)
                self.forced.discard(part)
            elif source != target:
                assert target in SIGNAL_LEADS_TO[source]
                assert part not in self.ended
                if target not in UNFINISHED:
                    self.ended.add(part)
                if transition.event == "force":
                    self.forced.add(part)
        for call in step.calls:
            if call.actor == "worker":
                self.check_inputs(self.nodes[call.node], call.args[0].inputs)

    def check_inputs(self, node, inputs):
        assert inputs.keys() <= self.ended
        if node.id not in self.forced:
            assert len(inputs) >= {"all": node.input_count, "quorum": node.quorum}.get(node.join, 1)

    def check_state(self):
        run, now = self.hand.run, self.hand.status(include_history=True)
        statuses = {node_id: node.status for node_id, node in now.nodes.items()}
        assert statuses == {node_id: run.part_states[node_id] for node_id in self.nodes}
        for node_id, node in now.nodes.items():
            for counter in COUNTERS:
                assert getattr(node, counter) >= getattr(self.before.nodes[node_id], counter)
        assert {node_id: entry.signals for node_id, entry in now.ledger.items()} == {
            node_id: node.signals for node_id, node in now.nodes.items() if node.signals
        }
        news = self.hand.status(since=self.before.point).nodes
        assert {**self.before.nodes, **news} == now.nodes
        assert now.tokens_consumed == sum(node.tokens_consumed for node in now.nodes.values())
        assert now.tokens_consumed == self.tokens
        running = {node_id for node_id, status in statuses.items() if status == "running"}
        assert running == {call.node for call in run.pending if call.actor != "sleep"}
        assert len(running) <= run.machine.max_parallel
        assert (now.phase == "complete") == UNFINISHED.isdisjoint(statuses.values())
        if not run.pending:
            assert (run.result.outcome == "waiting") == ("blocked" in statuses.values())
            assert (run.result.outcome == "waiting") == (now.phase == "executing")
        if now.outcome == "failed":
            assert {"escalated", "timeout", "done"} & set(statuses.values())
        self.before = now


def play(random, log):
    nodes = random_nodes(random)
    limits = {"max_parallel": random.randint(1, 4), "max_tokens": random.choice([None, None, 25])}
    hand = Hand(*nodes, log=log, **limits)
    run, referee = hand.run, Referee(hand, nodes)
    commands, withdrawn = random.randint(0, 12), []
    for _ in range(2000):
        hand.clock.advance(random.randint(0, 3))
        if commands and (not run.pending or random.random() < 0.25):
            commands -= 1
            try:
                step = run.send(random_command(random, nodes))
            except EventRefused:
                assert hand.status(include_history=True) == referee.before
                continue
        elif not run.pending:
            return hand
        else:
            late = withdrawn and random.random() < 0.3
            call = withdrawn.pop() if late else random.choice(run.pending)
            if call.actor == "worker" and not late and random.random() < 0.07:
                step = run.time_out(call)
                withdrawn.append(call)
            else:
                outcome = random_outcome(random, call)
                referee.tokens += (getattr(outcome, "usage", None) or Usage()).tokens
                step = run.answer(call, outcome)
                assert (step is None) == bool(late)
        if step is not None:
            withdrawn += step.withdrawn
            referee.check_step(step)
        referee.check_state()
    raise AssertionError("the run does not end")


@pytest.mark.parametrize("first_seed", range(3))
def test_a_run_ends_or_waits_keeps_its_books_and_replays(first_seed, log):
    outcomes = set()
    for seed in range(first_seed, GAMES, 3):
        print("seed", seed)
        hand = play(Random(seed), log)
        hand.run.close()
        replayed = replay(log)
        assert replayed.result == hand.run.result
        assert graph_status(replayed, include_history=True) == hand.status(include_history=True)
        outcomes.add(replayed.result.outcome)
        log.unlink()
    assert outcomes == {"succeeded", "failed", "cancelled", "waiting"}


def test_without_races_the_ending_follows_from_the_answers_in_any_order():
    for seed in range(GAMES):
        random = Random(seed)
        plain = {"gate": False, "loop": None, "max_retries": 0, "quorum": None}
        nodes = [
            evolve(node, join="settled" if node.join == "any" else "all", **plain)
            for node in random_nodes(random)
        ]
        answers = {node.id: random.choice([True, True, False, Escalate("no")]) for node in nodes}
        hand = Hand(*nodes, max_parallel=random.randint(1, 4))
        while hand.running:
            node_id = random.choice(hand.running)
            hand.answer(node_id, answers[node_id])
        assert (hand.statuses, hand.run.result.outcome) == expected_ending(nodes, answers), seed
