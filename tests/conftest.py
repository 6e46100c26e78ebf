import os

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


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """No test touches the real user's stored runs."""
    folder = tmp_path_factory.mktemp("state")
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
