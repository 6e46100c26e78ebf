"""Reads Gherkin by scenario."""

import re
from collections.abc import Iterator
from textwrap import dedent
from typing import Any

from loopchart.engine.errors import ConfigError
from loopchart.workflow.tickets import MAX_CHARACTERS

_OPENING = re.compile(r"(?:[ \t]*(?:[#@].*)?\n)*+[ \t]*(Feature|Background|Scenario(?: Outline)?):")
_LANGUAGE = re.compile(r"\s*#\s*language\s*:\s*[\w-]+\s*\n")
_STEP = re.compile(r"^[ \t]*(?:Given|When|Then) ", re.MULTILINE)


def is_gherkin(text: str) -> bool:
    """A Markdown heading would pass for a comment, so a file with one must say `Feature:`."""
    if _LANGUAGE.match(text):
        return True
    opening = _OPENING.match(text)
    if opening is None or not _STEP.search(text):
        return False
    return opening[1] == "Feature" or not re.search("^#", text, re.MULTILINE)


def read_scenarios(text: str, first_line: int = 1) -> tuple[list[str], str]:
    """Each scenario, with its rule, background and examples; and the feature's description."""
    from gherkin.errors import ParserError
    from gherkin.parser import Parser

    opening = _OPENING.match(text)
    added = "Feature:\n" if opening and opening[1] != "Feature" else ""
    try:
        feature: Any = Parser().parse(added + text).get("feature")
    except ParserError as error:
        first = getattr(error, "errors", [error])[0]
        line = first.location["line"] + first_line - 1 - bool(added)
        cause = str(first).partition(": ")[2].rpartition(", got ")[2]
        raise ConfigError(f"line {line} is not valid Gherkin: {cause}") from None
    if not feature:
        return [], ""
    about = "" if added else f"{feature['name']}\n{dedent(feature['description'])}"
    scenarios, size = [], 0
    for scenario in _scenarios(feature, []):
        scenarios.append(scenario)
        if (size := size + len(scenario)) > MAX_CHARACTERS:
            raise ConfigError(
                f"the scenarios take more than {MAX_CHARACTERS:,} characters with their background"
            )
    return scenarios, about.strip()


def _scenarios(parent: Any, shared: list[str]) -> Iterator[str]:
    for child in parent["children"]:
        if rule := child.get("rule"):
            about = " ".join(f"{rule['keyword']}: {rule['name']} {rule['description']}".split())
            yield from _scenarios(rule, [about, *shared])
        elif background := child.get("background"):
            shared = [*shared, *_lines(background)]
        else:
            scenario = child["scenario"]
            title = scenario["name"] or scenario["keyword"]
            yield "\n  ".join([title, *shared, *_lines(scenario)])


def _lines(scenario: Any) -> Iterator[str]:
    yield from filter(None, map(str.strip, scenario["description"].splitlines()))
    for step in scenario["steps"]:
        yield step["keyword"] + step["text"]
        yield from (
            f"  {line}" for line in step.get("docString", {}).get("content", "").splitlines()
        )
        yield from map(_row, step.get("dataTable", {}).get("rows", ()))
    for examples in scenario.get("examples", ()):
        yield f"{examples['keyword']}: {examples['name']}".rstrip()
        yield from map(_row, filter(None, [examples.get("tableHeader"), *examples["tableBody"]]))


def _row(row: Any) -> str:
    return f"  | {' | '.join(cell['value'] for cell in row['cells'])} |"
