"""What to call a chart's guards and actions, however python-statemachine was given them."""

import ast
import linecache
from collections.abc import Iterable
from functools import lru_cache, partial
from types import CodeType
from typing import Any


def callback_name(callback: Any) -> str:
    """The same in every process. A string is a name or an expression already."""
    if isinstance(callback, str):
        return callback
    if isinstance(callback, property):
        return callback_name(callback.fget)
    if isinstance(callback, partial):
        return callback_name(callback.func)
    handler = getattr(callback, "_invoke_handler", None)
    if type(handler).__module__ == "statemachine.contrib.timeout":
        return repr(handler)
    name = str(getattr(callback, "__name__", type(callback).__name__))
    return _lambda_body(callback.__code__) if name == "<lambda>" else name


def guard_label(guards: Iterable[tuple[Any, bool]]) -> str | None:
    """Guards in words. Each comes with the answer that lets the event pass."""
    named = [(callback_name(guard), wanted) for guard, wanted in guards]
    words = []
    for name, wanted in named:
        if (len(named) > 1 or not wanted) and not name.isidentifier():
            name = f"({name})"
        words.append(name if wanted else f"not {name}")
    return " and ".join(words) or None


def _lambda_body(code: CodeType) -> str:
    """Its source, if that is at hand. Where its instructions lie tells it from its neighbours."""
    starts = [
        (line, column)
        for line, _, column, end_column in code.co_positions()
        if line is not None and column is not None and end_column
    ]
    for each in _lambdas("".join(linecache.getlines(code.co_filename))):
        first, last = (each.lineno, each.col_offset), (each.end_lineno, each.end_col_offset)
        if each.lineno == code.co_firstlineno and starts and first <= max(starts) < last:
            return ast.unparse(each.body)
    return "lambda"


@lru_cache(maxsize=1)
def _lambdas(source: str) -> list[ast.Lambda]:
    try:
        return [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Lambda)]
    except SyntaxError:  # the file has been edited since, or is a notebook's cell
        return []
