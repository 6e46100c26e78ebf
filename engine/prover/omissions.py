"""Looks for a kind of outcome that a declaration's lists leave out.

Where each transition first and last fired, the listed outcomes are taken again with other values
in the fields that decide, with no usage, and in no time; so is each exception that the actor's
`raised` names. One that does what none of them did is worth a search of its own.
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

import attrs

from loopchart.engine.prover.fields import Fields
from loopchart.engine.prover.moves import Input
from loopchart.engine.prover.samples import errors_named_by, literals_of, other_values
from loopchart.engine.prover.search import Explorer
from loopchart.engine.usage import Usage


def unlisted_outcomes(search: Explorer) -> list[Input]:
    """Call it while the search is `watching`."""
    listed = {name for name, each in search.declaration.outcomes.items() if not callable(each)}
    literals = literals_of(search.machine.blueprint.table.transitions)
    found: dict[tuple[str, str, float], Input] = {}
    for state in dict.fromkeys(firing.state for firing in search.sampled_firings()):
        search.snapshots[state].restore()
        moves = search.simulator.outcomes()
        if not any(move.call and move.call.actor in listed for move in moves):
            continue
        known, variants = set(), {}
        for move in moves:
            event, effect = _take(search, state, move)
            known.add(effect)
            call = move.call
            if call and call.actor in listed and type(event) in call.spec.returns:
                for each in _variants(move._replace(value=event), search.fields, literals):
                    variants[call.actor, repr(each.value), each.after_ms] = each
        for name, move in variants.items():
            with suppress(Exception):  # the value was made up, and need not make sense here
                if (effect := _take(search, state, move)[1]) not in known:
                    known.add(effect)
                    found.setdefault(name, move)
    return list(found.values())


def _take(search: Explorer, state: int, move: Input) -> tuple[object, Hashable]:
    search.snapshots[state].restore()
    step = search.take(move)
    return step.payload, (step.transition, search.reached())


def _variants(move: Input, fields: Fields, literals: list[object]) -> Iterator[Input]:
    event: Any = move.value
    changes = [
        (name, other)
        for name in fields.exact(type(event))
        if name != "usage"
        for other in other_values(getattr(event, name), literals)
    ]
    if getattr(event, "usage", None) is not None:
        changes.append(("usage", Usage(0, 0.0)))
    for name, other in changes:
        with suppress(Exception):  # the field's own validator rules the value out
            yield move._replace(value=attrs.evolve(event, **{name: other}))
    assert move.call is not None
    yield from (Input(move.call, error) for error in errors_named_by(move.call.spec.raised))
    if move.after_ms:
        yield move._replace(after_ms=0)
