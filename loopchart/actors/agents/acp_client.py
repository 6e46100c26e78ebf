"""Our side of one turn in the Agent Client Protocol, through its makers' SDK."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import acp
from acp.schema import (
    AllowedOutcome,
    DeniedOutcome,
    PermissionOption,
    TextContentBlock,
    ToolCallUpdate,
)
from pydantic import ValidationError

from loopchart.actors.agent import AgentFault, AgentFaultKind, Turn
from loopchart.actors.agents.acp_permissions import AcpPermissions
from loopchart.actors.agents.acp_transcript import AcpTranscript, fault_of_error
from loopchart.actors.process.command import CommandResult, OnRecord, RunningCommand
from loopchart.engine.suspension import SUSPENSIONS

_PARTING_SECONDS = 1.5
"""How long the program gets to answer a cancellation, and to exit when its input is closed."""


class _Pipes:
    """The SDK's transport, over a command whose process and output are watched as any other's."""

    def __init__(self) -> None:
        self.received: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self.command: asyncio.Future[RunningCommand] = asyncio.get_running_loop().create_future()

    async def send(self, message: dict[str, Any]) -> None:
        (await asyncio.shield(self.command)).write(json.dumps(message) + "\n")

    async def receive(self) -> dict[str, Any] | None:
        return await self.received.get()

    async def close(self) -> None:
        if self.command.done():
            self.command.result().close_input()
            self.command.result().stop_after(_PARTING_SECONDS)


class AcpClient:
    """Opens or loads the session, sends the prompt, and answers requests for permission."""

    def __init__(
        self,
        turn: Turn,
        transcript: AcpTranscript,
        permissions: AcpPermissions,
        on_record: OnRecord,
    ) -> None:
        self._turn, self._transcript, self._permissions = turn, transcript, permissions
        self._on_record = on_record
        self._pipes = _Pipes()
        self._agent = acp.connect_to_agent(cast(acp.Client, self), self._pipes)
        self._is_cancelled = False
        transcript.budgets_tokens = turn.max_tokens is not None

    def attach(self, command: RunningCommand) -> None:
        self._pipes.command.set_result(command)

    def take(self, message: dict[str, Any]) -> None:
        """Updates go to the transcript alone, which bears kinds that the SDK does not know."""
        self._on_record(message)
        if "jsonrpc" in message and "id" in message:
            self._pipes.received.put_nowait(message)

    async def converse(self, running: "asyncio.Task[CommandResult]") -> CommandResult:
        """Take the turn with the program that `running` runs, which is gone when this ends."""
        talking = asyncio.create_task(self._talk())
        try:
            if not await self._ends_in_time(talking, running):
                message = f"the agent timed out after {self._turn.timeout:g} s"
                self._transcript.failure = AgentFault(AgentFaultKind.TIMEOUT, message)
                await self._cancel(talking)
            if running.done():  # its last words may still be on their way
                self._pipes.received.put_nowait(None)
                await asyncio.wait([talking], timeout=_PARTING_SECONDS)
            if talking.done():
                talking.result()
            started: list[asyncio.Future[Any]] = [running, self._pipes.command]
            await asyncio.wait(started, return_when="FIRST_COMPLETED")
            await self._agent.close()
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            await self._cancel(talking)
            raise
        finally:
            for task in talking, running:
                task.cancel()
            await asyncio.gather(talking, running, self._agent.close(), return_exceptions=True)

    async def request_permission(
        self, options: list[PermissionOption], tool_call: ToolCallUpdate, **_: Any
    ) -> acp.RequestPermissionResponse:
        """Never for good, since the program might store that."""
        asked = tool_call.model_dump(by_alias=True, exclude_none=True)
        announced = self._transcript.tool_calls.get(tool_call.tool_call_id, {})
        if denial := self._permissions.denial(announced | asked):
            self._transcript.denials.append(denial)
        for option in [] if self._is_cancelled else options:
            if option.kind == ("reject_once" if denial else "allow_once"):
                chosen = AllowedOutcome(outcome="selected", option_id=option.option_id)
                return acp.RequestPermissionResponse(outcome=chosen)
        return acp.RequestPermissionResponse(outcome=DeniedOutcome(outcome="cancelled"))

    async def _ends_in_time(self, *tasks: "asyncio.Task[Any]") -> bool:
        timeout, began = self._turn.timeout, SUSPENSIONS.awake_ms()
        while not any(task.done() for task in tasks):
            left = timeout and timeout - (SUSPENSIONS.awake_ms() - began) / 1000
            if left is not None and left <= 0:
                return False
            await asyncio.wait(tasks, timeout=left, return_when="FIRST_COMPLETED")
        return True

    async def _cancel(self, talking: "asyncio.Task[None]") -> None:
        self._is_cancelled = True
        if self._transcript.session_id and not talking.done():
            with suppress(ConnectionError):
                await self._agent.cancel(self._transcript.session_id)
                await asyncio.wait([talking], timeout=_PARTING_SECONDS)

    async def _talk(self) -> None:
        transcript, fault = self._transcript, None
        try:
            fault = await self._open_session()
            if fault is None and transcript.session_id and not self._is_cancelled:
                transcript.has_prompted = True
                self._on_record({})  # so that the session is stored before anything is spent
                block = TextContentBlock(type="text", text=self._turn.prompt)
                await self._agent.prompt(transcript.session_id, [block])
        except acp.RequestError as error:
            transcript.has_answered = True
            fault = fault_of_error(error.code, str(error), error.data)
        except ValidationError as error:
            fault = AgentFault(AgentFaultKind.EXIT, f"the agent broke the protocol: {error}")
        except ConnectionError:
            pass  # how its process ended says why
        transcript.failure = transcript.failure or fault

    async def _open_session(self) -> AgentFault | None:
        greeting = await self._agent.initialize(acp.PROTOCOL_VERSION)
        if greeting.protocol_version != acp.PROTOCOL_VERSION:
            message = f"the agent speaks version {greeting.protocol_version} of the protocol, not 1"
            return AgentFault(AgentFaultKind.MISSING_PROGRAM, message)
        folder, earlier = str(Path(self._turn.folder).absolute()), self._turn.session
        can_load = greeting.agent_capabilities and greeting.agent_capabilities.load_session
        opened: Any
        if earlier is None or not can_load:
            opened = await self._agent.new_session(folder)
            self._transcript.session_id = opened.session_id
        else:
            try:
                opened = await self._agent.load_session(folder, earlier["id"])
            except acp.RequestError as error:
                fault = fault_of_error(error.code, str(error), error.data)
                lost = AgentFault(AgentFaultKind.UNKNOWN_SESSION, fault.message)
                return lost if fault.kind is AgentFaultKind.EXIT else fault
            self._transcript.session_id = earlier["id"]
        return await self._choose_model(opened.config_options or ())

    async def _choose_model(self, options: Any) -> AgentFault | None:
        if not (model := self._turn.model):
            return None
        option = next((each for each in options if each.category == "model"), None)
        why = "it offers no choice of model, so name the model in its own arguments"
        if option is not None and self._transcript.session_id:
            try:
                await self._agent.set_config_option(option.id, self._transcript.session_id, model)
                return None
            except acp.RequestError as error:
                why = str(error)
        message = f"the agent cannot use the model {model}: {why}"
        return AgentFault(AgentFaultKind.MISSING_PROGRAM, message)
