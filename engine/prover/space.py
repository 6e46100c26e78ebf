"""The states that a search found, and what follows from the arcs between them.

States are numbered in the order found; 0 is the run before it starts. A route is the paths
that lead from there.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from operator import add
from typing import Any, NamedTuple

from attrs import define, field

from loopchart.engine.prover.inputs import Input
from loopchart.engine.table import Transition

Cost = tuple[float, ...]
"""What a step asks for: the calls to each of the space's `actors`, then backoff, then time."""


class Path(NamedTuple):
    """One way through a step: an input with stand-ins, the answers about them, and where to."""

    input: Input
    answers: list[tuple[Any, bool]]
    transitions: list[Transition]


Arcs = dict[tuple[int, Cost], Path]
"""The ways out of a state: for each target and cost, the first path that has them."""
Route = list[Path]


@define
class Space:
    """Each list has an entry for each state.

    Attributes:
        origins: The state and path by which it was first reached.
        arcs: What can happen in it with no operator.
        commands: What an operator can do there.
        fired: The first few times that each transition is taken: the state, path and target.
    """

    actors: tuple[str, ...]
    origins: list[tuple[int, Any]] = field(factory=list)
    depths: list[int] = field(factory=list)
    arcs: list[Arcs] = field(factory=list)
    commands: dict[int, Arcs] = field(factory=dict)
    fired: dict[Transition, list[tuple[int, Path, int]]] = field(factory=lambda: defaultdict(list))

    def add(self, origin: int, path: Path | None) -> int:
        self.depths.append(self.depths[origin] + 1 if self.depths else 0)
        self.origins.append((origin, path))
        self.arcs.append({})
        return len(self.arcs) - 1

    def route_to(self, state: int) -> Route:
        route = []
        while state:
            state, path = self.origins[state]
            route.append(path)
        return route[::-1]

    def route_from(self, start: int, is_goal: Callable[[int], bool]) -> Route | None:
        """The shortest of at least one path, with no operator."""
        origins: dict[int, tuple[int, Path]] = {}
        queue = deque([start])
        while queue:
            state = queue.popleft()
            for (target, _), path in self.arcs[state].items():
                if is_goal(target):
                    route = [path]
                    while state != start:
                        state, path = origins[state]
                        route.append(path)
                    return route[::-1]
                if target not in origins:
                    origins[target] = state, path
                    queue.append(target)
        return None

    def ending_order(self) -> list[int]:
        """The states from which every path comes to rest, each after all that it leads to."""
        sources: list[list[int]] = [[] for _ in self.arcs]
        for state, arcs in enumerate(self.arcs):
            for target, _ in arcs:
                sources[target].append(state)
        open_arcs = list(map(len, self.arcs))
        order = [state for state, count in enumerate(open_arcs) if not count]
        for state in order:
            for source in sources[state]:
                open_arcs[source] -= 1
                if not open_arcs[source]:
                    order.append(source)
        return order

    def shortest_lasso(self, ending: Sequence[int]) -> tuple[Route, Route]:
        """The way to a cycle and the way round it, given that not all states are `ending`."""
        best: tuple[Route, Route] | None = None
        endless = set(range(len(self.arcs))).difference(ending)
        for state in sorted(endless, key=lambda each: (self.depths[each], each)):
            length = None if best is None else len(best[0]) + len(best[1])
            if length is not None and self.depths[state] + 1 >= length:
                break
            cycle = self.route_from(state, state.__eq__)
            if cycle and (length is None or self.depths[state] + len(cycle) < length):
                best = self.route_to(state), cycle
        assert best is not None
        return best

    def worst_costs(self, order: Sequence[int]) -> Iterator[list[Cost]]:
        """The most still to come from each state: with no command, with one, with two..."""
        free: Cost = (0,) * (len(self.actors) + 2)
        fewer: list[Cost] | None = None
        while True:
            worst = [free] * len(self.arcs)
            for state in order:
                ways = [map(add, cost, worst[target]) for target, cost in self.arcs[state]]
                if fewer is not None and state in self.commands:
                    ways += [map(add, cost, fewer[target]) for target, cost in self.commands[state]]
                if ways:
                    worst[state] = tuple(map(max, free, *ways))
            yield (fewer := worst)

    def route_past(self, limit: float, measure: int, worst: Sequence[Cost]) -> Route:
        """The shortest on which one measure of the cost passes a limit, as `worst` says it can."""
        level: dict[int, tuple[float, Route]] = {0: (0, [])}
        while True:
            after: dict[int, tuple[float, Route]] = {}
            for state, (total, route) in level.items():
                for (target, cost), path in self.arcs[state].items():
                    reached = total + cost[measure]
                    if reached > limit:
                        return [*route, path]
                    is_best = target not in after or reached > after[target][0]
                    if is_best and reached + worst[target][measure] > limit:
                        after[target] = reached, [*route, path]
            level = after
