"""Files that hold both source and tests: manifests, Rust modules, and Python with doctests."""

import ast
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import tomli_w

Table = dict[str, Any]
_Key = tuple[str, ...]

_PACKAGING_TOOLS = {"setuptools", "setuptools_scm", "poetry", "uv", "pdm", "flit", "maturin"}
_PACKAGE_KEYS = ("scripts", "config", "jest", "mocha", "ava", "tap", "c8", "nyc", "eslintConfig")
_CARGO_KEYS = (
    *(("test",), ("profile",), ("lints",), ("package", "autotests")),
    *(("lib", switch) for switch in ("test", "doctest", "harness")),
)
_RUST_TEST = re.compile(r"(?:#\[[^\n]*\]\s*)*?#\[(?:cfg\((?:all\()?test\b|(?:\w+::)?test\b)")
_RUST_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[{};]""", re.DOTALL
)


def is_mixed(path: str) -> bool:
    return _merger(path) is not None


def with_original_tests(path: str, original: bytes, present: bytes) -> bytes | None:
    """The present file with the original's tests and test settings. None if it has them."""
    merge = _merger(path)
    assert merge is not None
    try:
        merged = merge(original.decode("utf-8-sig"), present.decode("utf-8-sig"))
    except (ValueError, TypeError, AttributeError, SyntaxError, RecursionError):
        return None if path.endswith((".py", ".rs")) else original
    return None if merged is None else merged.encode()


def _merger(path: str) -> Callable[[str, str], str | None] | None:
    by_name = {"pyproject.toml": _pyproject, "Cargo.toml": _cargo, "package.json": _package}
    by_suffix = {".rs": _rust, ".py": _doctests}
    return by_name.get(posixpath.basename(path)) or by_suffix.get(posixpath.splitext(path)[1])


def _pyproject(original: str, present: str) -> str | None:
    old, new = tomllib.loads(original), tomllib.loads(present)
    tools = {*old.get("tool", {}), *new.get("tool", {})} - _PACKAGING_TOOLS - {"hatch"}
    keys: list[_Key] = [("tool", name) for name in sorted(tools)]
    keys += [("tool", "hatch", "envs"), ("tool", "pdm", "scripts")]
    merged = _with_keys(old, new, [*keys, ("project", "entry-points", "pytest11")])
    return None if merged is None else tomli_w.dumps(merged)


def _cargo(original: str, present: str) -> str | None:
    merged = _with_keys(tomllib.loads(original), tomllib.loads(present), list(_CARGO_KEYS))
    return None if merged is None else tomli_w.dumps(merged)


def _package(original: str, present: str) -> str | None:
    keys: list[_Key] = [(key,) for key in _PACKAGE_KEYS]
    merged = _with_keys(json.loads(original or "{}"), json.loads(present), keys)
    return None if merged is None else json.dumps(merged, indent=2)


def _with_keys(old: Table, new: Table, keys: list[_Key]) -> Table | None:
    merged = deepcopy(new)
    for *tables, last in keys:
        source, current = old, new
        for table in tables:
            source, current = source.get(table, {}), current.get(table, {})
        if source.get(last) != current.get(last):
            target = merged
            for table in tables:
                target = target.setdefault(table, {})
            target.pop(last, None)
            target |= {last: source[last]} if last in source else {}
    return None if merged == new else merged


def _rust(original: str, present: str) -> str | None:
    old = [original[start:end] for start, end in _rust_tests(original)]
    spans = list(_rust_tests(present))
    if old == [present[start:end] for start, end in spans]:
        return None
    for start, end in reversed(spans):
        present = present[:start] + present[end:]
    return "\n".join([present, *old, ""])


def _rust_tests(source: str) -> Iterator[tuple[int, int]]:
    """Where each item of the top level lies that is compiled only for tests."""
    end = 0
    for line in re.finditer(r"(?m)^#\[", source):
        if line.start() < end or not _RUST_TEST.match(source, line.start()):
            continue
        depth = 0
        for token in _RUST_TOKEN.finditer(source, line.start()):
            depth += (token[0] == "{") - (token[0] == "}")
            if depth == 0 and token[0] in ("}", ";"):
                yield line.start(), (end := token.end())
                break


def _doctests(original: str, present: str) -> str | None:
    if ">>>" not in original:
        return None
    old = dict(_docstrings(ast.parse(original)))
    tree, changed = ast.parse(present), False
    for name, docstring in _docstrings(tree):
        if name in old and not _examples(old[name]) <= _examples(docstring):
            docstring.value, changed = old[name].value, True
    return ast.unparse(tree) if changed else None


def _docstrings(node: Any, name: str = "") -> Iterator[tuple[str, ast.Constant]]:
    if ast.get_docstring(node) is not None:
        yield name, node.body[0].value
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _docstrings(child, f"{name}.{child.name}")


def _examples(docstring: ast.Constant) -> set[str]:
    found = re.findall(r">>>.*(?:\n(?!\s*>>>)[ \t]*\S.*)*", str(docstring.value))
    return {" ".join(example.split()) for example in found}
