"""Agents and checks as plain data, so that a log or a workflow file can hold them."""

import os
import shlex
from collections.abc import Sequence

from attrs import field, frozen

from loopchart.actors.agents import agent_for
from loopchart.actors.judge.check import DEFAULT_CHECK_SECONDS, Check
from loopchart.actors.seat import (
    DEFAULT_IDLE_SECONDS,
    DEFAULT_LIMIT_WAIT_SECONDS,
    DEFAULT_TURN_SECONDS,
    Seat,
)
from loopchart.actors.site import Site
from loopchart.actors.usage import Prices
from loopchart.actors.workspace.check_command import require_own_exit_code
from loopchart.engine.errors import ConfigError

REPORTED = "reported"


def _prices(text: str | None) -> Prices | None:
    if text is None or text == REPORTED:
        return None
    try:
        return Prices(*(float(price.strip().removeprefix("$")) for price in text.split(",")))
    except (TypeError, ValueError):
        raise ConfigError(
            f"the prices {text!r} must be dollars per million tokens, as IN,OUT or "
            f"IN,OUT,CACHE_READ,CACHE_WRITE, or else the word {REPORTED}"
        ) from None


@frozen
class AgentSettings:
    """`name` is `claude`, `codex` or a shell command. Times are in seconds."""

    name: str
    model: str | None = None
    args: tuple[str, ...] = ()
    prices: str | None = field(default=None, validator=lambda _self, _field, text: _prices(text))
    timeout: float = DEFAULT_TURN_SECONDS
    idle_timeout: float = DEFAULT_IDLE_SECONDS
    limit_wait: float = DEFAULT_LIMIT_WAIT_SECONDS

    def seat(self, site: Site, *, check: str | None = None, read_only: bool = False) -> Seat:
        agent = agent_for(
            self.name,
            model=self.model,
            args=self.args,
            check=check,
            prices=_prices(self.prices),
            read_only=read_only,
            promises_cost=self.prices == REPORTED,
        )
        return Seat(agent, site, self.timeout, self.idle_timeout, self.limit_wait)

    def require_cost(self) -> None:
        """Refuse a dollar budget that nothing could be counted against."""
        if not self.seat(Site()).agent.reports_cost:
            raise ConfigError(
                f"the agent {self.name!r} reports no cost, so a budget in dollars would do "
                f"nothing. Give its prices (IN,OUT per million tokens; or {REPORTED}, if its "
                "report file holds cost_usd), or limit tokens or time instead"
            )

    def __str__(self) -> str:
        model = f" (model {self.model})" if self.model else ""
        return f"{self.name} {shlex.join(self.args)}".rstrip() + model


@frozen
class CheckSettings:
    command: str = field(validator=lambda _self, _field, text: require_own_exit_code(text))
    timeout: float = DEFAULT_CHECK_SECONDS
    protect: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()

    def check(self, site: Site, ignore: Sequence[str | os.PathLike[str]] = ()) -> Check:
        return Check(
            self.command,
            site,
            timeout=self.timeout,
            protect=self.protect,
            allow=self.allow,
            ignore=ignore,
        )
