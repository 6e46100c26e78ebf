"""Reads acceptance criteria as people write them: Markdown, plain lines, Gherkin or JSON."""

import re
from collections.abc import Iterator

from attrs import evolve

from loopchart.actors.criteria import Criteria
from loopchart.engine.errors import ConfigError
from loopchart.workflow.headings import Purpose, purpose_of
from loopchart.workflow.markdown import (
    OWN_ID,
    Block,
    BlockKind,
    as_markdown,
    read_blocks,
    require_known_sections,
    shared_headings,
)
from loopchart.workflow.scenarios import is_gherkin, read_scenarios
from loopchart.workflow.tickets import is_json, parse_tickets, prepared, require_few

_REST_OF_PROSE = "NOTES"
_DEMAND = re.compile(
    r"\b(?:must|shall|muss|müssen|moet|moeten|doit|doivent|deben?|devem?|devono|musi|muszą)\b"
    r"|\b(?:долж[ен]\w|повин[ен]\w|zorunda\w*)\b|必[须須]|なければならない|야 ?(?:한다|합니다)",
    re.IGNORECASE,
)
_UNDECIDED = re.compile(r"\[NEEDS CLARIFICATION|(?:^|: )\W*TB[DC]\W*$")
_GIVEN = re.compile(r"\W*(?:Scenario|Given)\b", re.IGNORECASE)
_LATER_STEP = re.compile(r"\W*(?:When|Then|And|But)\b", re.IGNORECASE)
_WRAPPED_LINE = re.compile(r"(?<=[^\n]{50}[^\n.!?])\n[ \t]*(?=[a-z])")


def parse_criteria(text: str) -> Criteria:
    """Whatever the text requires is a criterion, ticked or not. The rest of it is their notes.

    Raises:
        ConfigError: It is unclear what a line requires, or the text is too long.
    """
    text = prepared(text, "criteria")
    if is_json(text):
        criteria = _of_json(text)
    elif is_gherkin(text):
        scenarios, about = read_scenarios(text)
        criteria = Criteria(_numbered(scenarios), about)
    else:
        criteria = _of_markdown(text)
    require_few(len(criteria.items), "criteria")
    return criteria


def _numbered(texts: list[str]) -> dict[str, str]:
    return {f"AC{n}": text for n, text in enumerate(texts, 1)}


def _of_json(text: str) -> Criteria:
    listed = parse_tickets(text)
    items, notes = {}, [listed.prose]
    for ticket in listed.tickets:
        name = f"AC{ticket.id}" if ticket.id.isdigit() else ticket.id
        for n, criterion in enumerate(ticket.criteria, 1):
            items[f"{name}.{n}"] = f"{ticket.title}: {criterion}".removeprefix(": ")
        if not ticket.criteria:
            items[name] = ticket.text
        elif (about := ticket.text.rpartition("Acceptance criteria:")[0].strip()) != ticket.title:
            notes.append(f"{name}: {about}")
    return Criteria(items, "\n\n".join(notes).strip())


def _of_markdown(text: str) -> Criteria:
    blocks = list(_joined(block for block in read_blocks(text) if block.text))
    items = [block for block in blocks if block.kind is BlockKind.ITEM]
    has_list = any(block.purpose in (Purpose.REQUIRED, Purpose.UNSTATED) for block in items)
    introduced = {block.headings[:depth] for block in items for depth in range(8)}
    chosen = [block for block in blocks if _is_required(block, has_list, introduced)] or [
        block for block in blocks if block.purpose is Purpose.BACKGROUND
    ]
    lines = {block.line for block in chosen}
    rest = [block for block in blocks if block.line not in lines]
    shared = shared_headings(chosen)
    chosen = [each for block in chosen for each in _split(block, by_line=not has_list)]
    require_known_sections(chosen, blocks, "criteria")
    _require_clear(chosen)
    criteria = _with_ids(chosen, len(shared))
    if criteria and any(block.purpose is Purpose.UNSTATED for block in rest):
        # Prose may require something in words that no rule knows, so it gets a finding too.
        criteria[_REST_OF_PROSE] = "Whatever else the notes require of the work is met."
    title = " > ".join(each for each in shared if purpose_of(each) is Purpose.UNSTATED)
    notes = as_markdown(rest)
    if title and not any(block.headings[: len(shared)] == shared for block in rest):
        notes = f"The criteria stand under: {title}\n\n{notes}"
    return Criteria(criteria, notes.strip())


def _is_required(block: Block, has_list: bool, introduced: set[tuple[str, ...]]) -> bool:
    """`introduced` are the sections with a list in or under them, which their prose leads into."""
    purpose = block.purpose
    if purpose is Purpose.EXCLUDED:
        return False
    if block.kind is BlockKind.CODE:
        return purpose is Purpose.REQUIRED or is_gherkin(_inside_fence(block))
    marked = block.ticked is not None or OWN_ID.fullmatch(block.text)
    if purpose is Purpose.REQUIRED or marked or _DEMAND.search(block.text):
        return True
    if purpose is Purpose.BACKGROUND:
        return False
    stands_alone = block.headings and block.headings not in introduced
    return bool(block.kind is BlockKind.ITEM or not has_list or stands_alone)


def _joined(blocks: Iterator[Block]) -> Iterator[Block]:
    """An example belongs to the text before it, and `Then` to its `Given`."""
    group: list[Block] = []
    for block in blocks:
        if group and not _continues(group[0], block):
            yield _as_one(group)
            group = []
        group.append(block)
    if group:
        yield _as_one(group)


def _continues(first: Block, block: Block) -> bool:
    if first.headings != block.headings:
        return False
    if block.kind is BlockKind.CODE:
        return not is_gherkin(_inside_fence(block))
    unfinished = _GIVEN.match(first.text) and not re.search(r"\bthen\b", first.text, re.IGNORECASE)
    return bool(unfinished and _LATER_STEP.match(block.text))


def _as_one(group: list[Block]) -> Block:
    text, source = "\n".join(b.text for b in group), "\n".join(b.source for b in group)
    return evolve(group[0], text=text, source=source)


def _inside_fence(block: Block) -> str:
    return re.sub(r"\A(```|~~~).*\n|\n\s*(```|~~~)\Z", "", block.text)


def _split(block: Block, by_line: bool) -> list[Block]:
    """A block of Gherkin is its scenarios. In a file with no list, prose is its lines."""
    inside = _inside_fence(block)
    if block.kind is not BlockKind.ITEM and is_gherkin(inside):
        texts = read_scenarios(inside, block.line + (inside != block.text))[0]
    elif block.kind is BlockKind.PROSE and not re.search("```|~~~|\n    ", block.text):
        whole = _GIVEN.match(block.text) or not (by_line or OWN_ID.fullmatch(block.text))
        texts = [block.text] if whole else _WRAPPED_LINE.sub(" ", block.text).splitlines()
    else:
        texts = [block.text]
    return [evolve(block, text=text.strip()) for text in texts if text.strip()]


def _require_clear(criteria: list[Block]) -> None:
    all_ask = all(block.asks for block in criteria)
    for block in criteria:
        quoted = f"line {block.line}, {block.text.splitlines()[0][:80]!r},"
        if _UNDECIDED.search(block.text):
            raise ConfigError(
                f"{quoted} is undecided. Decide it, or move it under the heading Open questions"
            )
        unmarked = block.ticked is None and block.purpose is not Purpose.REQUIRED
        if unmarked and not all_ask and block.asks:
            raise ConfigError(
                f"{quoted} may be a criterion or an open question. Give it a check box, or move "
                "it under the heading Open questions"
            )


def _with_ids(criteria: list[Block], shared_depth: int) -> dict[str, str]:
    """Each starts with the headings that set it apart. They keep their ids if all have one."""

    def under_headings(block: Block, text: str) -> str:
        own = (h for h in block.headings[shared_depth:] if purpose_of(h) is Purpose.UNSTATED)
        return f"{' > '.join(own)}: {text}".removeprefix(": ")

    own = [(block, found) for block in criteria if (found := OWN_ID.fullmatch(block.text))]
    if len(own) == len(criteria) == len({found[1] for _, found in own}):
        return {found[1]: under_headings(block, found[2]) for block, found in own}
    return _numbered([under_headings(block, block.text) for block in criteria])
