"""A machine with compound states, and its runs."""

from support.bakery import Bakery, resume_in_kitchen, run_bakery
from support.graphviz_tools import arrows, boxes, is_marked, lies_within, said

from loopchart import draw


def counted(diagram):
    return sorted(label for label in map(said, arrows(diagram)) if "×" in label)


def test_a_compound_state_holds_its_states_and_each_shows_its_actions():
    found = boxes(draw(Bakery))
    assert [name for name in found if lies_within(found[name], found["shift"])] == [
        "counting",
        "baking",
        "counted",
    ]
    assert said(found["shift"]) == "shift exit / sweep"
    assert said(found["baking"]) == "baking enter / bake → oven"


def test_a_run_counts_eventless_transitions_and_those_of_a_compound_state(log):
    run_bakery(log, False, False)
    assert counted(draw(log)) == [
        "always [has_enough] ×1",
        "always [not has_enough] ×2",
        "baked [is_fine] ×2",
        "done_state_shift ×1",
        "start ×1",
    ]


def test_an_inherited_transition_is_counted_where_it_was_declared(log):
    run_bakery(log, True)
    assert "baked [is_burnt] ×1" in counted(draw(log))


def test_the_innermost_state_is_the_one_marked(log):
    run_bakery(log, False)
    assert [name for name, box in boxes(draw(log)).items() if is_marked(box)] == ["baking"]


def test_a_run_is_drawn_in_the_version_of_its_chart_that_it_last_moved_in(log):
    run_bakery(log, False)
    resume_in_kitchen(log, loaves=0)
    assert is_marked(boxes(draw(log))["baking"])
    resume_in_kitchen(log, loaves=1)
    assert is_marked(boxes(draw(log))["sold"])
    assert counted(draw(log)) == ["always [has_enough] ×1", "baked ×1"]
    assert "counted from step 3" in draw(log).dot()
