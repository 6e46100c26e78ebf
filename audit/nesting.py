"""How deep JSON data goes, found without recursion."""

from typing import Any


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
