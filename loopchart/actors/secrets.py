"""Keeps the values of secret-looking environment variables out of what is shown or stored.

Output is *masked*, for good: a value becomes `[masked:NAME]`. The user's own commands and prompts
are *hidden*: a value becomes `{{secret:NAME}}`, which `refill` turns back. Masking also defuses
anything that looks like a placeholder, so output that is fed into a prompt is never refilled.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from loopchart.engine.errors import ConfigError

MIN_LENGTH = 8

_SECRET_NAME = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|WEBHOOK|AUTHORIZATION|CONNECTION_?STRING|_PWD$"
    r"|(TOKEN|(API|ACCESS|PRIVATE)KEY)(_|\d|$)|(^|_)(KEYS?|PASS|PAT|AUTH|COOKIE|DSN|JWT)(_|\d|$)"
)
# These say where a secret is, or what kind it is. Masking them would garble ordinary output.
_HARMLESS_NAME = re.compile(r"_(FILE|PATH|DIR|SOCK|NAME|TYPE|MODE|METHOD)$|^GIT_CONFIG_KEY_")
_URL_PASSWORD = re.compile(r"://[^/@\s:]*:([^/\s]+)@|https?://([\w-]{20,})@")
_LEAST_SECRET_LINE = 16
# `grep --color` puts these inside a value, and a terminal or a report would show it whole again.
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;:]{0,40}[mK]")
_UNFINISHED_CODE = re.compile(r"\x1b(?:\[[0-9;:]{0,40})?\Z")

_Variables = tuple[tuple[str, str], ...]

_OPENING = "{{secret:"
_PLACEHOLDER = re.compile(r"\{\{secret:(?::|([\w.]+)\}\})")


def storable(text: str) -> str:
    """Spell out lone surrogates, which no UTF-8 file or terminal accepts."""
    return text.encode("utf-8", "backslashreplace").decode()


class Secrets:
    """The secrets of one environment, by default this process's."""

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        found = _secrets_of(tuple((os.environ if environ is None else environ).items()))
        self._values, self._masks, self._placeholders = found

    def mask(self, text: str) -> str:
        """Make text from an agent or a check fit to show, to store and to put into a prompt."""
        return storable(self._masks.apply(_COLOUR_CODE.sub("", text)))

    def mask_json(self, value: Any) -> Any:
        """Mask every string in a parsed JSON value."""
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, list):
            return [self.mask_json(item) for item in value]
        if isinstance(value, dict):
            return {self.mask(key): self.mask_json(item) for key, item in value.items()}
        return value

    def mask_settled(self, text: str) -> tuple[str, str]:
        """Mask an unfinished stream. Also returns its raw end, which may be half of a secret."""
        text = _COLOUR_CODE.sub("", text)
        code = _UNFINISHED_CODE.search(text, max(0, len(text) - 50))
        cut = self._masks.settled_length(text[: code.start()] if code else text)
        return self.mask(text[:cut]), text[cut:]

    def hide(self, text: str) -> str:
        """Make the user's own command or prompt fit to store; `refill` gives it back."""
        return storable(self._placeholders.apply(text))

    def refill(self, text: str) -> str:
        """Undo `hide`, with today's values. Raises `ConfigError` if a variable is not set."""
        return _PLACEHOLDER.sub(self._value_of, text)

    def _value_of(self, placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name is None:
            return _OPENING
        if name not in self._values:
            variable = name.partition(".")[0]
            raise ConfigError(
                f"this run needs the secret in the environment variable {variable}, which is not "
                "set: set it and try again"
            )
        return self._values[name]


class _Replacements:
    """Fixed strings to replace in one pass, the longest first."""

    def __init__(self, table: Mapping[str, str]) -> None:
        self._table = table
        self._pattern = re.compile("|".join(map(re.escape, sorted(table, key=len, reverse=True))))

    def apply(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._table[match[0]], text)

    def settled_length(self, text: str) -> int:
        """How much of the text is replaced in the same way whatever follows it."""
        cut = min(_start_of_unfinished(needle, text) for needle in self._table)
        if cut < len(text):
            for match in self._pattern.finditer(text):
                if match.end() > cut:
                    return min(cut, match.start())
        return cut


def _start_of_unfinished(needle: str, text: str) -> int:
    start = text.find(needle[0], max(0, len(text) - len(needle) + 1))
    while start >= 0 and not needle.startswith(text[start:]):
        start = text.find(needle[0], start + 1)
    return len(text) if start < 0 else start


@lru_cache(maxsize=1)
def _secrets_of(environ: _Variables) -> tuple[dict[str, str], _Replacements, _Replacements]:
    """The values by name, their masks, and their placeholders."""
    values = dict(_find_secrets(environ))
    named = {v: name for name, v in sorted(values.items()) if len(v) >= MIN_LENGTH}
    masks = {form: f"[masked:{name}]" for v, name in named.items() for form in _spellings(v)}
    placeholders = {value: f"{_OPENING}{name}}}}}" for value, name in named.items()}
    return (
        values,
        _Replacements({**masks, _OPENING: "{{masked:"}),
        _Replacements({**placeholders, _OPENING: _OPENING + ":"}),
    )


def _find_secrets(environ: _Variables) -> Iterator[tuple[str, str]]:
    for variable, value in environ:
        name = re.sub(r"\W", "_", variable)
        if _SECRET_NAME.search(name.upper()) and not _HARMLESS_NAME.search(name.upper()):
            yield name, value.strip()
        if url := _URL_PASSWORD.search(value):
            yield f"{name}.password", url[1] or url[2]


def _spellings(value: str) -> set[str]:
    """The value as it is printed: plain, in a URL, quoted, in JSON, and in JSON within JSON."""
    plain = {value, os.fsencode(value).decode("utf-8", "replace"), value.replace("\n", "\r\n")}
    escaped = _json_escaped(plain)
    return {
        *plain,
        *escaped,
        *_json_escaped(escaped),
        *(text.replace("/", "\\/") for text in escaped),
        *(quote(os.fsencode(value), safe=safe) for safe in ("", "/")),
        *(value.replace("'", mark) for mark in ("\\'", "'\\''", "'\"'\"'")),
        # The lines of a private key come indented, prefixed, or joined by an unquoted `echo`.
        *(line for line in map(str.strip, value.splitlines()) if len(line) >= _LEAST_SECRET_LINE),
    }


def _json_escaped(texts: Iterable[str]) -> set[str]:
    return {json.dumps(text, ensure_ascii=only)[1:-1] for text in texts for only in (True, False)}
