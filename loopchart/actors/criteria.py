"""Acceptance criteria, from a text or Markdown file."""

import re
from collections.abc import Iterator
from textwrap import dedent

from attrs import frozen
from markdown_it import MarkdownIt

from loopchart.engine.errors import ConfigError

MAX_CRITERIA = 1000
MAX_CHARACTERS = 1_000_000

_PROSE = {"paragraph_open", "blockquote_open", "fence", "code_block"}
_OTHER_BULLET = re.compile(r"^([ \t]*)[•◦▪‣–・][ \t]*", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*<!--(?:(?!<!--).)*?-->", re.MULTILINE | re.DOTALL)
_MARKER = re.compile(r"^\s*(?:[-*+]|\d+[.)])?\s*(?:\[[ xX]\]\s*)?")
_OWN_ID = re.compile(r"\**([A-Za-z]{1,8}[-_]?\d+(?:\.\d+)*)\**\s*[:.)]\**\s+(.+)", re.DOTALL)


@frozen
class Criteria:
    """Acceptance criteria: `items` by their ids, and as `notes` the prose around their list."""

    items: dict[str, str]
    notes: str = ""

    def __str__(self) -> str:
        listed = "\n".join(f"{name}: {text}" for name, text in self.items.items())
        if not self.notes:
            return listed
        return f"{listed}\n\nThese notes come with the criteria:\n\n{self.notes}"


def parse_criteria(text: str) -> Criteria:
    """Each top-level list item is a criterion. In a file with no list, each line is.

    Headings and comments are left out. One that starts with an id, such as `AC-2:`, keeps it.
    """
    if len(text) > MAX_CHARACTERS:
        raise ConfigError(f"the criteria take more than {MAX_CHARACTERS:,} characters")
    text = _COMMENT.sub("", text.replace("\N{NO-BREAK SPACE}", " "))
    listed, prose = [], []
    for is_item, block in _blocks(_OTHER_BULLET.sub(r"\1- ", text)):
        if is_item:
            listed.append(_MARKER.sub("", block))
        else:
            prose.append(block)
    if listed:
        return Criteria(_with_ids(listed), "\n\n".join(prose))
    return Criteria(_with_ids([line.strip() for block in prose for line in block.splitlines()]))


def _blocks(text: str, dedented: bool = False) -> Iterator[tuple[bool, str]]:
    """Each top-level list item or stretch of prose, and whether it is an item."""
    lines = text.splitlines()
    # A line that starts with `<title>` or `[docs]:` would be taken for markup, and be lost.
    parser = MarkdownIt().disable(["html_block", "reference", "inline"])
    for token in parser.parse("\n".join(lines)):
        if token.map is None or token.level != (token.type == "list_item_open"):
            continue
        block = "\n".join(lines[slice(*token.map)])
        if token.type == "code_block" and not dedented:  # people indent lists
            yield from _blocks(dedent(block), dedented=True)
        elif token.type == "list_item_open" or token.type in _PROSE:
            yield token.type not in _PROSE, block.strip()


def _with_ids(texts: list[str]) -> dict[str, str]:
    texts = [text for text in texts if text]
    if len(texts) > MAX_CRITERIA:
        raise ConfigError(f"there are {len(texts):,} criteria, and the most is {MAX_CRITERIA:,}")
    matches = [match for text in texts if (match := _OWN_ID.fullmatch(text))]
    own = {match[1]: match[2] for match in matches}
    return own if len(own) == len(texts) else {f"AC{n}": text for n, text in enumerate(texts, 1)}
