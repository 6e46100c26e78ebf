"""Tokens and what they cost."""

import math
from collections.abc import Callable
from typing import Any, Self

import attrs

from loopchart.engine.errors import ConfigError


@attrs.frozen
class TokenUsage:
    """What a turn spent. No token is in two counts. `cost_usd` is None when it is unknown."""

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None

    @property
    def tokens(self) -> int:
        return sum(self._counts())

    def since(self, earlier: "TokenUsage") -> Self:
        """What a running total has gained. A total that fell has started again from zero."""
        fell = any(now < then for now, then in zip(self._counts(), earlier._counts(), strict=True))
        return self if fell else self.less(earlier)

    def less(self, other: "TokenUsage") -> Self:
        """No figure goes below zero."""
        return self._combined(other, lambda ours, theirs: max(0, ours - theirs))

    def plus(self, other: "TokenUsage") -> Self:
        return self._combined(other, lambda ours, theirs: ours + theirs)

    def _combined(self, other: "TokenUsage", combine: Callable[[Any, Any], Any]) -> Self:
        fresh, cache_read, cache_write, output = map(combine, self._counts(), other._counts())
        cost = self.cost_usd
        if cost is not None:
            cost = round(float(combine(cost, other.cost_usd or 0)), 10)
        return type(self)(fresh, cache_read, cache_write, output, cost)

    def _counts(self) -> tuple[int, ...]:
        return attrs.astuple(self)[:-1]


def dollars_text(dollars: float) -> str:
    """A limit for a program. It is rounded down, so that shares never add up to more."""
    return f"{math.floor(round(dollars * 1e6, 3)) / 1e6:f}"


def _check_price(_: object, field: "attrs.Attribute[float]", price: float) -> None:
    if not isinstance(price, int | float) or not 0 <= price < math.inf:
        raise ConfigError(f"the {field.name} price must be a number, zero or more, not {price!r}")


@attrs.frozen
class Prices:
    """Dollars per million tokens. Cached tokens cost the input price unless they have their own."""

    input: float = attrs.field(validator=_check_price)
    output: float = attrs.field(validator=_check_price)
    cache_read: float = attrs.field(validator=_check_price)
    cache_write: float = attrs.field(validator=_check_price)

    @cache_read.default
    @cache_write.default
    def _input_price(self) -> float:
        return self.input

    def cost_of(self, usage: TokenUsage) -> float:
        return (
            usage.input_tokens * self.input
            + usage.cache_read_tokens * self.cache_read
            + usage.cache_write_tokens * self.cache_write
            + usage.output_tokens * self.output
        ) / 1e6
