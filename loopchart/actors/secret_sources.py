"""Finds secrets: in variables, in `.env` files, and as `KEY=value` in a command."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

Variables = tuple[tuple[str, str], ...]

_SECRET_NAME = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|WEBHOOK|AUTHORIZATION|CONNECTION_?STRING|_PWD$"
    r"|(TOKEN|(API|ACCESS|PRIVATE)KEY)(_|\d|$)|(^|_)(KEYS?|PASS|PAT|AUTH|COOKIE|DSN|JWT)(_|\d|$)"
)
# These say where a secret is, or what kind it is. Masking them would garble ordinary output.
_HARMLESS_NAME = re.compile(r"_(FILE|PATH|DIR|SOCK|NAME|TYPE|MODE|METHOD)$|^GIT_CONFIG_KEY_")
_URL_PASSWORD = re.compile(r"://[^/@\s:]*:([^/\s]+)@|https?://([\w-]{20,})@")
_RANDOM_LOOKING = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{16})[\w+=-][\w+/=.-]*")
_STOCK_VALUES = {"postgres", "password", "changeme", "localhost", "disabled", "required"}
_PATH = re.compile(r"(\.\.?|~)/.*|/?([\w.-]+/)+[\w-]+\.[a-z]{2,4}")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]++)=(?:'([^']*)'|"([^"$`\\]*)"|([^\s'"$`\\;&|<>()]++)(?![$`\\(]))"""
)

_ENV_FILE = re.compile(r"\.env(\..+)?|.+\.env|\.envrc")
_LINE_OF_ENV_FILE = re.compile(r"^[ \t]*(?:(?:export|set|-) +)?([\w.]+)[ \t]*[=:](.+)", re.M)
_TEMPLATE = re.compile(r"example|sample|template|dist|defaults")
_MAX_ENV_FILE_CHARACTERS = 2**20
_MAX_FOLDERS, _MAX_DEPTH = 300, 2


def in_variables(variables: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Each secret's name and value."""
    for variable, value in variables:
        name = re.sub(r"\W", "_", variable)
        if _SECRET_NAME.search(name.upper()) and not _HARMLESS_NAME.search(name.upper()):
            yield name, value.strip()
        if url := _URL_PASSWORD.search(value):
            yield f"{name}.password", url[1] or url[2]


def in_command(command: str) -> Iterator[tuple[str, str]]:
    """Those written as `KEY=value` or `--key=value`, also within a quoted command."""
    for found in _ASSIGNMENT.finditer(command):
        variable, value = found[1].lstrip("-").upper(), found[2] or found[3] or found[4] or ""
        for name, secret in in_variables([(variable, value)]):
            if secret not in _STOCK_VALUES and not _PATH.fullmatch(secret):
                yield name.replace(".password", "_PASSWORD"), secret
        if found[4] is None:
            yield from in_command(value)


def in_env_files(folder: str | os.PathLike[str]) -> Variables:
    """Those of the folder, of the folders above it in its repository, and of those just below."""
    found: list[tuple[str, str]] = []
    with suppress(OSError, ValueError):
        path = os.path.abspath(folder)
        for file in (*_env_files_in(path), *_env_files_around(path)):
            with suppress(OSError):
                status = os.stat(file)
                if os.path.isfile(file):
                    found += _in_env_file(file, status.st_mtime_ns, status.st_size)
    return tuple(found)


def is_env_file(path: str) -> bool:
    name = path.rpartition("/")[2].rstrip('"')
    return "env" in name and bool(_ENV_FILE.fullmatch(name)) and not _TEMPLATE.search(name)


def _env_files_in(folder: str) -> list[str]:
    try:
        names = [name for name in os.listdir(folder) if is_env_file(name)]
    except OSError:
        return []
    return [os.path.join(folder, name) for name in sorted(names)]


@lru_cache(maxsize=64)
def _env_files_around(folder: str) -> list[str]:
    upwards = [Path(folder), *Path(folder).parents]
    top = next((n for n, each in enumerate(upwards) if os.path.exists(each / ".git")), 0)
    folders = [*map(str, upwards[1 : top + 1]), *islice(_subfolders(folder), _MAX_FOLDERS)]
    return [file for each in folders for file in _env_files_in(each)]


def _subfolders(folder: str) -> Iterator[str]:
    level = [folder]
    for _ in range(_MAX_DEPTH):
        parents, level = level, []
        for parent in parents:
            names = sorted(next(os.walk(parent), ("", [], []))[1])
            below = [os.path.join(parent, n) for n in names if n[0] != "." and n != "node_modules"]
            level += below
            yield from below


@lru_cache(maxsize=256)
def _in_env_file(file: str, *_version: int) -> Variables:
    from dotenv.parser import parse_stream

    with open(file, encoding="utf-8-sig", errors="replace") as opened:
        text = opened.read(_MAX_ENV_FILE_CHARACTERS)
    variables = [(b.key, b.value) for b in parse_stream(io.StringIO(text)) if b.key and b.value]
    # What dotenv refuses or reads otherwise, as with a stray quote, is printed as it stands.
    parsed = dict(variables)
    for name, written in _LINE_OF_ENV_FILE.findall(text):
        value = written.partition(" #")[0].strip().strip("'\"")
        if not parsed.get(name, "").startswith(value):
            variables.append((name, value))
    # Such a file is made for secrets, so a value that looks like one needs no telling name.
    random = [(re.sub(r"\W", "_", k), v) for k, v in variables if _RANDOM_LOOKING.fullmatch(v)]
    found = dict.fromkeys([*in_variables(variables), *random])
    return tuple((name, value) for name, value in found if value not in _STOCK_VALUES)
