"""The colours that DOT and Mermaid share. Shapes and words say the same, so none is essential."""

from typing import NamedTuple

from loopchart.engine import StateKind


class Colours(NamedTuple):
    line: str
    fill: str


INK = "#1f2430"
MUTED = "#5d6675"
FAINT = "#b9c0cc"
GUARD = "#7a3e9d"
CALL = "#0b6a85"
CURRENT = Colours("#1d4ed8", "#dbe7ff")
BLANK = Colours(MUTED, "#ffffff")
COMPOUND = Colours("#8791a3", "#fbfcfe")

BY_KIND = {
    StateKind.ACTIVE: Colours("#4b5565", "#f3f5f9"),
    StateKind.SUCCESS: Colours("#177245", "#dcf5e5"),
    StateKind.FAILURE: Colours("#b3261e", "#fde4e1"),
    StateKind.ENDED: Colours(INK, "#dfe3ea"),
    StateKind.PAUSE: Colours("#946200", "#fff1c7"),
}
