"""What an operator can tell a graph, and what its scheduler tells the nodes.

`Cancel` and `Extend`, which every machine knows, are commands for a graph too.
"""

from typing import Any

from attrs import field, frozen

from loopchart.engine import checks
from loopchart.machines.fields import text_or_none


@frozen
class Approve:
    """Complete a blocked node, or let its paused loop go on.

    Give the `task_id` that was reviewed, and the verdict is refused if the node has run since.
    `event` is for a loop whose pause waits for an event of its own, in place of `Resume`.
    """

    node_id: str = field(validator=checks.text)
    event: Any = field(default=None, kw_only=True)
    task_id: str | None = field(default=None, kw_only=True, validator=text_or_none)


@frozen
class RejectNode:
    """Escalate a blocked node."""

    node_id: str = field(validator=checks.text)
    reason: str = field(default="no reason was given", validator=checks.text)
    task_id: str | None = field(default=None, kw_only=True, validator=text_or_none)


@frozen
class SendBack:
    """Run a blocked node again, with feedback."""

    node_id: str = field(validator=checks.text)
    feedback: str = field(validator=checks.text)
    task_id: str | None = field(default=None, kw_only=True, validator=text_or_none)


@frozen
class CancelNode:
    """End one unfinished node. That reaches the nodes after it as a failure would."""

    node_id: str = field(validator=checks.text)
    reason: str = field(default="cancelled by the operator", validator=checks.text)


@frozen
class Retry:
    """Run a node again, whatever its inputs say, and then everything after it.

    Args:
        modify_prompt: An instruction to put before the node's prompt.
        dispatch: If false, the node is left `ready` until the run's next step.
    """

    node_id: str = field(validator=checks.text)
    modify_prompt: str | None = field(default=None, validator=text_or_none)
    dispatch: bool = field(default=True, kw_only=True, validator=checks.flag)


@frozen
class InputsResolved:
    """Enough of the node's edges are resolved for its join to be decided."""


@frozen
class Force:
    """The node is to run again, whatever its join says."""


@frozen
class Launch:
    """The node is first in line, and fewer than `max_parallel` are running."""


@frozen
class Unneeded:
    """The node has lost a race, and no unfinished node waits for it."""


@frozen
class Superseded:
    """A revision is about to reset the node."""


@frozen
class Reset:
    """The node starts a fresh lifecycle."""


@frozen
class ItemsFinished:
    """Every item of the node has finished."""


@frozen
class ItemReset:
    """One item of the node is to run again."""


@frozen
class Drained:
    """Every node has finished."""
