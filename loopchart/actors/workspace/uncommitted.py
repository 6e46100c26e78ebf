"""Tells work that threw away uncommitted edits to a file from work that built on them."""

import re

from loopchart.actors.workspace.git import Git, GitFailed

_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@", re.MULTILINE)
_ADDED_LINE = re.compile(rb"^\+(.*\w.*)", re.MULTILINE)


def drops_edits(git: Git, path: str, committed: str, before: str, after: str) -> bool:
    """Whether, of these trees, `after` is as `committed` wherever `before` is not."""
    try:
        edited, written = _edits(git, path, committed, before)
        touched, present = _edits(git, path, committed, after)
    except GitFailed:  # the store lacks the committed file
        return False
    return bool(edited) and edited.isdisjoint(touched) and written.isdisjoint(present)


def _edits(git: Git, path: str, old: str, new: str) -> tuple[set[float], set[bytes]]:
    """The old lines that changed, and the lines that were added. Gap 2.5 follows line 2."""
    patch = git.run("diff-tree", "--patch", "--unified=0", old, new, "--", path)
    places: set[float] = set()
    for hunk in _HUNK.finditer(patch):
        start, removed, added = (int(each or 1) for each in hunk.groups())
        places.update(range(start, start + removed))
        if added > removed:  # the extra lines may stand in any gap that it reaches
            places.update(
                line + 0.5 for line in range(start - bool(removed), start + (removed or 1))
            )
    return places, set(map(bytes.strip, _ADDED_LINE.findall(patch.partition(b"\n@@ ")[2])))
