"""A batch can be stopped at any moment, and goes on by cell."""

import json
import signal

import psutil
import pytest
from support.cli import is_running
from support.experiments import SOLVER, SPEND, Unwatched, run_experiment, write_experiment

from loopchart import ConfigError
from loopchart.compare.rows import Results
from loopchart.compare.temp_folders import clear_leftovers

SOLO = 'arms = ["solo"]\nrepeats = 2\nparallel = 1'


@pytest.mark.parametrize(
    ("stop", "hangs"),
    [(signal.SIGKILL, "agent"), (signal.SIGKILL, "oracle"), (signal.SIGTERM, "agent")],
)
def test_a_stopped_batch_leaves_nothing_once_it_is_resumed(sh, tmp_path, stop, hangs):
    home, temporary = sh.folder, tmp_path / "tmp"
    (temporary / "loopchart-compare-of-someone-else").mkdir(parents=True)
    sh.env["TMPDIR"] = str(temporary)
    second_hangs = f"echo >> {home}/n; if [ $(wc -l < {home}/n) = 2 ]; then"
    hang = f"{second_hangs} echo $$ > {home}/pid; exec sleep 60; fi"
    agent, oracle = (f"{SPEND}; {hang}; {SOLVER}", "true") if hangs == "agent" else (SOLVER, hang)
    path = write_experiment(home, agent, top=SOLO, task={"oracle": oracle})

    with sh.start("compare", path) as batch:
        pid = sh.wait_for("pid")
        with pytest.raises(ConfigError, match="another batch is running"):
            run_experiment(path)
        if stop is signal.SIGKILL:  # with the supervisor, so that only the next batch can stop it
            batch.send_signal(signal.SIGSTOP)
            psutil.Process(int(pid)).parent().kill()
        batch.send_signal(stop)
    assert batch.returncode == (-stop if stop is signal.SIGKILL else 143)
    assert is_running(pid) == (stop is signal.SIGKILL)
    first = sh.read("experiment.results/rows.jsonl")

    assert [(row.success, row.tokens) for row in run_experiment(path)] == [(True, 100), (True, 200)]
    lines = sh.read("experiment.results/rows.jsonl").splitlines(keepends=True)
    assert (lines[0], len(lines), sh.read("n")) == (first, 2, "\n" * 3)
    assert len({json.loads(line)["run_id"] for line in lines}) == 1
    assert not is_running(pid)
    assert [each.name for each in temporary.iterdir()] == ["loopchart-compare-of-someone-else"]


def test_rows_survive_a_cut_anywhere(tmp_path):
    run_experiment(write_experiment(tmp_path, top=SOLO))
    path = tmp_path / "experiment.results/rows.jsonl"
    with Results(path.parent) as results:
        rows = list(results.rows.values())
    whole = path.read_bytes()
    first = whole.index(b"\n")
    for cut in [*range(0, len(whole), 37), first, first + 1, len(whole) - 1]:
        path.write_bytes(whole[:cut])
        with Results(path.parent) as results:
            kept = len(results.rows)
            assert kept == (cut >= first) + (cut >= len(whole) - 1)
            for row in rows[kept:]:
                results.append(row)
        assert path.read_bytes() == whole


def test_damaged_or_unfair_rows_are_refused(tmp_path):
    run_experiment(experiment := write_experiment(tmp_path, top=SOLO))
    path = tmp_path / "experiment.results/rows.jsonl"
    whole = path.read_text()
    path.write_text(whole.replace('"max_turns": 50', '"max_turns": 99', 1))
    with pytest.raises(ConfigError, match="max_turns differs"):
        run_experiment(experiment)
    path.write_text("{\n" + whole)
    with pytest.raises(ConfigError, match="line 1, is no row"):
        run_experiment(experiment)


def test_an_experiment_may_grow_but_not_change(tmp_path):
    path, watcher = write_experiment(tmp_path, top='arms = ["solo"]'), Unwatched()
    run_experiment(path)
    assert len(run_experiment(write_experiment(tmp_path, top=SOLO + " # more"), watcher)) == 2
    assert watcher.due == 1
    for change, message in [
        ({"top": SOLO, "budget": {"max_rounds": 4}}, "have changed"),
        ({"top": SOLO, "task": {"prompt": "Another."}}, "have changed"),
        ({"top": 'arms = ["solo"]'}, "no longer in"),
    ]:
        with pytest.raises(ConfigError, match=message):
            run_experiment(write_experiment(tmp_path, **change))
    write_experiment(tmp_path, top=SOLO)
    (tmp_path / "hidden/expected").write_text("43")
    with pytest.raises(ConfigError, match="have changed"):
        run_experiment(path)


def test_a_cell_that_broke_down_runs_again_once_mended(tmp_path):
    (broken,) = run_experiment(write_experiment(tmp_path, "exit 127", top='arms = ["solo"]'))
    (mended,) = run_experiment(write_experiment(tmp_path, top='arms = ["solo"]'))
    assert (broken.graded_success, mended.graded_success) == (None, True)
    assert len(list((tmp_path / "experiment.results/logs").glob("*.jsonl"))) == 2


def test_only_a_marked_folder_is_cleared(tmp_path):
    notes, folders = tmp_path / "live", [tmp_path / "mine", tmp_path / "loopchart-compare-1"]
    notes.mkdir()
    for token, folder in enumerate(folders):
        folder.mkdir()
        (folder / "0").touch()
        (notes / f"{token}.folder").write_text(json.dumps(str(folder)))
    clear_leftovers(notes)
    assert all((folder / "0").exists() for folder in folders)
    with pytest.raises(ConfigError, match="holds other files"):
        Results(folders[0])
