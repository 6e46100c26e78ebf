"""Records a run's result each time that it comes to rest, so that replay never invents one.

A record's `result` holds the result as a `value`, or a `digest` of one that cannot be logged, or
neither if the machine gave no result. A long text that an actor returned is in the log already,
so a value holds only its digest.
"""

from collections.abc import Mapping, Set
from contextlib import suppress
from hashlib import sha256
from typing import Any

from msgspec import Raw

from loopchart.audit.codec import Codec
from loopchart.audit.format import LONG_VALUE, MAX_PAYLOAD_BYTES, Record, encode
from loopchart.audit.tags import plain
from loopchart.engine.execution import Execution

_TEXT = "$digest"
_MOST_PARTS_AT_A_PAUSE = 100
"""A result tells of every part, and each part may pause, so more would take quadratic time."""


def has_result(record: Record, run: Execution[Any]) -> bool:
    """Besides a step, a late outcome can change it: its usage counts."""
    can_change = record.note is None or record.event is not None or record.spent is not None
    return can_change and not run.pending and run.started


def result_data(result: Any) -> Any:
    """As plain JSON, since it is compared and never loaded. Raises `UnloggableValue`."""
    return plain(Codec().dump(result))


def stored_result(run: Execution[Any], logged_texts: set[int]) -> Raw:
    if run.paused and len(run.parts) > _MOST_PARTS_AT_A_PAUSE:
        return Raw(b"{}")
    try:
        result = run.result()
    except Exception:  # whoever asks for the result is told
        return Raw(b"{}")
    with suppress(Exception):
        text = encode({"value": _with_digests(result_data(result), logged_texts)})
        if len(text) <= MAX_PAYLOAD_BYTES:
            return Raw(text)
    return Raw(encode({} if (found := digest(result)) is None else {"digest": found}))


def _with_digests(data: Any, texts: set[int]) -> Any:
    if texts and type(data) is dict:
        return {key: _with_digests(item, texts) for key, item in data.items()}
    if texts and type(data) is list:
        return [_with_digests(item, texts) for item in data]
    is_logged = type(data) is str and len(data) >= LONG_VALUE and hash(data) in texts
    return {_TEXT: digest(data)} if is_logged else data


def stands_for(recorded: Any, text: Any) -> bool:
    """Whether a stored result has this text's digest in its place."""
    return type(recorded) is dict and type(text) is str and recorded == {_TEXT: digest(text)}


def digest(result: Any) -> str | None:
    """The same in every process for an equal result. None for one that holds itself."""
    try:
        return sha256(_described(result).encode(errors="surrogatepass")).hexdigest()[:32]
    except Exception:
        return None


def _described(value: Any) -> str:
    kind = type(value)
    if value is None or kind in (str, bytes, int, float, bool):
        return repr(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(map(_described, value.items()))) + "}"
    if isinstance(value, Set):
        return "{" + ",".join(sorted(map(_described, value))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_described, value)) + "]"
    try:
        state = value.__reduce_ex__(2)[1:3]
    except TypeError:  # a lock, a function or a class
        state = ()
    return kind.__name__ + _described(state)
