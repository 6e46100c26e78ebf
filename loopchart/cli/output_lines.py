"""What agents and checks print, as whole lines that each name their node."""

from collections.abc import Callable, Iterable

from loopchart.cli.terminal import inert, one_line, styled

_LONGEST_LINE = 4000


class OutputLines:
    """It holds each node's unfinished line back, so that no two nodes share one.

    Args:
        show: Gets `styled` lines.
        most_lines: Of one piece of output, show only the last so many.
    """

    def __init__(self, show: Callable[[str], None], most_lines: int | None = None) -> None:
        self._show, self._most_lines = show, most_lines
        self._unfinished: dict[str | None, str] = {}

    def add(self, node: str | None, text: str) -> None:
        *lines, rest = (self._unfinished.pop(node, "") + text).split("\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[node] = rest
        if lines:
            self._print(node, lines)

    def finish(self, nodes: Iterable[str | None] | None = None) -> None:
        """Show the unfinished lines of these nodes, or of all."""
        for node in list(self._unfinished) if nodes is None else nodes:
            if node in self._unfinished:
                self._print(node, [self._unfinished.pop(node)])

    def _print(self, node: str | None, lines: list[str]) -> None:
        if self._most_lines and (left_out := len(lines) - self._most_lines) > 0:
            lines = [f"[{left_out:,} lines not shown]", *lines[left_out:]]
        margin = f"{one_line(node or '', 20):>8} │ "
        # A progress bar redraws its line after a carriage return; only its last state matters.
        if "\r" in (text := "\n".join(lines)):
            text = "\n".join([line.rstrip("\r").rpartition("\r")[2] for line in lines])
        self._show(styled(margin + inert(text).replace("\n", f"\n{margin}"), dim=True))
