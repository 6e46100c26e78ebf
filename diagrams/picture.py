"""What a diagram shows, before it is put in any format."""

import re
from enum import StrEnum

from attrs import frozen

from loopchart.engine import Legend, StateKind

MAX_LABEL_LENGTH = 300

# Controls, line separators, bidirectional overrides, and what XML cannot hold.
_UNSEEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class TextRole(StrEnum):
    """What a stretch of a label stands for. Each format sets each role its own way."""

    NAME = "name"
    PLAIN = "plain"
    EVENT = "event"
    GUARD = "guard"
    CALL = "call"
    COUNT = "count"
    ASIDE = "aside"


Line = tuple[tuple[TextRole, str], ...]


@frozen
class BoxRow:
    """A transition listed in its state's box, by its index in the outline, or else a heading."""

    cause: tuple[Line, ...]
    outcome: Line = ()
    transition: int | None = None


@frozen
class Box:
    """A state, or a workflow's node.

    Attributes:
        kind: None for a box that stands for several states at once.
        faint: Whether the run never came here.
    """

    lines: tuple[Line, ...]
    kind: StateKind | None = StateKind.ACTIVE
    name: str = ""
    rows: tuple[BoxRow, ...] = ()
    current: bool = False
    faint: bool = False


@frozen
class Arrow:
    """`source` and `target` are indexes in the picture's boxes.

    Attributes:
        back: Whether it goes against the flow, out of an ending or to an ancestor. Drawn dashed.
        taken: Whether the run went this way, or None if there is no run.
        transitions: Which of the outline's transitions it stands for.
    """

    source: int
    target: int
    lines: tuple[Line, ...] = ()
    back: bool = False
    taken: bool | None = None
    transitions: tuple[int, ...] = ()


@frozen
class Picture:
    """`initial` is the box at which a chart starts. A workflow has none."""

    title: str
    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]
    initial: int | None = None
    sideways: bool = False
    key: str = ""
    legend: Legend | None = None


def drawable(text: str) -> str:
    """`text` on one line of bounded length."""
    if len(text) > MAX_LABEL_LENGTH:
        text = f"{text[: MAX_LABEL_LENGTH - 1]}…"
    return spell_out_unseen(text).replace("\n", " ").replace("\t", " ")


def spell_out_unseen(text: str) -> str:
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)
