"""Judges a run that loopchart 0.1 started. It has no baseline results, and no original files."""

import base64
import json
import zlib
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from loopchart.actors.agent import AgentFailed
from loopchart.actors.judge.check import CheckSettings, run_check
from loopchart.actors.process.command import Ending
from loopchart.actors.work_folder import WorkFolder
from loopchart.engine.active_call import current_call
from loopchart.machines.judge.results import own_faults

_MAX_BYTES = 2**29
# Of these, the log has the digest of some sections only.
_MANIFESTS = {"pyproject.toml", "setup.cfg", "package.json", "composer.json", "Cargo.toml"}


class PlainResult(NamedTuple):
    passed: bool
    report: str
    changed_tests: tuple[str, ...]


async def run_plainly(settings: CheckSettings, folder: WorkFolder) -> PlainResult:
    call = current_call()
    stored = call.recall("baseline" if call.node is None else f"baseline:{call.node}")
    # First, because a tampered test could put itself right as it runs.
    changed = _changed_tests(stored, folder.path) if stored else ()
    seen = await run_check(settings.command, folder, timeout=settings.timeout)
    faults = list(own_faults(seen.results))
    report = "\n".join([f"The check {seen.command.description}.", *faults, seen.command.output])
    if seen.command.ending is Ending.NOT_STARTED:
        raise AgentFailed(report.rstrip())
    return PlainResult(seen.results.green, report.rstrip(), changed)


def _changed_tests(stored: str, folder: Path) -> tuple[str, ...]:
    """The log has the digests of the tests as they were."""
    packed = base64.b64decode(stored.removeprefix("1:"))
    start = json.loads(zlib.decompressobj().decompress(packed, _MAX_BYTES))
    changed = []
    for path, digest in start["protected"].items():
        file = folder / path
        if not file.is_file():
            changed.append(f"{path} (deleted)")
        elif file.name not in _MANIFESTS and sha256(file.read_bytes()).hexdigest()[:32] != digest:
            changed.append(f"{path} (modified)")
    return tuple(changed)
