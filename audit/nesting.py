"""How deep JSON data goes, found without recursion."""

from typing import Any

from loopchart.audit.format import MAX_NESTING

TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"
_DEEPEST = 2 * MAX_NESTING  # since a value lies some levels down in its line


def require_shallow(*values: Any) -> None:
    """Raises `ValueError` if one of them could exhaust the stack of whoever walks it."""
    if nests_beyond(_DEEPEST, *values):
        raise ValueError(TOO_DEEP)


def nests_beyond(levels: int, *values: Any) -> bool:
    """Whether any of these values has more than `levels` lists and dicts, one within another."""
    level = [each for each in values if type(each) is dict or type(each) is list]
    for _ in range(levels):
        if not level:
            return False
        level = [
            item
            for each in level
            for item in (each.values() if type(each) is dict else each)
            if type(item) is dict or type(item) is list
        ]
    return bool(level)
