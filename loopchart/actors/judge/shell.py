"""Reads a check's shell command, with tree-sitter's grammar for bash."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from loopchart.engine.errors import ConfigError

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

NO_CHECK = "true"
"""The one way to say openly that the agent's word is enough."""

SHELL = re.compile(r"(ba|da|z|k)?sh")
_SAYS_NOTHING_OF_THE_WORK = {"true", ":", "echo", "printf", "date", "pwd", "cd", "set"}
_FILTERS = {
    *("tail", "head", "tee", "cat", "sort", "uniq", "wc", "tr", "cut", "less", "more", "nl"),
    *("tac", "column", "fold", "ts", "sed", "awk"),
}
_WRAPPERS = {
    *("env", "exec", "command", "time", "timeout", "nice", "nohup", "sudo", "xvfb-run"),
    *("uv", "uvx", "poetry", "pipenv", "pdm", "hatch", "pixi", "conda", "npx", "bundle"),
}
_WRAPPER_WORD = re.compile(r"-.*|run|exec|\d[\d.]*[smhd]?|\w+=.*")
_WRAPPER_VALUE_FLAGS = {"--with", "--python", "--extra", "--group", "--name", "-n", "-p", "-u"}
_SEQUENCES = {"program", "subshell", "compound_statement", "do_group", "else_clause"}
_DEEPEST = 200


class ShellCommand(NamedTuple):
    """A program and its arguments, without wrappers such as `uv run`.

    Attributes:
        text: As it was written.
        is_read: Its output is piped, captured or saved, so it is a thing that is checked.
    """

    words: list[str]
    is_read: bool
    text: str


@cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _parse(script: str) -> "Node":
    return _parser().parse(script.encode(errors="replace")).root_node


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _unquoted(node: "Node") -> str:
    try:
        return " ".join(shlex.split(_text(node)))
    except ValueError:
        return _text(node)


def _words(command: "Node") -> list[str]:
    nodes = command.children_by_field_name("name") + command.children_by_field_name("argument")
    words = list(map(_unquoted, nodes))
    while words[1:] and posixpath.basename(words[0]) in _WRAPPERS:
        del words[0]
        while words[1:] and _WRAPPER_WORD.fullmatch(words[0]):
            del words[: 2 if words[0] in _WRAPPER_VALUE_FLAGS and words[2:] else 1]
    return words or [""]


def _inline_script(words: list[str]) -> tuple[list[str], str] | None:
    """The options and the script of a command such as `bash -e -c SCRIPT`."""
    if SHELL.fullmatch(posixpath.basename(words[0])):
        for index, word in enumerate(words[:-1]):
            if re.fullmatch(r"-[a-z]*c[a-z]*", word):
                return words[1 : index + 1], words[index + 1]
    return None


def simple_commands(script: str) -> Iterator[ShellCommand]:
    """Every command of a script, in order, those of `sh -c` included."""
    waiting = [(_parse(script), False)]
    while waiting:
        node, is_read = waiting.pop()
        children = node.named_children
        reads = [is_read or node.type.endswith("_substitution")] * len(children)
        if node.type == "command":
            words = _words(node)
            is_redirected = node.parent is not None and node.parent.type == "redirected_statement"
            written = _text(node.parent if node.parent and is_redirected else node)
            yield ShellCommand(words, is_read, written)
            if inline := _inline_script(words):
                waiting.append((_parse(inline[1]), is_read))
        elif node.type == "pipeline":
            reads[:-1] = [True] * (len(children) - 1)
        elif node.type == "redirected_statement":
            reads[0] |= any(re.match(r"1?>+ *(?!/dev/|&)\S", _text(each)) for each in children[1:])
        waiting += reversed(list(zip(children, reads, strict=True)))


def require_check_can_fail(command: str, name: str = "check") -> None:
    """Refuse a command such as `pytest | tail`, which exits 0 whatever the tests do."""
    if not command.strip():
        raise ConfigError(f"the {name} is empty, so it would pass anything")
    root = _parse(command)
    if command.strip() != NO_CHECK and not root.has_error and not _Shell().can_fail(root):
        raise ConfigError(
            f"the {name} exits 0 whatever the tests do, so it would pass anything. End it with "
            "the command that judges: leave out such endings as `|| true`, `; echo done` and "
            "`| tail`. Long output is shortened anyway"
        )


class _Shell:
    """Follows a script's exit status. What it does not understand is taken to be able to fail."""

    def __init__(self, options: list[str] | None = None) -> None:
        self._errexit = self._pipefail = self._may_have_exited = self._has_judged = False
        self._depth = 0
        self._set(options or [])

    def _set(self, options: list[str]) -> None:
        self._pipefail |= "pipefail" in options
        self._errexit |= any(re.fullmatch(r"-[a-z]*e[a-z]*|errexit", each) for each in options)

    def can_fail(self, node: "Node") -> bool:
        return self._status(node) or self._may_have_exited

    def _status(self, node: "Node", piped: bool = False) -> bool:
        """Whether this statement's own status can be other than 0."""
        self._depth += 1
        try:
            return self._depth > _DEEPEST or self._status_of(node, piped)
        finally:
            self._depth -= 1

    def _status_of(self, node: "Node", piped: bool) -> bool:
        children = [each for each in node.named_children if each.type != "comment"]
        if node.type == "command":
            return self._command(node, piped)
        if node.type in _SEQUENCES:
            return self._sequence(children)
        if node.type == "list":
            return _joined(node, self._status(children[0]), self._status(children[-1]))
        if node.type == "pipeline":
            return self._pipeline(children)
        if node.type == "redirected_statement":
            is_here_document = any(each.type == "heredoc_redirect" for each in children)
            return is_here_document or self._status(children[0], piped)
        if node.type in ("if_statement", "elif_clause"):
            conditions = node.children_by_field_name("condition") or children[:1]
            rest = [each for each in children if each not in conditions]
            clauses = [each for each in rest if each.type.endswith("_clause")]
            first = self._sequence([each for each in rest if each not in clauses])
            return any([first, *map(self._status, clauses)])
        if node.type in ("for_statement", "while_statement"):
            return self._status(children[-1])
        if node.type == "variable_assignment":
            return "$(" in _text(node) or "`" in _text(node)
        return node.type != "declaration_command"

    def _sequence(self, statements: list["Node"]) -> bool:
        status = False
        for each in statements:
            status = self._status(each)
            if each.next_sibling is not None and each.next_sibling.type == "&":
                status = False
            ends_it = each.type == "command" and _text(each).startswith("exec ")
            self._may_have_exited |= status and (self._errexit or ends_it)
        return status

    def _pipeline(self, stages: list["Node"]) -> bool:
        statuses = [self._status(each, piped=index > 0) for index, each in enumerate(stages)]
        status = any(statuses) if self._pipefail else statuses[-1]
        # The grammar reads `a && b 2>&1 | c` as if `a && b` were the first stage.
        body = stages[0].child_by_field_name("body")
        if body is not None and body.type == "list":
            return _joined(body, self._status(body.named_children[0]), status)
        return status

    def _command(self, node: "Node", piped: bool) -> bool:
        words = _words(node)
        program, args = posixpath.basename(words[0]), words[1:]
        if inline := _inline_script(words):
            script = _parse(inline[1])
            return script.has_error or _Shell(inline[0]).can_fail(script)
        if program == "set":
            self._set(args)
        if program in ("exit", "trap"):
            self._may_have_exited |= args != ["0"]
            return args != ["0"]
        if piped and program in _FILTERS:
            return program in ("sed", "awk") and bool(re.search(r"exit|[qQ] *\d", " ".join(args)))
        if piped and program.endswith("grep"):
            # Some line is always left over, unless none at all was wanted.
            return not any(re.fullmatch(r"-[a-zA-Z]*v[a-zA-Z]*|--invert-match", a) for a in args)
        if program == "sleep":  # it can time out, but that is no excuse for hiding a verdict
            return not self._has_judged
        self._has_judged |= (judges := program not in _SAYS_NOTHING_OF_THE_WORK)
        return judges


def _joined(both: "Node", first: bool, second: bool) -> bool:
    is_or = any(each.type == "||" for each in both.children)
    return first and second if is_or else first or second
