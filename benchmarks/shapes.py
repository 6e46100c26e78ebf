"""Graphs of any size, as each node's needs."""

from loopchart import Graph, Node

LAYER_WIDTH = 50


def chain(count: int) -> dict[str, list[str]]:
    return {f"n{n}": [f"n{n - 1}"] if n else [] for n in range(count)}


def fan(count: int) -> dict[str, list[str]]:
    middle = [f"n{n}" for n in range(1, count - 1)]
    return {"n0": [], **{name: ["n0"] for name in middle}, f"n{count - 1}": middle}


def layers(count: int) -> dict[str, list[str]]:
    def needs(n: int) -> list[str]:
        layer, place = divmod(n, LAYER_WIDTH)
        above = (layer - 1) * LAYER_WIDTH
        return [f"n{above + place}", f"n{above + (place + 1) % LAYER_WIDTH}"] if layer else []

    return {f"n{n}": needs(n) for n in range(count)}


SHAPES = {"chain": chain, "fan": fan, "layers": layers}


def as_graph(needs_by_node: dict[str, list[str]], **each_node: object) -> Graph:
    return Graph([Node(name, needs=needs, **each_node) for name, needs in needs_by_node.items()])
