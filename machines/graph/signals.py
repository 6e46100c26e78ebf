"""What a worker is given, and the signals that it can send."""

import json
from typing import Any

from attrs import field, frozen

from loopchart.engine import Usage, checks
from loopchart.engine.machine import Brief, Share
from loopchart.engine.streaming import Progress as Progress
from loopchart.machines.fence import fenced
from loopchart.machines.fields import usage_or_none

EDGE_SIGNALS = ("answer", "escalate", "need_approval", "revise_needed", "timeout")


@frozen
class Feedback:
    """Why work was sent back."""

    text: str
    from_person: bool = False


@frozen(slots=False)
class Request:
    """One launch of a node.

    Attributes:
        node_id: The node as it was declared, also for one of its items.
        task_id: Names this launch within the run, such as `build#2` or `each[0]#1`.
        inputs: By upstream node, the result of each edge that fired. A failure that fired a
            handler's edge is a sentence that says what went wrong.
        feedback: From the reviewer or the person who sent the work back.
        last_error: Why the launch before this one failed, on an automatic retry.
        share: This launch's part of what is left of the budgets.
        item, index: With `for_each`, the item and its place in the list, which `inputs` leaves out.
    """

    node_id: str
    task_id: str
    prompt: str
    inputs: dict[str, Any]
    feedback: str | None
    last_error: str | None
    share: Share
    data: dict[str, Any]
    item: Any = None
    index: int | None = None
    feedback_from_person: bool = field(default=False, kw_only=True)

    @property
    def brief(self) -> Brief:
        return Brief(self.prompt.rstrip("\n"), self._material(), self.share)

    def _material(self) -> str:
        blocks = [
            fenced(_as_text(answer), f"The answer of node {node!r}", to_act_on=True)
            for node, answer in self.inputs.items()
            if answer is not None
        ]
        if self.index is not None:
            blocks.insert(0, fenced(_as_text(self.item), "The item to work on", to_act_on=True))
        if self.feedback is not None:
            blocks.append("Your earlier work was sent back. Do it again, and meet the feedback.")
            blocks.append(
                f"The feedback is from the person whom you work for:\n\n{self.feedback}"
                if self.feedback_from_person
                else fenced(self.feedback, "The feedback", to_act_on=True)
            )
        if self.last_error is not None:
            blocks.append(fenced(self.last_error, "The reason why the last try failed"))
        return "\n\n".join(blocks)

    @property
    def full_prompt(self) -> str:
        """For an agent: the prompt, the inputs and any feedback. Only a person's is unfenced."""
        return self.brief.around("")


def _as_text(answer: object) -> str:
    if isinstance(answer, str):
        return answer
    try:
        return json.dumps(answer, ensure_ascii=False, default=str)
    except (TypeError, ValueError):  # with no log, an answer can be any object
        return repr(answer)


@frozen
class Answer:
    """The work is done. A worker that has no usage to report can return the bare result."""

    result: Any
    usage: Usage | None = field(default=None, validator=usage_or_none)


@frozen
class ReviseNeeded:
    """The node that this one `revises` must do its work again."""

    feedback: str = field(validator=checks.text)
    usage: Usage | None = field(default=None, validator=usage_or_none)


@frozen
class Escalate:
    """The work failed. A worker that raises says the same."""

    reason: str = field(validator=checks.text)
    usage: Usage | None = field(default=None, validator=usage_or_none)


@frozen
class NeedApproval:
    """`result` counts only once a person approves it."""

    result: Any = None
    question: str = field(default="approval was asked for", validator=checks.text)
    usage: Usage | None = field(default=None, validator=usage_or_none)


@frozen
class Opened:
    """The node's worktree has its inputs' files, and is set up."""


@frozen
class Saved:
    """`files` names what the worktree holds, for the nodes after it."""

    files: str
    lines_added: int = 0
    lines_removed: int = 0
