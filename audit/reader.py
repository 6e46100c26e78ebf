"""Reads a log line by line, checking its chain. Needs no machine's code, and runs none."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedReader, BytesIO, FileIO
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from loopchart.audit.deltas import RecentValues
from loopchart.audit.errors import DamagedLog, LogError
from loopchart.audit.format import (
    FORMAT_VERSION,
    LONG_VALUE,
    MAX_LINE_BYTES,
    SEAL_LENGTH,
    Header,
    Record,
    Upgrade,
    seal,
)
from loopchart.audit.format_1 import Format1Values, escape
from loopchart.audit.nesting import TOO_DEEP, require_shallow
from loopchart.audit.spare import stored_at
from loopchart.engine.outline import Outline

T = TypeVar("T")

_HEADER_START = b'{"loopchart":'
_LATEST_START_MS = 6 * 10**13  # every calendar library can show a date within this of 1970
_LATEST_MS = 2**63
_decode_header = msgspec.json.Decoder(Header).decode
_decode_record = msgspec.json.Decoder(Record).decode


class _Version(msgspec.Struct):
    loopchart: int = 0
    upgrade: "_Version | None" = None


class LogReader:
    """Iterate it for the records. Iterating again yields what a live run has added since.

    Attributes:
        line: The number of the last line read.
        body: That line's text, up to its hash.
        offset: Where the last line that verified ends.
        torn: What follows that, if a write was cut short there.
        written_by: The format, versions and charts of the code that wrote the last line read.
        recent: The values that the next record may refer to.
    """

    def __init__(self, path: str | os.PathLike[str], text: bytes | None = None) -> None:
        """If the log's `text` is given, `path` only names it in messages."""
        self.path = Path(path)
        self.line = self.offset = self._records = 0
        self.body = self.torn = self._hash = b""
        self.ends_in_newline = True
        self.recent = RecentValues()
        self._format_1 = Format1Values()
        try:
            self._file = _open(path) if text is None else BufferedReader(BytesIO(text))
        except OSError as error:
            raise LogError(f"cannot read the log {path}: {error.strerror}") from None
        try:
            self.header = header = self._read_header()
            self._take_upgrade(
                Upgrade(header.loopchart, header.versions, header.fingerprint, header.charts)
            )
        except BaseException:
            self.close()
            raise

    @property
    def last_hash(self) -> str:
        return self._hash.decode()

    def __iter__(self) -> Iterator[Record]:
        self._follow_replacement()
        for line in self._sound_lines():
            if b'"upgrade":{"loopchart":' in line:  # whose other fields may be past our reading
                self._refuse_newer_format(line)
            record = self._parse(_decode_record, line)
            self._records += 1
            if record.n != self._records or (record.note is None and record.target is None):
                raise self._damage(f"it is not a well-formed record number {self._records}")
            if not -_LATEST_MS < record.t < _LATEST_MS:
                raise self._damage("its time is out of range")
            if record.upgrade is not None:
                self._take_upgrade(record.upgrade)
            if len(line) >= LONG_VALUE or record.deltas:
                self._parse(self.recent.restore, record, line)
            if self.written_by.loopchart == 1:
                self._parse(self._format_1.restore, record, line)
            yield record

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _read_header(self) -> Header:
        opening = self._file.peek(4096)
        if opening.startswith(BOM_UTF8):
            self.offset = len(self._file.read(len(BOM_UTF8)))
        opening = opening.removeprefix(BOM_UTF8).lstrip()
        if not _HEADER_START.startswith(opening[: len(_HEADER_START)]):
            if b'"hash":' in opening:
                raise DamagedLog(f"{self.path} is damaged at line 1: its header is missing", 1)
            raise LogError(f"{self.path} is not a loopchart log")
        try:
            first = next(self._sound_lines(), None)
        except DamagedLog:
            self._refuse_newer_format(self._unsound)  # which may chain its lines another way
            raise
        if first is None:
            raise LogError(f"{self.path} holds no run: it has no complete first line")
        self._refuse_newer_format(first)
        header = self._parse(_decode_header, first)
        self._parse(require_shallow, header.config, header.meta)
        if header.loopchart == 1:
            header.config = escape(header.config)
        if abs(header.t) > _LATEST_START_MS:
            raise self._damage("its time is out of range")
        return header

    def _take_upgrade(self, upgrade: Upgrade) -> None:
        if not upgrade.charts or not all(map(Outline.is_whole, upgrade.charts)):
            raise self._damage("a chart is missing, or names a state that it does not have")
        self.written_by = upgrade

    def _follow_replacement(self) -> None:
        """A live run puts its log back as a new file, in which it then goes on."""
        with suppress(OSError):
            found = os.stat(self.path)
            is_new = not os.path.samestat(found, os.fstat(self._file.fileno()))
            if is_new and found.st_size >= self.offset:
                former, self._file = self._file, _open(self.path)
                former.close()
                self._file.seek(self.offset)

    def _refuse_newer_format(self, line: bytes) -> None:
        try:
            found = msgspec.json.decode(line, type=_Version)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return
        if (version := (found.upgrade or found).loopchart) > FORMAT_VERSION:
            raise LogError(
                f"{self.path} has log format {version}, and this loopchart reads up to "
                f"{FORMAT_VERSION}; upgrade loopchart"
            ) from None

    def _sound_lines(self) -> Iterator[bytes]:
        read_line = self._file.readline
        self.torn = self._unsound = b""
        while raw := read_line(MAX_LINE_BYTES + 2):
            self.line += self.ends_in_newline
            line = raw.rstrip()
            if line:
                body = line[:-SEAL_LENGTH]
                line_hash, ending = seal(self._hash, body)
                if not line.endswith(ending):
                    self._stop_at(raw)
                    return
                self._hash, self.body = line_hash, body
            self.offset += len(raw)
            self.ends_in_newline = raw[-1] == 10
            if line:
                yield line

    def _stop_at(self, raw: bytes) -> None:
        """A line that does not verify is a torn end only if it is the last and is incomplete.

        A power cut can leave NULs in place of any bytes that were not yet synced.
        """
        if len(raw) > MAX_LINE_BYTES:
            raise self._damage(f"it is longer than {MAX_LINE_BYTES >> 20} MiB")
        self._unsound = raw
        if b'"}\r{"' in raw:
            raise self._damage("it ends in a bare CR; save the log with LF or CRLF line ends")
        if b"\0" in raw and raw.endswith(b"\n"):
            after = self._file.read(MAX_LINE_BYTES)
            if after.strip(b"\0\r\n"):
                raise self._damage("it holds NULs, and is not the last")
            raw += after
        elif raw.endswith(b"\n") or _is_json(raw):
            raise self._damage("it was edited, or a line before it was dropped or moved")
        self.torn = raw
        self.line -= self.ends_in_newline
        if self._file.seekable():  # so that a live run's line is read again once it is whole
            self._file.seek(self.offset)

    def _parse(self, read: Callable[..., T], *what: Any) -> T:
        try:
            return read(*what)
        except ValueError as error:
            raise self._damage(str(error)) from None
        except RecursionError:
            raise self._damage(TOO_DEEP) from None

    def _damage(self, why: str) -> DamagedLog:
        return DamagedLog(f"{self.path} is damaged at line {self.line}: {why}", self.line)


def _open(path: str | os.PathLike[str]) -> BufferedReader:
    return BufferedReader(FileIO(stored_at(path)), 2**18)


def _is_json(text: bytes) -> bool:
    try:
        msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return False
    return True
