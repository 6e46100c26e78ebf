"""Shows a run at work, on standard error: plain lines, and on a terminal a live status too."""

import asyncio
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from loopchart.actors.work_folder import Watcher
from loopchart.cli.background_output import BackgroundOutput, OutputBuffer
from loopchart.cli.node_table import LiveTable
from loopchart.cli.output_lines import OutputLines
from loopchart.cli.remarks import how_far, remark, state_word
from loopchart.cli.terminal import COLOURS, inert, one_line, styled, tell
from loopchart.engine import SLEEP, Note, NoteKind, Step
from loopchart.engine.amounts import format_duration, format_spend
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.execution import Execution
from loopchart.engine.listener import Listener
from loopchart.machines.graph.state import GraphContext
from loopchart.runs.notifying import is_wait

_NOTICES_KEPT = 5
_LIVE_LINES_PER_FLUSH = 40
_LIVE_BUFFER_BYTES = 256 << 10
_FRAME_SECONDS = 0.1
_NOTED = {
    NoteKind.REPEATED: "making an interrupted call again",
    NoteKind.LATE: "an outcome came too late to count",
}


class ProgressDisplay(Listener, Watcher):
    """The display of a run at work.

    Attributes:
        notices: The last few, for the closing summary.
        on_step: Called after each step has been shown.
    """

    def __init__(self, is_backlog: bool) -> None:
        self._is_backlog = is_backlog
        self._live: Live | None = None
        # On a terminal, drawing must not slow a flood down.
        self._lines = OutputLines(
            self.print, _LIVE_LINES_PER_FLUSH if sys.stderr.isatty() else None
        )
        self._unprinted = OutputBuffer(_LIVE_BUFFER_BYTES)
        self._spinner = Spinner("dots", style="cyan")
        self._question = ""
        self.on_step: Callable[[], None] | None = None
        self.notices: deque[str] = deque(maxlen=_NOTICES_KEPT)

    @contextmanager
    def live(self, output: BackgroundOutput) -> Iterator[None]:
        """Wrap the driving in it, within the event loop."""
        if sys.stderr.isatty():
            self._live = Live(
                console=Console(stderr=True),
                get_renderable=self._status,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
            drawing = asyncio.create_task(self._keep_drawing(self._live, output))
        try:
            yield
        finally:
            if self._live is not None:
                drawing.cancel()
                self._draw(self._live)
                self._live.stop()
                self._live = None
            self._lines.finish()

    def opened(self, run: Execution[Any]) -> None:
        self.run = run
        self._records_at_opening = run.records

    def stepped(self, step: Step) -> None:
        self._lines.finish([self.run.parts[step.part].node])
        moves = ((self.run.parts[name], move) for name, move in step.changes)
        calling = {call.part.name for call in step.calls if call.actor != SLEEP}
        lines = [
            self._stamp(part.name)
            + styled(state_word(part, move), fg=COLOURS[move.target.kind], bold=True)
            + styled(f"  {words}".rstrip(), dim=True)
            for part, move in moves
            if (move.target is not move.source or part.name in calling)
            and (words := remark(step, part, move)) is not None
        ]
        lines += [
            self._stamp(call.part.name) + f"next try in {format_duration(call.args[0])}"
            for call in step.calls
            if is_wait(call)
        ]
        self.print(*lines)
        if self.on_step is not None:
            self.on_step()

    def noted(self, note: Note) -> None:
        if note.kind in _NOTED:
            self.print(self._stamp(note.part) + styled(_NOTED[note.kind], fg="yellow"))

    def output(self, node: str | None, text: str) -> None:
        self._lines.add(node, text)

    def notice(self, node: str | None, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)
        self.print(self._stamp(node) + styled(text, fg="yellow"))

    def remind(self, text: str) -> None:
        """A notice from before the run is open."""
        self.notices.append(text)
        tell(styled(text, fg="yellow"))

    def print(self, *lines: str) -> None:
        """Print `styled` lines above the live status, with its next frame."""
        if self._live is not None:
            self._unprinted.add("".join(f"{line}\n" for line in lines).encode())
        elif lines:
            tell("\n".join(lines))

    def ask(self, question: str) -> None:
        """Keep a `styled` question below the live status. An empty one takes it away."""
        self._question = question
        if self._live is not None:
            self._live.refresh()  # at once, since it echoes what is typed

    async def _keep_drawing(self, live: Live, output: BackgroundOutput) -> None:
        while True:
            # A paused terminal gets no frames, which would all be stale when it went on.
            if not output.is_behind:
                self._draw(live)
            await asyncio.sleep(_FRAME_SECONDS)

    def _draw(self, live: Live) -> None:
        live.refresh()
        if lines := self._unprinted.take().decode().removesuffix("\n"):
            live.console.print(Text.from_ansi(lines), soft_wrap=True)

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
        parts = (run.root.state.name, how_far(run, self._is_backlog), self._elapsed(), spent)
        self._spinner.update(text=Text(inert(" · ".join(filter(None, parts)))))
        view = LiveTable(run) if isinstance(run.root.context, GraphContext) else None
        question = Text.from_ansi(self._question) if self._question else None
        return Group(*(each for each in (view, self._spinner, question) if each is not None))
