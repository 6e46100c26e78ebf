"""Counts what one call spends exactly once, however the call ends.

An outcome carries its own usage. Until there is one, the sum so far stands in the log uncounted.
It is counted if the try raises or, after a crash, when the call is made again.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from attrs import asdict
from pydantic_ai.usage import RequestUsage, RunUsage

from loopchart.engine import Spend, Usage
from loopchart.engine.active_call import CURRENT_CALL


class _WatchedUsage(RunUsage):
    """Usage that reports its changes, including those of delegates given `usage=ctx.usage`."""

    __slots__ = ("on_response",)  # the library adds up and serialises whatever is in `__dict__`
    on_response: Callable[[RunUsage | RequestUsage], None]

    def incr(self, incr_usage: RunUsage | RequestUsage) -> None:
        super().incr(incr_usage)
        self.on_response(incr_usage)

    # The library tries sums out on copies, and those are no spend.
    def __copy__(self) -> RunUsage:
        return RunUsage(**deepcopy(vars(self)))

    def __deepcopy__(self, _memo: object) -> RunUsage:
        return self.__copy__()


class Meter:
    """One try of the current call. With no driver, as when stepping by hand, it only adds up.

    Attributes:
        run_usage: To pass to the agent.
        earlier: What interrupted tries of this call spent.
        messages: What they exchanged, as JSON.
    """

    def __init__(self) -> None:
        self.run_usage = _WatchedUsage()
        self.run_usage.on_response = self._add
        self.earlier = Spend()
        self.messages: list[Any] = []
        self._priced = True
        self._call = call = CURRENT_CALL.get(None)
        if call is None:
            return
        self._key = f"pydantic-ai:{call.part or ''}"
        memo = call.recall(self._key)
        if memo is not None and memo["call"] == call.call.number:
            self.earlier = Spend(*memo["counted"])
            self.messages = call.recall(f"{self._key}:{call.call.number}") or []
            if memo["uncounted"] is not None:
                self._count(Usage(**memo["uncounted"]))

    @property
    def usage(self) -> Usage:
        """This try's. The cost is unknown if that of any response is."""
        cost = self.run_usage.cost if self._priced else None
        return Usage(self.run_usage.total_tokens, None if cost is None else float(cost))

    def give_up(self, messages: list[Any]) -> None:
        """The try gives no outcome. Count its spend, and keep its messages for the next."""
        if self._call is None:
            return
        if self.run_usage.has_values():
            self._count(self.usage)
        if messages:
            self._call.remember(f"{self._key}:{self._call.call.number}", messages)

    def _add(self, response: RunUsage | RequestUsage) -> None:
        if response.cost is None and (response.total_tokens or response.unmeasured_requests):
            self._priced = False
        self._store(uncounted=self.usage)

    def _count(self, usage: Usage) -> None:
        self.earlier = self.earlier.plus(usage)
        self._store(counted=usage)

    def _store(self, *, uncounted: Usage | None = None, counted: Usage | None = None) -> None:
        if self._call is not None:
            memo = {
                "call": self._call.call.number,
                "counted": list(self.earlier),
                "uncounted": uncounted and asdict(uncounted),
            }
            self._call.remember(self._key, memo, counted)
