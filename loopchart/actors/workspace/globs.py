"""Patterns as in .gitignore, matched with one look-up and two regular expressions in all.

Libraries try each pattern against each path in turn, which takes seconds on a large workspace.
"""

import fnmatch
import re
from collections.abc import Iterable

_PIECE = re.compile(r"(?<![^/])\*\*(?:/|$)|\*+|\?|\[[^]/]+\]|\\.|.", re.DOTALL)
_NOT_IN_A_PLAIN_NAME = frozenset("*?[\\/")
_WILDCARDS = {"**/": "(?:[^/]+/)*", "?": "[^/]"}


class Globs:
    """A pattern with no slash matches a name at any depth; any other starts from the top.

    A trailing slash matches folders only, `!` excepts, and the last pattern that matches decides.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._excepts: dict[int, bool] = {}
        self._names: dict[str, int] = {}
        by_name: list[str] = []
        by_path: list[str] = []
        for number, pattern in enumerate(patterns):
            self._excepts[number] = pattern.startswith("!")
            body = pattern.removeprefix("!").rstrip("/")
            folders_only = pattern.endswith("/")
            if _NOT_IN_A_PLAIN_NAME.isdisjoint(body):
                self._names[f"{body}/"] = number
                if not folders_only:
                    self._names[body] = number
                continue
            end = "/" if folders_only else "/?"
            # An empty group at the end names the pattern, and lets `re` skip on the first letter.
            regex = f"{_translate(body.removeprefix('/'))}{end}\\Z(?P<_{number}>)"
            (by_path if "/" in body else by_name).append(regex)
        self._by_name, self._by_path = (
            re.compile("|".join(reversed(regexes)) or "(?!)", re.DOTALL)
            for regexes in (by_name, by_path)
        )

    def decide(self, path: str) -> bool | None:
        """Whether this very path matches; None if no pattern applies. A folder's ends in `/`."""
        name_start = path.rfind("/", 0, -1) + 1
        matches = self._by_name.match(path, name_start), self._by_path.match(path)
        numbers = [int(match.lastgroup[1:]) for match in matches if match and match.lastgroup]
        if (number := self._names.get(path[name_start:])) is not None:
            numbers.append(number)
        return not self._excepts[max(numbers)] if numbers else None

    def covers(self, path: str) -> bool:
        """Whether the path matches, or lies in a folder that does."""
        while path and self._excepts:
            if (decision := self.decide(path)) is not None:
                return decision
            path = path[: path.rfind("/", 0, -1) + 1]
        return False


def _translate(glob: str) -> str:
    regex = []
    for piece in _PIECE.finditer(glob):
        text = piece[0]
        if text in _WILDCARDS:
            regex.append(_WILDCARDS[text])
        elif text == "**" and piece.end() == len(glob) and glob[-3:-2] in ("", "/"):
            regex.append(".+")
        elif text.startswith("*"):
            regex.append("[^/]*" if glob[: piece.start()][-1:] != "/" else "(?=.)[^/]*")
        elif text.startswith("[") and len(text) > 1:
            regex.append(fnmatch.translate(text.replace("[^", "[!"))[:-2])  # without its anchor
        else:
            regex.append(re.escape(text[-1]))
    return "".join(regex)
