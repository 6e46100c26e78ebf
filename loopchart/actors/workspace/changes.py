"""How a workspace's files differ between two moments."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from loopchart.actors.secrets import Secrets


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


class Inspection(NamedTuple):
    """The workspace at one moment.

    Attributes:
        fingerprint: Equal between two inspections exactly when the files' names and contents are.
        changes: The files that differ from the start of the run.
        violations: The protected files that do.
        new_tests: The added files that are tests or their data, with the code first. The check
            may run them, and nothing vouches for them.
    """

    fingerprint: str
    changes: tuple[Change, ...]
    violations: tuple[Change, ...]
    new_tests: tuple[str, ...] = ()


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, ChangeKind]:
    """`before` may hold only the start of each digest."""
    found = dict.fromkeys(before.keys() - after.keys(), ChangeKind.DELETED)
    for path, content in after.items():
        if (earlier := before.get(path)) is None:
            found[path] = ChangeKind.ADDED
        elif not content.startswith(earlier):
            found[path] = ChangeKind.MODIFIED
    return found


def listed(kinds: Mapping[str, ChangeKind]) -> tuple[Change, ...]:
    mask = Secrets().mask
    return tuple(Change(mask(path), kind) for path, kind in sorted(kinds.items()))
