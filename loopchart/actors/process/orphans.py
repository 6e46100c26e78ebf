"""Keeps a run's live process trees in its log, so that none outlives a killed driver for long."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from loopchart.actors.process.command import OnTree
from loopchart.actors.process.tree import TreeIdentity, stop_leftovers
from loopchart.audit.errors import LogError

_own_tags: set[str] = set()
"""The trees that this process is running now, in any of its runs."""
_DRIVER = os.urandom(6).hex()


class _RecordedTree(TreeIdentity):
    driver: str


def _key(run_id: str) -> str:
    # A fork inherits its parent's memos, and must leave the parent's agent alone.
    return f"processes:{run_id}"


async def stop_orphans(run_id: str, recall: Callable[[str], Any]) -> int:
    """Stop what an earlier driver of this run left running. Returns how many processes that was."""
    try:
        recorded = msgspec.convert(recall(_key(run_id)) or [], list[_RecordedTree])
    except msgspec.ValidationError as error:
        raise LogError(f"the log's list of processes is damaged: {error}") from None
    trees = [tree for tree in recorded if tree["driver"] != _DRIVER]
    return sum([await stop_leftovers(tree) for tree in trees])


@contextmanager
def recording_trees(
    run_id: str, recall: Callable[[str], Any], remember: Callable[[dict[str, Any]], object]
) -> Iterator[OnTree]:
    """Gives the `on_tree` for one command of this run."""
    key, tags = _key(run_id), set()

    def record(identity: TreeIdentity) -> None:
        tags.add(identity["tag"])
        _own_tags.update(tags)
        others = [tree for tree in recall(key) or () if tree["tag"] in _own_tags - tags]
        remember({key: [*others, {**identity, "driver": _DRIVER}]})

    try:
        yield record
    finally:
        _own_tags.difference_update(tags)
