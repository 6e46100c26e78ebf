from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.browser import DESKTOP
from support.graphviz_tools import require_program

_browser = ExitStack()


@cache
def _shared_tab():
    chromium = require_program("chromium", "chromium-browser", "google-chrome")
    _browser.callback(_shared_tab.cache_clear)
    browser = _browser.enter_context(sync_playwright()).chromium.launch(
        executable_path=chromium, args=["--disable-background-networking"]
    )
    return _browser.enter_context(browser).new_page()


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    """Playwright's event loop holds the thread, so it must not outlive this folder."""
    if nextitem is None or nextitem.path.parent != Path(__file__).parent:
        _browser.close()


@pytest.fixture
def tab():
    """Any error, dialog or request beyond a file or our own server fails the test."""
    tab, trouble = _shared_tab(), []
    ours = "file:", "http://127.0.0.1:", "data:"
    listeners = {
        # A test may stop the server, or have it refuse.
        "console": lambda said: said.text.startswith("Failed to load") or trouble.append(said.text),
        "pageerror": lambda error: trouble.append(error.stack),
        "dialog": lambda dialog: (trouble.append(dialog.message), dialog.dismiss()),
        "request": lambda request: request.url.startswith(ours) or trouble.append(request.url),
    }
    tab.set_viewport_size(DESKTOP)
    tab.emulate_media(color_scheme="light")
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []
