"""Copies the start of a log into a new run."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from loopchart.audit.errors import LogError
from loopchart.audit.format import Header, Parent, encode, sealed
from loopchart.audit.log_file import LogFile
from loopchart.audit.reader import LogReader


def fork_log(source: Path, step: int, destination: Path, run_id: str, time_ms: int) -> None:
    """Write records 1 to `step` of `source` under a header that names it as the parent."""
    with LogReader(source) as reader:
        found = sum(1 for _ in zip(range(step), reader, strict=False))
        if found < step:
            raise LogError(f"{source} has no step {step}: its last is {found}")
        parent = Parent(reader.header.run, str(source.resolve()), step, reader.last_hash)
    with LogReader(source) as reader:
        header = replace(reader.header, run=run_id, t=time_ms, parent=parent, hash="")
        LogFile.create(destination, _lines(header, reader, step), sync=True).close()


def _lines(header: Header, reader: LogReader, step: int) -> Iterator[bytes]:
    last_hash, line = sealed(b"", encode(header)[:-1])
    yield line
    for _ in islice(reader, step):
        last_hash, line = sealed(last_hash, reader.body)
        yield line
