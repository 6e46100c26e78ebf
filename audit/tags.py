"""The tags that say, within JSON, what JSON alone cannot. Reading them needs no class."""

from typing import Any

from msgspec.json import encode

TYPE = "$type"
"""The only key with a meaning of its own. The others have theirs only beside it."""
_TYPE_IN_JSON = encode(TYPE)
VALUE = "$value"
ITEMS = "$items"
EXTRA = "$extra"
UNSET = "$unset"


def may_have_tags(json: bytes) -> bool:
    return b"$" in json and _TYPE_IN_JSON in json  # one byte is far quicker to look for


def plain(data: Any) -> Any:
    """Stored data without its tags, for people and for programs that want only JSON."""
    kind = type(data)
    if kind is list:
        return [plain(item) for item in data]
    if kind is not dict:
        return data
    if TYPE not in data:
        return _plain_values(data)
    if VALUE in data:
        value = data[VALUE]
        return _plain_values(value) if type(value) is dict else plain(value)
    if type(pairs := data.get(ITEMS)) is list and all(map(_is_pair, pairs)):
        return {as_key(plain(key)): plain(item) for key, item in pairs}
    fields = {key: plain(item) for key, item in data.items() if key not in (TYPE, UNSET, EXTRA)}
    extra = plain(data.get(EXTRA))
    return fields | extra if type(extra) is dict else fields


def escape(data: Any) -> Any:
    """Data that was written with no tags, as in format 1, so that none of it reads as one."""
    kind = type(data)
    if kind is list:
        return [escape(item) for item in data]
    if kind is not dict:
        return data
    escaped = {key: escape(item) for key, item in data.items()}
    return {TYPE: "dict", VALUE: escaped} if TYPE in data else escaped


def _plain_values(data: dict[str, Any]) -> dict[str, Any]:
    return {key: plain(item) for key, item in data.items()}


def _is_pair(data: Any) -> bool:
    return type(data) is list and len(data) == 2


def as_key(data: Any) -> str:
    return data if type(data) is str else encode(data).decode()
