"""A run's diffs, file by file and within what a page can hold."""

import codecs
import re
from typing import Any

from loopchart.diagrams.picture import spell_out_unseen
from loopchart.engine.errors import LoopchartError
from loopchart.runs.workspace import RunWorkspace

MAX_DIFF_LENGTH = 4_000_000
DIFF_BUDGET = 16_000_000
"""The characters of all the diffs in one report. The latest turns get them first."""

_LONGEST_LINE = 5_000
_FILE_START = re.compile(r"^diff --git ", re.MULTILINE)
_NOT_FOR_PEOPLE = ("index ", "--- ", "+++ ", "new file mode 100644", "deleted file mode")


def page_diff(workspace: RunWorkspace, turn: int | None) -> dict[str, Any]:
    """Its `files`, and what is `missing` from them."""
    try:
        return _split(workspace.masked_diff(turn), _command(workspace, turn))
    except (LoopchartError, OSError) as error:
        return {"missing": f"There is no diff: {error}."}


def all_diffs(workspace: RunWorkspace) -> dict[str, Any]:
    diffs, room = {"all": page_diff(workspace, None)}, DIFF_BUDGET
    numbers = [turn.number for turn in reversed(workspace.turns) if turn.changed]
    missing = None
    try:
        for number, patch in zip(numbers, workspace.masked_diffs(numbers), strict=True):
            diffs[str(number)] = diff = _split(patch, _command(workspace, number))
            if (room := room - sum(len(file["text"]) for file in diff["files"])) <= 0:
                break
    except (LoopchartError, OSError) as error:
        missing = diffs["all"].get("missing") or f"There is no diff: {error}."
    for number in numbers:
        no_room = f"The page has no room for it. {_command(workspace, number)}"
        diffs.setdefault(str(number), {"missing": missing or no_room})
    return diffs


def _command(workspace: RunWorkspace, turn: int | None) -> str:
    option = "" if turn is None else f" --turn {turn}"
    return f"For all of it: loopchart diff {workspace.stored.header.run}{option}"


def _split(patch: str, command: str) -> dict[str, Any]:
    files = [_file(each) for each in _FILE_START.split(patch)[1:]]
    room, is_cut = MAX_DIFF_LENGTH, False
    # The shortest first, so that one generated file cannot crowd out the work.
    for file in sorted(files, key=lambda file: len(file["text"])):
        if len(file["text"]) > room:
            kept = file["text"][:room].rpartition("\n")[0]
            file["text"], is_cut = f"{kept}\n… the rest is left out".lstrip("\n"), True
        room = max(0, room - len(file["text"]))
    return {"files": files, "missing": f"The diff is cut short. {command}" if is_cut else None}


def _file(section: str) -> dict[str, Any]:
    head, hunk_start, hunks = section.removesuffix("\n").partition("\n@@ ")
    names, *facts = head.split("\n")
    kinds = {"new file mode": "added", "deleted file mode": "deleted"}
    lines = [
        *(fact for fact in facts if not fact.startswith(_NOT_FOR_PEOPLE)),
        *(f"@@ {hunks}".split("\n") if hunk_start else ()),
    ]
    return {
        "path": spell_out_unseen(_path(names)),
        "kind": next((kind for start, kind in kinds.items() if f"\n{start}" in head), "modified"),
        "added": hunks.count("\n+"),
        "removed": hunks.count("\n-"),
        "text": spell_out_unseen("\n".join(map(_shown, lines))) or "The file is empty.",
    }


def _shown(line: str) -> str:
    if len(line) > _LONGEST_LINE:
        return f"{line[:_LONGEST_LINE]} [… {len(line) - _LONGEST_LINE:,} more characters]"
    return line.replace("\r", "␍")


def _path(names: str) -> str:
    """From `a/PATH b/PATH`. Git quotes an unusual path as C does."""
    name = names[len(names) // 2 + 1 :]
    if name.startswith('"'):
        name = codecs.escape_decode(name[1:-1].encode())[0].decode(errors="replace")
    return name.removeprefix("b/")
