"""What the picture of a chart says, read back from Graphviz's own SVG."""

import re
from hashlib import sha256
from pathlib import Path

import pytest
from statemachine import State, StateMachine
from support.graphviz_tools import SVG, boxes, drawn, is_dashed, is_marked, said
from support.reported_runs import run_goal_to_its_cap

from loopchart import AutoLoop, ConfigError, GoalLoop, Graph, Stepper, ValidatorLoop
from loopchart.drawing import draw
from loopchart.engine import Failure, Pause, Success
from loopchart.machines.graph.merge import MergeLoop

COMMITTED = Path(__file__).parents[2] / "diagrams"
CHARTS = {
    "auto": AutoLoop,
    "goal": GoalLoop,
    "validator": ValidatorLoop,
    "node": Graph,
    "merge": MergeLoop,
    "graph": Graph,
}


@pytest.mark.parametrize("name", CHARTS)
def test_the_committed_diagrams_are_of_todays_charts(name):
    dot = draw(CHARTS[name], chart=name).dot()
    stale = f"diagrams/{name} is stale: run `make diagrams`"
    assert (COMMITTED / f"{name}.dot").read_text(encoding="utf-8") == dot, stale
    svg = (COMMITTED / f"{name}.svg").read_text(encoding="utf-8")
    assert sha256(dot.encode()).hexdigest() in svg, stale


@pytest.mark.parametrize("name", CHARTS)
def test_every_transition_is_in_the_picture(name):
    """Merging and pooling lose no event, guard or call."""
    diagram = draw(CHARTS[name], chart=name)
    outline = next(each for each in CHARTS[name].compiled.outlines if each.name == name)
    nodes, edges = drawn(diagram, "node"), drawn(diagram, "edge")
    keys = {said(node).split()[0]: key for key, node in nodes.items() if said(node)}
    pools = {key: said(node) for key, node in nodes.items() if said(node).startswith("from any")}
    for each in outline.transitions:
        if outline.state(each.source).initial:  # a compound state lists its own transitions
            listed = said(boxes(diagram)[each.source])
            is_an_arrow = each.event in " ".join(map(said, edges.values()))
            assert is_an_arrow or all(word in listed for word in (each.event, each.target)), each
            continue
        if outline.state(each.target).initial:  # its arrow ends at the box
            assert each.target in said(nodes[keys[each.source]]), each
            continue
        source, target = keys[each.source], keys[each.target]
        tails = [source, *(key for key, names in pools.items() if each.source in names)]
        arrows = [edges[key] for tail in tails if (key := f"{tail}->{target}") in edges]
        is_drawn_backwards = re.search(rf"{target} -> {source} .*dir=back", diagram.dot())
        assert arrows or is_drawn_backwards or source == target, each
        arrows += [edges[f"{target}->{source}"]] if is_drawn_backwards else []
        words = " ".join(map(said, [*(nodes[tail] for tail in tails), *arrows]))
        for word in (each.event, each.guard or "", *each.calls):
            assert word in words, each


def test_an_arrow_shows_its_event_guard_and_actor():
    edges = drawn(draw(Graph, chart="graph"), "edge")
    assert said(edges["complete->executing"]).startswith(
        "retry [dispatch_now] [not dispatch_now] → sleep"
    )


def test_only_a_way_out_of_an_ending_is_dashed():
    edges = drawn(draw(AutoLoop), "edge")
    dashed = {frozenset(key.split("->")) - {"deciding"} for key, e in edges.items() if is_dashed(e)}
    assert dashed == {frozenset(["exhausted"]), frozenset(["budget"])}


class SmallChart(StateMachine):
    merging, checking, resolving = State(initial=True), State(), State()
    merged, out_of_time, unresolved = Success(), Failure(), Pause()

    done = merging.to(checking) | checking.to(merged) | resolving.to(unresolved)
    clashed = merging.to(resolving)
    resume = unresolved.to(checking)
    timed_out = out_of_time.from_(merging, checking, resolving)


def test_endings_and_pauses_differ_in_word_and_shape():
    nodes = drawn(draw(SmallChart), "node")
    picked = [nodes[name] for name in ("merged", "out_of_time", "unresolved")]
    assert list(map(said, picked)) == ["merged success", "out_of_time failure", "unresolved pause"]
    corners = [
        [len(shape.get("points").split()) - 1 for shape in node.iter(f"{SVG}polygon")]
        for node in picked
    ]
    assert corners == [[], [8], [6]]


def test_an_event_that_many_states_share_is_one_arrow():
    diagram = draw(SmallChart)
    (key,) = [key for key, edge in drawn(diagram, "edge").items() if "timed_out" in said(edge)]
    pool = drawn(diagram, "node")[key.split("->")[0]]
    assert said(pool) == "from any of merging, checking, resolving"


def test_a_long_run_of_guards_is_listed_in_the_order_tried():
    outline = GoalLoop.compiled.outlines[0]
    guards = [each.guard for each in outline.transitions if each.event == "task_ended"]
    listed = re.findall(r"(\d+)\. \[(.*?)\]", said(drawn(draw(GoalLoop), "node")["working"]))
    assert listed[: len(guards)] == [(str(rank), guard) for rank, guard in enumerate(guards, 1)]


def test_the_legend_holds_this_configurations_policy():
    loop = ValidatorLoop("T1", validator_retry_max=7)
    legend = loop.legend()
    assert "7" in legend.title
    picture = said(drawn(draw(loop), "graph")["validator"])
    for cells in [[legend.title], legend.columns, *legend.rows]:
        assert " ".join(cells) in picture
    assert "conduit#45;drop │ infra │ 3" in draw(loop).mermaid()


def test_a_steppers_current_state_is_marked():
    stepper = Stepper(AutoLoop("go"))
    stepper.start()
    nodes = drawn(draw(stepper), "node")
    assert [name for name, node in nodes.items() if is_marked(node)] == ["dispatching"]
    mermaid = draw(stepper).mermaid()
    [marked] = re.findall(r"style (n\d+) stroke", mermaid)
    assert re.search(rf"^ +{marked}\W+(<b>)?dispatching", mermaid, re.MULTILINE)


def test_a_log_shows_where_it_ended_and_how_often_it_took_each_way(log):
    run_goal_to_its_cap(log)
    nodes = drawn(draw(log), "node")
    assert [name for name, node in nodes.items() if is_marked(node)] == ["max_iterations"]
    assert "[declared_done] checking ×2" in said(nodes["working"])


def test_an_unknown_chart_is_refused_with_those_there_are():
    with pytest.raises(ConfigError, match=r"did you mean 'node'.*graph, node"):
        draw(Graph, chart="nodes")
