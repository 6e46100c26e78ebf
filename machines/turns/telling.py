"""The guards, actions and transitions by which every chart takes a person's instruction."""

from functools import reduce
from operator import or_
from typing import Any

from statemachine import State

from loopchart.machines.turns.context import TurnContext
from loopchart.machines.turns.values import Tell


def at_once(ctx: TurnContext[Any], payload: Tell) -> bool:
    return payload.now


def keep_instruction(ctx: TurnContext[Any], payload: Tell) -> None:
    ctx.undelivered += (payload.text,)


def deliver_instructions(ctx: TurnContext[Any], payload: object) -> None:
    ctx.begin_turn()


def keeping_instructions(*states: State) -> Any:
    """In these, an instruction waits for the next turn and moves nothing."""
    return reduce(or_, (each.to(None, on=keep_instruction) for each in states))
