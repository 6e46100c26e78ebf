"""Asks the person at the terminal for verdicts, while the rest of the graph runs on."""

import asyncio
import codecs
import os
import re
import sys
import termios
import tty
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from loopchart.actors.secrets import Secrets
from loopchart.cli.node_table import graph_of
from loopchart.cli.progress import ProgressDisplay
from loopchart.cli.terminal import at_a_terminal, inert, one_line, styled
from loopchart.cli.waiting import diff_at, under_review
from loopchart.engine.errors import EventRefused
from loopchart.machines.graph import Graph, NodeStatus
from loopchart.machines.graph.state import NodeContext
from loopchart.runs.choices import Choice, ChoiceKind, choices, hears_feedback
from loopchart.runs.prices import price_list
from loopchart.runs.recipe_run import RecipeRun
from loopchart.runs.sending import Submission, new_sender

_LINES_SHOWN = 200
_ANSWERS = {
    ChoiceKind.APPROVE: r"(?:a|approve|y|yes)()",
    ChoiceKind.REJECT: r"(?:r|reject|n|no)(?:\s+(.+))?",
    ChoiceKind.SEND_BACK: r"(?:s|send(?:\s+back)?+)\s+(.+)",
    None: r"(?:l|later)()",
}
_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)?|.", re.DOTALL)
_END_OF_INPUT, _ERASE_LINE, _ERASE_WORD, _ERASE = "\x04", "\x15", "\x17", "\x7f\b"


def someone_can_answer() -> bool:
    """A job in the background would be stopped for touching its terminal."""
    if not at_a_terminal():
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True  # not our controlling terminal, so there is no job control


def awaits_answer(run: RecipeRun) -> bool:
    """Whether a node waits at a gate, and a person is here to ask."""
    is_graph = isinstance(run.stepper.machine, Graph)
    return is_graph and bool(graph_of(run.execution).blocked) and someone_can_answer()


class Gates:
    """The questions at a graph's gates, asked one at a time."""

    def __init__(self, run: RecipeRun, progress: ProgressDisplay) -> None:
        self._run = run
        self._stepper = run.stepper
        self._progress = progress
        self._keyboard = _Keyboard(self._show, self._answer)
        self._asking: tuple[NodeContext, str | None] | None = None
        self._put_off: set[str | None] = set()
        self._answered = asyncio.Event()

    async def attend(self, to_rest: Callable[[], Awaitable[object]]) -> None:
        """Drive the run until it ends, or waits only at gates that nobody will answer now."""
        self._progress.on_step = self._look_again
        try:
            self._look()
            await to_rest()
            self._look()
            while self._asking is not None or self._stepper.rest is None:
                if self._stepper.rest is None:
                    await to_rest()
                else:
                    self._answered.clear()
                    await self._answered.wait()
        finally:
            self._progress.on_step = None
            self._stop_asking()

    def _look_again(self) -> None:
        """After an answer, or a step, which may be a command from another terminal."""
        self._look()
        self._answered.set()

    def _look(self) -> None:
        if self._asking is not None:
            node, task_id = self._asking
            if node.status is NodeStatus.BLOCKED and node.attempt.task_id == task_id:
                return
            self._stop_asking()
        graph = graph_of(self._run.execution)
        if not graph.blocked or not someone_can_answer():
            return
        for node in graph.blocked.values():
            if node.attempt.task_id not in self._put_off:
                self._asking = node, node.attempt.task_id
                heading, _, answer = under_review(node, _LINES_SHOWN).partition("\n")
                self._progress.print("", styled(heading, fg="yellow", bold=True), inert(answer))
                self._progress.print(*self._stakes(node))
                self._keyboard.listen()
                return

    def _stakes(self, node: NodeContext) -> list[str]:
        run = self._run
        offered = choices(run.execution, run.stored, is_live=True)
        offered = [each for each in offered if each.node == node.config.id]
        shown = diff_at(run.stored, node, _LINES_SHOWN), price_list(run.execution, offered)
        return [inert(each) for each in shown if each]

    def _choices(self) -> str:
        assert self._asking is not None
        send_back = "[s]end back FEEDBACK, " * hears_feedback(self._asking[0], self._run.recipe)
        return f"[a]pprove, [r]eject REASON, {send_back}or [l]ater"

    def _show(self, typed: str) -> None:
        assert self._asking is not None
        name = one_line(self._asking[0].config.id)
        self._progress.ask(
            styled(f"{name}: {self._choices()}", fg="yellow") + f"\n> {inert(typed)}▏"
        )

    def _answer(self, line: str | None) -> None:
        assert self._asking is not None
        node, task_id = self._asking
        typed = "later" if line is None else Secrets().hide(line.strip())
        matches = {kind: re.fullmatch(form, typed, re.I) for kind, form in _ANSWERS.items()}
        kind, match = next((each for each in matches.items() if each[1]), (None, None))
        if match is None:
            self._progress.print(f"Type one of these, then Enter: {self._choices()}")
            return
        try:
            if kind is None:
                self._put_off.add(task_id)
                self._stop_asking()
            else:
                verdict = Choice(kind, node.config.id, task_id).event(match[1] or "")
                self._run.send(Submission(verdict, new_sender()))
        except EventRefused as refusal:
            self._progress.print(styled(refusal, fg="red"))
        except Exception:
            # Such as a failed write. The run keeps it, and raises it to whoever drives next.
            self._put_off.add(task_id)
            self._stop_asking()
        self._look_again()

    def _stop_asking(self) -> None:
        self._asking = None
        self._keyboard.stop()
        self._progress.ask("")


class _Keyboard:
    """A reader of lines, without the terminal's echo, which the live table would draw over.

    Args:
        on_line: Gets None at the end of input.
    """

    def __init__(
        self, on_edit: Callable[[str], None], on_line: Callable[[str | None], None]
    ) -> None:
        self._on_edit = on_edit
        self._on_line = on_line
        self._saved_mode: list[Any] | None = None
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._typed = ""

    def listen(self) -> None:
        self._saved_mode, self._typed = termios.tcgetattr(sys.stdin), ""
        # Flushing drops what was typed before the question, which is no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        tty.setcbreak(sys.stdin, termios.TCSANOW)  # any other moment waits for a paused terminal
        asyncio.get_running_loop().add_reader(sys.stdin, self._read)
        self._on_edit("")

    def stop(self) -> None:
        mode, self._saved_mode = self._saved_mode, None
        if mode is not None:
            asyncio.get_running_loop().remove_reader(sys.stdin)
            if someone_can_answer():
                with suppress(termios.error):
                    termios.tcsetattr(sys.stdin, termios.TCSANOW, mode)

    def _read(self) -> None:
        data = b""
        with suppress(OSError):
            data = os.read(sys.stdin.fileno(), 4096) if someone_can_answer() else b""
        for key in _KEY.findall(self._decode(data) if data else _END_OF_INPUT):
            if key in ("\r", "\n", _END_OF_INPUT):
                line, self._typed = self._typed, ""
                self._on_edit("")
                self._on_line(None if key == _END_OF_INPUT else line)
                return
            if key in _ERASE:
                self._typed = self._typed[:-1]
            elif key == _ERASE_WORD:
                self._typed = self._typed.rstrip().rpartition(" ")[0]
            elif key == _ERASE_LINE:
                self._typed = ""
            elif key.isprintable():
                self._typed += key
        self._on_edit(self._typed)
