"""Actors that do as they are told."""

from typing import Any

from loopchart.engine.active_call import current_call
from loopchart.engine.errors import RunInterrupted
from loopchart.engine.prover import Slow


class ScriptExhausted(RunInterrupted, AssertionError):
    """A script was called once too often. No chart can mistake this for an actor's fault."""


class Script:
    """An actor that gives these outcomes in turn. An exception among them is raised.

    Attributes:
        calls: The arguments of each call so far.
    """

    def __init__(self, *outcomes: Any) -> None:
        self.outcomes = outcomes
        self.calls: list[tuple[Any, ...]] = []

    async def __call__(self, *args: Any) -> Any:
        self.calls.append(args)
        if len(self.calls) > len(self.outcomes):
            actor = current_call().call.actor
            raise ScriptExhausted(f"the script for {actor} has no outcome {len(self.calls)}")
        outcome = self.outcomes[len(self.calls) - 1]
        if isinstance(outcome, Slow):
            await current_call().clock.sleep(outcome.ms)
            outcome = outcome.outcome
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def __repr__(self) -> str:
        return f"Script({', '.join(map(repr, self.outcomes))})"
