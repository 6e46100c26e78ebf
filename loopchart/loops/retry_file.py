"""Keeps a project's retry file in step with the audit rows of a run's validator loops."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from attrs import asdict

from loopchart.engine import Step
from loopchart.engine.errors import RunInterrupted
from loopchart.engine.execution import Execution
from loopchart.engine.listener import Listener
from loopchart.machines.validator import VALIDATOR_RETRIES_AUDIT_FILE, AuditEntry, ValidatorLoop
from loopchart.machines.validator.config import ValidatorConfig
from loopchart.machines.validator.context import ValidatorContext

Location = tuple[str | None, str | None]
"""The settings that say where a loop's retry file is."""


def retry_file_if_wanted(loops: Sequence[ValidatorLoop]) -> Listener | None:
    locations = {_location(loop) for loop in loops if not loop.suppress_audit}
    return RetryFile(locations) if locations else None


def _location(loop: ValidatorConfig) -> Location:
    return loop.project_root, loop.started_in


def _path(project_root: str | None, started_in: str | None) -> Path:
    return Path(project_root or _project_around(started_in), VALIDATOR_RETRIES_AUDIT_FILE)


def _project_around(start: str | None) -> Path:
    """The nearest folder, from this one up, with `.cleo` or `.git`; or else this one."""
    here = Path(start or Path.cwd())
    for folder in (here, *here.parents):
        if (folder / ".cleo").is_dir() or (folder / ".git").exists():
            return folder
    return here


class RetryFile(Listener):
    """A row is appended once its step is in the log. A resume adds those that a crash left out."""

    def __init__(self, locations: set[Location]) -> None:
        self._paths = {each: _path(*each) for each in locations}
        self._rows_seen: dict[str | None, int] = {}

    def opened(self, run: Execution[Any]) -> None:
        self._run = run
        owed: dict[Path, list[bytes]] = {path: [] for path in self._paths.values()}
        for part in run.parts:
            for path, line in self._new_lines(part):
                owed[path].append(line)
        for path, lines in owed.items():
            with _opened(path) as file:  # even with nothing owed, to fail before any spend
                _append(file, _missing(file, lines))

    def stepped(self, step: Step) -> None:
        for part in (step.part, *(part for part, _ in step.moves)):
            for path, line in self._new_lines(part):
                with _opened(path) as file:
                    _append(file, [line])

    def _new_lines(self, name: str | None) -> Iterator[tuple[Path, bytes]]:
        ctx = self._run.parts[name].context
        if isinstance(ctx, ValidatorContext) and not ctx.config.suppress_audit:
            rows = ctx.attempts[self._rows_seen.get(name, 0) :]
            self._rows_seen[name] = len(ctx.attempts)
            for row in rows:
                yield self._paths[_location(ctx.config)], _line(row)


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
    except OSError as error:
        raise RunInterrupted(
            f"cannot write the retry file {path}: {error.strerror}. "
            "Put that right, choose another project_root, or pass suppress_audit=True"
        ) from None


def _line(row: AuditEntry) -> bytes:
    fields = {_camel_case(name): value for name, value in asdict(row, recurse=False).items()}
    if row.detail is None:
        del fields["detail"]
    else:  # with no log, it can hold what JSON lacks, such as NaN
        lenient = json.dumps(row.detail, default=repr, skipkeys=True)
        fields["detail"] = json.loads(lenient, parse_constant=str)
    return json.dumps(fields, separators=(",", ":")).encode()


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.title() for word in others)


def _missing(file: BinaryIO, lines: list[bytes]) -> list[bytes]:
    if not lines:
        return []
    wanted = Counter(lines)
    file.seek(0)
    found = Counter(line for line in map(bytes.rstrip, file) if line in wanted)
    return list((wanted - found).elements())


def _append(file: BinaryIO, lines: list[bytes]) -> None:
    if not lines:
        return
    end = file.seek(0, os.SEEK_END)
    torn = end > 0 and os.pread(file.fileno(), 1, end - 1) != b"\n"
    file.write(b"\n" * torn + b"\n".join(lines) + b"\n")
