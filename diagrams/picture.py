"""What a diagram shows, before it is put in any format."""

import re
from enum import StrEnum
from functools import cached_property

from attrs import frozen

from loopchart.engine import Legend, StateKind
from loopchart.engine.wording import shortened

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


class Shape(StrEnum):
    STATE = "state"  # or a workflow's node. One that holds other boxes is a compound state
    PARALLEL = "parallel"
    HISTORY = "history"
    JUNCTION = "junction"  # a point at which an arrow turns or forks
    SOURCES = "sources"  # stands for several states, at the tail of an arrow


@frozen
class BoxRow:
    """A state's action, a heading, or a transition with its index in the outline."""

    cause: tuple[Line, ...]
    outcome: Line = ()
    transition: int | None = None


@frozen
class Box:
    """Whatever an arrow can start or end at.

    Attributes:
        faint: Whether the run never came here.
        parent: The index of the box that it lies in, which comes before it.
        initial: The indexes of the boxes within it that are entered with it.
    """

    lines: tuple[Line, ...]
    kind: StateKind = StateKind.ACTIVE
    name: str = ""
    rows: tuple[BoxRow, ...] = ()
    current: bool = False
    faint: bool = False
    shape: Shape = Shape.STATE
    parent: int | None = None
    initial: tuple[int, ...] = ()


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


@frozen(slots=False)
class Picture:
    """`initial` is the box at which a chart starts. A workflow has none."""

    title: str
    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]
    initial: int | None = None
    sideways: bool = False
    key: tuple[str, ...] = ()
    legend: Legend | None = None

    @cached_property
    def children(self) -> dict[int | None, list[int]]:
        """The boxes in each box that holds any, and under None the outermost."""
        children: dict[int | None, list[int]] = {None: []}
        for index, box in enumerate(self.boxes):
            children.setdefault(box.parent, []).append(index)
        return children

    def is_region(self, box: Box) -> bool:
        is_state = box.shape in (Shape.STATE, Shape.PARALLEL)
        return (
            is_state and box.parent is not None and self.boxes[box.parent].shape is Shape.PARALLEL
        )


def drawable(text: str) -> str:
    """`text` on one line of bounded length."""
    text = shortened(text, MAX_LABEL_LENGTH)
    return spell_out_unseen(text).replace("\n", " ").replace("\t", " ")


def spell_out_unseen(text: str) -> str:
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)
