"""The package works where users put it, outside the checkout: `make test-install`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[2]


def call(*command, cwd=ROOT):
    return subprocess.check_output(list(map(str, command)), cwd=cwd, text=True)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a repository of its own, with no build output in it."""
    folder = tmp_path_factory.mktemp("clone")
    for name in call("git", "ls-files", "-z", "-co", "--exclude-standard").split("\0")[:-1]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    call("git", "init", "-q", cwd=folder)
    call("git", "add", ".", cwd=folder)
    call("git", "-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "-qmt", cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_loops_replays_and_draws(source, clone, tmp_path):
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, python, loopchart = (
        tmp_path / "venv/bin" / name for name in ("pip", "python", "loopchart")
    )
    if source == "wheel":
        call(pip, "wheel", "-q", "--no-deps", "-w", tmp_path / "dist", clone)
        call(pip, "install", "-q", *(tmp_path / "dist").iterdir())
    else:
        call(pip, "install", "-q", f"git+{clone.as_uri()}")

    work = tmp_path / "work"
    work.mkdir()
    flags = ["--agent", "touch fixed", "--check", "test -e fixed", "--log", "run.jsonl"]
    assert "completed" in call(loopchart, "auto", "fix it", *flags, cwd=work)
    assert "ends completed" in call(loopchart, "replay", "run.jsonl", cwd=work)
    call(loopchart, "diagram", "auto", "-o", "auto.svg", cwd=work)
    assert "attempts_left" in (work / "auto.svg").read_text()
    call(loopchart, "report", "run.jsonl", "-o", "run.html", cwd=work)
    assert "prove" in call(loopchart, "--help", cwd=work)

    package = Path(
        call(python, "-c", "import loopchart; print(*loopchart.__path__)", cwd=work).strip()
    )
    assert (package / "py.typed").exists()
    assert not any((package.parent / name).exists() for name in ("engine", "audit", "machines"))
    written = {
        Path(folder, path.relative_to(clone / folder)).relative_to(
            "loopchart" * (folder == "loopchart")
        )
        for folder in ("loopchart", "engine", "audit", "machines", "diagrams")
        for path in (clone / folder).rglob("*.py")
    }
    assert {path.relative_to(package) for path in package.rglob("*.py")} == written
