"""Runs a person's own command when a run ends, needs them, or starts a long wait."""

import json
import os
import shlex
import threading
import time
from collections.abc import Callable
from typing import Any

from loopchart.actors.process.supervised import run_unattended
from loopchart.actors.secrets import Secrets
from loopchart.audit.status import RunStatus
from loopchart.engine import SLEEP, Call, Rest, StateKind, Step
from loopchart.engine.amounts import format_duration
from loopchart.engine.errors import ConfigError
from loopchart.engine.execution import Execution
from loopchart.engine.listener import Listener
from loopchart.machines.turns.rules import INTERRUPTED
from loopchart.runs.choices import first_choices, next_commands
from loopchart.runs.listing import waits_for_person
from loopchart.runs.permission import origin_meta
from loopchart.runs.stored_run import StoredRun

NOTIFY = "notify"
"""The command's key in a header's `meta`."""
LONG_WAIT_MS = 60_000
_QUIET_MS = 3_600_000  # one outage is many waits
_COMMAND_SECONDS = 60
_LONGEST_TEXT = 2_000


def default_notify_command(stored: StoredRun) -> str | None:
    """The run's own, or else the one for all runs, which is not for those that an agent starts."""
    if isinstance(own := stored.header.meta.get(NOTIFY), str) and stored.trusted:
        return own
    shared = os.environ.get("LOOPCHART_NOTIFY", "").strip()
    return Secrets().hide(shared) if shared and not origin_meta() else None


class Notifier(Listener):
    """The command gets one JSON object on standard input. The run never waits for it.

    Attributes:
        command: With placeholders for its secrets. None notifies nobody.
        on_failure: Hears, on any thread, that the command has failed.
    """

    def __init__(self, stored: StoredRun, run: Execution[Any]) -> None:
        self.command = default_notify_command(stored)
        self.on_failure: Callable[[str], object] = lambda _why: None
        self._stored = stored
        self._run = run
        self._rest_told_at = 0
        self._quiet_until_ms = 0
        self._running: list[threading.Thread] = []
        self._untold_end: Rest | None = None

    def stepped(self, step: Step) -> None:
        if self.command is None:
            return
        self._tell_end()
        if step.sender is not None and not step.moves and step.source == step.target:
            return  # the person knows what they have just said, and nothing else has happened
        run = self._run
        for name, move in step.changes:
            part = run.parts[name]
            waits = move.target.kind is part.state.kind is StateKind.PAUSE
            if waits and name is not None and not part.nested and move.source is not move.target:
                attempt = getattr(part.context, "attempt", None)
                status = getattr(attempt, "waits_for", "waiting")
                self._notify("waiting", status, getattr(attempt, "reason", None), node=name)
        for call in step.calls:
            if (
                is_wait(call)
                and call.args[0] >= LONG_WAIT_MS
                and step.time_ms >= self._quiet_until_ms
            ):
                self._quiet_until_ms = step.time_ms + _QUIET_MS
                status = f"waits {format_duration(call.args[0])} before its next try"
                until_ms = step.time_ms + round(call.args[0])
                self._notify("long_wait", status, None, node=call.node, until_ms=until_ms)
        if (rest := run.rest()) is not None and self._rest_told_at != run.records:
            self._rest_told_at = run.records
            if rest.cause == INTERRUPTED:
                self.interrupted(rest.reason or "")
            elif not waits_for_person(rest):
                self._untold_end = rest
                if not step.withdrawn:  # a turn that is cut off has yet to say what it spent
                    self._tell_end()
            elif not run.paused:  # or else each node has said so itself
                self._notify("waiting", rest.word, rest.reason)

    def closed(self) -> None:
        self._tell_end()

    def _tell_end(self) -> None:
        if (rest := self._untold_end) is not None:
            self._untold_end = None
            self._notify("ended", rest.word, rest.reason)

    def interrupted(self, why: str) -> None:
        if self.command is not None:
            self._notify("interrupted", "interrupted", why)

    def linger(self, seconds: float) -> None:
        """Give the commands a moment, so as to hear of a failure. They go on regardless."""
        self._tell_end()
        deadline = time.monotonic() + seconds
        for thread in self._running:
            thread.join(max(0, deadline - time.monotonic()))

    def _notify(self, event: str, status: str, reason: str | None, **more: Any) -> None:
        stored, node = self._stored, more.get("node")
        title = " ".join(RunStatus(stored.header, stored.log).title[:_LONGEST_TEXT].split())
        offered = first_choices(self._run, stored, is_live=event != "interrupted")
        next_command = next_commands(offered, stored.name) or f"loopchart show {stored.name}"
        subject = title[:80] + (f", node {shlex.quote(node)}" if node else "")
        message = {
            "event": event,
            "run": stored.header.run,
            "machine": stored.header.machine,
            "title": title,
            "status": status,
            "reason": reason and reason[:_LONGEST_TEXT],
            "node": None,
            "spent": self._run.root.context.spent._asdict(),
            "log": str(stored.log),
            "next": next_command,
            # No word of an agent's, which a chat would take for markup.
            "text": f"{subject or stored.header.machine}: {status}\n{next_command}",
        }
        self._start(json.dumps(message | more).encode() + b"\n")

    def _start(self, message: bytes) -> None:
        assert self.command is not None
        try:
            command = Secrets().refill(self.command)
            ending = run_unattended(command, message, _COMMAND_SECONDS, self._stored.header.run)
        except (OSError, ConfigError) as error:
            self.on_failure(f"the notify command could not be started: {error}")
            return

        def wait() -> None:
            if (answer := ending()) != "0":
                self.on_failure(f"the notify command failed, with exit code {answer.lstrip('!')}")

        thread = threading.Thread(target=wait, name="loopchart-notify", daemon=True)
        self._running = [*filter(threading.Thread.is_alive, self._running), thread]
        thread.start()


def is_wait(call: Call) -> bool:
    """A sleep beside a nested loop is no wait: it is there to time the loop out."""
    loop = call.part.child
    is_watchdog = loop is not None and not loop.state.resting
    return call.actor == SLEEP and not is_watchdog
