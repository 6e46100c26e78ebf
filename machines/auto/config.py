"""The auto-loop's configuration."""

from typing import ClassVar

from attrs import Attribute, field, frozen

from loopchart.engine import checks
from loopchart.engine.errors import ConfigError
from loopchart.machines.judge.values import JudgeConfig
from loopchart.machines.turns.budget import BUDGETS
from loopchart.machines.turns.config import TurnConfig

ERROR_PREFIX = "[Hivemind]"
"""Starts the message of every infrastructure failure, for hosts that tell them apart by it."""


@frozen
class AutoLoopConfig(TurnConfig):
    """The fields of `AutoLoop`, which its rules read.

    Args:
        judge: Set by the command line, whose `judge` actor takes the place of `verifier`.
    """

    initial_prompt: str = field(validator=checks.text)
    max_iterations: int = field(default=10)
    judge: JudgeConfig | None = field(default=None, kw_only=True)

    limits: ClassVar[tuple[str, ...]] = ("max_iterations", *BUDGETS)

    @max_iterations.validator
    def _check_cap(self, attribute: "Attribute[int]", value: object) -> None:
        try:
            checks.positive_int(self, attribute, value)
        except ConfigError as error:
            raise ConfigError(f"{ERROR_PREFIX} {error}") from None
