import pytest
from roman import to_roman


def test_numerals_subtract():
    assert to_roman(1994) == "MCMXCIV"


def test_zero_has_no_numeral():
    with pytest.raises(ValueError, match="positive"):
        to_roman(0)
