import pytest

from loopchart import ConfigError
from loopchart.engine import Spend
from loopchart.engine.amounts import format_cost, format_duration
from loopchart.workflow.amounts import parse_count, parse_dollars, parse_duration_ms


@pytest.mark.parametrize(
    ("parse", "typed", "value"),
    [
        (parse_duration_ms, "90s", 90_000),
        (parse_duration_ms, "90", 90_000),
        (parse_duration_ms, "1.5H", 5_400_000),
        (parse_duration_ms, " 1h 30 min ", 5_400_000),
        (parse_duration_ms, "250ms", 250),
        (parse_count, "200k", 200_000),
        (parse_count, "1.5M", 1_500_000),
        (parse_count, "1,000,000", 10**6),
        (parse_dollars, "$0.50", 0.5),
        (parse_dollars, "$1,000.25", 1000.25),
        (parse_dollars, "20 USD", 20),
    ],
)
def test_amounts_are_taken_as_people_type_them(parse, typed, value):
    assert parse(typed) == value


@pytest.mark.parametrize("parse", [parse_duration_ms, parse_count, parse_dollars])
@pytest.mark.parametrize(
    "typed", ["", "0", "-5", "nan", "inf", "1,5", "0,500", "1h30", "1,5h", "5x", "9" * 400]
)
def test_an_ambiguous_or_senseless_amount_is_refused(parse, typed):
    with pytest.raises(ConfigError):
        parse(typed)


def test_durations_read_well():
    shown = [format_duration(ms) for ms in (400, 9999, 90_000, 21_600_000, 21_630_000, 90_000_000)]
    assert shown == ["0.4s", "10s", "1m30s", "6h", "6h", "1d1h"]


def test_an_unknown_cost_is_never_shown_as_zero():
    spends = [Spend(), Spend(5, 0, 5), Spend(5, 0, 0), Spend(9, 1.5, 4), Spend(9, 0.0042, 0)]
    assert list(map(format_cost, spends)) == [
        "unknown",
        "unknown",
        "$0.00",
        "at least $1.50",
        "$0.0042",
    ]
