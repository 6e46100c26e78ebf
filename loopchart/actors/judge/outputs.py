"""Each test's outcome, from what node, Go and cargo print and from JUnit XML."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from loopchart.machines.judge.results import TestOutcome

Tests = Iterator[tuple[str, TestOutcome]]

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_WORDS = {
    **dict.fromkeys(("PASS", "pass", "ok", "✔"), TestOutcome.PASSED),
    **dict.fromkeys(("FAIL", "fail", "FAILED", "not ok", "✖"), TestOutcome.FAILED),
    **dict.fromkeys(("SKIP", "skip", "ignored", "﹣"), TestOutcome.SKIPPED),
}
_TAP = re.compile(r"( *)(ok|not ok) \d+(?: -)? ?(.*?)( # (?:SKIP|TODO)\b.*)?", re.IGNORECASE)
_SPEC = re.compile(r"( *)([✔✖﹣▶]) (.*?)(?: \([\d.]+ms\))?( # .*)?")
_SCRIPT = re.compile(r"\S.*\.[cm]?[jt]sx?")
_GO_TEST = re.compile(r" *--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")
_GO_PACKAGE = re.compile(r"(ok  |FAIL|\?   )\t(\S+)[\t ](?:[\d.]+s|\(cached\)|\[).*")
_CARGO_TARGET = re.compile(
    r" +(?:Running (?:unittests )?(\S+) \(.*?([\w-]+)-\w+(?:\.exe)?\)|Doc-tests (\S+))"
)
_CARGO_TEST = re.compile(r"test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)\b.*")


def tests_in_output(output: str, folder: Path) -> dict[str, TestOutcome] | None:
    """None if no runner that we know has printed anything."""
    output = _COLOUR.sub("", output).replace(f"{folder}/", "")
    lines = output.splitlines()
    readers = [read for sign, read in _READERS if re.search(sign, output, re.MULTILINE)]
    return numbered(test for read in readers for test in read(lines)) if readers else None


def numbered(tests: Iterable[tuple[str, TestOutcome]]) -> dict[str, TestOutcome]:
    """Tests that share a name are told apart by their order."""
    seen: Counter[str] = Counter()
    found = {}
    for name, outcome in tests:
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name} #{seen[name]}"] = outcome
    return found


def _node_test(path: list[str], word: str, directive: str | None) -> tuple[str, TestOutcome]:
    outcome = TestOutcome.SKIPPED if directive else _WORDS[word]
    # Node names a file only if no test in it could report for itself.
    if outcome is TestOutcome.FAILED and len(path) == 1 and _SCRIPT.fullmatch(path[0]):
        outcome = TestOutcome.BROKEN
    return " > ".join(path), outcome


def _tap(lines: list[str]) -> Tests:
    suites: list[str] = []
    in_details = None
    for line in lines:
        text = line.lstrip(" ")
        indent = len(line) - len(text)
        if in_details is not None:
            in_details = None if (indent, text) == (in_details, "...") else in_details
        elif text == "---" and indent:
            in_details = indent
        elif text.startswith("# Subtest: "):
            suites[indent // 4 :] = [text.removeprefix("# Subtest: ")]
        elif match := _TAP.fullmatch(line):
            yield _node_test([*suites[: indent // 4], match[3]], match[2].lower(), match[4])


def _spec(lines: list[str]) -> Tests:
    suites: list[str] = []
    is_recap = False
    for line in lines:
        is_recap = line == "✖ failing tests:" or (is_recap and not line.startswith("> "))
        if not is_recap and (match := _SPEC.fullmatch(line)):
            depth = len(match[1]) // 2
            if match[2] == "▶":
                suites[depth:] = [match[3]]
            else:
                yield _node_test([*suites[:depth], match[3]], match[2], match[4])


def _go(lines: list[str]) -> Tests:
    tests: list[tuple[str, TestOutcome]] = []
    for line in _without_go_json(lines):
        if match := _GO_TEST.search(line):
            tests.append((match[2], _WORDS[match[1]]))
        elif match := _GO_PACKAGE.fullmatch(line):
            yield from ((f"{match[2]}::{name}", outcome) for name, outcome in tests)
            if match[1] == "FAIL" and all(each is not TestOutcome.FAILED for _, each in tests):
                yield match[2], TestOutcome.BROKEN
            tests = []


def _without_go_json(lines: list[str]) -> Iterator[str]:
    """`go test -json` wraps the same lines, but mixes those of its packages."""
    by_package: dict[str, list[str]] = {}
    for line in lines:
        if not line.startswith('{"Time":'):
            yield line
        elif match := re.search(r'"Package":"(.*?)".*"Output":("(?:[^"\\]|\\["\\ntu])*")', line):
            by_package.setdefault(match[1], []).append(json.loads(match[2]).rstrip("\n"))
    for printed in by_package.values():
        yield from printed


def _cargo(lines: list[str]) -> Tests:
    target, is_recap = "", False
    for line in lines:
        if match := _CARGO_TARGET.fullmatch(line):
            target = f"{match[3]} doc" if match[3] else f"{match[2]} {match[1]}"
        elif line == "failures:" or line.startswith("test result: "):
            is_recap = line == "failures:"
        elif not is_recap and (match := _CARGO_TEST.fullmatch(line)):
            name = re.sub(r" \(line \d+\)", "", match[1])
            yield f"{target}::{name}", _WORDS[match[2]]
        elif match := re.match(r"error: could not compile `(\S+)`", line):
            yield match[1], TestOutcome.BROKEN


_READERS = (
    (r"^TAP version \d+$|^1\.\.\d+$", _tap),
    (r"^ℹ tests \d+$", _spec),
    (r'^(ok  |FAIL|\?   )\t\S+[\t ]|^\{"Time":.*"Action":', _go),
    (r"^running \d+ tests?$|^error: could not compile `.*\btest\b", _cargo),
)


def tests_in_junit(file: Path) -> list[tuple[str, TestOutcome]] | None:
    """None if the file is no JUnit report."""
    try:
        with file.open("rb") as stream:
            if b"<testsuite" not in stream.read(4096):
                return None
        cases = ElementTree.parse(file).iter("testcase")
    except (OSError, ElementTree.ParseError):
        return None
    return [_junit_case(case) for case in cases]


def _junit_case(case: ElementTree.Element) -> tuple[str, TestOutcome]:
    name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
    if case.find("error[@message='collection failure']") is not None:
        return name, TestOutcome.BROKEN
    if case.find("failure") is not None or case.find("error") is not None:
        return name, TestOutcome.FAILED
    is_skipped = case.find("skipped") is not None or case.get("status") in ("notrun", "disabled")
    return name, TestOutcome.SKIPPED if is_skipped else TestOutcome.PASSED
