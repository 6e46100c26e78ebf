"""A run goes on with an edited graph, wherever its history allows."""

import json
from collections import Counter
from random import Random

import pytest
from attrs import evolve
from support.graphs import Hand
from support.random_graphs import expected_ending, random_command, random_nodes, random_outcome

from loopchart import ConfigError, EventRefused, Extend, GoalLoop, Node, Stepper, TaskResult, replay
from loopchart.audit.codec import Codec
from loopchart.audit.versions import versions_of
from loopchart.engine import NoteKind, Resume
from loopchart.engine.records import MENDED_CONFIG
from loopchart.machines.graph import Escalate, Retry
from loopchart.machines.turns import Tell, TurnPolicy

CHAIN = Node("a"), Node("b", needs=["a"]), Node("c", needs=["b"])


def edit(hand, log, *nodes):
    """As `--reload` records it."""
    graph = evolve(hand.run.machine, nodes=nodes)
    replay(log)._execution.reconfigure(graph)
    config = json.dumps(Codec().dump(graph)["config"])
    mend = {MENDED_CONFIG: config, "versions": versions_of(graph)}
    hand.run._session.ask(hand.run._session.note, NoteKind.MENDED, None, mend)
    hand.run.close()
    hand.run = Stepper.open(log, fsync=False, clock=hand.clock)


@pytest.mark.parametrize(
    ("nodes", "why"),
    [
        ([Node("b"), CHAIN[2]], "removes node 'a', which has completed"),
        ([Node("z"), Node("a", needs=["z"]), *CHAIN[1:]], "rewires node 'a', which has completed"),
        ([CHAIN[0], Node("b"), CHAIN[2]], "rewires node 'b', which is under way"),
        ([CHAIN[0]], "removes node 'b', which is under way"),
    ],
)
def test_work_that_is_done_or_under_way_stands(nodes, why, log):
    hand = Hand(*CHAIN, log=log)
    hand.answer("a")
    with hand.run, pytest.raises(EventRefused, match=why):
        edit(hand, log, *nodes)


def test_the_items_of_a_node_outlast_an_edit_before_it(log):
    nodes = Node("list"), Node("each", "Old.", ["list"], for_each="list")
    hand = Hand(*nodes, log=log)
    hand.answer("list", [1, 2])
    hand.answer("each[0]", "kept")
    hand.answer("each[1]", Escalate("no"))
    edit(hand, log, Node("last", needs=["each"]), evolve(nodes[1], prompt="New."), nodes[0])
    with hand.run:
        hand.run.send(Retry("each[1]"))
        assert hand.request("each[1]").prompt == "New."
        assert hand.finish().outcome == "succeeded"
    assert hand.ran("last")[0].inputs == {"each": ["kept", "each[1]#2"]}


def test_a_loop_that_an_edit_brings_in_is_read_as_it_was_written(log):
    hand, loop = Hand(Node("a"), log=log), GoalLoop("go")
    edit(hand, log, Node("a"), Node("b", loop=loop))
    with hand.run:
        assert hand.run.machine.nodes[1].loop == loop


def edited(random, nodes, others):
    """Some of the nodes, and some of another graph's."""
    by_id = {node.id: node for node in nodes if random.random() < 0.9}
    by_id |= {node.id: node for node in others if node.id not in by_id or random.random() < 0.15}
    return random.sample(list(by_id.values()), len(by_id))


def test_without_races_an_edited_run_ends_as_a_new_one_would(log):
    def plain_nodes():
        plain = {"gate": False, "loop": None, "max_retries": 0, "quorum": None, "revises": None}
        return [evolve(node, join="all", **plain) for node in random_nodes(random)]

    def answer(most):
        for _ in range(most):
            if hand.running:
                hand.answer(node_id := random.choice(hand.running), answers[node_id])

    taken = 0
    for seed in range(80):
        random, _ = Random(seed), log.unlink(missing_ok=True)
        answers = {name: random.choice([True, True, False, Escalate("no")]) for name in "abcdefgh"}
        hand = Hand(*(nodes := plain_nodes()), log=log, max_parallel=2)
        answer(random.randint(0, 8))
        done = [name for name, status in hand.statuses.items() if status == "completed"]
        try:
            edit(hand, log, *(nodes := edited(random, nodes, plain_nodes())))
            hand.run.send(Resume())
        except (ConfigError, EventRefused):
            continue
        else:
            answer(99)
            assert (hand.statuses, hand.run.result.outcome) == expected_ending(nodes, answers), seed
            assert all(len(hand.ran(name)) == 1 for name in done), seed
            taken += 1
        finally:
            hand.run.close()
    assert taken > 20


def test_any_run_with_any_edits_comes_to_rest_and_replays(log):
    counts = Counter()
    for seed in range(25):
        random, _ = Random(seed), log.unlink(missing_ok=True)
        hand = Hand(*random_nodes(random), log=log, max_parallel=2, max_tokens=60)
        for _ in range(8):
            nodes = hand.run.machine.nodes
            try:
                if random.random() < 0.5:
                    edit(hand, log, *edited(random, nodes, random_nodes(random)))
                    counts["edits"] += 1
                    hand.run.send(Resume())
                else:
                    hand.run.send(random_command(random, nodes))
            except (ConfigError, EventRefused):
                counts["refusals"] += 1
            for _ in range(random.choice([1, 3, 999])):
                if hand.run.pending:
                    call = random.choice(hand.run.pending)
                    hand.run.answer(call, random_outcome(random, call))
            if not hand.run.pending:
                is_waiting = "blocked" in hand.statuses.values()
                assert (hand.run.result.outcome == "waiting") == is_waiting, seed
                assert is_waiting or "pending" not in hand.statuses.values(), seed
        hand.run.close()
        assert replay(log, strict=True).part_states == hand.run.part_states
    assert min(counts.values()) > 20


def test_a_node_from_before_spends_was_a_field_is_not_taken_for_rewired(log):
    hand = Hand(*CHAIN, log=log)
    hand.answer("a")
    edit(hand, log, evolve(CHAIN[0], spends=False), *CHAIN[1:])
    with hand.run:
        assert hand.finish().nodes["a"].sessions_spawned == 1


def test_an_instruction_for_one_item_outlasts_an_edit(log):
    nodes = Node("list"), Node("each", "Old.", ["list"], for_each="list")
    hand = Hand(*nodes, log=log)
    hand.answer("list", [1])
    hand.finish()
    hand.run.send(Retry("each[0]", "Be brief."))
    edit(hand, log, nodes[0], evolve(nodes[1], prompt="New."))
    with hand.run:
        assert hand.node("each[0]").prompt == "Be brief.\n\nNew."


def test_a_loop_that_the_budget_stopped_starts_afresh_with_an_edited_prompt(log):
    node = Node("a", "Old.", loop=GoalLoop("go"))
    hand = Hand(node, log=log, hard_limits=True, max_tokens=5)
    hand.run.answer(hand.call("a", "runner"), TaskResult(tokens=5))
    edit(hand, log, evolve(node, prompt="New."))
    with hand.run:
        hand.run.send(Extend({"max_tokens": 9}))
        assert hand.call("a", "runner").args[0].objective == "New.\n\ngo"


def test_a_loop_that_was_answered_on_a_spent_budget_starts_afresh_with_an_edited_prompt(log):
    node = Node("a", "Old.", loop=GoalLoop("go", turn_policy=TurnPolicy()))
    hand = Hand(node, log=log, hard_limits=True, max_tokens=5)
    hand.run.answer(hand.call("a", "runner"), TaskResult("blocked", reason="Tabs?", tokens=5))
    hand.run.send(Tell("Yes."))
    edit(hand, log, evolve(node, prompt="New."))
    with hand.run:
        hand.run.send(Extend({"max_tokens": 9}))
        assert hand.call("a", "runner").args[0].objective == "New.\n\nYes.\n\ngo"
