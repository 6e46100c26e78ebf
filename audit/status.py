"""Where a stored run stands, read from its log without its machine's code."""

from pathlib import Path

from attrs import define, field

from loopchart.audit.format import Header, Record
from loopchart.audit.spare import is_live
from loopchart.engine import Rest, Spend, StateKind


@define
class RunStatus:
    """A run's spend and ending so far. Give it each record in turn."""

    header: Header
    log: Path
    spent: Spend = field(factory=Spend)
    _rest: Rest | None = None
    _interruption: str | None = None

    def read(self, record: Record) -> None:
        if record.note is None:
            self._rest, self._interruption = record.rest, None
        elif record.note == "interrupted" and isinstance(record.payload, dict):
            self._interruption = str(record.payload.get("error"))
        if (spent := record.spent) is not None:
            self.spent = spent.as_spend()

    def rest(self) -> Rest:
        if self._rest is not None:
            return self._rest
        if is_live(self.log):
            return Rest("running", StateKind.ACTIVE)
        return Rest("interrupted", StateKind.PAUSE, self._interruption)

    @property
    def title(self) -> str:
        """The first text in the configuration, which for the built-in loops is their task."""
        config = self.header.config
        values = config.values() if isinstance(config, dict) else ()
        return str(self.header.meta.get("title") or next((v for v in values if type(v) is str), ""))
