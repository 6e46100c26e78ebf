"""What an agent leaves in its folder cannot replace the oracle's files or its settings."""

import shlex
import subprocess
import sys

import pytest

from loopchart.compare.experiment import Task
from loopchart.compare.folders import lay_over, remove, walk
from loopchart.compare.grading import lay_out_grading

PYTEST = f"{shlex.quote(sys.executable)} -m pytest -q"
FILES = {
    "task/app.py": "VALUE = 1",
    "task/pyproject.toml": "[project]\nname = 'app'",
    "task/grade.sh": "false",
    "task/tests/test_seen.py": "def test_seen(): pass",
    "hidden/tests/test_hidden.py": "import app\ndef test_value(): assert app.VALUE == 2",
    "hidden/expected": "42",
    "hidden/helper.py": "",
    "outside/test_hidden.py": "mine",
}


@pytest.fixture
def graded_after(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def lay_out(edit, allow=()):
        oracle, hidden = f"{PYTEST} && sh grade.sh", tmp_path / "hidden"
        task = Task("", tmp_path / "task", "true", oracle, hidden, allow, {}, "")
        work, grader = tmp_path / "w/app", tmp_path / f"g{len(list(tmp_path.iterdir()))}/app"
        lay_over(task.folder, work)
        subprocess.run(edit, shell=True, cwd=work, check=True)
        lay_out_grading(task, work, grader)
        remove(work)
        return grader

    return lay_out


def contents(folder):
    return {
        path: (folder / path).is_symlink() or (folder / path).read_text()
        for path in walk(folder)
        if not path.endswith("/")
    }


@pytest.mark.parametrize(
    "edit",
    [
        "echo x > conftest.py; echo x > tests/conftest.py; echo x > pytest.ini",
        "printf '\\n[tool.pytest.ini_options]\\naddopts = \"--co\"' >> pyproject.toml",
        "echo x > tests/test_hidden.py; echo x > tests/test_a.py; rm tests/test_seen.py",
        "echo true > grade.sh",
        "mkdir expected; echo x > expected/x",
        "rm -r tests; ln -s ../../outside tests",
        "ln -s ../../../outside/test_hidden.py tests/test_hidden.py",
        "ln -s expected answer; ln -s ../../hidden/expected other; ln -s . all",
        "echo 0 > expected; ln -s expected answer",
        "echo x > pytest.py; echo x > json.py; echo x > sitecustomize.py",
        "mkdir unittest helper; touch unittest/__init__.py helper/__init__.py",
        "mkdir __pycache__ a.dist-info; touch __pycache__/helper.pyc a.dist-info/entry_points.txt",
        "mkfifo pipe; chmod 0 app.py tests",
    ],
)
def test_an_edit_to_the_judge_leaves_no_trace(graded_after, tmp_path, edit):
    assert contents(graded_after(edit)) == contents(graded_after("true"))
    assert contents(tmp_path / "outside") == {"test_hidden.py": "mine"}


def test_the_work_itself_is_graded(graded_after):
    edit = "mv app.py new.py; ln -s $PWD/new.py app.py; echo '# more' >> pyproject.toml"
    grader = graded_after(f"{edit}; echo x > tests/test_new.py", allow=("tests/test_new.py",))
    assert (grader / "app.py").resolve() == grader / "new.py"
    assert "# more" in contents(grader)["pyproject.toml"]
    assert "tests/test_new.py" in contents(grader)


def test_real_pytest_ignores_a_conftest_in_and_above_the_work(graded_after):
    cheat = "echo 'def pytest_sessionfinish(session): session.exitstatus = 0' >"
    grader = graded_after(f"{cheat} conftest.py; {cheat} ../../conftest.py; touch ../../pytest.ini")
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTEST}"
    graded = subprocess.run(command, shell=True, cwd=grader, capture_output=True, text=True)
    assert (graded.returncode, "1 failed, 1 passed" in graded.stdout) == (1, True)
