"""How `loopchart show` words a turn."""

from loopchart.cli.files import change_lines, reason_facts
from loopchart.cli.terminal import Fact, facts, one_line, styled
from loopchart.engine import Spend
from loopchart.engine.amounts import format_duration, format_spend
from loopchart.runs.turns import RecordedTurn

_GOOD = {"check passed", "attested", "answered"}


def turn_lines(turn: RecordedTurn, is_live: bool, width: int) -> str:
    heading = [styled(f"turn {turn.number}", bold=True)]
    if turn.node is not None:
        heading.append(styled(one_line(turn.node), bold=True))
    verdict = turn.verdict or ("under way" if is_live else "cut short")
    heading.append(styled(one_line(verdict), fg="green" if verdict in _GOOD else "yellow"))
    amounts = [] if turn.ended_ms is None else [format_duration(turn.ended_ms - turn.started_ms)]
    amounts += [format_spend(turn.spent)] * (turn.spent != Spend())
    amounts.append(f"steps {turn.first_step}-{turn.last_step}")
    heading.append(styled(", ".join(amounts), dim=True))
    rows: list[Fact] = []
    if turn.after is not None:
        rows.append(("changed", change_lines(turn.changes, turn.changed)))
    rows += reason_facts("not saved", turn.left_out)
    if turn.explanation:
        lines = turn.explanation.strip().split("\n")
        brief = lines[0] if len(lines) == 1 else f"{lines[0]} … {lines[-1]}"
        rows.append(("outcome", one_line(brief, width)))
    return "\n".join(filter(None, ["  ".join(heading), facts(rows)]))
