"""Copies the start of a log into a new run."""

from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from loopchart.audit.errors import LogError
from loopchart.audit.format import Parent
from loopchart.audit.reader import LogReader
from loopchart.audit.writer import LogWriter

_RECORDS_PER_WRITE = 10_000


def fork_log(source: Path, step: int, destination: Path, run_id: str, time_ms: int) -> None:
    """Write records 1 to `step` of `source` under a header that names it as the parent."""
    with LogReader(source) as reader:
        found = sum(1 for _ in zip(range(step), reader, strict=False))
        if found < step:
            raise LogError(f"{source} has no step {step}: its last is {found}")
        parent = Parent(reader.header.run, str(source.resolve()), step, reader.last_hash)
    with LogReader(source) as reader:
        header = replace(reader.header, run=run_id, t=time_ms, parent=parent, hash="")
        writer = LogWriter.start(destination, header, fsync=True)
        try:
            for record in islice(reader, step):
                writer.queue_text(reader.body)
                if record.n % _RECORDS_PER_WRITE == 0:
                    writer.commit()
            writer.commit()
        finally:
            writer.close()
