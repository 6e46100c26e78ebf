"""Which way is down in a picture, and how far.

Graphviz ranks nodes and knows nothing of edges to clusters. Left alone, it stretches a cluster
round any cycle that passes through it, and puts labels beside the part of an edge that it cuts off.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from loopchart.diagrams.picture import Arrow, Picture


class Ranking:
    """Orders the boxes within each box, so that as many arrows as can point down do."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self._order: dict[int, int] = {}
        self._tops: dict[int, int] = {}
        self._heights: dict[int | None, int] = {}
        self._lowest: dict[int | None, int] = {}
        successors = defaultdict(list)
        for arrow in picture.arrows:
            source, target = self._siblings(arrow)
            successors[source].append(target)
        for parent in reversed(picture.children):  # the innermost first
            self._rank(parent, successors)

    def points_up(self, arrow: Arrow) -> bool:
        source, target = self._siblings(arrow)
        return self._order[source] > self._order[target]

    def lowest(self, index: int) -> int:
        """The box itself, or the lowest within it that holds no others."""
        while index in self._lowest:
            index = self._lowest[index]
        return index

    def total_length(self) -> int:
        """The ranks that the arrows cross, all told."""
        ranks = [
            sum(self._tops[each] for each in self._path(index))
            for index in range(len(self._picture.boxes))
        ]
        return sum(abs(ranks[each.target] - ranks[each.source]) for each in self._picture.arrows)

    def _rank(self, parent: int | None, successors: Mapping[int, Sequence[int]]) -> None:
        picture, children = self._picture, self._picture.children[parent]
        first = (picture.initial,) if parent is None else picture.boxes[parent].initial
        roots = [*(at for at in first if at in children), *children]
        ordered = _reverse_postorder(roots, successors)
        self._order |= {index: turn for turn, index in enumerate(ordered)}
        tops = dict.fromkeys(children, 1 if any(at is not None for at in first) else 0)
        bottoms = {}
        for index in ordered:
            bottoms[index] = tops[index] + self._heights.get(index, 1)
            for later in successors[index]:
                tops[later] = max(tops[later], bottoms[index])
            self._tops[index] = tops[index]
        if ordered:
            self._lowest[parent] = max(ordered, key=bottoms.__getitem__)
            self._heights[parent] = max(bottoms.values())

    def _siblings(self, arrow: Arrow) -> tuple[int, int]:
        """The two boxes with one parent that are the arrow's ends, or hold them."""
        ends = zip(self._path(arrow.source), self._path(arrow.target), strict=False)
        apart = ((source, target) for source, target in ends if source != target)
        return next(apart, (arrow.source, arrow.target))

    def _path(self, index: int) -> list[int]:
        parent = self._picture.boxes[index].parent
        return [index] if parent is None else [*self._path(parent), index]


def _reverse_postorder(roots: Iterable[int], successors: Mapping[int, Sequence[int]]) -> list[int]:
    """Depth first, so that only an arrow that closes a cycle goes against the order."""
    finished, seen = [], set()
    stack = [(-1, iter(roots))]
    while stack:
        unseen = next((index for index in stack[-1][1] if index not in seen), None)
        if unseen is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(unseen)
            stack.append((unseen, iter(successors[unseen])))
    return finished[-2::-1]
