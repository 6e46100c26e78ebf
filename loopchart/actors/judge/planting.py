"""Plants a failure in a test that has passed, for a runner that cannot be watched from inside.

The failure goes into an existing test, so that no filter passes it by, and so that it shows that
this very test can still fail.
"""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

_MOST_TESTS = 20
_PYTHON = 'assert False, "planted to fail"'
_JAVASCRIPT = re.compile(r".*\.[cm]?[jt]sx?")
_THROW = 'throw new Error("planted to fail");'


class Plant(NamedTuple):
    """The new content of some files, and the tests that must fail with it."""

    files: dict[str, bytes]
    tests: list[str]


def could_hold_tests(path: str) -> bool:
    return path.endswith((".py", "_test.go", ".rs")) or bool(_JAVASCRIPT.fullmatch(path))


def plant_in_tests(
    tests: Iterable[str], paths: Iterable[str], read: Callable[[str], bytes]
) -> Plant:
    """Plant in as many of the first few `tests` as can be found in these files."""
    texts = {path: read(path).decode(errors="surrogateescape") for path in paths}
    changed: dict[str, str] = {}
    planted: list[str] = []
    for test, _ in zip(tests, range(_MOST_TESTS), strict=False):
        for path, text in (texts | changed).items():
            if (with_failure := _planted(test, path, text)) != text:
                changed[path] = with_failure
                planted.append(test)
    files = {path: text.encode(errors="surrogateescape") for path, text in changed.items()}
    return Plant(files, list(dict.fromkeys(planted)))


def _planted(test: str, path: str, text: str) -> str:
    test = re.sub(r" #\d+$", "", test)
    name = re.escape(re.split(r"[\[/]", test.rpartition("::")[2])[0])
    if path.endswith(".go"):
        return re.sub(
            rf"func {name}\((\w+) \*testing\.T\) \{{", r'\g<0> \1.Fatal("planted");', text
        )
    if path.endswith(".rs"):
        head = rf"(?:#\[.*\]\s*)+(?:pub )?(?:async )?fn {name}\(\)[^{{;]*\{{"
        return re.sub(head, _failing_rust, text)
    if path.endswith(".py"):
        head = (
            rf"(?m)^[ \t]*(?:async )?def {name}\([^#]*?\)[^:\n]*:(?:[ \t]*(?:#.*)?\r?\n)+([ \t]+)"
        )
        return re.sub(head, rf"\g<0>{_PYTHON}\n\1", text)
    if test == path:  # a file with no tests of its own, which passes by coming to its end
        return text if "process.exit" in text else f"{text}\n;{_THROW}\n"
    title = re.escape(test.rpartition(" > ")[2])
    head = rf"""\b(?:test|it)\(\s*(['"`]){title}\1,[^;]{{0,80}}?(?:=>|function\s*\w*\(\w*\))\s*"""
    return re.sub(head + r"(\{?)(?=([^\0]{0,400}))", _failing_javascript, text)


def _failing_rust(match: re.Match[str]) -> str:
    can_fail = "test" in match[0].partition("fn ")[0] and "should_panic" not in match[0]
    return match[0] + (" assert_eq!(0, 1);" if can_fail else "")


def _failing_javascript(match: re.Match[str]) -> str:
    """It uses the test's own kind of assertion, which the source may have replaced."""
    own = re.search(r"(?<![\w.])assert(\.(?!doesNot|rejects)\w+)?(?=\()", match[3])
    if own is None:
        return match[0] + (_THROW if match[2] else f"(() => {{ {_THROW} }})() || ")
    call = f"{own[0]}(0, {0 if '.not' in own[0] else 1})"
    return match[0] + (f" {call};" if match[2] else f"{call} || ")


def plant_in_script(path: str, content: bytes) -> bytes | None:
    """For a script of plain assertions. The failure comes once the source has had its say."""
    if _JAVASCRIPT.fullmatch(path):
        return None if b"process.exit" in content else content + f"\n;{_THROW}\n".encode()
    with suppress(SyntaxError, ValueError):
        if path.endswith(".py"):
            tree = ast.parse(content)
            if places := list(_places(tree)):
                tree.body.insert(places[-1] + 1, ast.parse(_PYTHON).body[0])
                shebang = re.match(rb"#!.*\n|", content)
                return (shebang[0] if shebang else b"") + ast.unparse(tree).encode()
    return None


def _places(script: ast.Module) -> Iterator[int]:
    """Each import or assertion that comes before the script could end itself."""
    for index, statement in enumerate(script.body):
        is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
        if isinstance(statement, ast.Import | ast.ImportFrom | ast.Assert):
            yield index
        elif not is_definition and re.search(r"(?i)exit|quit|main", ast.unparse(statement)):
            return
