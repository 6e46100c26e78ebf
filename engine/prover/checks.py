"""What must be true after a step, whether the run holds stand-ins or real values."""

from collections.abc import Callable
from typing import Any

from loopchart.engine.errors import ChartError, EventRefused, describe_error
from loopchart.engine.prover.declaration import Declaration
from loopchart.engine.records import Step

Apply = Callable[..., Any]


class Broken(Exception):
    """An invariant or a promise does not hold."""


def fault_in_words(error: Exception) -> str:
    if isinstance(error, EventRefused):
        return f"an outcome is refused: {error}"
    return str(error) if isinstance(error, ChartError | Broken) else describe_error(error)


def remembered(
    declaration: Declaration, step: Step, ctx: Any, memories: list[Any], apply: Apply
) -> list[Any]:
    """Check the invariants, and give what they remember for the next step."""
    after = []
    for (name, holds, remember, _), memory in zip(declaration.invariants, memories, strict=True):
        if not apply(holds, step, ctx, memory):
            raise Broken(f"it is not true that {name}")
        after.append(None if remember is None else apply(remember, step, ctx, memory))
    return after


def check_promises(declaration: Declaration, result: object, apply: Apply) -> None:
    for name, holds in declaration.promises.items():
        if not apply(holds, result):
            raise Broken(f"it is not true that {name}")
