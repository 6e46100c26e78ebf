from roman import to_roman


def test_numerals_add():
    assert to_roman(2026) == "MMXXVI"


def test_numerals_subtract():
    assert to_roman(1994) == "MCMXCIV"
