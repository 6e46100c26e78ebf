"""Finds a function's syntax tree, and what the functions of its file change."""

import ast
import linecache
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

MUTATORS = frozenset(
    "append appendleft add extend extendleft insert update setdefault pop popleft popitem remove "  # noqa: SIM905
    "discard clear sort reverse rotate move_to_end subtract difference_update intersection_update "
    "symmetric_difference_update __setitem__ __delitem__ __setattr__".split()
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_CONSTRUCTORS = ("__init__", "__post_init__", "__attrs_post_init__")


class SourceFile(NamedTuple):
    """A file as it is now.

    Attributes:
        variables: The outer names that one of its functions, such as an actor, changes. An
            attribute that one changes, of whatever object, is there with a dot before it.
    """

    functions: list[Any]
    codes: list[CodeType]
    variables: frozenset[str]

    def function(self, code: CodeType) -> Any:
        """None if the file is no longer what the code was compiled from."""
        first = code.co_firstlineno
        if _shape(code) not in (_shape(e) for e in self.codes if e.co_firstlineno == first):
            return None
        spans = [(p[0], p[2], p[1], p[3]) for p in code.co_positions() if p[2] != p[3]]

        def fit(node: Any) -> tuple[bool, int]:
            """Of several lambdas on a line: the innermost whose body holds the code."""
            begin = node.body.lineno, node.body.col_offset
            end = node.end_lineno, node.end_col_offset
            return all(begin <= span[:2] and span[2:] <= end for span in spans), node.col_offset

        on_line = [each for each in self.functions if _first_line(each) == first]
        if code.co_name == "<lambda>":
            return max((each for each in on_line if type(each) is ast.Lambda), key=fit)
        return on_line[0]


def source_file(file: str, names: dict[str, Any] | None = None) -> SourceFile:
    """`names` are the module's globals, through which a loader may supply its text."""
    linecache.checkcache(file)
    return _parsed("".join(linecache.getlines(file, names)))


@cache
def variables_of(module: object) -> frozenset[str]:
    return source_file(getattr(module, "__file__", None) or "").variables


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from codes_in(each)


@cache
def _parsed(source: str) -> SourceFile:
    try:
        tree = ast.parse(source)
        code = compile(tree, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return SourceFile([], [], frozenset())
    functions = [each for each in ast.walk(tree) if isinstance(each, _FUNCTIONS)]
    changed = frozenset(name for each in functions for name in _changed_by(each))
    return SourceFile(functions, list(codes_in(code)), changed)


def _changed_by(function: Any) -> set[str]:
    declared, changed, own = set(), set(), {"object"}
    for node in ast.walk(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            declared.update(node.names)
        elif isinstance(node, ast.arg):
            own.add(node.arg)
        elif isinstance(node, ast.Name) and type(node.ctx) is ast.Store:
            own.add(node.id)
        elif isinstance(node, ast.Attribute | ast.Subscript) and (
            type(node.ctx) is not ast.Load or getattr(node, "attr", "") in MUTATORS
        ):
            while isinstance(node, ast.Attribute | ast.Subscript):
                if hasattr(node, "attr") and getattr(function, "name", "") not in _CONSTRUCTORS:
                    changed.add(f".{node.attr}")
                node = node.value
            changed.add(getattr(node, "id", ""))
    return declared | (changed - own)


def _shape(code: CodeType) -> object:
    constants = [_shape(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.co_firstlineno, code.co_code, code.co_names, code.co_varnames, constants


def _first_line(function: Any) -> Any:
    return min(part.lineno for part in (function, *getattr(function, "decorator_list", ())))
