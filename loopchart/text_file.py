"""Reads a file that a person wrote: a prompt, criteria, a workflow or an experiment."""

import os

from loopchart.engine.errors import ConfigError

MAX_CHARACTERS = 16 << 20


def read_text(source: str | os.PathLike[str] | int) -> str:
    """From a path or an open descriptor. The error leaves naming the file to the caller."""
    try:
        with open(source, encoding="utf-8-sig", closefd=not isinstance(source, int)) as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError("is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_CHARACTERS:
        raise ConfigError(f"is larger than {MAX_CHARACTERS >> 20} MiB")
    if "\0" in text:
        raise ConfigError("holds a NUL character; save it as UTF-8")
    return text
