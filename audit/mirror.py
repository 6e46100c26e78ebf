"""Mirrors a run's records into the host's logging, without their payloads."""

import logging
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

from loopchart.engine import Note, NoteKind, Step
from loopchart.engine.execution import Execution
from loopchart.engine.listener import Listener

_LOGGER = logging.getLogger("loopchart")
_WORRYING = {NoteKind.INTERRUPTED, NoteKind.LATE, NoteKind.DROPPED, NoteKind.ABANDONED}


def mirror_if_wanted() -> "Mirror | None":
    """A mirror if the host has set up structlog or a handler. Otherwise nothing is printed."""
    # structlog is slow to import, and a host that has configured it has imported it.
    structlog = sys.modules.get("structlog")
    if structlog is not None and structlog.is_configured():
        return Mirror(lambda: structlog.get_logger("loopchart"), lambda _level: True)
    return Mirror(_over_standard_logging, _LOGGER.isEnabledFor) if _LOGGER.hasHandlers() else None


class Mirror(Listener):
    """Steps are logged at INFO, and notes that something went wrong at WARNING."""

    def __init__(self, get_logger: Callable[[], Any], wants: Callable[[int], bool]) -> None:
        self._get_logger = get_logger
        self._wants = wants

    def opened(self, run: Execution[Any]) -> None:
        self._run = run

    def stepped(self, step: Step) -> None:
        if not self._wants(logging.INFO):
            return
        actors = defaultdict(list)
        for call in step.calls:
            actors[call.part.name].append(call.actor)
        for part, transition in ((step.part, step.transition), *step.moves):
            self._logger.info(
                "loopchart.step",
                step=step.number,
                node=self._run.parts[part].node,
                trigger=transition.event,
                source=transition.source.name,
                target=transition.target.name,
                guard=transition.guard,
                calls=actors[part],
            )

    def noted(self, note: Note) -> None:
        level = logging.WARNING if note.kind in _WORRYING else logging.DEBUG
        if self._wants(level):
            log = self._logger.warning if level == logging.WARNING else self._logger.debug
            node = self._run.parts[note.part].node
            log(f"loopchart.{note.kind}", step=note.number, node=node, call=note.call)

    @cached_property
    def _logger(self) -> Any:
        return self._get_logger().bind(run=self._run.run_id, machine=self._run.machine.name)


def _over_standard_logging() -> Any:
    import structlog

    render = structlog.processors.LogfmtRenderer(key_order=["event"])

    def as_record(logger: Any, method: str, fields: Any) -> dict[str, Any]:
        extra = {name: value for name, value in fields.items() if name != "event"}
        return {"msg": render(logger, method, fields), "extra": extra}

    return structlog.wrap_logger(_LOGGER, [as_record], wrapper_class=structlog.stdlib.BoundLogger)
