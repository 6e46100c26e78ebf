"""What agent programs share: JSON events, sessions with running totals, structured answers.

Most report a session's spend as a running total. The session state holds the total that has been
counted, and a turn's usage is the difference. A turn that dies before its total counts what it has
streamed, and the next one counts the rest, so nothing is counted twice.
"""

import asyncio
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import msgspec

from loopchart.actors.agent import (
    Agent,
    AgentFault,
    AgentFaultKind,
    Denial,
    Reply,
    Session,
    Turn,
    process_fault,
)
from loopchart.actors.judge.shell import NO_CHECK
from loopchart.actors.permissions import command_prefixes, needs_a_script
from loopchart.actors.process.command import (
    CommandResult,
    Ending,
    OnRecord,
    RunningCommand,
    Stream,
    run_command,
)
from loopchart.actors.process.output import cap
from loopchart.actors.secrets import Secrets
from loopchart.actors.structured import BadOutput, Schema, parse_json, validate
from loopchart.actors.usage import TokenUsage

Event = Mapping[str, Any]

DONE_SCHEMA: Schema = {
    "type": "object",
    "properties": {
        "done": {"type": "boolean"},
        "summary": {"type": "string"},
        "blocked": {"type": ["string", "null"]},
    },
    "required": ["done", "summary"],
    "additionalProperties": False,
}
FAULT_OF_STATUS = {
    401: AgentFaultKind.AUTH,
    403: AgentFaultKind.AUTH,
    408: AgentFaultKind.OUTAGE,
    413: AgentFaultKind.SESSION_FULL,
    429: AgentFaultKind.RATE_LIMIT,
    **dict.fromkeys(range(500, 600), AgentFaultKind.OUTAGE),
}
_CUT_OFF = (AgentFaultKind.TIMEOUT, AgentFaultKind.IDLE, AgentFaultKind.OUT_OF_MEMORY)
LINGER_SECONDS = 45.0
"""How long a program may stay after its result. One with a background job may yet go on."""
_SO_FAR_FILE = "so-far.json"

DONE_KEYS = """\
Set "done" to true only when the whole task is done, and say in "summary" what you did. If you \
cannot go on without a person, give the reason in "blocked"; otherwise leave it null."""
_DONE_GUIDANCE = f"End with the structured output. {DONE_KEYS}"
_OUTPUT_GUIDANCE = "End with your result as the structured output, in the schema provided."


def kind_by_words(kinds: Mapping[str, AgentFaultKind], message: str) -> AgentFaultKind:
    """For an error that the program itself has worded. The first pattern that is found wins."""
    found = (kind for words, kind in kinds.items() if re.search(words, message, re.IGNORECASE))
    return next(found, AgentFaultKind.EXIT)


class Transcript(ABC):
    """What one program's events have said so far about a turn."""

    def __init__(self) -> None:
        self.session_id: str | None = None
        self.text = ""
        self.structured: str | None = None
        """The structured answer, as JSON text."""
        self.totals: TokenUsage | None = None
        self.at_least = TokenUsage()
        """This turn's own spend, where the program reports it beside the totals."""
        self.streamed = TokenUsage()
        """The tokens of its model requests, where the program shows them as it goes."""
        self.denials: list[Denial] = []
        self.has_worked = False
        """Whether a model has answered in this turn."""
        self.completed = False
        self.is_over = False
        """It has given a result, and has done no work since."""
        self.totals_span_turns = True
        self.failure: AgentFault | None = None
        self.retrying: AgentFault | None = None
        """The error that the program is waiting out, until its next event."""

    @abstractmethod
    def read(self, event: Event) -> str | None:
        """Take in an event, and return what a person watching should see of it."""

    def fault(self, result: CommandResult) -> AgentFault | None:
        if self.failure:
            return self.failure
        stopped_by_us = result.ending in (Ending.TIMEOUT, Ending.IDLE, Ending.STOPPED)
        if self.completed and (result.ok or stopped_by_us):
            return None
        if self.retrying and self.retrying.kind is not AgentFaultKind.EXIT:
            return self.retrying
        return process_fault(result) or AgentFault(
            AgentFaultKind.EXIT,
            f"the agent ended without a result\n{cap(result.output, 2000)}".strip(),
        )


@attrs.frozen(kw_only=True)
class StreamingAgent(Agent):
    """An agent program that prints JSON events.

    Attributes:
        program: Its name or path.
        args: Further arguments. One that sets the permissions replaces ours.
        check: A command that it is told of, and must be able to run.
        read_only: It may look at the workspace and run its tests, but not edit it.
        judges: It is read-only, and loads no instructions or memory that a worker could write.
    """

    program: str
    args: tuple[str, ...] = ()
    check: str | None = None
    read_only: bool = False
    judges: bool = False

    @abstractmethod
    def _argv(self, turn: Turn, temp_folder: Path) -> list[str]:
        """The command line. A resumed session forgets its flags, so it has all of them."""

    @abstractmethod
    def _transcript(self) -> Transcript: ...

    def _guidance(self, turn: Turn) -> str:
        return _DONE_GUIDANCE if turn.ask_done else _OUTPUT_GUIDANCE

    def _user_gave(self, *flags: str) -> bool:
        return any(arg.partition("=")[0] in flags for arg in self.args)

    def _check_script(self, temp_folder: Path) -> str | None:
        """The command for a check that no permission can name, or that holds a secret."""
        check, secrets = self.check or "", Secrets()
        secrets.note_command(check)
        if not needs_a_script(check) and secrets.hide(check) == check:
            return None
        (script := temp_folder / "check.sh").write_text(f"{check}\n", "utf-8", "surrogateescape")
        return shlex.join(["sh", str(script)])

    def _prefixes(self, turn: Turn, temp_folder: Path) -> list[str]:
        prefixes = command_prefixes(self.check, Path(turn.folder), read_only=self.read_only)
        return [*prefixes, *filter(None, [self._check_script(temp_folder)])]

    def _prompt(self, prompt: str, temp_folder: Path) -> str:
        if prompt.lstrip().startswith("/"):  # it would be taken for one of the program's commands
            prompt = f"Your task:\n{prompt}"
        if self.check is None or self.check.strip() == NO_CHECK:
            return prompt
        command = self._check_script(temp_folder) or self.check
        return f"{prompt.rstrip()}\n\nYou can run the work's check with this command: {command}"

    async def _run(self, turn: Turn, temp_folder: Path) -> Reply:
        transcript = self._transcript()
        session, saved = turn.session, None

        def on_record(event: Event) -> None:
            nonlocal session, saved
            shown = None
            # An event of a shape that a later version brings must not lose the turn.
            with suppress(LookupError, TypeError, AttributeError):
                shown = transcript.read(event)
            if transcript.session_id and (not session or session["id"] != transcript.session_id):
                session = _session(transcript.session_id, counted=TokenUsage())
                turn.on_session(session)
            if (so_far := self._counted(transcript, session)) != saved:
                _save(saved := so_far, temp_folder)
            if shown:
                turn.on_output("stdout", f"{shown}\n")

        try:
            result = await self._converse(turn, transcript, temp_folder, on_record)
        except asyncio.CancelledError:
            turn.on_end(self._counted(transcript, session))
            raise
        fault = transcript.fault(result)
        turned_away = bool(fault and fault.kind not in _CUT_OFF and not transcript.has_worked)
        reply = attrs.evolve(
            self._counted(transcript, session, turned_away),
            text=cap(transcript.text),
            denials=tuple(dict.fromkeys(transcript.denials)),
            fault=fault,
        )
        if fault and fault.kind is AgentFaultKind.UNKNOWN_SESSION:
            return attrs.evolve(reply, session=None)
        return reply if fault else _with_answer(reply, turn, transcript.structured)

    async def _converse(
        self, turn: Turn, transcript: Transcript, temp_folder: Path, on_record: OnRecord
    ) -> CommandResult:
        """Send the prompt, and pass on each event until the program has ended."""
        running: list[RunningCommand] = []

        def on_event(event: dict[str, Any]) -> None:
            was_over = transcript.is_over
            on_record(event)
            if transcript.is_over != was_over:
                running[0].stop_after(LINGER_SECONDS if transcript.is_over else None)

        return await self._run_program(turn, temp_folder, on_event, running.append, turn.prompt)

    async def _run_program(
        self,
        turn: Turn,
        temp_folder: Path,
        on_record: OnRecord,
        on_running: Callable[[RunningCommand], None],
        stdin: str | None,
    ) -> CommandResult:
        def on_output(stream: Stream, text: str) -> None:
            if stream == "stderr":
                turn.on_output(stream, text)

        return await run_command(
            self._argv(turn, temp_folder),
            folder=turn.folder,
            stdin=stdin,
            env={**self._environment(temp_folder), **turn.env},
            timeout=turn.timeout,
            idle_timeout=turn.idle_timeout,
            on_output=on_output,
            on_record=on_record,
            on_tree=turn.on_tree,
            on_running=on_running,
        )

    def _environment(self, temp_folder: Path) -> dict[str, str]:
        return {}

    def recover(self, temp_folder: Path, session: Session | None) -> Reply:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((temp_folder / _SO_FAR_FILE).read_bytes(), type=Reply)
        cut_off = session and {**session, "cut_off": session.get("cut_off", 0) + 1}
        return super().recover(temp_folder, cut_off)

    def _counted(
        self, transcript: Transcript, session: Session | None, turned_away: bool = False
    ) -> Reply:
        """A reply that holds only the spend and the session."""
        totals, own, state = transcript.totals, transcript.at_least, session or {}
        # Since the last total: how many turns gave none, and what was counted for them.
        cut_off, advance = state.get("cut_off", 0), TokenUsage(**state.get("advance", {}))
        if totals is None:
            if session is None or transcript.session_id is None or turned_away:
                return Reply(session=session)
            usage = transcript.streamed
            usage = self._priced(usage) if usage.tokens else usage
            advance = usage.plus(advance) if usage.tokens else advance
            session = {**session, "cut_off": cut_off + 1, "advance": attrs.asdict(advance)}
            return Reply(usage=usage, session=session, partial_usage=True, unknown_usage=True)
        counted = state.get("counted", {}) if transcript.totals_span_turns else {}
        gained = totals.since(TokenUsage(**counted))
        if gained.tokens > own.tokens:
            usage, settled = gained.less(advance), cut_off
        else:  # a program that is killed outright may not have added to its total
            usage = max(gained, own, key=lambda usage: usage.tokens)
            settled = cut_off if totals.tokens and not advance.tokens else 0
        # A turn that failed before it loaded the session reports zeros, which are not its total.
        if session and totals.tokens:
            session = _session(session["id"], counted=totals)
        return Reply(usage=self._priced(usage), session=session, settled_turns=settled)


def _save(so_far: Reply, temp_folder: Path) -> None:
    """For `recover`. A turn goes on without it, and its spend is then unknown after a kill."""
    with suppress(OSError):
        (new := temp_folder / f"{_SO_FAR_FILE}.new").write_bytes(msgspec.json.encode(so_far))
        new.replace(temp_folder / _SO_FAR_FILE)


def _session(session_id: str, counted: TokenUsage) -> Session:
    return {"id": session_id, "counted": attrs.asdict(counted)}


def _with_answer(reply: Reply, turn: Turn, structured: str | None) -> Reply:
    schema = DONE_SCHEMA if turn.ask_done else turn.schema
    if schema is None:
        return reply
    try:
        if structured is None:
            raise BadOutput("there is none")
        answer = parse_json(structured)
        validate(answer, schema)
    except BadOutput as error:
        if turn.ask_done:
            return reply  # the work stands; the agent just has not declared anything
        message = f"the agent's structured output is refused: {error}"
        return attrs.evolve(reply, fault=AgentFault(AgentFaultKind.BAD_OUTPUT, message))
    if not turn.ask_done:
        return attrs.evolve(reply, output=answer)
    blocked = cap(answer.get("blocked") or "").strip() or None
    done = answer["done"] and not blocked
    return attrs.evolve(reply, text=cap(answer["summary"]), done=done, blocked=blocked)
