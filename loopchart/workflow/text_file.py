"""Reads a file that a person wrote: a prompt, criteria, a workflow or an experiment."""

import io
import os

from loopchart.engine.errors import ConfigError

MAX_BYTES = 16 << 20


def read_text(source: str | os.PathLike[str] | int, max_bytes: int = MAX_BYTES) -> str:
    """From a path or an open descriptor. The error leaves naming the file to the caller."""
    try:
        with open(source, "rb", closefd=not isinstance(source, int)) as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise ConfigError(f"is larger than {max_bytes >> 20} MiB")
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError("is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise ConfigError("holds a NUL character; save it as UTF-8")
    return text
