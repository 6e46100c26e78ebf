"""The results folder: one synced row for each cell, and each cell's log."""

import json
import os
import re
from collections.abc import Iterator
from functools import reduce
from hashlib import sha256
from itertools import count, takewhile
from pathlib import Path
from typing import Self

from attrs import asdict, frozen

from loopchart.audit.codec import load
from loopchart.audit.errors import LogError, LogLocked, WriteFailed
from loopchart.audit.lock import lock_for_writing
from loopchart.audit.reader import LogReader
from loopchart.compare.budget import Arm, RowBudget
from loopchart.compare.experiment import Cell
from loopchart.engine import Spend
from loopchart.engine.amounts import format_dollars, format_duration, format_spend
from loopchart.engine.errors import ConfigError
from loopchart.engine.wording import counted


@frozen(kw_only=True)
class CellResult:
    """What came of one cell. docs/compare.md describes the fields."""

    task_id: str
    repeat: int
    arm: Arm
    claimed_success: bool = False
    graded_success: bool | None = None
    over_budget: bool = False
    infrastructure_error: str | None = None
    status: str = "interrupted"
    tokens: int = 0
    cost_usd: float = 0.0
    cost_incomplete: bool = False
    turns: int = 0
    reviews: int = 0
    review_ms: int = 0
    real_ms: int = 0
    wall_ms: int = 0
    oracle_report: str | None = None
    log: str
    budget: RowBudget
    stand_in: bool
    run_id: str
    git_sha: str
    fingerprint: str

    @property
    def cell(self) -> Cell:
        return Cell(self.task_id, self.repeat, self.arm)

    @property
    def success(self) -> bool:
        """A pass that took more than the budget is none: no arm may win on a bigger one."""
        return bool(self.graded_success) and not self.over_budget

    @property
    def false_claim(self) -> bool:
        return self.claimed_success and self.graded_success is False

    @property
    def outcome(self) -> str:
        outcomes = {
            "broke down": self.infrastructure_error is not None,
            "passed": self.success,
            "false claim": self.false_claim,
            "overspent": self.graded_success,
        }
        return next((outcome for outcome, holds in outcomes.items() if holds), "failed")

    @property
    def spend(self) -> str:
        cost = "at least " * self.cost_incomplete + format_dollars(self.cost_usd)
        return f"{cost}, {format_duration(self.real_ms)}"


def _spent_in(log: Path) -> Spend:
    spent = Spend()
    try:
        with LogReader(log) as reader:
            for record in reader:
                spent = spent if record.spent is None else record.spent.as_spend()
    except LogError:
        return spent._replace(incomplete_turns=spent.incomplete_turns + 1)
    return spent


class Results:
    """A folder of results, locked until it is closed so that one batch runs at a time.

    Attributes:
        rows: The latest row of each cell. A cell has several only after infrastructure failures.
        tries: Every row, those earlier ones included.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "rows.jsonl"
        self.rows: dict[Cell, CellResult] = {}
        self.tries: list[CellResult] = []
        if folder.exists() and any(folder.iterdir()) and not self.path.exists():
            raise ConfigError(f"{folder} holds other files; give --out a new or an empty folder")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.path.touch(0o600)
        self._file = self.path.open("ab", buffering=0)
        try:
            lock_for_writing(self._file.fileno(), self.path)
            self._read()
        except BaseException as error:
            self._file.close()
            if isinstance(error, LogLocked):
                raise ConfigError(f"another batch is running: {error}") from None
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._file.close()

    def append(self, row: CellResult) -> None:
        self._write(json.dumps(asdict(row), allow_nan=False).encode() + b"\n")
        self.rows[row.cell] = row
        self.tries.append(row)

    def new_log(self, cell: Cell) -> str:
        """A free path, from this folder. The logs of a cell's earlier tries stay."""
        (self.folder / "logs").mkdir(exist_ok=True)
        return next(name for name in self._logs(cell) if not (self.folder / name).exists())

    def unrecorded_logs(self, cell: Cell) -> list[Path]:
        """Of its tries since its latest row, which were stopped or killed, and so left none."""
        logs = list(takewhile(Path.exists, (self.folder / name for name in self._logs(cell))))
        recorded = self.folder / self.rows[cell].log if cell in self.rows else None
        return logs[logs.index(recorded) + 1 :] if recorded in logs else logs

    def spent_unrecorded(self, cell: Cell) -> Spend:
        return reduce(Spend.joined, map(_spent_in, self.unrecorded_logs(cell)), Spend())

    def _logs(self, cell: Cell) -> Iterator[str]:
        task = cell.task_id
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", task):
            plain = re.sub(r"[^a-z0-9]+", "-", task.lower())[:40].strip("-")
            task = f"{plain or 'task'}.{sha256(task.encode()).hexdigest()[:8]}"
        stem = f"logs/{task}-{cell.repeat}-{cell.arm}"
        return (f"{stem}{f'.try{number}' * (number > 1)}.jsonl" for number in count(1))

    def _read(self) -> None:
        data = self.path.read_bytes()
        lines = data.split(b"\n")
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                row: CellResult = load(json.loads(line), CellResult)
            except ValueError as error:
                if number < len(lines):
                    raise ConfigError(f"{self.path}, line {number}, is no row: {error}") from None
                with Path(f"{self.path}.torn").open("ab") as aside:
                    aside.write(line + b"\n")
                self._file.truncate(len(data) - len(line))
                return
            self.rows[row.cell] = row
            self.tries.append(row)
        if lines[-1]:
            self._write(b"\n")

    def _write(self, data: bytes) -> None:
        if self._file.closed:
            raise WriteFailed(f"cannot write {self.path}")
        try:
            while data:
                data = data[self._file.write(data) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            self._file.close()  # so that no row is glued to half of this one
            raise WriteFailed(f"cannot write {self.path}: {error.strerror}") from None


def total_spend(results: Results) -> str:
    """Of every try, though the means leave out those that broke down."""
    total, rows = Spend(), results.tries
    for row in rows:
        total = total.joined(Spend(row.tokens, row.cost_usd, incomplete_turns=row.cost_incomplete))
    runs = counted(len(rows), "run")
    broken = sum(row.infrastructure_error is not None for row in rows)
    of_which = f", of which {broken:,} broke down" * bool(broken)
    return f"{format_spend(total) or 'nothing reported'}, in {runs}{of_which}"
