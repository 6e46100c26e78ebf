"""Finds secrets: in variables, in `.env` files, as `KEY=value` in a command, and by shape."""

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
_TEMPLATE = re.compile(r"example|sample|template|dist|defaults")
_MAX_ENV_FILE_BYTES = 2**20
_MAX_FOLDERS, _MAX_DEPTH = 300, 2

TOKEN = re.compile(
    r"sk-(?<![A-Za-z0-9]sk-)(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{32,})"
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|A[KS]IA(?<![A-Z0-9]{5})[A-Z0-9]{16}\b|AIza[\w-]{35}|ya29\.[\w-]{30,}"
    r"|xox[abeprs]-[\w-]{20,}|xapp-\d-[\w-]{20,}|[sr]k_(?:live|test)_[A-Za-z0-9]{20,}"
    r"|whsec_[A-Za-z0-9]{24,}|npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{50,}|hf_[A-Za-z0-9]{34,}"
    r"|gsk_[A-Za-z0-9]{40,}|xai-[A-Za-z0-9]{40,}|SG\.[\w-]{22}\.[\w-]{43}|do[opr]_v1_[a-f0-9]{64}"
    r"|eyJ(?<![\w-]eyJ)[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{16,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?=[\s\S]{0,200}?[A-Za-z0-9+/]{40})"
    r"[\s\S]{0,13000}?-----END [A-Z ]{0,30}-----",
    re.ASCII,
)
"""Keys whose makers gave them a prefix, JSON Web Tokens, and private keys."""

_LONGEST_TOKEN = 13_100
_TOKEN_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_UNFINISHED_KEY = re.compile(
    r"-----BEGIN (?:[A-Z ]{0,40}\Z|[A-Z ]{0,20}PRIVATE KEY(?![\s\S]*-----END [A-Z ]*-----[^-]))"
)


def start_of_unfinished_token(text: str) -> int:
    """Where a `TOKEN` may have begun that more text would complete or lengthen."""
    start = max(0, len(text) - _LONGEST_TOKEN)
    key = _UNFINISHED_KEY.search(text, start)
    before = text[start : key.start() if key else None]
    word = before[len(before.rstrip(_TOKEN_CHARACTERS)) :].lstrip(".")
    held = 0 if len(word) == _LONGEST_TOKEN else len(word)
    return start + len(before) - held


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
                if os.path.isfile(file) and status.st_size <= _MAX_ENV_FILE_BYTES:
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

    text = Path(file).read_text("utf-8-sig", "replace")
    variables = [(b.key, b.value) for b in parse_stream(io.StringIO(text)) if b.key and b.value]
    # Such a file is made for secrets, so a value that looks like one needs no telling name.
    random = [(re.sub(r"\W", "_", k), v) for k, v in variables if _RANDOM_LOOKING.fullmatch(v)]
    found = dict.fromkeys([*in_variables(variables), *random])
    return tuple((name, value) for name, value in found if value not in _STOCK_VALUES)
