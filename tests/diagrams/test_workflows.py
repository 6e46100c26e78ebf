"""The picture of a graph's nodes, and names that must stay text in it."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.graphviz_tools import (
    AWKWARD_NAMES,
    drawn,
    hide_pygraphviz,
    is_dashed,
    is_marked,
    require_program,
    said,
)
from support.reported_runs import RELEASE, run_release_to_its_gate

from loopchart import Graph, LoopchartError, Node, Stepper, replay
from loopchart.drawing import draw


def chain(names):
    return Graph([Node(name, needs=names[max(0, at - 1) : at]) for at, name in enumerate(names)])


def test_nodes_show_their_joins_gates_loops_and_retries():
    nodes = drawn(draw(RELEASE), "node")
    assert [said(nodes[name]) for name in ("api", "docs", "review", "ship")] == [
        "api goal loop",
        "docs retries: 1",
        "review join: all",
        "ship human gate",
    ]


def test_edges_show_handlers_and_revisions():
    edges = drawn(draw(RELEASE), "edge")
    assert said(edges["api->triage"]) == "on escalate"
    assert said(edges["review->api"]) == "revises, at most 2×"
    assert [key for key, edge in edges.items() if is_dashed(edge)] == ["review->api"]


def test_conditions_and_quorums():
    diagram = draw(
        Graph(
            [
                Node("a", data={"not JSON": object()}),
                Node("b", on_condition={"a": "not truthy"}),
                Node("c", needs=["a", "b"], quorum=1),
            ]
        )
    )
    assert said(drawn(diagram, "edge")["a->b"]) == "[not truthy]"
    assert said(drawn(diagram, "node")["c"]) == "c join: 1 of 2"


def test_a_run_has_each_nodes_status_from_the_log_alone(log):
    run_release_to_its_gate(log)
    statuses = {name: said(node).split()[-1] for name, node in drawn(draw(log), "node").items()}
    assert statuses == {
        **dict.fromkeys(["plan", "api", "docs", "review"], "completed"),
        "triage": "skipped",
        "ship": "blocked",
    }
    assert draw(log).dot() == draw(replay(log)).dot()


def test_a_running_node_is_marked():
    stepper = Stepper(RELEASE)
    stepper.start()
    nodes = drawn(draw(stepper), "node")
    assert [name for name, node in nodes.items() if is_marked(node)] == ["plan"]


@pytest.mark.parametrize("renderer", ["pygraphviz", "dot"])
def test_awkward_names_stay_text(renderer, monkeypatch):
    if renderer == "dot":
        require_program("dot")
        hide_pygraphviz(monkeypatch)
    diagram = draw(chain(AWKWARD_NAMES))
    assert sorted(map(said, drawn(diagram, "node").values())) == sorted(AWKWARD_NAMES)
    assert len(drawn(diagram, "edge")) == len(AWKWARD_NAMES) - 1


def test_unseen_characters_are_spelt_out_and_a_long_name_is_cut():
    nodes = drawn(draw(chain(["\x1b[31m\u202e\0", "x" * 20_000])), "node")
    assert list(map(said, nodes.values())) == ["\\x1b[31m\\u202e\\x00", "x" * 299 + "…"]


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1))
def test_any_name_comes_back_from_svg_and_mermaid(name):
    diagram = draw(Graph([Node(name)]))
    assert list(map(said, drawn(diagram, "node").values())) == [name]
    mermaid = diagram.mermaid().replace("\N{WORD JOINER}", "")
    (label,) = re.findall(r'^    n0\("([\w,#;]*)"\):::active$', mermaid, re.MULTILINE)
    assert html.unescape(label.replace("#", "&#")) == name


@pytest.mark.parametrize(
    "graph",
    [
        chain([f"n{number}" for number in range(1_001)]),
        Graph([Node(f"n{n}", needs=sorted({"n0", f"n{n - 1}"}) if n else []) for n in range(300)]),
    ],
    ids=["many nodes", "long edges"],
)
def test_a_graph_too_large_to_lay_out_is_refused_and_still_has_its_text(graph):
    with pytest.raises(LoopchartError, match="too many to lay out"):
        draw(graph).svg()
    assert "n298 -> n299" in draw(graph).dot()
