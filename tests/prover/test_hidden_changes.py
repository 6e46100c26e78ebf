"""No endless chart is proved because it changes its count by a way that is hard to see."""

import dataclasses
import heapq
import os

import pytest
from attrs import define, field, frozen
from support.loopers import Ran, Tally, assert_refused, goes_on_and_on, looping

from loopchart import prove
from loopchart.engine import Context


@define
class Box:
    count: int = 0


@define
class Meter:
    last: object = 0

    def __bool__(self):
        return self.last is None


@define
class Plan:
    steps: list = field(factory=list)

    def __len__(self):
        return len(self.steps)


@frozen
class Refunds:
    def clear(self, notes):
        notes.clear()


@define
class Roomy(Tally):
    box: Box = field(factory=Box)
    meter: Meter = field(factory=Meter)
    plan: Plan = field(factory=Plan)
    refunds: Refunds = Refunds()
    history: list = field(factory=list)
    other: object = None


def through_a_list(ctx, ran):
    if ctx.flagged:
        ctx.history[-1].clear()
    ctx.history.append(ctx.notes)


def through_a_sum_of_lists(ctx, ran):
    if ctx.flagged:
        ctx.history[-1].count = 0
    ctx.history = ctx.history + [ctx.box]  # noqa: RUF005


def through_another_field(ctx, ran):
    if ctx.flagged:
        ctx.other.clear()
    ctx.other = ctx.notes


def through_a_field_set_on_one_branch(ctx, ran):
    if ran.text:
        ctx.other = ctx.notes
    if ran.text:
        ctx.other.clear()
    ctx.other = None


def through_a_stored_closure(ctx, ran):
    if ctx.flagged:
        ctx.other()
    ctx.other = lambda: ctx.notes.clear()


def through_a_stored_method(ctx, ran):
    if ctx.flagged:
        ctx.other()
    ctx.other = ctx.notes.clear


def through_a_default(ctx, ran):
    ran.data.get("box", ctx.box).count = 0


def through_the_longer_list(ctx, ran):
    max(ctx.notes, ran.items, key=len).clear()


def through_a_local_list(ctx, ran):
    chosen = []
    if ran.text:
        chosen.append(ctx.notes)
    for each in chosen:
        each.clear()


def by_a_method_named_like_a_lists(ctx, ran):
    ctx.refunds.clear(ctx.notes)


def on_an_operator(ctx, ran):
    if ctx.meter:
        ctx.notes.clear()
    ctx.meter.last = None


def through_a_sum_with_an_outcome(ctx, ran):
    (ran.items + [ctx.notes])[-1].clear()  # noqa: RUF005


def when_a_change_fails(ctx, ran):
    try:
        del ctx.history[0]
    except IndexError:
        ctx.box.count = 0


def has_room(ctx, ran):
    return len(ctx.notes) < 3 or ctx.box.count < 3


def counting(and_then):
    def count(ctx, ran):
        ctx.notes.append("x")
        ctx.box.count += 1
        ctx.notes[3:], ctx.box.count = [], min(ctx.box.count, 3)
        and_then(ctx, ran)
        ctx.flagged = True

    return looping(has_room, count, context=Roomy)


@pytest.mark.parametrize(
    "refund",
    [
        *(through_a_list, through_a_sum_of_lists, through_a_local_list),
        *(through_another_field, through_a_field_set_on_one_branch),
        *(through_a_stored_closure, through_a_stored_method),
        *(through_a_default, through_the_longer_list),
        *(by_a_method_named_like_a_lists, on_an_operator, through_a_sum_with_an_outcome),
        when_a_change_fails,
    ],
)
def test_a_refund(refund):
    assert goes_on_and_on(counting(refund), [Ran(1, "x")])
    assert not prove(counting(refund), max_states=100)


TRACE = []


def keep_an_object(ctx, ran):
    ctx.history.append(Box(ran.code))


def keep_by_key(ctx, ran):
    ctx.other = ran.data.get("items", [])
    ctx.other.append(1)


def keep_outside(ctx, ran):
    TRACE.append({"text": ran.text})


def keep_a_plan(ctx, ran):
    ctx.plan.steps = ran.items


@pytest.mark.parametrize("keep", [keep_an_object, keep_by_key, keep_outside, keep_a_plan])
def test_what_decides_nothing_is_still_forgotten(keep):
    proof, plain = prove(counting(keep)), prove(counting(lambda ctx, ran: None))
    assert (proof.max_calls, proof.states) == ({"agent": 4}, plain.states)


@define
class Clamped(Context):
    rounds: int = field(default=0, converter=lambda rounds: min(rounds, 2))
    last: str = ""


@dataclasses.dataclass
class Forgiving(Context):
    rounds: int = 0
    last: str = ""

    def __setattr__(self, name, value):
        object.__setattr__(self, name, value)
        if name == "last":
            object.__setattr__(self, "rounds", 0)


@pytest.mark.parametrize("context", [Clamped, Forgiving])
def test_a_context_that_changes_what_is_assigned(context):
    def count(ctx, ran):
        ctx.rounds += 1
        ctx.last = ran.text

    machine = looping(action=count, context=context)
    assert goes_on_and_on(machine, [Ran()])
    assert_refused(machine)


def after_an_append(ran):
    items = ran.items[:2]
    was_empty = not items
    items.append("x")
    return was_empty and len(items) > 0 and bool(items)


def past_the_end_of_a_slice(ran):
    items = ran.items[:0]
    items.append("x")
    return len(items) > 0


def in_a_list_from_outside(ran):
    if words := os.environ.get("NO_SUCH_NAME", "").split():
        return False
    words.append("x")
    return bool(words)


def after_a_method(ran):
    before = ran.job.tries
    ran.job.bump()
    return ran.job.tries != before


def after_a_next(ran):
    words = iter(("x " + ran.text).split())
    return bool(next(words, "") and not next(words, ""))


def after_a_library(ran):
    if items := ran.items[:2]:
        return False
    heapq.heappush(items, "x")
    return bool(items)


@pytest.mark.parametrize(
    "has_changed",
    [
        *(after_an_append, past_the_end_of_a_slice, in_a_list_from_outside),
        *(after_a_method, after_a_next, after_a_library),
    ],
)
def test_what_was_true_of_a_value_before_it_changed(has_changed):
    def count(ctx, ran):
        ctx.rounds = 0 if has_changed(ran) else ctx.rounds + 1

    assert goes_on_and_on(looping(action=count), [Ran()])
    assert not prove(looping(action=count), max_states=100)
