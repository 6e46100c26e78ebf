"""How the validator loop meets the engine."""

from typing import Self

from attrs import evolve, frozen

from loopchart.engine import Actor, Brief, Legend, Machine, Migration, Rest
from loopchart.engine.errors import describe_error
from loopchart.engine.prover import Bound, Declaration
from loopchart.machines.turns.policy import with_policy
from loopchart.machines.turns.rules import cause_of, why_stopped
from loopchart.machines.turns.values import Question, Tell, TurnFailed, Waited
from loopchart.machines.validator.chart import ValidatorChart
from loopchart.machines.validator.config import ValidatorConfig
from loopchart.machines.validator.context import ValidatorContext
from loopchart.machines.validator.proof import bound, declaration
from loopchart.machines.validator.values import (
    Attest,
    Fault,
    Reject,
    Respawned,
    Timestamp,
    ValidatorOutcome,
    ValidatorResult,
)


def _raised(error: BaseException) -> Fault:
    return Fault("timeout", describe_error(error))


def _timed_out() -> Fault:
    return Fault("timeout", "no outcome before the deadline")


def _respawned(returned: object) -> Respawned:
    if returned is not None:
        raise TypeError(f"respawn_worker must return None, Respawned or Fault: {returned!r:.80}")
    return Respawned()


@frozen
class ValidatorLoop(ValidatorConfig, Machine[ValidatorResult, ValidatorContext]):
    """Has a worker's task validated, and the worker respawned until it passes, up to a cap.

    The actors are `spawn_validator(request)` and `respawn_worker(task_id, rejection, attempt)`.
    """

    name = "validator"
    version = 2
    migrations = {1: Migration(config=lambda config: with_policy(config) | {"first_turn": None})}
    token_cancels = False
    chart = ValidatorChart
    context = ValidatorContext
    events = {
        "attest": Attest,
        "reject": Reject,
        "fault": Fault,
        "respawned": Respawned,
        "timestamp": Timestamp,
        "turn_failed": TurnFailed,
        "question": Question,
        "tell": Tell,
        "waited": Waited,
    }
    actors = {
        "spawn_validator": Actor(
            returns=(Attest, Reject, Fault, TurnFailed, Question),
            raised=_raised,
            timed_out=_timed_out,
        ),
        "respawn_worker": Actor(
            returns=(Respawned, Fault, TurnFailed, Question),
            wrap=_respawned,
            raised=_raised,
            timed_out=_timed_out,
        ),
    }

    @classmethod
    def example(cls) -> Self:
        return cls("the task", suppress_audit=True)

    def declaration(self) -> Declaration:
        return declaration(self)

    def bound(self) -> Bound:
        return bound(self)

    def result(self, state: str, ctx: ValidatorContext) -> ValidatorResult:
        return ValidatorResult(
            ValidatorOutcome(state),
            self.worker_task_id,
            ctx.attempts.copy(),
            ctx.verdict,
            ctx.fault,
            why_stopped(state, ctx),
        )

    def rest(self, state: str, ctx: ValidatorContext) -> Rest:
        kind = self.compiled.table.states[state].kind
        return Rest(state, kind, why_stopped(state, ctx), cause_of(state, ctx))

    def briefed(self, brief: Brief) -> Self:
        return evolve(self, briefing=brief.around(self.briefing))

    def answer(self, result: ValidatorResult) -> str:
        return "" if result.verdict is None else result.verdict.summary

    def legend(self) -> Legend:
        return Legend(
            f"Fault table. Rejections and faults share a cap of {self.validator_retry_max} spawns; "
            "an actor that raises is a timeout",
            ("fault", "family", "retries", "backoff", "classification"),
            tuple(
                (kind, row.family, str(row.retry_count), str(row.backoff), row.classification)
                for kind, row in self.fault_table.items()
            ),
        )

    def observe(self, ctx: ValidatorContext, event: object, node: str | None, late: bool) -> None:
        if type(event) is Timestamp and not late:
            ctx.timestamp = event.text
