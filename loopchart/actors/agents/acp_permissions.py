"""Answers the permission requests of an agent that speaks the Agent Client Protocol."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from loopchart.actors.agent import Denial
from loopchart.actors.permissions import is_nameable, prefix_of, unpermitted
from loopchart.actors.process.output import cap

PERMIT = "--permit"
"""Such programs have no common flag for permissions, so this one in their arguments is ours."""

_EDITS = ("edit", "delete", "move")
_LOOKS = ("read", "search", "think")


def split_permits(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """The values of `--permit`, and the arguments that are the program's own."""
    permits, others, rest = [], [], iter(args)
    for arg in rest:
        flag, equals, value = arg.partition("=")
        if flag == PERMIT:
            permits.append(value if equals else next(rest, ""))
        else:
            others.append(arg)
    return permits, others


@frozen
class AcpPermissions:
    """It may look at and edit its folder, and run what starts with one of `prefixes`.

    Attributes:
        permits: The user's own: the start of a command, `folder:PATH`, or `tool:KIND`.
    """

    folder: Path
    prefixes: list[str]
    permits: list[str]
    read_only: bool = False

    def denial(self, tool_call: Mapping[str, Any]) -> Denial | None:
        """None if the call is permitted."""
        kind, title = tool_call.get("kind") or "other", tool_call.get("title") or ""
        if kind in _EDITS and self.read_only:
            return Denial(cap(f"{kind} {title}", 300), None)
        if f"tool:{kind}" in self.permits:
            return None
        if kind == "execute":
            arguments = tool_call.get("rawInput")
            command = arguments.get("command") if isinstance(arguments, dict) else None
            if isinstance(command, list):
                command = shlex.join(map(str, command))
            return self._command_denial(str(command or title))
        paths = [(self.folder / each["path"]).resolve() for each in _places(tool_call)]
        # opencode first asks to leave its folder, and then for what it does there.
        leaves = kind == "other" and not any(p.is_relative_to(self.folder.resolve()) for p in paths)
        if kind in _LOOKS or (paths and (kind in _EDITS or leaves)):
            return self._path_denial(kind, paths)
        return Denial(cap(f"{kind} {title}", 300), _fix(f"tool:{kind}"))

    def _command_denial(self, command: str) -> Denial | None:
        if not command.strip() or not is_nameable(command):
            return Denial(cap(command, 300), _fix("tool:execute"))
        parts = unpermitted(command, [*self.prefixes, *self.permits])
        return Denial(cap(command, 300), _fix(*map(prefix_of, parts))) if parts else None

    def _path_denial(self, kind: str, paths: list[Path]) -> Denial | None:
        named = (p.removeprefix("folder:") for p in self.permits if p.startswith("folder:"))
        folders = [(self.folder / each).resolve() for each in named]
        own = self.folder.resolve()
        for path in paths:
            # A hook or a setting in `.git` would run commands that were never permitted.
            inside = path.is_relative_to(own) and ".git" not in path.relative_to(own).parts
            if not inside and not any(map(path.is_relative_to, folders)):
                folder = path if path.is_dir() else path.parent
                return Denial(cap(f"{kind} {path}", 300), _fix(f"folder:{folder}"))
        return None


def _places(tool_call: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    listed = [*(tool_call.get("locations") or ()), *(tool_call.get("content") or ())]
    return [each for each in listed if each.get("path")]


def _fix(*permits: str) -> str:
    return shlex.join(word for permit in dict.fromkeys(permits) for word in (PERMIT, permit))
