"""The report of what the command line really logs."""

import shutil
from functools import cache

import pytest
from playwright.sync_api import expect
from support import command_line_runs as runs
from support.browser import PHONE, cut_off, press, text, visit
from support.cli import Shell, report
from support.command_line_runs import HOSTILE, LONG, TOKEN
from support.experiments import SOLVER, write_experiment

from loopchart import GoalLoop
from loopchart.drawing import write_report


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Makes each run once, and gives its report's path."""

    @cache
    def make(run):
        home = tmp_path_factory.mktemp("run")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LOOPCHART_STATE_DIR", str(home / "state"))
            run(Shell(home / "work"))
            (log,) = home.glob("state/runs/*/*.jsonl")
            write_report(log, home / "run.html")
        return home / "run.html"

    return make


@pytest.fixture
def opened(tab, made):
    return lambda run, fragment="": visit(tab, made(run).as_uri() + fragment)


def test_the_summary_answers_the_readers_questions(opened):
    page = opened(runs.run_goal)
    assert text(page, ".verdict h2") == "It worked."
    assert "2 tests went from red to green" in text(page, ".evidence")
    assert text(page, ".files td") == (
        "added café notes.md +3 deleted legacy.txt −1 modified prices.py +1−1"
    )
    assert text(page, ".figures dd").startswith("$4.71 150,000 ")
    page.get_by_role("link", name="prices.py").click()
    expect(page.locator("#changes .file").last).to_contain_text("+    return sum(prices) - len(")


def test_a_turn_has_its_words_its_tests_its_diff_and_its_cost(opened):
    page = opened(runs.run_goal, "#turn-1")
    assert text(page, "#turn .action") == "> Edit prices.py > Bash rm legacy.txt"
    page.get_by_text("What it was asked").click()
    expect(page.locator(".prompt pre")).to_contain_text("LOOPCHART_DONE_FILE")
    assert text(page, "#turn .tests .chip") == "failed passed passed"
    assert "test_ten_items_get_a_discount" in text(page, "#turn .tests tr:first-child")
    assert text(page, "#turn .remove") == "-An old price list. - return 0"
    assert "52,000 tokens, $1.50" in text(page, "#turn > .bar")
    page.get_by_role("link", name="steps").click()
    page.locator(".step", has_text="task_ended").last.click()
    assert "98,000 tokens, $3.21" in text(page, "#detail .bar")
    assert "tokens" not in text(page, "#detail .output")


def test_an_agents_markup_stays_text_and_its_secrets_are_masked(opened, made):
    page = opened(runs.run_goal, "#turn-2")
    assert HOSTILE in text(page, ".said")
    assert f"+{HOSTILE} +[masked:" in text(page, ".add")
    assert page.evaluate("[window.pwned, document.images.length]") == [None, 0]
    assert TOKEN not in made(runs.run_goal).read_text()


def test_without_its_snapshots_a_run_still_lists_its_changes(tab, made, tmp_path):
    (log,) = made(runs.run_goal).parent.glob("state/runs/*/*.jsonl")
    write_report(shutil.copy(log, tmp_path), tmp_path / "moved.html")
    page = visit(tab, (tmp_path / "moved.html").as_uri() + "#changes")
    assert "deleted legacy.txt" in text(page, "#changes td")
    assert "the log was moved without them" in text(page, "#changes .notice")


def test_a_run_that_cannot_be_replayed_says_what_is_missing(tab, made, tmp_path, monkeypatch):
    (log,) = made(runs.run_goal).parent.glob("state/runs/*/*.jsonl")
    monkeypatch.setattr(GoalLoop, "version", 1)  # as if a later release had written the log
    write_report(log, tmp_path / "run.html")
    page = visit(tab, (tmp_path / "run.html").as_uri())
    assert "It cannot be replayed" in text(page, ".verdict")
    assert text(page, ".figures dd").startswith("$4.71")


def test_the_last_of_sixty_findings_comes_first_with_the_way_on(opened):
    page = opened(runs.run_validation)
    assert text(page, ".findings tbody tr:first-child td").startswith(
        "fail AC60 Page 60 has a title. Its title is empty."
    )
    assert text(page, ".next .command code").endswith("--max-attempts 2")
    assert "at most 1 agent turn" in text(page, ".next .choice")
    page.get_by_role("button", name="Show all 60").click()
    assert page.locator(".findings tbody tr").count() == 60


def test_a_gate_gives_its_question_and_the_page_opens_on_it(opened):
    page = opened(runs.run_to_a_gate)
    assert text(page, ".question h3, .question pre") == (
        "notes: Publish these notes? Billing has a new schema."
    )
    assert text(page, ".next .command code").startswith("loopchart approve ")
    page.get_by_text("The changes of turn").click()
    expect(page.locator(".question .add")).to_have_text("+Billing has a new schema.")
    page.get_by_role("link", name="Chart").click()
    expect(page.locator("#tabs b")).to_have_text("notes")
    assert text(page, ".step:last-child .part") != "notes"


def test_nodes_are_told_apart_by_name_and_by_whether_they_ran(opened):
    page = opened(runs.run_to_a_gate, "#999")
    assert text(page, "#gantt button").split()[-2:] == ["…schema-in-europe", "…schema-in-america"]
    assert f"{LONG}-in-america never ran" in text(page, ".workflow .node[data-tone=unrun] text")
    assert f"{LONG}-in-europe escalated" in text(page, ".workflow .node[data-tone=failure] text")


@pytest.mark.pages
def test_a_backlogs_tickets_are_a_table_that_leads_to_their_turns(opened):
    page = opened(runs.run_backlog)
    first, second = (text(page, f".tickets tbody tr:nth-child({n}) td") for n in (1, 2))
    assert first.startswith("achieved ")
    assert first.endswith("+1−1 $0.80")
    assert second.startswith("question ")
    assert "Which colour?" in second
    assert text(page, ".next .command code").count("loopchart merge") == 1
    page.get_by_role("link", name="Rename the shop").click()
    expect(page.locator("#turn .add")).to_have_text("+NAME = 'store'")


def ask(sh):
    sh("goal", "Paint it.", "--agent", report(blocked="Which colour?"), "--check", "true", code=5)


def test_an_agents_question_is_no_failure(opened):
    assert text(opened(ask), ".verdict.pause :is(h2, .reason)") == (
        "The agent has a question. Which colour?"
    )


def test_the_address_follows_the_selection(opened):
    page = opened(runs.run_goal, "#turns")
    press(page, "ArrowUp")
    page.reload()
    assert (page.url[-7:], text(page, "#turn h2")) == ("#turn-1", "Turn 1")
    page.locator(".turn-row").last.click()
    page.go_back()
    expect(page.locator("#turn h2")).to_have_text("Turn 1")


@pytest.mark.parametrize("key", ["ArrowDown", "PageDown", "End"])
def test_keys_scroll_a_focused_text(opened, key):
    page = opened(runs.run_goal, "#turn-1")
    page.set_viewport_size(PHONE)
    (output := page.locator("#turn .outcome pre")).click()
    press(page, key)
    expect(output).not_to_have_js_property("scrollTop", 0)
    assert text(page, "#turn h2") == "Turn 1"


def test_the_filter_goes_to_its_match_and_marks_it(opened):
    page = opened(runs.run_goal, "#turn-2")
    press(page, "/")
    page.keyboard.insert_text("an OLD price")
    expect(page.locator("#turn .remove mark")).to_have_text("An old price")
    expect(page.locator("#turn mark")).to_be_in_viewport()
    assert text(page, "#turn-list .tally, #turn h2") == "1 turn found Turn 1"


@pytest.mark.parametrize("run", [runs.run_goal, runs.run_validation, runs.run_to_a_gate])
def test_on_a_phone_nothing_is_cut_off_and_a_link_scrolls_to_its_target(tab, opened, run):
    tab.set_viewport_size(PHONE)
    for fragment in ("#turns", "#changes", "#steps", ""):
        page = opened(run, fragment)
        assert cut_off(page) == []
    page.locator("#summary a", has_text="step").first.click()
    expect(page.locator("#detail h2")).to_be_in_viewport()


def test_the_theme_follows_the_system_in_pictures_too(opened):
    page = opened(runs.run_goal, "#steps")
    name = page.locator(".chart .node.current text").first
    expect(name).to_have_css("fill", "rgb(31, 36, 48)")
    page.emulate_media(color_scheme="dark")
    expect(name).to_have_css("fill", "rgb(228, 232, 239)")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")


@pytest.mark.pages
def test_a_comparisons_count_leads_to_its_runs_and_the_oracles_output(tab, sh):
    agent = SOLVER.replace("42", "41")
    path = write_experiment(sh.folder, agent, top='arms = ["solo"]\nrepeats = 2')
    assert "$0.20, in 2 runs" in sh("compare", path).out
    tab.set_viewport_size(PHONE)
    page = visit(tab, (sh.folder / "experiment.results/report.html").as_uri())
    assert "$0.20, in 2 runs" in text(page, ".total-spend")
    page.get_by_role("link", name="0 of 2").click()
    expect(page.locator(".cells pre").first).to_be_in_viewport()
    assert text(page, ".cells .chip") == "false claim false claim"
    assert "answer expected differ" in text(page, ".cells pre")
    assert cut_off(page) == []
    page.get_by_role("link", name="Open its run").first.click()
    expect(page.locator(".figures dd").first).to_have_text("$0.10")
    assert text(page, ".files td") == "added answer +1"
