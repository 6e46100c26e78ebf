"""Looks for real values that take a real run along a route of the search.

Nothing that is proved rests on this. It turns a suspicion into a counterexample, and a route into
a scenario, and where it finds no values there is neither.
"""

import operator
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import Any, get_args

from loopchart.engine.effects import SLEEP
from loopchart.engine.errors import EventRefused
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Machine
from loopchart.engine.prover import checks
from loopchart.engine.prover.declaration import Slow
from loopchart.engine.prover.domains import Cases, Exactly, class_of, element_cases, fields_of
from loopchart.engine.prover.inputs import Input, InputKind, Simulator, deadline_ms, unbounded
from loopchart.engine.prover.objects import Snapshot, contents
from loopchart.engine.prover.space import Path, Route
from loopchart.engine.prover.stand_ins import Source, Unknown
from loopchart.engine.records import Step

_SET_BEFORE_GUARDS = ("now_ms", "elapsed_ms", "spent")
_LONGEST = 5_000
_AFTER_MS = object()


class Witness:
    """A real run, which is taken along a route one step at a time.

    Args:
        is_hasty: Whether any values will do that take the route's transitions.

    Attributes:
        inputs: Those that it has found and taken so far.
    """

    def __init__(self, machine: Machine[Any], is_hasty: bool = False) -> None:
        self._is_hasty = is_hasty
        self.run = unbounded(Execution(machine, "proof"))
        self.inputs: list[Input] = []
        self._declaration = declaration = machine.declaration()
        self._simulator = Simulator(self.run)
        self._memory = [each.initially for each in declaration.invariants]
        self._readings: list[object] = []

    def follows(self, route: Route) -> bool:
        """Whether the run takes the route's transitions."""
        return all(self._take(path) is None for path in route)

    def fault_after(self, route: Route) -> str | None:
        """What goes wrong in the route's last step, or in coming to rest after it."""
        if not self.follows(route[:-1]):
            return None
        error = self._take(route[-1]) if route else None
        try:
            if error is None and self.run.rest() is not None:
                checks.check_promises(self._declaration, self.run.result(), operator.call)
        except Exception as raised:
            error = raised
        return checks.fault_in_words(error) if isinstance(error, Exception) else None

    def goes_round(self, stem: Route, cycle: Route) -> bool:
        """Whether it can do so for ever: twice round, rules read the same values each time."""
        if not self.follows([*stem, *cycle]):
            return False
        rounds = []
        for _ in range(2):
            self._readings = []
            if not self.follows(cycle):
                return False
            rounds.append(self._readings)
        return rounds[0] == rounds[1]

    def _take(self, path: Path) -> Exception | str | None:
        """None if the step is taken as the path has it."""
        if path.input.kind in (InputKind.REPORT, InputKind.LOOP):
            return "it cannot be played"
        snapshot, memory = Snapshot(self.run), self._memory

        def score(values: dict[Any, Any]) -> tuple[float, ...]:
            snapshot.restore()
            self._memory = memory
            try:
                happening = self._built(path.input, values)
            except Exception:  # its class's own checks rule the values out
                return (-inf,)
            return self._try(happening, path)[0]

        options = self._options(path)
        values = {name: each[0] for name, each in options.items() if each}
        changes = [{key: each} for key in options for each in options[key]]
        for pair in _equal_fields(path):  # changing either alone would make them differ
            changes += [dict.fromkeys(pair, each) for each in options.get(pair[0], ())]
        best, before = score(values), None
        while best != before:
            before = best
            for change in changes:
                if best[-1] == 1 and (self._is_hasty or best[0] == len(path.answers)):
                    break
                if (tried := score(trial := values | change)) > best:
                    best, values = tried, trial
        if best[0] == -inf:
            return "no values fit"
        snapshot.restore()
        self._memory = memory
        self.inputs.append(self._built(path.input, values))
        (held, is_taken), readings, error = self._try(self.inputs[-1], path)
        self._readings += readings if held == len(path.answers) else [object()]
        return error or (None if is_taken else "another transition is taken")

    def _try(self, happening: Input, path: Path) -> tuple[tuple[int, int], list[Any], Any]:
        """How many of the path's answers hold and whether its transitions are taken, and more."""
        known: dict[int, Any] = {}
        leaves = [each for each in _terms(path) if each.made_by is None]
        self._read(leaves, known, happening, path, before=True)
        error, taken = None, []
        try:
            step = self._simulator.take(happening)
            taken = [step.transition, *(transition for _, transition in step.moves)]
            self._check(step)
        except Exception as raised:
            is_refused = isinstance(raised, EventRefused) and happening.call is None
            error = "the command is refused" if is_refused else raised
        self._read(leaves, known, happening, path, before=False)
        held = 0
        for question, answer in path.answers:
            with suppress(Exception):
                held += bool(_value(question, known)) is answer
        readings = [known.get(id(each)) for each in leaves if not _is_input(each)]
        is_taken = list(map(repr, taken)) == list(map(repr, path.transitions))
        return (held, is_taken), readings, error

    def _check(self, step: Step) -> None:
        declaration, ctx = self._declaration, self.run.root.context
        self._memory = checks.remembered(declaration, step, ctx, self._memory, operator.call)
        budget_ms = None if self.run.coordinates else declaration.time_budget_ms
        if budget_ms is not None and all(each.call is not None for each in self.inputs[1:]):
            for call in step.calls:
                if max(0, budget_ms - call.elapsed_ms) < deadline_ms(call):
                    raise checks.Broken(f"a call to {call.actor} can outlast the time budget")

    def _read(
        self, leaves: list[Unknown], known: dict[int, Any], real: Input, path: Path, before: bool
    ) -> None:
        for leaf in leaves:
            origin = next(iter(leaf.depends_on), None)
            with suppress(AttributeError, KeyError):
                if leaf is path.input.value:
                    known[id(leaf)] = real.value
                elif origin is None or origin.key is None:
                    continue
                elif origin.source is Source.INPUT:
                    if getattr(path.input.value, str(origin.key)) is leaf:
                        known[id(leaf)] = getattr(real.value, str(origin.key))
                elif origin.source is Source.CONTEXT:
                    part, name = origin.key
                    if before != (name in _SET_BEFORE_GUARDS):
                        known[id(leaf)] = getattr(self.run.parts[part].context, name)

    def _options(self, path: Path) -> dict[Any, list[Any]]:
        """Values to try for each field of the input, and for how long its call takes."""
        value, call = path.input.value, self._simulator.call_of(path.input)
        hints = [arg for each in _terms(path) for arg in each.made_of if type(arg) is not Unknown]
        hints = [*hints, *(item for each in hints if type(each) is tuple for item in each)]
        declared = (
            () if call is None else call.part.machine.declaration().outcomes.get(call.actor, ())
        )
        listed = [
            e.outcome if type(e) is Slow else e for e in (() if callable(declared) else declared)
        ]
        options: dict[Any, list[Any]] = {}
        if type(value) is Unknown:
            options[None] = [*_examples(value.at_first[0], hints), *listed]
        elif Unknown in map(type, contents([value])):
            for name, cases in (fields_of(type(value)) or {}).items():
                given = (getattr(each, name) for each in listed if type(each) is type(value))
                options[name] = [*_default(type(value), name), *_examples(cases, hints), *given]
        if call is not None:
            longest_ms = max(0, deadline_ms(call))
            times = (each - call.elapsed_ms * since for each in _numbers(hints) for since in (1, 0))
            if path.input.kind is InputKind.TIMEOUT:
                options[_AFTER_MS] = [longest_ms]
            elif call.actor == SLEEP:
                options[_AFTER_MS] = [longest_ms, *(each for each in times if each > longest_ms)]
            else:
                ends = [longest_ms - 1, longest_ms] if 0 < longest_ms < inf else []
                options[_AFTER_MS] = [0, *(each for each in times if 0 < each < longest_ms), *ends]
        return options

    def _built(self, symbolic: Input, values: dict[Any, Any]) -> Input:
        values = dict(values)
        after_ms, value = values.pop(_AFTER_MS, 0), symbolic.value
        if type(value) is Unknown:
            value = values[None]
        elif values:
            value = _record(type(value), values)
        return symbolic._replace(value=value, after_ms=after_ms)


def _equal_fields(path: Path) -> list[list[Any]]:
    """Each two fields of the input that the path takes to be equal."""
    return [
        [origin.key for each in question.made_of for origin in each.depends_on]
        for question, answer in path.answers
        if answer and question.made_by is operator.eq
        if all(type(e) is Unknown and e.made_by is None and _is_input(e) for e in question.made_of)
    ]


def _is_input(leaf: Unknown) -> bool:
    return all(each.source is Source.INPUT for each in leaf.depends_on)


def _terms(path: Path) -> list[Unknown]:
    terms = [question for question, _ in path.answers]
    for term in terms:
        terms += (each for each in term.made_of if type(each) is Unknown)
    return terms


def _value(term: Any, known: dict[int, Any]) -> Any:
    if type(term) is not Unknown:
        return term
    if term.made_by is None:
        return known[id(term)]
    return term.made_by(*(_value(each, known) for each in term.made_of))


def _default(kind: Any, name: str) -> list[Any]:
    """So that a counterexample shows no more than it must."""
    found = [each.default for each in getattr(kind, "__attrs_attrs__", ()) if each.name == name]
    return [each for each in found if isinstance(each, str | int | float | tuple | None)]


def _record(kind: Any, values: dict[str, Any]) -> Any:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(values, by_name=True)
    fields = getattr(kind, "__attrs_attrs__", None)
    if fields is not None:
        values = {each.alias: values[each.name] for each in fields if each.init}
    return kind(**values)


def _numbers(hints: list[Any]) -> list[Any]:
    near = (each + by for each in hints if type(each) in (int, float) for by in (0, 1, -1))
    return list(dict.fromkeys([0, 1, *near, 2, -1, 10**9]))


def _examples(cases: Cases, hints: list[Any], depth: int = 0) -> Iterator[Any]:
    """Of each case the plainest value first, and then some that are like the hints."""
    for case in sorted(cases, key=lambda each: each != Exactly(None)):
        with suppress(Exception):
            yield from [case.value] if type(case) is Exactly else _of_class(case, hints, depth)


def _of_class(case: Any, hints: list[Any], depth: int) -> Iterator[Any]:
    kind = class_of(case)
    texts = [str(each) for each in hints if isinstance(each, str)]
    lengths = [each for each in _numbers(hints) if type(each) is int and 0 < each <= _LONGEST]
    if kind is object:
        yield from ("text", None, *_examples((str, int, dict, list), hints, depth))
    elif kind is int or kind is float:
        yield from map(kind, _numbers(hints))
    elif kind is str:
        yield from ("text", "", *texts, " ".join(texts), "other", *("x" * n for n in lengths))
    elif issubclass(kind, BaseException):
        named: Any = (
            each for each in hints if isinstance(each, type) and issubclass(each, Exception)
        )
        for each in (RuntimeError, *named):
            for message in ("any exception", *texts, " ".join(texts)):
                error = each.__new__(each)  # its arguments are not known
                error.args = (message,)
                yield error
    elif depth > 2:
        yield kind()
    elif (fields := fields_of(kind)) is not None:
        options = {name: [*_examples(each, hints, depth + 1)] for name, each in fields.items()}
        plain = {name: each[0] for name, each in options.items()}
        for name, option in [("", None), *((n, each) for n in options for each in options[n])]:
            with suppress(Exception):
                yield _record(kind, plain | ({name: option} if name else {}))
    elif issubclass(kind, dict):
        inner = _examples((get_args(case)[1],) if get_args(case) else (int, str), hints, depth + 1)
        yield from ({}, *(dict.fromkeys(texts or ["key"], each) for each in inner))
    elif hasattr(kind, "__iter__") and kind is not bytes:
        made = kind if kind in (tuple, set, frozenset) else list
        items = [*_examples(element_cases((case,)), hints, depth + 1)]
        yield from (
            made(),
            *(made([each]) for each in items),
            *(made(items[:1] * n) for n in lengths),
        )
    else:
        yield kind()
