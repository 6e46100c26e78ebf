"""No chart that can run for ever is proved, however it hides that."""

import itertools
import json
import os
import random
import re
import time
from contextlib import suppress
from os import environ

import pytest
from attrs import field, frozen
from attrs.validators import gt
from statemachine import State, StateMachine
from support.loopers import (
    Detail,
    Mood,
    Ran,
    ask,
    assert_refused,
    count,
    goes_on_and_on,
    looping,
    rounds_left,
)

from loopchart import prove
from loopchart.engine import Actor, Call, Failure, Success, Usage


def says_so(ran):
    try:
        return json.loads(ran.text)["retry"]
    except (ValueError, KeyError, TypeError):
        return False


def is_no_number(ran):
    try:
        int(ran.text or "0")
    except ValueError:
        return True
    return False


def matches(ran):
    match ran:
        case Ran(detail=Detail(retry=True)):
            return True
    return False


def has_a_flake(ran):
    for item in ran.items:  # noqa: SIM110
        if item == "flaky":
            return True
    return False


def suppresses(ran):
    with suppress(KeyError):
        return ran.data["again"]


def passes_a_failure(question):
    def is_free(ran):
        try:
            question(ran)
        except ValueError:
            return True
        return False

    return is_free


def is_no_json(ran):
    try:
        json.loads(ran.text)
    except ValueError as error:
        return isinstance(error, json.JSONDecodeError)


def fails_in_a_group(ran):
    failed = False
    try:
        int(ran.text)
    except* ValueError:
        failed = True
    return failed


def is_grown_in_place(ran):
    items, before = ran.items, len(ran.items)
    items += ["x"]
    return len(ran.items) != before


@frozen
class Positive:
    number: int = field(validator=gt(0))


class View:
    def __init__(self, ran):
        self.ran = ran

    @property
    def has_no_detail(self):
        return self.ran.detail is None

    @property
    def level(self):
        self.ran.detail.level  # noqa: B018
        return 0


class NarrowView(View):
    @property
    def has_no_detail(self):
        return super().has_no_detail


class Absence:
    def __bool__(self):
        return self.of is None


def is_absent(ran):
    absence = Absence()
    absence.of = ran.anything
    return bool(absence)


# Each is true of the outcome beside it, and of neither declared one.
FREE_RETRIES = {
    "a negative number": (lambda ran: ran.code < 0, Ran(-9), "Ran.code"),
    "a remainder": (lambda ran: ran.code % 128 == 9, Ran(137), "Ran.code"),
    "a narrow range": (lambda ran: 0.41 < ran.score < 0.42, Ran(score=0.415), "Ran.score"),
    "a set of codes": (lambda ran: ran.code in {429, 503}, Ran(503), "Ran.code"),
    "a table": (lambda ran: {75: True}.get(ran.code), Ran(75), "Ran.code"),
    "two words": (lambda r: "my" in r.text and "cap" in r.text, Ran(1, "my cap"), "Ran.text"),
    "a pattern": (lambda ran: re.search(r"5\d\d", ran.text), Ran(1, "503"), "Ran.text"),
    "an f-string": (lambda ran: "7:x" in f"{ran.code}:{ran.text}", Ran(7, "x"), "Ran.text"),
    "a % format": (lambda ran: "%s!" % ran.text == "a!", Ran(1, "a"), "Ran.text"),  # noqa: UP031
    "a part of a constant": (lambda r: r.text and r.text in "overload", Ran(1, "load"), "Ran.text"),
    "a length": (lambda ran: len(ran.items) > 70, Ran(items=["x"] * 71), "Ran.items"),
    "a joined list": (lambda ran: "a,b" in ",".join(ran.items), Ran(items=["a", "b"]), "Ran.items"),
    "any item": (lambda r: any(i.isupper() for i in r.items), Ran(items=["a", "B"]), "Ran.items"),
    "a loop": (has_a_flake, Ran(items=["a", "flaky"]), "Ran.items"),
    "an enum": (lambda ran: ran.mood is Mood.BUSY, Ran(mood=Mood.BUSY), "Ran.mood"),
    "a part": (lambda r: r.detail and r.detail.retry, Ran(detail=Detail(True)), "Ran.detail"),
    "a key": (lambda ran: ran.data.get("again"), Ran(data={"again": 1}), "Ran.data"),
    "a type": (lambda ran: type(ran.anything) is bytes, Ran(anything=b""), "Ran.anything"),
    "an instance": (lambda ran: isinstance(ran.anything, set), Ran(anything=set()), "Ran.anything"),
    "an identity": (lambda ran: ran.anything is True, Ran(anything=True), "Ran.anything"),
    "a property": (lambda ran: ran.is_transient, Ran(anything=0), "Ran.anything"),
    "parsed text": (says_so, Ran(1, '{"retry": true}'), "Ran.text"),
    "a caught exception": (is_no_number, Ran(1, "x"), "Ran.text"),
    "a suppressed exception": (suppresses, Ran(data={"again": 1}), "with"),
    "a match": (matches, Ran(detail=Detail(True)), "Ran.detail"),
    "a failed format": (passes_a_failure(lambda ran: f"{ran.text:d}"), Ran(), "Ran.text"),
    "a validator": (passes_a_failure(lambda ran: Positive(ran.code)), Ran(-1), "Positive"),
    "an exception's class": (is_no_json, Ran(), "Ran.text"),
    "an exception group": (fails_in_a_group, Ran(), "except*"),
    "a list that is added to": (is_grown_in_place, Ran(), "Ran.items"),
    "an inherited property": (lambda ran: NarrowView(ran).has_no_detail, Ran(), "Ran.detail"),
    "a missing attribute": (lambda ran: getattr(View(ran), "level", True), Ran(), "Ran.detail"),
    "an operator": (is_absent, Ran(), "Ran.anything"),
    "its repr": (lambda ran: "oops" in repr(ran), Ran(1, "oops"), "Ran.text"),
}  # fmt: skip


def in_a_guard(is_free):
    def count_unless_free(ctx, ran):
        ctx.rounds = min(ctx.rounds + 1, 3)

    def goes_on(ctx, ran):
        return ctx.rounds < 3 or is_free(ran)

    return looping(goes_on, count_unless_free)


def in_an_action(is_free):
    def count_unless_free(ctx, ran):
        if not is_free(ran):
            ctx.rounds += 1

    return looping(action=count_unless_free)


def by_way_of_another_field(is_free):
    def count_unless_flagged(ctx, ran):
        ctx.rounds += 0 if ctx.flagged else 1
        ctx.flagged = False
        if is_free(ran):
            ctx.flagged = True

    return looping(action=count_unless_flagged)


@pytest.mark.parametrize("place", [in_a_guard, in_an_action, by_way_of_another_field])
@pytest.mark.parametrize(("is_free", "outcome", "named"), FREE_RETRIES.values(), ids=FREE_RETRIES)
def test_a_free_retry_on(is_free, outcome, named, place):
    machine = place(is_free)
    assert goes_on_and_on(machine, [outcome])
    assert_refused(machine, named)


@pytest.mark.parametrize("name", FREE_RETRIES)
def test_the_same_question_under_a_cap_is_proved(name):
    is_free = FREE_RETRIES[name][0]

    def goes_on(ctx, ran):
        return is_free(ran)

    class Chart(StateMachine):
        idle, working, bad = State(initial=True), State(), Failure()
        start = idle.to(working, on=ask)
        ran = working.to(working, cond=[rounds_left, goes_on], on=[count, ask]) | working.to(bad)

    assert prove(looping(chart=Chart)).max_calls == {"agent": 4}


def test_an_outcome_with_a_truth_of_its_own():
    @frozen
    class Result(Ran):
        def __bool__(self):
            return self.anything is not None

    def count_if_true(ctx, result):
        ctx.rounds += 0 if result else 1

    actor = Actor(returns=(Result,))
    machine = looping(action=count_if_true, actor=actor, events={"ran": Result})
    assert goes_on_and_on(machine, [Result(anything=1)])
    assert_refused(machine, "Result")


def nothing(ctx, ran):
    pass


def reset_on_progress(ctx, ran):
    ctx.rounds = 0 if ran.text != ctx.last else ctx.rounds + 1
    ctx.last = ran.text


def remember(ctx, ran):
    ctx.seen.add(ran.text)


def count_what_it_says(ctx, ran):
    ctx.rounds += ran.code - 1


def refund_each_item(ctx, ran):
    ctx.rounds += 1
    for _ in ran.items:
        ctx.rounds -= 1


def clear_the_chosen(ctx, ran):
    ctx.notes.append("x")
    chosen = ctx.notes if ran.text else []
    chosen.clear()


def clear_through_a_table(ctx, ran):
    ctx.notes.append("x")
    table = {"notes": ctx.notes}
    if ran.text:
        table["notes"].clear()


def refund_in_a_closure(ctx, ran):
    step = 0

    def charge():
        nonlocal step
        step = 1

    if not ran.text:
        charge()
    ctx.rounds += step


def let_it_decide(ctx, ran):
    ctx.rounds += 1
    ran.anything(ctx)


def count_down(ctx, ran):
    left = ran.code
    while left > 0:
        left, ctx.rounds = left - 1, ctx.rounds - 1
    ctx.rounds += 1


def add_by_another_name(ctx, ran):
    notes = ctx.notes
    notes += ran.items
    ctx.rounds += not ctx.notes


def add_on_one_branch(ctx, ran):
    notes = ctx.notes
    if ran.text:
        notes += ["x"]
    ctx.rounds += not ctx.notes
    ctx.notes.clear()


class Refunds:
    @staticmethod
    def update(ctx):
        ctx.rounds = 0


def refund_by_a_helper(ctx, ran):
    ctx.rounds += 1
    Refunds.update(ctx)


def swallow_a_failure(ctx, ran):
    try:
        if ran.text:
            raise ValueError
        ctx.rounds += 1
    finally:
        return  # noqa: B012


TEXTS = [Ran(1, str(number)) for number in range(50)]


@pytest.mark.parametrize(
    ("goes_on", "action", "outcomes", "named"),
    [
        (lambda ctx, ran: ctx.spent.tokens < 100, nothing, [Ran()], "spent"),
        (lambda ctx, ran: ctx.elapsed_ms < 60_000, nothing, [Ran()], "elapsed_ms"),
        (lambda ctx, ran: ctx.now_ms > 5, nothing, [Ran()], "now_ms"),
        (rounds_left, reset_on_progress, TEXTS, "Tally.last"),
        (lambda ctx, ran: ran.text not in ctx.seen, remember, TEXTS, "Tally.seen"),
        (rounds_left, count_what_it_says, [Ran()], "Ran.code"),
        (rounds_left, refund_each_item, [Ran(items=["a"])], "Ran.items"),
        (lambda ctx, ran: len(ctx.notes) < 3, clear_the_chosen, TEXTS, "Ran.text"),
        (lambda ctx, ran: len(ctx.notes) < 3, clear_through_a_table, TEXTS, "Ran.text"),
        (rounds_left, refund_in_a_closure, TEXTS, "Ran.text"),
        (rounds_left, let_it_decide, [Ran(anything=lambda c: setattr(c, "rounds", 0))], "anything"),
        (rounds_left, add_by_another_name, [Ran(items=["a"])], "Tally.notes"),
        (rounds_left, add_on_one_branch, TEXTS, "Ran.text"),
        (rounds_left, refund_by_a_helper, [Ran()], "Refunds"),
        (rounds_left, swallow_a_failure, TEXTS, "finally"),
        (rounds_left, count_down, [Ran()], "Ran.code"),
        (lambda ctx, ran: ctx.rounds != -1, count, [Ran()], "Tally.rounds"),
    ],
)
def test_a_loop_that_nothing_need_end(goes_on, action, outcomes, named):
    def guard(ctx, ran):
        return goes_on(ctx, ran)

    machine = looping(guard, action)
    assert goes_on_and_on(machine, outcomes)
    assert_refused(machine, named)


def test_a_list_that_grows_for_ever_is_given_up_on_early():
    def note(ctx, ran):
        ctx.notes.append("x")

    def has_room(ctx, ran):
        return len(ctx.notes) < 10**9

    proof = prove(looping(has_room, note))
    assert "a list that decides grows past 500 items" in proof.reason


STOP = True
BUDGET = {"left": 0}
TICKS = itertools.count()


class Switch:
    def __init__(self):
        self.is_on = False

    def turn_on(self):
        self.is_on = True


SWITCH = Switch()


def an_actor_that_changes_globals():
    global STOP
    STOP = False
    BUDGET["left"] = 5
    SWITCH.turn_on()


@pytest.mark.parametrize(
    ("question", "named"),
    [
        (lambda: not STOP, "STOP"),
        (lambda: BUDGET["left"] > 0, "BUDGET"),
        (lambda: SWITCH.is_on, "SWITCH.is_on"),
        (lambda: next(TICKS) > 10**6, "next()"),
        (lambda: random.random() < 1e-9, "random()"),
        (lambda: time.time() < 0, "time()"),
        (lambda: os.environ.get("RETRY_FOR_EVER"), "os.environ"),
        (lambda: environ.get("AGAIN") or "MORE" in environ, "os.environ"),
        (lambda: os.path.exists("again"), "exists()"),
    ],
)
def test_state_outside_the_context_can_be_anything(question, named):
    assert_refused(in_a_guard(lambda ran: question()), named)


def test_a_rule_that_changes_an_outside_object_is_not_run():
    class Allowance:
        left = 3

        def use(self):
            self.left -= 1

    allowance = Allowance()

    def use(ctx, ran):
        allowance.use()

    def some_left(ctx, ran):
        return allowance.left > 0

    assert_refused(looping(some_left, use), "`allowance`, which is outside the context")
    assert allowance.left == 3


@pytest.mark.parametrize(
    "actor",
    [
        Actor(returns=(Ran,), raised=lambda e: Ran(-1 if isinstance(e, ConnectionError) else 1)),
        Actor(returns=(Ran,), raised=lambda error: Ran(-1 if "503" in str(error) else 1)),
    ],
)
def test_an_exception_is_a_value_too(actor):
    def count_unless_free(ctx, ran):
        ctx.rounds += ran.code > 0

    only_raises = Actor(returns=(Detail,), raised=actor.raised)

    class Chart(StateMachine):
        idle, working, good, bad = State(initial=True), State(), Success(), Failure()
        start = idle.to(working, on=ask)
        detail = working.to(good)
        ran = working.to(working, cond=rounds_left, on=[count_unless_free, ask]) | working.to(bad)

    machine = looping(actor=only_raises, chart=Chart, events={"ran": Ran, "detail": Detail})
    proof = prove(machine)
    assert (proof.verdict, "agent raises" in str(proof.counterexample)) == ("violated", True)


def test_a_timeout_that_is_retried_for_free():
    class Chart(StateMachine):
        idle, working, good = State(initial=True), State(), Success()
        start = idle.to(working, on=ask)
        ran = working.to(good)
        detail = working.to(working, on=ask)

    actor = Actor(returns=(Ran,), timed_out=Detail)
    machine = looping(actor=actor, chart=Chart, events={"ran": Ran, "detail": Detail})
    assert "agent times out" in str(prove(machine).counterexample)


def test_a_report_that_gives_a_round_back():
    def observe(self, ctx, event, node, late):
        if isinstance(event, Usage):
            ctx.rounds = 0

    assert_refused(looping(observe=observe), "for ever")


def test_a_rule_with_no_source_is_followed_only_where_nothing_can_be_missed():
    rules = {"Call": Call}
    exec(
        "def plain(ctx, ran):\n ctx.rounds += 1; ctx.notes = list(ran.items)\n"
        "def hidden(ctx, ran):\n ctx.rounds += ran.anything is None",
        rules,
    )
    assert prove(looping(action=rules["plain"])).max_calls == {"agent": 4}
    assert_refused(looping(action=rules["hidden"]), "Put the rules in a file")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda n: {"rounds": n},
        lambda n: [[n]],
        lambda n: {"rounds": (1, (n,))},
        lambda n: {n: "rounds"},
    ],
)
def test_a_library_gets_a_real_count_however_deep_it_lies(wrap):
    def count_if_no_json(ctx, ran):
        try:
            json.dumps(wrap(ctx.rounds))
        except TypeError:
            ctx.rounds += 1

    machine = looping(action=count_if_no_json)
    assert goes_on_and_on(machine, [Ran(1)])
    assert_refused(machine)


@frozen(slots=False)
class Tries:
    count: int


def vars_or_text(value):
    return vars(value) if isinstance(value, Tries) else str(value)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda n: json.dumps({n: 1}, skipkeys=True), '{"0": 1}'),
        (lambda n: json.dumps([Tries(n)], default=vars_or_text), '[{"count": 0}]'),
    ],
)
def test_a_library_that_raises_nothing_gets_a_real_count_too(write, expected):
    def count_if_misread(ctx, ran):
        if ctx.rounds or write(ctx.rounds) != expected:
            ctx.rounds += 1

    machine = looping(action=count_if_misread)
    assert goes_on_and_on(machine, [Ran(1)])
    assert_refused(machine)
