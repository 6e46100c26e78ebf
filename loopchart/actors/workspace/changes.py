"""How a workspace's files differ between two moments."""

from enum import StrEnum
from typing import NamedTuple


class ChangeKind(StrEnum):
    ADDED = "added"
    MODIFIED = "modified"
    DELETED = "deleted"


class Change(NamedTuple):
    """One changed file. No lines are counted in a binary file, or one that was left out."""

    path: str
    kind: ChangeKind
    lines_added: int = 0
    lines_removed: int = 0

    def __str__(self) -> str:
        return f"{self.path} ({self.kind})"
