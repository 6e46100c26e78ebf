"""Shows a run at work, on standard error: plain lines, and on a terminal a live status too."""

import asyncio
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from loopchart.actors.work_folder import Watcher
from loopchart.cli.presenters.base import Presenter
from loopchart.cli.terminal import COLOURS, inert, one_line, styled, tell
from loopchart.engine import SLEEP, Call, Note, NoteKind, Step
from loopchart.engine.amounts import format_duration, format_spend
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.execution import Execution
from loopchart.engine.listener import Listener

_LONGEST_LINE = 4000
_NOTICES_KEPT = 5
_LIVE_LINES_PER_FLUSH = 40
_LIVE_FLUSH_SECONDS = 0.05
_NOTED = {
    NoteKind.REPEATED: "making an interrupted call again",
    NoteKind.LATE: "an outcome came too late to count",
}


class ProgressDisplay(Listener, Watcher):
    """The display of a run at work. Use it as a context manager around the driving.

    Attributes:
        notices: The last few, for the closing summary.
        on_step: Called after each step has been shown.
    """

    def __init__(self, presenter: Presenter) -> None:
        self._presenter = presenter
        self._live: Live | None = None
        self._unfinished: dict[str | None, str] = {}
        self._unprinted: list[str] = []
        self._question = ""
        self.on_step: Callable[[], None] | None = None
        self.notices: deque[str] = deque(maxlen=_NOTICES_KEPT)

    def __enter__(self) -> None:
        if sys.stderr.isatty():
            self._spinner = Spinner("dots", style="cyan")
            self._live = Live(
                console=Console(stderr=True),
                get_renderable=self._status,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()

    def __exit__(self, *_exception: object) -> None:
        self._flush()
        live, self._live = self._live, None
        if live is not None:
            with suppress(OSError):
                live.stop()
        self._finish_lines(list(self._unfinished))

    def opened(self, run: Execution[Any]) -> None:
        self.run = run
        self._records_at_opening = run.records

    def stepped(self, step: Step) -> None:
        self._finish_lines([self.run.parts[step.part].node])
        moves = ((step.part, step.transition), *step.moves)
        calling = {call.part.name for call in step.calls if call.actor != SLEEP}
        lines = [
            self._stamp(part)
            + styled(transition.target.name, fg=COLOURS[transition.target.kind], bold=True)
            + styled(f"  {remark}".rstrip(), dim=True)
            for part, transition in moves
            if (transition.target is not transition.source or part in calling)
            and (remark := self._presenter.remark(self.run, step, part, transition)) is not None
        ]
        lines += [
            self._stamp(call.part.name) + f"next try in {format_duration(call.args[0])}"
            for call in step.calls
            if call.actor == SLEEP and not _is_watchdog(call)
        ]
        self.print(lines)
        if self.on_step is not None:
            self.on_step()

    def noted(self, note: Note) -> None:
        if note.kind in _NOTED:
            self.print([self._stamp(note.part) + styled(_NOTED[note.kind], fg="yellow")])

    def output(self, node: str | None, text: str) -> None:
        *lines, rest = (self._unfinished.pop(node, "") + text).split("\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[node] = rest
        self._print_output(node, lines)

    def notice(self, node: str | None, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)
        self.print([self._stamp(node) + styled(text, fg="yellow")])

    def print(self, lines: list[str]) -> None:
        """Print `styled` lines above the live status."""
        if not lines:
            return
        if self._live is None:
            tell("\n".join(lines))
            return
        if not self._unprinted:  # each print redraws the live view, so a burst shares one
            asyncio.get_running_loop().call_later(_LIVE_FLUSH_SECONDS, self._flush)
        self._unprinted += lines

    def ask(self, question: str) -> None:
        """Keep a `styled` question below the live status. An empty one takes it away."""
        self._question = question
        if self._live is not None:
            with suppress(OSError):
                self._live.refresh()

    def _flush(self) -> None:
        lines, self._unprinted = self._unprinted, []
        if lines and self._live is not None:
            with suppress(OSError):
                self._live.refresh()
                self._live.console.print(Text.from_ansi("\n".join(lines)), soft_wrap=True)

    def _finish_lines(self, nodes: list[str | None]) -> None:
        for node in nodes:
            if node in self._unfinished:
                self._print_output(node, [self._unfinished.pop(node)])

    def _print_output(self, node: str | None, lines: list[str]) -> None:
        if not lines:
            return
        left_out = len(lines) - _LIVE_LINES_PER_FLUSH
        if self._live is not None and left_out > 0:  # drawing must not slow a flood down
            lines = [f"[{left_out:,} lines not shown]", *lines[left_out:]]
        margin = f"{one_line(node or '', 20):>8} │ "
        # A progress bar redraws its line after a carriage return; only its last state matters.
        if "\r" in (text := "\n".join(lines)):
            text = "\n".join([line.rstrip("\r").rpartition("\r")[2] for line in lines])
        self.print([styled(margin + inert(text).replace("\n", f"\n{margin}"), dim=True)])

    def _elapsed(self) -> str:
        run = self.run
        # Until this process adds a record, the time since the last one was no running time.
        idle = run.records == self._records_at_opening
        return format_duration(run.elapsed_ms if idle else run.elapsed_at(SYSTEM_CLOCK.now_ms()))

    def _stamp(self, part: str | None) -> str:
        name = "" if part is None else f"{one_line(part)}: "
        return styled(f"{self._elapsed():>8} ", dim=True) + name

    def _status(self) -> RenderableType:
        run = self.run
        spent = format_spend(run.root.context.spent)
        parts = (run.root.state.name, self._presenter.progress(run), self._elapsed(), spent)
        self._spinner.update(text=Text(inert(" · ".join(filter(None, parts)))))
        view = self._presenter.live_view(run)
        question = Text.from_ansi(self._question) if self._question else None
        return Group(*(each for each in (view, self._spinner, question) if each is not None))


def _is_watchdog(sleep: Call) -> bool:
    """Such a sleep is no wait: it runs beside a nested loop, to time it out."""
    loop = sleep.part.child
    return loop is not None and not loop.state.resting
