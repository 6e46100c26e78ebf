"""What the table would not honour is refused when the machine is declared, with the fix."""

import textwrap

import pytest
import statemachine
from attrs import frozen

from loopchart import engine, run
from loopchart.engine.errors import ChartError

RULES = """
def yes(ctx, payload): return True
def one_argument(ctx): return True
async def later(ctx, payload): ...
def unmarked(ctx, payload): return Call()
def broken(ctx, payload): return 1 / 0
@calls("wroker")
def misspelt(ctx, payload): return Call()
"""


def declare(body, base="StateMachine"):
    names = {**vars(statemachine), **vars(engine), "frozen": frozen, "__name__": __name__}
    states = "idle = State(initial=True)\ndone = Success()\n"
    source = f"{RULES}\nclass Chart({base}):\n{textwrap.indent(states + body, '    ')}\n"
    source += "@frozen\nclass Loop(Machine):\n    chart = Chart\n"
    exec(source + "    actors = {'worker': Actor(returns=(Woke,))}", names)
    return names["Loop"]


START = "start = idle.to(done)\n"
OUTER = """class outer(State.Compound):
    inner = State(initial=True)
start = idle.to(outer)
woke = outer.to(done)
"""


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        (START + "idle.to(done)", "has no event and no guard"),
        (START + "idle.to(done, cond=yes)", "or remove `start`"),
        (START + "def __init__(self): ...", "`__init__` is never called"),
        (START + "start_configuration_values = ['done']", "with `initial=True`"),
        (
            START + "b = Failure(value='done')\nvalidate_disconnected_states = False",
            "share a `value`",
        ),
        (START + "b = State(enter=later)\nwoke = idle.to(b) | b.to(done)", "return a Call"),
        (START + "done_state_idle = idle.to(done)", "names no compound state"),
        (OUTER + "outer.to(done, cond=yes, validators=yes)", "no event from outside"),
        (OUTER + "resume = outer.to.itself(internal=True)", r"use `\.to\(None\)`"),
        (OUTER + "woke |= outer.inner.to(done)", "can never fire"),
        (OUTER.replace("Compound", "Parallel"), "return several calls"),
        (OUTER.replace("inner =", "last = HistoryState()\n    inner ="), "keep the place"),
        (
            OUTER.replace("inner = State(initial=True)", "idle = State(value='other')"),
            "two states are called 'idle'",
        ),
        ("start = Event(idle.to(done), delay=5)", "calling the `sleep` actor"),
        ("start = idle.to(done, cond='yes')", "made with `def`"),
        ("start = idle.to(done, cond=lambda ctx, payload: True)", "made with `def`"),
        ("start = idle.to(done, cond=one_argument)", r"exactly \(ctx, payload\)"),
        ("start = idle.to(done, on=later)", "return a Call instead"),
        ("start = idle.to(done, after=yes)", "as `on=`"),
        ("start = idle.to(done, on=misspelt)", "did you mean 'worker'"),
        ("start = idle.to(done) | idle.to(done, cond=yes)", "can never fire"),
        ("begin = idle.to(done)", "needs a `start` transition"),
        (START + "other = idle.to(done)", "add event 'other' to `events`"),
        (START + "error_x = idle.to(done)", "would match by prefix"),
        (START + "def on_enter_done(self): ...", "by its name alone"),
        (START + "def before_start(self): ...", "by its name alone"),
        (START + "catch_errors_as_events = True", "cannot be turned on"),
        (START + "b = State(invoke=yes)\nwoke = idle.to(b) | b.to(done)", "invoke callback"),
        (
            START + "validate_final_reachability = False\n"
            "spin = State()\nwoke = idle.to(spin) | spin.to.itself()",
            "no path leads from 'spin'",
        ),
    ],
)
def test_a_chart_that_the_table_would_misread_is_refused(body, fix):
    with pytest.raises(ChartError, match=fix):
        declare(body)


def test_a_state_chart_hides_no_fault_either():
    with pytest.raises(ChartError, match="raised ZeroDivisionError"):
        run(declare("start = idle.to(done, on=broken)", base="StateChart")(), worker=print)


def test_a_misspelt_guard_keyword_is_refused():
    with pytest.raises((TypeError, ChartError), match="cnod"):
        declare("start = idle.to(done, cnod=yes)")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("start = idle.to(done, on=unmarked)", "marked with @calls"),
        ("start = idle.to(done, on=broken)", "raised ZeroDivisionError"),
        ("b = State()\nstart = idle.to(b)\nwoke = b.to(done)", "stuck in 'b'"),
        ("b = State()\nstart = idle.to(b)\nb.to(b, cond=yes)\nb.to(done)", "never settles"),
    ],
)
def test_a_rule_that_misbehaves_is_reported_and_never_hangs(body, message):
    with pytest.raises(ChartError, match=message):
        run(declare(body)(), worker=print)
