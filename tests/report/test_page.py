"""The report's chart and steps, for runs that were started from Python."""

import pytest
from support.bakery import resume_in_kitchen, run_bakery
from support.browser import press, text, visit
from support.command_line_runs import HOSTILE
from support.graphviz_tools import hide_graphviz
from support.reported_runs import run_goal_to_its_cap, run_release_to_its_gate

from loopchart import (
    ActorError,
    AutoLoop,
    Completed,
    Failed,
    Graph,
    NeedsContinuation,
    Node,
    Stepper,
    run,
)
from loopchart.drawing import write_report
from loopchart.engine.virtual_clock import VirtualClock
from loopchart.machines.graph import CancelNode, Escalate


@pytest.fixture
def opened(tab, log):
    def open_report(fragment="#steps"):
        write_report(log, path := log.with_name("run.html"))
        return visit(tab, path.as_uri() + fragment)

    return open_report


def current_state(page):
    return page.locator(".chart .node.current text").first.text_content()


def summary(page, selector):
    page.get_by_role("link", name="Summary").click()
    page.wait_for_selector("#summary")
    found = text(page, selector)
    page.go_back()
    page.wait_for_selector("#steps")
    return found


def test_the_summary_says_why_the_run_ended(log, opened):
    run_goal_to_its_cap(log)
    page = opened()
    assert text(page, ".badge") == "max iterations"
    assert "not verified as done by iteration 3" in summary(page, ".reason")
    assert "step 6: verdict in checking, on the guard iterations_spent" in summary(page, ".verdict")
    assert summary(page, ".figures dd") == "$0.42 42,000 2 min 42 s 5"


def test_the_diagram_the_step_and_the_spend_follow_the_keyboard(log, opened):
    run_goal_to_its_cap(log)
    page = opened()
    press(page, "Home")
    states = [current_state(page)]
    for key in ("ArrowDown", "ArrowRight", "j", "End", "ArrowUp", "k"):
        press(page, key)
        states.append(current_state(page))
    assert states == ["idle", *["working"] * 2, "checking", "max_iterations", "checking", "working"]
    assert "KeyError: 'Retry-After'" in text(page, "#detail .output")
    assert "KeyError: 'Retry-After'" in text(page, "#detail .next")
    press(page, "k")
    assert "Make the rate limiter's tests pass." in text(page, "#detail .asked pre")
    assert text(page, "#detail .held") == "✓ declared_done"
    assert "[declared_done] ×2" in text(page, ".edge.current")
    assert text(page, "#so-far") == "At step 3: $0.30 · 30,000 tokens"
    page.get_by_role("button", name="Whole chart").click()
    assert "[declared_done] checking" in text(page, ".chart a.current")


def test_a_graph_has_its_workflow_its_nested_loop_and_a_gantt_view(log, opened):
    run_release_to_its_gate(log)
    page = opened("#7")
    statuses = ".workflow .node text:last-of-type"
    assert sorted(text(page, statuses).split()) == [*["completed"] * 2, *["pending"] * 3, "running"]
    assert (text(page, "#tabs b"), current_state(page)) == ("api/goal", "working")
    assert "3 pending · 1 running · 2 completed" in text(page, "#so-far")
    plan, first_api, second_api = [
        bar.bounding_box() for bar in page.locator("#gantt .stay[data-tone=success]").all()[:3]
    ]
    assert first_api["x"] == pytest.approx(plan["x"] + plan["width"], abs=1)
    assert first_api["width"] / second_api["width"] == pytest.approx(200 / 101, rel=0.02)
    page.locator("#gantt .stay[data-tone=failure]").click()
    assert "The bucket is not shared between workers." in text(page, "#detail .output")
    press(page, "End")
    assert (text(page, "#tabs b"), current_state(page)) == ("ship", "blocked")
    assert summary(page, ".question pre") == "Requests are now limited to 100 a minute."


def test_a_step_is_told_from_its_event_to_where_it_settled(log, opened):
    run_bakery(log, False, False)
    page = opened()
    assert "step 3: baked in baking, on the guard has_enough" in summary(page, ".verdict")
    assert text(page, ".step[aria-selected=true] .what *") == "baked → sold [has_enough]"
    assert text(page, "#detail .event") == "baked always done_state_shift"
    assert (current_state(page), page.locator(".edge.current").count()) == ("sold", 3)
    page.get_by_role("button", name="Table").click()
    assert "counting always not has_enough baking oven ×2" in text(page, "tr.taken td")


def test_a_compound_states_transition_shows_the_inner_guard_that_was_tried_first(log, opened):
    run_bakery(log, True)
    page = opened()
    assert text(page, "#detail .held, #detail .passed-over") == "✓ is_burnt ✗ is_fine"
    assert "[is_burnt] ×1" in text(page, ".edge.current")


def test_each_step_is_shown_in_the_version_of_the_chart_that_took_it(log, opened):
    run_bakery(log, False)
    resume_in_kitchen(log, loaves=1)
    page = opened()
    assert (text(page, "#tabs b"), current_state(page)) == ("Bakery, from step 3", "sold")
    page.get_by_role("button", name="Path taken").click()
    names = text(page, ".chart .node text:first-of-type").split()
    assert sorted(names) == ["counting", "in_oven", "sold"]
    press(page, "ArrowUp")
    assert "follows the charts of a newer version" in text(page, "#detail")
    press(page, "ArrowUp")
    assert (text(page, "#tabs b"), current_state(page)) == ("Bakery", "baking")


def test_an_agents_markup_stays_text(log, opened):
    run(
        AutoLoop(HOSTILE),
        dispatcher=lambda *_: {HOSTILE: f"\x1b[31m{HOSTILE}\x1b[0m\x07", "__proto__": 2**70},
        verifier=lambda result, _: Failed(result, HOSTILE),
        log=log,
    )
    page = opened("#2")
    assert summary(page, ".reason") == text(page, "#detail .asked pre") == HOSTILE
    assert text(page, "#detail .output pre") == f"{HOSTILE}\\x07"
    assert text(page, "#detail .output dd") == str(2**70)
    assert page.evaluate("[window.pwned, document.images.length]") == [None, 0]


def test_a_nodes_name_stays_text(log, opened):
    graph = Graph([Node(HOSTILE), Node("__proto__", needs=[HOSTILE])])
    run(graph, worker=lambda _: Escalate(HOSTILE), log=log)
    page = opened()
    assert HOSTILE in text(page, ".workflow")
    assert summary(page, ".nodes td:nth-child(-n+2)") == f"escalated {HOSTILE} never ran __proto__"
    assert text(page, "#detail .part").startswith(HOSTILE)
    assert page.evaluate("[window.pwned, document.images.length]") == [None, 0]


def test_an_interrupted_and_torn_log_says_where_it_stops(log, opened):
    with pytest.raises(ActorError):
        run(AutoLoop("go"), dispatcher=lambda *_: 1 / 0, verifier=print, log=log)
    with log.open("ab") as file:
        file.write(b'{"n":3,"t":')
    page = opened()
    assert text(page, ".badge") == "interrupted"
    for words in ("ZeroDivisionError", "stops in dispatching, waiting for dispatcher", "half a"):
        assert words in summary(page, ".verdict")
    assert "A call ended with no outcome" in text(page, "#detail")


def test_the_summary_of_an_interrupted_graph_has_no_running_node(log, opened):
    with Stepper(Graph([Node("a")]), log=log) as stepper:
        stepper.start()
    assert text(opened("#summary"), ".nodes .chip") == "interrupted"


def test_downtime_is_not_running_time_and_a_held_log_is_running(log, opened):
    clock = VirtualClock()
    with Stepper(AutoLoop("go"), log=log, clock=clock) as stepper:
        stepper.start()
    clock.advance(86_400_000)
    with Stepper.open(log, clock=clock) as stepper:
        stepper.answer(stepper.pending[0], "done")
        clock.advance(5_000)
        stepper.answer(stepper.pending[0], NeedsContinuation(None, "again"))
        page = opened()
    assert text(page, ".badge") == "running"
    assert summary(page, ".figures dd") == "unknown 5.0 s 3 1"


def test_a_late_outcome_is_a_note(log, opened):
    with Stepper(Graph([Node("a")]), log=log) as stepper:
        (call,) = stepper.start().calls
        stepper.send(CancelNode("a"))
        stepper.answer(call, "too late now")
    page = opened("#3")
    assert text(page, ".step .note") == "late"
    assert "too late now" in text(page, "#detail .output")
    press(page, "ArrowUp")
    assert "No longer wanted: worker for a" in text(page, "#detail")


def test_a_run_that_never_started(log, opened):
    Stepper(AutoLoop("the task"), log=log).close()
    page = opened()
    assert "never started" in summary(page, ".verdict")
    assert text(page, "#detail pre") == "the task"


def test_with_no_graphviz_a_table_follows_the_steps(log, opened, monkeypatch):
    run_release_to_its_gate(log)
    hide_graphviz(monkeypatch)
    page = opened("#5")
    assert 'pip install ".[render]"' in text(page, ".notice")
    assert text(page, "tr.current td") == "working task_ended declared_done checking done_check ×3"


def test_ten_thousand_steps_are_reached_and_searched_with_few_elements(log, opened):
    def verify(result, attempt):
        return Completed(result) if attempt == 5_000 else NeedsContinuation(None, "again")

    actors = {"dispatcher": lambda _, attempt: f"output no. {attempt}.", "verifier": verify}
    run(AutoLoop("go", 5_000), **actors, log=log, fsync=False)
    page = opened()
    press(page, "PageUp")
    assert text(page, "#detail h2") == "Step 9,981"
    assert "×4,999" in text(page, ".chart")
    assert page.locator("*").count() < 1_000
    press(page, "/")
    page.keyboard.insert_text("NO. 1234.")
    press(page, "Enter", "Home")
    assert text(page, ".step .number") == "2,468"
    assert text(page, "#detail .output pre") == "output no. 1234."
