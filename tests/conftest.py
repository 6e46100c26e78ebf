import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support.cli import Shell

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[
        HealthCheck.too_slow,
        HealthCheck.filter_too_much,
        HealthCheck.function_scoped_fixture,
    ],
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a child process or a deadline."""
    return os.cpu_count() + 1


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would every run that a test interrupts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Or else each full garbage collection walks through every test and every library."""
    gc.freeze()


@pytest.fixture(scope="session")
def state_folders(tmp_path_factory):
    """Kept apart, since pytest lists all its folders to number the next."""
    return tmp_path_factory.mktemp("states")


@pytest.fixture(autouse=True)
def state_folder(state_folders, monkeypatch):
    """No test touches the real user's stored runs."""
    folder = Path(tempfile.mkdtemp(dir=state_folders))
    monkeypatch.setenv("LOOPCHART_STATE_DIR", str(folder))
    monkeypatch.delenv("LOOPCHART_NOTIFY", raising=False)
    return folder


@pytest.fixture(autouse=True)
def buffered_output(monkeypatch):
    """Containers often set this, and users' shells do not."""
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def sh(tmp_path):
    """The command line, in an empty workspace. Its parent folder is free for a test's own files."""
    return Shell(tmp_path / "work")
