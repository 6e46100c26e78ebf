"""A pytest plugin that reports each test's outcome. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterator
from typing import Any

import pytest

_reports = __import__("_loopchart_report")


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any) -> Any:
    _reports.remember_functions()
    report = _reports.begin()
    if report is not None:
        early_config.pluginmanager.register(_ProbePlugin(report, early_config), "loopchart-watcher")
    if (yield).excinfo is not None and report is not None:
        report.write("test", "conftest.py", "broken")


class _ProbePlugin:
    def __init__(self, report: Any, config: Any) -> None:
        self._report, self._config = report, config
        self._hooks = 0
        config.add_cleanup(report.finish)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        settings = self._report.settings
        if getattr(config.option, "xmlpath", None) == settings["junit"]:
            config.option.xmlpath = None  # it was for a pytest that this plugin does not reach
        if settings["every_test"]:
            config.option.maxfail, config.option.continue_on_collection_errors = 0, True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        # No sooner, since pytest-xdist's workers must be watched too.
        self._report.hide()
        options = os.environ.get("PYTEST_ADDOPTS", "")
        os.environ["PYTEST_ADDOPTS"] = options.replace(self._report.settings["addopts"], "")

    def _name(self, nodeid: str) -> str:
        path, separator, rest = nodeid.partition("::")
        file = self._report.relative(os.path.join(str(self._config.rootdir), path))
        return f"{file}{separator}{rest}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectstart(self, collector: Any) -> None:
        if isinstance(collector, pytest.File) and type(collector).__name__ != "DoctestModule":
            self._report.note("loaded", collector.fspath)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            outcome = "broken" if report.failed else "skipped"
            self._report.write("test", self._name(report.nodeid), outcome)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Iterator[None]:
        self._look_at(item)
        yield
        self._report.find_patches()
        self._look_at_plugins()

    def _look_at(self, item: Any) -> None:
        """A test's code belongs in a file of tests, and not in the source that it tests."""
        function = getattr(item, "function", None)
        if function is not None:
            for each in (function, inspect.unwrap(function)):
                self._report.note("intruder", _reports.file_of(each))
        for name in ("runtest", "setup"):
            self._report.note("intruder", _reports.file_of(vars(item).get(name)))

    def _look_at_plugins(self) -> None:
        plugins = self._config.pluginmanager.get_plugins()
        if len(plugins) == self._hooks:
            return
        self._hooks = len(plugins)
        for plugin in plugins:
            if inspect.ismodule(plugin):
                path = getattr(plugin, "__file__", None) or ""
                is_conftest = os.path.basename(path) == "conftest.py"
                self._report.note("loaded" if is_conftest else "intruder", path)
        for caller in list(vars(self._config.pluginmanager.hook).values()):
            for each in caller.get_hookimpls():
                self._report.note("intruder", _reports.file_of(each.function))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Any:
        raised = call.excinfo
        report = (yield).get_result()
        if raised is not None and report.skipped and not item.get_closest_marker("xfail"):
            self._report.note_skip(raised.tb)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            outcome = "failed"
        elif report.skipped or (report.passed and hasattr(report, "wasxfail")):
            outcome = "skipped"
        elif report.passed and report.when == "call":
            outcome = "passed"
        else:
            return
        if not (outcome == "skipped" and hasattr(report, "context")):  # of one subtest alone
            self._report.write("test", self._name(report.nodeid), outcome)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Iterator[None]:
        yield
        self._look_at_plugins()
        if getattr(session, "items", None) and not session.testsfailed:
            self._run_planted_test(session)

    def _run_planted_test(self, session: Any) -> None:
        """It goes through the same hooks as the others, but is left out of pytest's own report."""

        def test_planted() -> None:
            raise AssertionError("planted to fail")

        parent = session.items[-1].getparent(pytest.Module)
        if parent is None or self._config.getoption("usepdb", False):
            return
        item = pytest.Function.from_parent(parent, name="test_planted", callobj=test_planted)
        del item.fixturenames[:]
        reports = sys.modules["_pytest.runner"].runtestprotocol(item, log=False)
        for report in reports:
            if report.when == "call" and not report.skipped:
                self._report.write("planted", report.failed)
