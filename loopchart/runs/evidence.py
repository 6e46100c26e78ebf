"""What a run's verdict rests on, in the words that the summary and the report share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from loopchart.actors.judge.review import review_key
from loopchart.actors.judge.shell import NO_CHECK
from loopchart.actors.recipe import Recipe
from loopchart.actors.secrets import Secrets
from loopchart.engine import StateKind
from loopchart.engine.execution import Execution
from loopchart.machines.judge.values import Evidence
from loopchart.machines.judge.wording import strength

_NO_BASELINE = (
    "weak: loopchart 0.1 started this run, so there is no baseline to compare each test with, "
    "and the original tests were not run again"
)


class Grounds(NamedTuple):
    """The evidence for one loop or node. `shown` is empty unless its verdict holds."""

    node: str | None
    shown: list[str]
    test_edits: list[str]


def how_verified(run: Execution[Any], recipe: Recipe) -> str:
    """For a single loop. It starts with "no" if nothing has verified the work."""
    if run.root.state.kind is not StateKind.SUCCESS:
        return "no"
    if recipe.check is None:
        judge = Secrets().hide(str(recipe.validator))
        return f"by the judgement of the agent `{judge}`, not by a mechanical check"
    if recipe.check.command.strip() == NO_CHECK:
        return "no: the check `true` cannot fail, so this is the agent's word alone"
    evidence = getattr(run.root.context, "evidence", None)
    edited = bool(evidence and evidence.test_edits and not evidence.approved)
    return (
        f"`{Secrets().hide(recipe.check.command)}` passes" + ", and no original test fails" * edited
    )


def grounds(run: Execution[Any], recipe: Recipe) -> Iterator[Grounds]:
    for name, part in run.parts.items():
        loop = part if name is None else part.child
        if loop and (evidence := getattr(loop.context, "evidence", None)):
            yield grounds_of(name, evidence, loop.state.kind is StateKind.SUCCESS)
        elif stored := run.memos.get(review_key(name)):
            yield grounds_of(name, msgspec.convert(stored, Evidence), holds=False)
        elif name is None and recipe.check and part.state.kind is StateKind.SUCCESS:
            yield Grounds(None, [_NO_BASELINE], [])


def grounds_of(node: str | None, evidence: Evidence, holds: bool) -> Grounds:
    removed = [f"{name} (removed, renamed or skipped)" for name in evidence.removed_tests]
    return Grounds(node, list(strength(evidence)) * holds, [*removed, *evidence.test_edits])
