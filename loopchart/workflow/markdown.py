"""Cuts a Markdown file into blocks, each with the headings above it and what they say it is for."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import takewhile
from textwrap import dedent

from attrs import evolve, frozen

from loopchart.engine.errors import ConfigError
from loopchart.workflow.headings import Purpose, look_english, purpose_of

MAX_LINES = 20_000
MAX_HEADING_CHARACTERS = 1000
"""A heading, or the head of a table, is repeated in every criterion under it."""
OWN_ID = re.compile(
    r"\**([A-Za-z]{1,8}[-_]?\d+(?:\.\d+)*)\**\s*(?:：\**\s*|(?:[:.)]|[-–—](?=\s))\**\s+)(.+)",
    re.DOTALL,
)
"""An id that the writer gave, such as `REQ-7:`, and the text after it."""

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(?:[\w-]+:.*\n(?:[ \t].*\n|- .*\n)*)+---[ \t]*$", re.M)
_COMMENT = re.compile(r"^[ \t]*<!--(?:(?!<!--).)*?-->", re.MULTILINE | re.DOTALL)
_OTHER_BULLET = re.compile(r"^([ \t]*)(?:[•◦▪‣–・][ \t]*|(?=\[[ xX]\] |[☐☑☒✅]))", re.MULTILINE)
_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])?\s*(?:(\[ ?\](?!\()|☐)|(\[[xX]\](?!\()|[☑☒✅]))?\s*")
_LABEL = re.compile(r"(?:\*\*|__)([^*_]+?)[:：]?(?:\*\*|__)[:：]?|(.+)[:：]")


class BlockKind(Enum):
    ITEM = auto()
    """A top-level list item with all that is nested in it, or a row of a table."""
    PROSE = auto()
    CODE = auto()


@frozen
class Block:
    """A piece of a file.

    Attributes:
        text: Without an item's bullet and check box.
        source: As it was written.
        headings: Outermost first. A line such as `Out of scope:` before a list counts as one.
        ticked: None if it has no check box.
    """

    kind: BlockKind
    text: str
    source: str
    line: int
    headings: tuple[str, ...] = ()
    ticked: bool | None = None

    @property
    def asks(self) -> bool:
        return self.text.endswith(("?", "？", "؟"))

    @property
    def purpose(self) -> Purpose:
        """That of the nearest heading that has one, unless any excludes it."""
        if re.fullmatch(r"~~[^~]+~~.*", self.text, re.DOTALL):
            return Purpose.EXCLUDED
        stated = [purpose_of(heading) for heading in self.headings]
        if opening := re.match(r"([^:：\n]{1,40})[:：]", self.text):  # as in `Out of scope: sync`
            own = purpose_of(opening[1])
            stated += [own] if self.kind is BlockKind.PROSE or own is Purpose.EXCLUDED else []
        if Purpose.EXCLUDED in stated:
            return Purpose.EXCLUDED
        return next((p for p in reversed(stated) if p is not Purpose.UNSTATED), Purpose.UNSTATED)


def split_front_matter(text: str) -> tuple[str, str]:
    """The YAML at the top, and the rest with its line numbers kept."""
    found = _FRONT_MATTER.match(text)
    return (found[0], _blank(found) + text[found.end() :]) if found else ("", text)


def read_blocks(text: str) -> list[Block]:
    """Comments and front matter are left out."""
    if len(re.findall(r"\S\n", text)) > MAX_LINES:
        raise ConfigError(f"the text has more than {MAX_LINES:,} lines")
    text = split_front_matter("\n".join(map(str.rstrip, text.splitlines())))[1]
    pieces = list(_pieces(_OTHER_BULLET.sub(r"\1- ", _COMMENT.sub(_blank, text)).split("\n")))
    blocks: list[Block] = []
    headings: dict[int, str] = {}
    label: tuple[str, ...] = ()
    for (level, block), (_, following) in zip(pieces, [*pieces[1:], (0, None)], strict=False):
        if level:
            _require_short(block.text, block.line)
            headings = {n: each for n, each in headings.items() if n < level} | {level: block.text}
            label = ()
            continue
        if block.kind is BlockKind.PROSE:
            before, _, last = block.text.rpartition("\n")
            found = _LABEL.fullmatch(last.strip())
            name = (found[1] or found[2]).strip("*_ ") if found else last.strip()
            before_list = following is not None and following.kind is BlockKind.ITEM
            stated = purpose_of(name) is not Purpose.UNSTATED and not name.endswith(".")
            is_label = (before_list or stated) if found else before_list and stated
            if is_label and len(name) < (MAX_HEADING_CHARACTERS if found else 25):
                if before:
                    above = tuple(headings.values())
                    blocks.append(evolve(block, text=before, source=before, headings=above))
                label = (name,)
                continue
            if label and blocks and blocks[-1].headings[-1:] == label:
                label = ()  # it ends with the list or the paragraph that it leads into
        blocks.append(evolve(block, headings=(*headings.values(), *label)))
    return blocks


def require_known_sections(chosen: list[Block], blocks: list[Block], what: str) -> None:
    """In another language, any heading that is not known might say "out of scope".

    Args:
        chosen: Those of a file's `blocks` that would be its criteria or its tickets.
    """
    shared = len(shared_headings(chosen))
    if look_english({heading for block in blocks for heading in block.headings[shared:]}):
        return
    for block in chosen:
        is_task = block.ticked is not None and not block.asks
        if block.headings[shared:] and block.purpose is Purpose.UNSTATED and not is_task:
            raise ConfigError(
                f"line {block.line} stands under {block.headings[-1][:80]!r}, and it is unclear "
                f"whether that section holds {what}. End its heading with (criteria), (notes) or "
                "(out of scope), or give check boxes to what is to be done"
            )


def as_markdown(blocks: Iterable[Block]) -> str:
    """The blocks as they were written, each under its headings."""
    text, last = "", None
    for block in blocks:
        kept = len(shared_headings([last, block])) if last else 0
        for depth, heading in enumerate(block.headings[kept:], kept + 1):
            text += f"\n\n{'#' * depth} {heading}"
        in_list = last and last.headings == block.headings and last.kind is BlockKind.ITEM
        text += ("\n" if in_list and block.kind is BlockKind.ITEM else "\n\n") + block.source
        last = block
    return text.strip()


def shared_headings(blocks: Iterable[Block]) -> tuple[str, ...]:
    by_depth = zip(*(block.headings for block in blocks), strict=False)
    return tuple(each[0] for each in takewhile(lambda each: len(set(each)) == 1, by_depth))


def _require_short(heading: str, line: int) -> None:
    if len(heading) > MAX_HEADING_CHARACTERS:
        raise ConfigError(
            f"line {line} is a heading of more than {MAX_HEADING_CHARACTERS:,} characters"
        )


def _blank(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")


def _pieces(lines: list[str], offset: int = 0, nested: bool = False) -> Iterator[tuple[int, Block]]:
    """Each block, with its level if it is a heading, and otherwise 0."""
    from markdown_it import MarkdownIt

    # A line that starts with `<title>` or `[docs]:` would be taken for markup, and be lost.
    parser = MarkdownIt().enable("table").disable(["html_block", "reference", "inline"])
    tokens = parser.parse("\n".join(lines))
    columns: list[str] = []
    for index, token in enumerate(tokens):
        if token.map is None or token.level != {"list_item_open": 1, "tr_open": 2}.get(
            token.type, 0
        ):
            continue
        written, line = "\n".join(lines[slice(*token.map)]), offset + token.map[0] + 1
        source = written.strip()
        match token.type:
            case "heading_open":
                title = tokens[index + 1].content
                yield int(token.tag[1]), Block(BlockKind.PROSE, title, source, line)
            case "list_item_open":
                yield 0, _item(source, source, line)
            case "tr_open":
                row = takewhile(
                    lambda each: each.type != "tr_close",
                    map(tokens.__getitem__, range(index, len(tokens))),
                )
                cells = [each.content for each in row if each.type == "inline"]
                if tokens[index - 1].type == "thead_open":
                    _require_short("".join(cells), line)
                    columns = cells
                else:
                    yield 0, _row(columns, cells, line)
            case "code_block" if not nested:  # people indent lists
                inner = list(_pieces(dedent(written).split("\n"), line - 1, nested=True))
                listed = any(block.kind is BlockKind.ITEM for _, block in inner)
                kind = BlockKind.CODE if token.map[0] else BlockKind.PROSE
                yield from inner if listed else [(0, Block(kind, source, written, line))]
            case "fence" | "code_block":
                yield 0, Block(BlockKind.CODE, source, source, line)
            case "paragraph_open" | "blockquote_open":
                yield 0, Block(BlockKind.PROSE, source, source, line)


def _item(text: str, source: str, line: int) -> Block:
    marker = _MARKER.match(text)
    assert marker is not None
    ticked = bool(marker[2]) if marker[1] or marker[2] else None
    return Block(BlockKind.ITEM, text[marker.end() :], source, line, ticked=ticked)


def _row(columns: list[str], cells: list[str], line: int) -> Block:
    named = [(column, cell) for column, cell in zip(columns, cells, strict=False) if cell]
    box = next((cell for _, cell in named if re.fullmatch(r"\[[ xX]\]|[☐☑☒✅]", cell)), "")
    named = [(column, cell) for column, cell in named if cell != box and column != "#"]
    own_id = ""
    if len(named) > 1 and OWN_ID.fullmatch(f"{named[0][1]}: text"):
        own_id = f"{named.pop(0)[1]}: "
    text = "; ".join(
        f"{column}: {cell}" if column and named[1:] else cell for column, cell in named
    )
    written = f"- {box} {own_id}{text}" if box else f"- {own_id}{text}"
    return _item(written, written, line)
