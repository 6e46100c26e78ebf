"""The run store as a client other than the command line meets it."""

import asyncio

import pytest

from loopchart import AutoLoop, ConfigError, EventRefused, Extend
from loopchart.actors.recipe import AgentSettings, CheckSettings, Recipe
from loopchart.actors.work_folder import Watcher
from loopchart.audit import LogLocked
from loopchart.runs.listing import list_runs
from loopchart.runs.recipe_run import RecipeRun
from loopchart.runs.sending import Submission, new_sender
from loopchart.runs.store import RunStore
from loopchart.runs.stored_run import StoredRun

TWO_TURNS = Recipe(
    agent=AgentSettings("echo turn >> turns"),
    check=CheckSettings('test "$(wc -l < turns)" -eq 2'),
)
ONE_MORE = Extend({"max_iterations": 2})
SENT = Submission(ONE_MORE, new_sender())


@pytest.fixture
def store(tmp_path):
    return RunStore(tmp_path / "store")


def start(store, sh, recipe=TWO_TURNS):
    loop = AutoLoop("go", max_iterations=1)
    return RecipeRun.start(store, loop, recipe, sh.folder, watcher=Watcher())


@pytest.fixture
def capped(store, sh):
    with start(store, sh) as run:
        asyncio.run(run.drive())
    return run.stored


def test_a_run_is_found_by_its_id_and_goes_on_with_its_recipe(store, sh, capped, capfd):
    stored = StoredRun.read(store, store.find_log(capped.header.run[:6]))
    assert stored.recipe() == TWO_TURNS
    with RecipeRun.take_up(stored, watcher=Watcher()) as run:
        assert run.sets_off_calls(SENT)
        with pytest.raises(LogLocked):
            RecipeRun.take_up(stored, watcher=Watcher())
        run.prepare()
        run.send(SENT)
        asyncio.run(run.drive())
    assert [each.status for each in list_runs(store, sh.folder)] == ["completed"]
    assert capfd.readouterr() == ("", "")


def test_a_refused_command_changes_nothing(capped):
    before = capped.log.read_bytes()
    with RecipeRun.take_up(capped, watcher=Watcher()) as run, pytest.raises(EventRefused):
        run.sets_off_calls(Submission(Extend({"max_iterations": 1}), new_sender()))
    assert capped.log.read_bytes() == before


def test_another_stores_log_runs_nothing_until_it_is_trusted(sh, capped, tmp_path):
    foreign = StoredRun.read(RunStore(tmp_path / "other"), capped.log)
    with RecipeRun.take_up(foreign, watcher=Watcher()) as run:
        with pytest.raises(ConfigError, match="not written here"):
            run.prepare()
        run.prepare(trust=True)
        run.send(SENT)
        asyncio.run(run.drive())
        assert run.stepper.rest.status == "completed"


def test_a_recipe_that_cannot_be_built_stores_nothing(store, sh):
    with pytest.raises(ConfigError, match="needs an agent and a check"):
        start(store, sh, Recipe(agent=TWO_TURNS.agent))
    assert list(store.root.rglob("*.json*")) == []
