"""Keeps secrets out of what is shown or stored.

Output is *masked*, for good: a value becomes `[masked:NAME]`. The user's own commands and prompts
are *hidden*: a value becomes `{{secret:NAME}}`, which `refill` turns back. Masking also defuses
anything that looks like a placeholder, so output that is fed into a prompt is never refilled.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import Any
from urllib.parse import quote

from loopchart.actors.process.masks import TOKEN, Masks, Replacements, mask_tokens, storable
from loopchart.actors.secret_sources import (
    Variables,
    in_command,
    in_env_files,
    in_variables,
    is_env_file,
)
from loopchart.engine.errors import ConfigError

MIN_LENGTH = 8

_LEAST_SECRET_LINE = 16
_SETTING = re.compile(r"(?m)^((?:@@.*@@|[-+ ])[#\t ]*(?:export )?([\w.]+) ?=).{8,}")

_OPENING = "{{secret:"
_PLACEHOLDER = re.compile(r"\{\{secret:(?::|([\w.]+)\}\})")

_noted: dict[str, str] = {}
"""Secrets that were typed into a command or a prompt, and those in a resumed run's folder."""


class Secrets:
    """The secrets of an environment and of a folder's `.env` files, by default this process's."""

    def __init__(
        self, environ: Mapping[str, str] | None = None, folder: str | os.PathLike[str] = "."
    ) -> None:
        self._variables = tuple((os.environ if environ is None else environ).items())
        self._in_files = in_env_files(folder)
        self._gather()

    def note_command(self, *commands: str) -> None:
        """From now on, treat the secrets that a command sets, as in `KEY=value`, like any other."""
        self._note(secret for command in commands for secret in in_command(command))

    def note_tokens(self, text: str) -> None:
        """Likewise for pasted tokens. Give it a file whole, since each call rebuilds the masks."""
        self._note(("PASTED_TOKEN", token) for token in TOKEN.findall(text))

    def note_files(self) -> None:
        """From now on, know those of this folder's `.env` files in every folder."""
        _noted.update(_named_apart(self._in_files))

    def mask(self, text: str) -> str:
        """Make output, or the text of a file, fit to show, to store and to put into a prompt."""
        return self.masks.mask(text)

    def mask_diff(self, patch: str) -> str:
        """Mask a unified diff, with the values that a `.env` file held earlier. Lines are kept."""
        files = re.split(r"(?m)^(?=diff --git )", patch)
        masked = (
            _SETTING.sub(r"\1[masked:\2]", file) if is_env_file(file.partition("\n")[0]) else file
            for file in files
        )
        # Line by line, since one mask for a value of several lines would shift the others.
        lines = mask_tokens("".join(masked)).split("\n")
        return storable("\n".join(map(self.masks.apply, lines)))

    def mask_json(self, value: Any) -> Any:
        """Mask every string in a parsed JSON value."""
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, list):
            return [self.mask_json(item) for item in value]
        if isinstance(value, dict):
            return {self.mask(key): self.mask_json(item) for key, item in value.items()}
        return value

    def hide(self, text: str) -> str:
        """Make the user's own command or prompt fit to store; `refill` gives it back."""
        self.note_tokens(text)
        return storable(self._placeholders.apply(text))

    def refill(self, text: str) -> str:
        """Undo `hide`, with today's values. Raises `ConfigError` if a variable is not set."""
        return _PLACEHOLDER.sub(self._value_of, text)

    def _gather(self) -> None:
        found = _secrets_of(self._variables, self._in_files, tuple(_noted.items()))
        self._values, self.masks, self._placeholders = found

    def _note(self, secrets: Iterable[tuple[str, str]]) -> None:
        names = {v: name for name, v in secrets if len(v) >= MIN_LENGTH and _OPENING not in v}
        if names.keys() <= self._placeholders.table.keys():
            return
        self._gather()  # another instance may have noted them
        taken = set(self._values)
        unused = {name: _unused(name, taken) for name in names.values()}
        for value in (each for each in names if each not in self._placeholders.table):
            taken.add(name := next(unused[names[value]]))
            _noted[name] = value
        self._gather()

    def _value_of(self, placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name is None:
            return _OPENING
        for known in name, re.sub(r"\.env\d*$", "", name):
            if known in self._values:
                return self._values[known]
        raise ConfigError(
            f"this run needs the secret in the environment variable {name.partition('.')[0]}, "
            "which is not set: set it and try again"
        )


def _unused(name: str, taken: Container[str]) -> Iterator[str]:
    names = (f"{name}_{n}" if n > 1 else name for n in count(1))
    return (each for each in names if each not in taken)


def _named_apart(in_files: Variables) -> dict[str, str]:
    """From one another, and from the variables of the environment."""
    values, seen = {}, Counter[str]()
    for name, value in in_files:
        seen[name] += 1
        values[f"{name}.env{seen[name] if seen[name] > 1 else ''}"] = value
    return values


@lru_cache(maxsize=4)
def _secrets_of(
    environ: Variables, in_files: Variables, noted: Variables
) -> tuple[dict[str, str], Masks, Replacements]:
    """The values by name, their masks, and their placeholders."""
    values = dict(in_variables(environ))
    names = {v: name for name, v in sorted(values.items())}
    for name, value in (*noted, *_named_apart(in_files).items()):
        values.setdefault(name, value)
        names.setdefault(value, name)
    named = {value: name for value, name in names.items() if len(value) >= MIN_LENGTH}
    masks = {
        form: f"[masked:{name}]" for v, name in reversed(named.items()) for form in _spellings(v)
    }
    placeholders = {value: f"{_OPENING}{name}}}}}" for value, name in named.items()}
    return (
        values,
        Masks({**masks, _OPENING: "{{masked:"}),
        Replacements({**placeholders, _OPENING: _OPENING + ":"}),
    )


def _spellings(value: str) -> set[str]:
    """The value as it is printed: plain, in a URL, quoted, in JSON, and in JSON within JSON."""
    data = value.encode("utf-8", "surrogateescape")
    plain = {value, data.decode("utf-8", "replace"), value.replace("\n", "\r\n")}
    escaped = _json_escaped(plain)
    return {
        *plain,
        *escaped,
        *_json_escaped(escaped),
        *(text.replace("/", "\\/") for text in escaped),
        *(quote(data, safe=safe) for safe in ("", "/")),
        *(value.replace("'", mark) for mark in ("\\'", "'\\''", "'\"'\"'")),
        # The lines of a private key come indented, prefixed, or joined by an unquoted `echo`.
        *(line for line in map(str.strip, value.splitlines()) if len(line) >= _LEAST_SECRET_LINE),
    }


def _json_escaped(texts: Iterable[str]) -> set[str]:
    return {json.dumps(text, ensure_ascii=only)[1:-1] for text in texts for only in (True, False)}
