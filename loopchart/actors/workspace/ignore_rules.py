"""Git's ignore rules, copied into one list so that they stay as they were when the run began."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from loopchart.actors.workspace.git import Git

PARTIAL_FILE = ".loopchart-partial"
"""A file that is being put back has this name until it is whole."""

# What tools make again by themselves. The project's own rules come later, and so overrule these.
CACHES = """
    .hg/ .svn/ .jj/ .DS_Store .*.sw[op] nohup.out __pycache__/ *.py[co] .*_cache/ .hypothesis/
    .tox/ .nox/ .venv/ *.egg-info/ .coverage .coverage.* node_modules/ .gradle/ .terraform/
    .aider*/ .aider.*.history* .aider.input.history
""".split()  # noqa: SIM905

GENERATED_FOLDER_MARKS = {"pyvenv.cfg", "CACHEDIR.TAG"}
"""A new folder with one of these in it is a virtual environment or a cache, whatever its name."""


def general_rules(root: Path, git_folder: Path | None) -> list[str]:
    """Those that no .gitignore holds: ours, the user's own, and the repository's."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    users = Git(root).ask("config", "--path", "core.excludesFile") or config / "git/ignore"
    files = [root / users, *([git_folder / "info/exclude"] if git_folder else [])]
    return [*CACHES, *(line for file in files for line in _lines(file))]


def rules_in(root: Path, ignore_files: Iterable[str]) -> Iterator[str]:
    """The rules of these .gitignore files, reworded to hold from the root. Deeper ones win."""
    for path in sorted(ignore_files, key=lambda path: (path.count("/"), path)):
        folder = path.rpartition("/")[0]
        for line in [] if (root / path).is_symlink() else _lines(root / path):
            negation, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
            if not folder:
                yield line
            elif "/" in pattern.rstrip(" ").removesuffix("/"):
                yield f"{negation}{exactly(folder)}/{pattern.removeprefix('/')}"
            elif pattern.strip(" /"):
                yield f"{negation}{exactly(folder)}/**/{pattern}"


def exactly(path: str) -> str:
    """The rule for one path. No rule can hold a line end, so that becomes a wildcard."""
    return "/" + re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", path))


def _lines(file: Path) -> list[str]:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):  # a pipe would never end
        return []
    lines = os.fsdecode(file.read_bytes()).removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    return [line for line in lines if line.strip(" ") and not line.startswith("#")]
