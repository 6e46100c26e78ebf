"""Reads a list of tasks: Markdown, a folder of Markdown, Ralph's prd.json or `gh issue list`."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from attrs import evolve, frozen

from loopchart.actors.process.masks import COLOUR_CODE, storable
from loopchart.engine.errors import ConfigError
from loopchart.workflow.headings import Purpose
from loopchart.workflow.markdown import (
    OWN_ID,
    Block,
    BlockKind,
    as_markdown,
    read_blocks,
    require_known_sections,
    shared_headings,
    split_front_matter,
)
from loopchart.workflow.text_file import read_text

MAX_ITEMS = 1000
MAX_CHARACTERS = 1_000_000

_JSON = re.compile(r"""\s*(?://.*\s*)*+(?:\{\s*(?:["'}\n]|//)|\[\s*(?:[{"]|\]\s*\Z))""")
_CRITERIA_KEY = re.compile(r"acceptance|(?:acceptance|success)?[ _-]?criteria", re.IGNORECASE)
_DONE_STATUS = re.compile(
    r"^[^\w\n]*(?:status|state)[^\w:]*:\W*(?:done|closed|completed?|resolved)[^\w\n]*$",
    re.IGNORECASE | re.MULTILINE,
)


@frozen
class Ticket:
    """One task.

    Attributes:
        id: Its own, such as `US-001`, an issue's number or a file's name; or else its position.
        text: All that the file says of this task alone, starting with the title.
        done: It is ticked, passes or is closed.
        criteria: Those that a JSON file lists apart. `text` has them too.
    """

    id: str
    title: str
    text: str
    done: bool = False
    criteria: tuple[str, ...] = ()


@frozen
class TicketList:
    """Tickets in the order written, and the `prose` that holds for them all."""

    tickets: tuple[Ticket, ...]
    prose: str = ""


def read_tickets(path: str | os.PathLike[str]) -> TicketList:
    """From a file, or a folder with one Markdown file to a ticket and shared prose in README.md."""
    path = Path(path)
    if not path.is_dir():
        text = _read(path)
        try:
            return parse_tickets(text)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None
    files = [f for f in path.iterdir() if f.suffix.lower() == ".md" and f.name[0] not in "._"]
    files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))
    require_few(len(files), "tickets")
    texts = {file.stem: _read(file) for file in files}
    prose = "".join(texts.pop(name) for name in list(texts) if name.lower() == "readme")
    tickets = [_of_file(name, text) for name, text in texts.items() if text.strip()]
    return _listed(tickets, prose.strip())


def parse_tickets(text: str) -> TicketList:
    """In Markdown, the tickets are the sections that have ids, or the check boxes, or the items."""
    text = prepared(text, "tickets")
    if is_json(text):
        return _of_json(text)
    blocks = read_blocks(text)
    wanted = [block for block in blocks if block.purpose is not Purpose.EXCLUDED]
    if any(map(_numbered_heading, wanted)):
        chosen = [block for block in blocks if _numbered_heading(block)]
        tickets = [_of_section(list(each)) for _, each in groupby(chosen, _numbered_heading)]
    else:
        items = [block for block in wanted if block.kind is BlockKind.ITEM and block.text]
        chosen = [block for block in items if block.ticked is not None] or [
            block for block in items if block.purpose is not Purpose.BACKGROUND
        ]
        require_known_sections(chosen, blocks, "tickets")
        shared = len(shared_headings(chosen))
        tickets = [_of_item(block, shared) for block in chosen]
    lines = {block.line for block in chosen}
    return _listed(tickets, as_markdown(block for block in blocks if block.line not in lines))


def is_json(text: str) -> bool:
    return _JSON.match(text) is not None


def prepared(text: str, what: str) -> str:
    """Without what copying adds: a fence around it all, no-break spaces and colour codes."""
    if len(text) > MAX_CHARACTERS:
        raise ConfigError(f"the {what} take more than {MAX_CHARACTERS:,} characters")
    if text.count("```") == 2 and (fenced := re.fullmatch(r"```\w*(\s.*)```", text.strip(), re.S)):
        text = fenced[1]
    return COLOUR_CODE.sub("", text).replace("\N{NO-BREAK SPACE}", " ")


def require_few(count: int, what: str) -> None:
    if count > MAX_ITEMS:
        raise ConfigError(f"there are {count:,} {what}, and the most is {MAX_ITEMS:,}")


def _read(file: Path) -> str:
    try:
        return read_text(file)
    except ConfigError as error:
        raise ConfigError(f"{file} {error}") from None


def _listed(tickets: list[Ticket], prose: str) -> TicketList:
    require_few(len(tickets), "tickets")
    tickets = [evolve(each, id=each.id or str(n)) for n, each in enumerate(tickets, 1)]
    for name, count in Counter(each.id for each in tickets).items():
        if count > 1:
            raise ConfigError(f"{count} tasks have the id {name}: give each its own")
    return TicketList(tuple(tickets), prose)


def _numbered_heading(block: Block) -> str | None:
    """The heading above it, such as `US-001: Log in`, that makes its section a ticket."""
    own = (each for each in block.headings if (m := OWN_ID.fullmatch(each)) and "-" in m[1])
    return next(own, None)


def _all_ticked(blocks: Iterable[Block]) -> bool:
    return {block.ticked for block in blocks} - {None} == {True}


def _of_section(blocks: list[Block]) -> Ticket:
    heading = _numbered_heading(blocks[0]) or ""
    name, title = _id_and_title(heading)
    depth = blocks[0].headings.index(heading) + 1
    body = as_markdown(evolve(block, headings=block.headings[depth:]) for block in blocks)
    return Ticket(name, title, f"{title}\n\n{body}", _all_ticked(blocks))


def _of_item(block: Block, shared: int) -> Ticket:
    name, text = _id_and_title(block.text)
    section = " > ".join(block.headings[shared:])
    whole = f"{text}\n\n(Under: {section})" if section else text
    return Ticket(name, text.partition("\n")[0].strip(), whole, bool(block.ticked))


def _id_and_title(text: str) -> tuple[str, str]:
    own = OWN_ID.fullmatch(text)
    return (own[1], own[2]) if own else ("", text)


def _of_file(name: str, text: str) -> Ticket:
    text = prepared(text, f"lines of {name}.md")
    front, body = split_front_matter(text)
    blocks = read_blocks(body)
    named = re.search(r"^title:[ \t]*(.+)", front, re.M) or re.search(r"^#+ +(.+)", body, re.M)
    title = named[1].strip("\"' ") if named else body.strip().partition("\n")[0]
    done = bool(_DONE_STATUS.search(text)) or _all_ticked(blocks)
    whole = body.strip() if title in body else f"{title}\n\n{body.strip()}"
    return Ticket(name, title, whole.strip(), done)


class _JsonTask(msgspec.Struct, rename="camel"):
    """A story of Ralph's, or an issue as `gh` prints it."""

    id: str | int = ""
    number: int | None = None
    title: str | None = None
    description: str | None = None
    body: str | None = None
    notes: str | None = None
    acceptance_criteria: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    passes: bool = False
    state: str = ""


class _JsonPlan(msgspec.Struct, rename="camel"):
    user_stories: list[_JsonTask]
    project: str = ""
    description: str = ""


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keys that are not known are passed over, so criteria must be found under any of theirs."""
    found = {}
    for written, value in pairs:
        key = "acceptanceCriteria" if _CRITERIA_KEY.fullmatch(written) else written
        if key in found:
            raise ConfigError(f"the key {key!r:.80} is given twice in one object")
        found[key] = value
    return found


def _of_json(text: str) -> TicketList:
    try:
        data: Any = json.loads(text, object_pairs_hook=_json_object)
        if isinstance(data, list):
            tasks, prose = msgspec.convert(data, list[_JsonTask | str], strict=False), ""
        else:
            plan = msgspec.convert(data, _JsonPlan, strict=False)
            tasks, prose = [*plan.user_stories], f"{plan.project}\n\n{plan.description}".strip()
    except ConfigError:
        raise
    except json.JSONDecodeError as error:
        raise ConfigError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            "this JSON is not Ralph's prd.json, a list of texts or the output of "
            f"`gh issue list --json number,title,body,state`: {error}"
        ) from None
    return _listed([_of_task(task, n) for n, task in enumerate(tasks, 1)], prose)


def _of_task(task: _JsonTask | str, position: int) -> Ticket:
    if isinstance(task, str):
        task = _JsonTask(title=task)
    criteria = tuple(filter(None, map(str.strip, task.acceptance_criteria)))
    parts = [task.title, task.description, task.body, task.notes]
    for label, entries in ("Steps", task.steps), ("Acceptance criteria", criteria):
        parts += ["\n- ".join([f"{label}:", *entries])] if entries else []
    text = "\n\n".join(part.strip() for part in parts if part and part.strip())
    if not text:
        raise ConfigError(f"task {position} has no title, description or body")
    if "\0" in text or storable(text) != text:
        raise ConfigError(f"task {position} holds a NUL or half of a Unicode character")
    title = (task.title or task.description or task.body or "").strip().partition("\n")[0]
    name = str(task.id if task.number is None else task.number)
    done = task.passes or task.state.lower() == "closed"
    return Ticket(name, title, text.replace("\r\n", "\n"), done, criteria)
