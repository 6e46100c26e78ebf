"""The tags that say, within JSON, what JSON alone cannot. Reading them needs no class."""

from typing import Any

from msgspec.json import encode

TYPE = "$type"
"""The only key with a meaning of its own. The others have theirs only beside it."""
VALUE = "$value"
ITEMS = "$items"
EXTRA = "$extra"
UNSET = "$unset"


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


def _plain_values(data: dict[str, Any]) -> dict[str, Any]:
    return {key: plain(item) for key, item in data.items()}


def _is_pair(data: Any) -> bool:
    return type(data) is list and len(data) == 2


def as_key(data: Any) -> str:
    return data if type(data) is str else encode(data).decode()
