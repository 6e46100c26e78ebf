"""Names the way in which a check fails, so that a loop can tell when it is getting nowhere."""

import re
from hashlib import sha256

from loopchart.actors.judge.runner import Observation

_TELLING_LINE = re.compile(
    r"^E .*|^.*(?:error|assert|expect|receiv|fail|panic|want).*", re.I | re.M
)
# Times, addresses, line numbers and temporary folders differ between runs that fail alike.
_INCIDENTAL = re.compile(r"\b[\d.]+ ?m?s\b|0x[0-9a-f]+|:\d+|line \d+|/tmp/\S+|[=_-]{2,}")


def failure_signature(seen: Observation) -> str:
    """Empty unless named tests fail: an exit code says nothing about how."""
    if not (failing := seen.results.failing):
        return ""
    messages = _INCIDENTAL.sub("", "\n".join(_TELLING_LINE.findall(seen.command.output)))
    text = "\n".join([*sorted(failing), messages])
    return sha256(text.encode(errors="replace")).hexdigest()[:16]
