"""Refuses a command that, run in a worktree, would still read the main tree."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from loopchart.engine.errors import ConfigError

_WORD = r"""[^\s'"`;&|()<>=:]+"""
# These keep `python_redirect.py` from loading.
_DROPS_PYTHONPATH = re.compile(
    r"PYTHONPATH\s*:?=(?!.*\$[{(]?PYTHONPATH)|unset PYTHONPATH|\benv -[iu]\b"
    r"|\bpython[\d.]* (-\w+ )*-[A-Za-z]*[IE]\b"
)
_LONGEST_SCRIPT = 2**20


def require_reads_worktree(command: str, main: Path, worktree: Path, folder: Path) -> None:
    """`folder` is where it runs. The scripts that it names are read too, but not those they run."""
    words = [os.path.expanduser(os.path.expandvars(each)) for each in re.findall(_WORD, command)]
    for word in filter(os.path.isabs, words):
        path = Path(os.path.realpath(word))
        if not path.is_relative_to(main) or path.is_relative_to(worktree):
            continue
        if (worktree / path.relative_to(main)).exists():
            raise ConfigError(
                f"the check names {word}, so it would judge your own files and not the "
                "worktree's; give that path from the work folder"
            )
    scripts = [folder / ("Makefile" if word == "make" else word) for word in words]
    texts = [
        script.read_text(errors="replace")
        for script in scripts
        if os.path.isfile(script) and script.stat().st_size < _LONGEST_SCRIPT
    ]
    dropped = _DROPS_PYTHONPATH.search("\n".join([command, *texts]))
    if dropped and (install := next(_editable_installs(words, main, folder), None)):
        raise ConfigError(
            f"the editable install {install} points at your own files, and with {dropped[0]!r} "
            "the check would test those and not the worktree's. Keep the PYTHONPATH that it is "
            "given, as in PYTHONPATH=src:$PYTHONPATH, or have --setup make an environment"
        )


def _editable_installs(words: list[str], main: Path, folder: Path) -> Iterator[Path]:
    """In the environments that the command names, or else in those on the PATH."""
    named = [folder / word for word in words if "bin/" in word]
    found = [shutil.which(name) for name in ("python", "python3", "pytest")]
    for program in named or map(Path, filter(None, found)):
        for pattern in ("*.pth", "__editable__*.py", "_*editable*.py"):
            for file in program.parent.parent.glob(f"lib/python*/*-packages/{pattern}"):
                if re.search(re.escape(os.fsencode(main)) + rb"(?![\w.-])", file.read_bytes()):
                    yield file
