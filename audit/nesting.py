"""How deep JSON data goes, found without recursion."""

from collections.abc import Callable
from typing import Any

from loopchart.audit.format import MAX_NESTING, decode

TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"
_DEEPEST = 2 * MAX_NESTING  # since a value lies some levels down in its line
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def decode_shallow(json: bytes, decode: Callable[[bytes], Any] = decode) -> Any:
    """Raises `ValueError`, also if the data could exhaust the stack of whoever walks it."""
    try:
        data = decode(json)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if len(json) > 2 * _DEEPEST:
        unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in json else json
        structure = unescaped.translate(_AS_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
        brackets = b"".join(structure.split(b'"')[::2])
        for _ in range(_DEEPEST):
            if not (brackets := brackets.replace(b"[]", b"")):
                return data
        raise ValueError(TOO_DEEP)
    return data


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
