"""Reports each test's outcome from unittest's own runner."""

from __future__ import annotations

import sys
from typing import Any

_reports = __import__("_loopchart_report")
_OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addSubTest": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}
_NOT_LOADED = "unittest.loader."
_INHERITED = ("run", "fail", "assertEqual", "assertTrue", "assertRaises")


def watch(runner_class: Any) -> None:
    run = runner_class.run

    def watched_run(runner: Any, suite: Any) -> Any:
        report = _reports.begin()
        if report is None:
            return run(runner, suite)
        report.hide()
        make_result = runner._makeResult
        runner._makeResult = lambda: _watched(report, make_result())
        try:
            result = run(runner, suite)
        finally:
            del runner._makeResult
        report.write("planted", _planted_test_fails())
        report.finish()
        return result

    runner_class.run = watched_run
    _reports.remember_functions()


def _look_at(report: Any, test: Any) -> None:
    report.note("loaded", _reports.file_of(type(test)))
    # A test's code belongs in a file of tests, and not in the source that it tests.
    for name in (getattr(test, "_testMethodName", "runTest"), *_INHERITED):
        report.note("intruder", _reports.file_of(getattr(test, name, None)))


def _watched(report: Any, result: Any) -> Any:
    def recording(name: str, method: Any) -> Any:
        def record(test: Any, *args: Any) -> Any:
            is_part = hasattr(test, "test_case")  # one subtest alone
            if not (is_part or (name == "addSubTest" and args[-1] is None)):
                _record(report, test, _OUTCOMES[name])
            if name == "addSkip":
                report.note_skip(sys.exc_info()[2])
            return method(test, *args)

        return record

    for name in _OUTCOMES:
        if hasattr(result, name):
            setattr(result, name, recording(name, getattr(result, name)))
    return result


def _record(report: Any, test: Any, outcome: str) -> None:
    name = test.id()
    if name.startswith(_NOT_LOADED):
        name = name[len(_NOT_LOADED) :].partition(".")[2]
        outcome = "broken" if outcome == "failed" else outcome
    elif outcome == "failed" and not hasattr(test, "_testMethodName"):  # such as setUpClass
        outcome = "broken"
    report.write("test", name, outcome)
    _look_at(report, test)
    report.find_patches()


def _planted_test_fails() -> bool:
    unittest: Any = sys.modules["unittest"]

    def test_planted(self: Any) -> None:
        self.assertEqual(0, 1)  # noqa: PT009

    planted = type("Planted", (unittest.TestCase,), {"test_planted": test_planted})
    result = unittest.TestResult()
    unittest.TestSuite([planted("test_planted")]).run(result)
    return not result.wasSuccessful()
