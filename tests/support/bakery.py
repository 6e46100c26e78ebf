"""A small machine with compound states, enter actions and eventless transitions."""

from dataclasses import dataclass
from typing import ClassVar

from statemachine import State, StateMachine

from loopchart import Stepper
from loopchart.engine import Call, Context, Failure, Machine, Migration, Success, calls


@dataclass
class Baked:
    burnt: bool = False


@dataclass
class Batch(Context["Bakery"]):
    loaves: int = 0


def has_enough(ctx: Batch, event: object) -> bool:
    return ctx.loaves == 2


def is_burnt(ctx: Batch, baked: Baked) -> bool:
    return baked.burnt


def keep_loaf(ctx: Batch, baked: Baked) -> None:
    ctx.loaves += 1


def sweep(ctx: Batch, event: object) -> None:
    pass


@calls("oven")
def bake(ctx: Batch, event: object) -> Call:
    return Call(ctx.loaves)


def is_fine(ctx: Batch, baked: Baked) -> bool:
    return not baked.burnt


@dataclass(frozen=True)
class Bakery(Machine):
    class chart(StateMachine):
        class shift(State.Compound, initial=True, exit=sweep):
            counting = State(initial=True)
            baking = State(enter=bake)
            counted = State(final=True)

            counting.to(counted, cond=has_enough)
            counting.to(baking)

        sold, ruined = Success(), Failure()

        baked = shift.baking.to(shift.counting, cond=is_fine, on=keep_loaf)
        baked |= shift.to(ruined, cond=is_burnt)
        done_state_shift = shift.to(sold)


def run_bakery(log, *burnt):
    with Stepper(Bakery(), log=log) as stepper:
        stepper.start()
        for each in burnt:
            stepper.answer(stepper.pending[0], Baked(each))


@dataclass(frozen=True)
class Kitchen(Machine):
    """The bakery's next version, whose chart is flat and has other names."""

    name = "Bakery"
    version = 2
    migrations: ClassVar = {1: Migration(states={"baking": "in_oven"})}
    context = Batch

    class chart(StateMachine):
        counting = State(initial=True)
        in_oven = State(enter=bake)
        sold = Success()

        counting.to(sold, cond=has_enough)
        counting.to(in_oven)
        baked = in_oven.to(counting, on=keep_loaf)


def resume_in_kitchen(log, loaves):
    with Stepper.open(log, machine=Kitchen) as stepper:
        for _ in range(loaves):
            stepper.answer(stepper.pending[0], Baked())
