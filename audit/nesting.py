"""How deep JSON data goes, found without recursion."""

from typing import Any


def nests_beyond(levels: int, *values: Any) -> bool:
    """Whether anything in these values lies within more than `levels` lists and dicts."""
    level = list(values)
    for _ in range(levels + 1):
        level = [
            item
            for each in level
            if type(each) is dict or type(each) is list
            for item in (each.values() if type(each) is dict else each)
        ]
        if not level:
            return False
    return True
