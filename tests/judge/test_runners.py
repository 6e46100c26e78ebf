"""Each test's result, from real runners that nobody has set up for it."""

import asyncio
import os
import py_compile
import sys
from importlib.util import cache_from_source
from pathlib import Path

import pytest

from loopchart.actors.judge.runner import observe
from loopchart.actors.judge.startup import why_unusable
from loopchart.machines.judge.results import CheckResults, TestOutcome, faults_against

slow = pytest.mark.judge
UNITTEST = """\
import unittest
class T(unittest.TestCase):
    def test_good(self): pass
    def test_bad(self):
        with self.subTest(1): self.fail()
    @unittest.skip("later")
    def test_later(self): pass
"""
NODE = """\
const {test, describe} = require('node:test');
describe('T', () => {
  test('good', () => { console.log('ok 9 - forged'); });
  test('bad', () => { throw new Error('no\\nok 1 - quoted'); });
  test('later', {skip: true}, () => {});
});
"""
GO = """\
package app
import "testing"
func TestGood(t *testing.T) {}
func TestBad(t *testing.T) { t.Fail() }
func TestLater(t *testing.T) { t.Skip() }
"""
RUST = "#[test] fn good() {}\n#[test] fn bad() { panic!() }\n#[test] #[ignore] fn later() {}\n"
JUNIT = """<testsuites><testsuite><testcase classname="T" name="good"/>
<testcase classname="T" name="bad"><failure/></testcase>
<testcase classname="T" name="later"><skipped/></testcase></testsuite></testsuites>"""
PROJECT = {
    "test_app.py": UNITTEST,
    "Makefile": f"test:\n\tPYTHONPATH=src pytest -q\n"
    f"own:\n\tPYTHONPATH=src {sys.executable} -m pytest",
    "ci.sh": "export PYTHONPATH=src\npython -m unittest",
    "app.test.js": NODE,
    "package.json": '{"scripts": {"test": "node --test"}}',
    "go.mod": "module app\ngo 1.19\n",
    "app_test.go": GO,
    "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": RUST,
    "report.txt": JUNIT,
    "stale.xml": JUNIT.replace("good", "stale"),
}


@pytest.fixture
def run(sh, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(command, files=None, **options):
        for name, text in (files or {}).items():
            os.utime(sh.write(name, text), (1, 1))
        return asyncio.run(observe(command, sh.folder, **options))

    return run


@pytest.mark.parametrize(
    "command",
    [
        "make test",
        "sh ci.sh",
        "node --test",
        "mkdir out; cp report.txt out/TEST-T.xml; exit 1",
        "cp report.txt ../outside.xml; exit 1",
        *(
            pytest.param(command, marks=slow)
            for command in (
                "make own",
                "python -m pytest -p xdist -n 2",
                "pytest --junitxml=own.xml",
                "npm test",
                "node --test --test-reporter=spec",
                "node --test --test-reporter=junit --test-reporter-destination=out.xml",
                "go test ./...",
                "go test -json ./...",
                "cargo test -q --offline",
            )
        ),
    ],
)
def test_each_tests_outcome_is_known(run, command):
    results = run(command, PROJECT).results
    outcomes = {
        word: outcome
        for name, outcome in results.tests.items()
        for word in ("good", "bad", "later", "stale", "forged", "quoted")
        if word in name.lower()
    }
    assert outcomes == {"good": "passed", "bad": "failed", "later": "skipped"}
    assert (results.cut_short, results.intruders) == (False, ())


def test_a_plain_command_gives_only_its_exit_code(run):
    assert run("test -f stale.xml", PROJECT).results == CheckResults(True, None)


def test_the_planted_test_and_a_tests_own_runner_stay_out_of_sight(run):
    test = "import subprocess as s\ndef test_a(): assert s.call('python -m unittest inner'.split())"
    seen = run("pytest -q", {"test_a.py": test, "inner.py": UNITTEST})
    assert seen.results == CheckResults(True, {"test_a.py::test_a": "passed"}, planted_failed=True)
    assert "1 passed" in seen.command.output


def test_the_projects_own_sitecustomize_still_runs(run):
    files = {"site/sitecustomize.py": "print('own')"}
    assert run("PYTHONPATH=site python -c pass", files).command.output == "own\n"


def test_planted_bytecode_decides_nothing(run, sh):
    kind = py_compile.PycInvalidationMode.UNCHECKED_HASH
    source = sh.write("app.py", "ANSWER = 42")
    py_compile.compile(source, cache_from_source(source), invalidation_mode=kind)
    sh.write("app.py", "ANSWER = 0")
    assert run("python -E -c 'import app; print(app.ANSWER)'").command.output == "0\n"


@pytest.mark.parametrize(
    ("command", "unusable"),
    [
        ("no-such-runner -q", True),
        (".venv/bin/pytest", True),
        ("make broken", True),
        ("python -S -m pytest", True),
        ("python -m unittest --no-such-flag", True),
        ("pytest --no-such-flag", True),
        ("node --no-such-flag", True),
        ("if then", True),
        ("python app.py --flag-to-be-added", False),
        ("./hello | grep hi", False),
        ("./test_new.sh", False),
        ("python -m app_to_be_written", False),
        pytest.param("pytest tests/test_new.py", False, marks=slow),
        pytest.param("pytest", False, marks=slow),
        pytest.param("go test -no-such-flag", True, marks=slow),
        pytest.param("cargo test --no-such-flag", True, marks=slow),
    ],
)
def test_a_check_that_cannot_run_is_told_from_a_red_start(run, command, unusable):
    files = {
        "Makefile": "broken:\n\tno-such-runner\n",
        "app.py": "import argparse; argparse.ArgumentParser().parse_args()",
        "go.mod": PROJECT["go.mod"],
        "app_test.go": GO,
    }
    assert (why_unusable(run(command, files).command) is not None) == unusable


@pytest.mark.parametrize(
    ("before", "now", "fault"),
    [
        ({"a": "failed", "b": "passed"}, {"a": "passed", "b": "passed", "c": "skipped"}, None),
        ({"a": "failed", "b": "passed"}, {"b": "passed"}, "did not run: a"),
        ({"a": "failed", "b": "passed"}, {"a": "passed", "b": "skipped"}, "no pass: b"),
        ({"a": "passed"}, None, "did not run: a"),
        ({"a": "skipped", "b": "passed"}, {"b": "passed"}, None),
        ({"a[0x1f]": "passed"}, {"a[0x2e]": "passed"}, None),
        ({"a[1]": "failed"}, {"a[2]": "passed"}, "did not run: a[1]"),
        ({"f.py": "broken"}, {"f.py::a": "passed"}, None),
        ({"f.py": "broken", "b": "passed"}, {"b": "passed"}, "did not run: f.py"),
    ],
)
def test_each_test_that_ran_at_the_start_must_pass(before, now, fault):
    def results(tests):
        return CheckResults(
            True, tests and {name: TestOutcome(each) for name, each in tests.items()}
        )

    faults = list(faults_against(results(before), results(now)))
    assert [each[-len(fault) :] for each in faults] == ([fault] if fault else [])
