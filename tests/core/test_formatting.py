import pytest
from hypothesis import given
from hypothesis import strategies as st

from pywrap.core.formatting import format_interval, format_limits, format_probability


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1.21703, 0.96164, 1.37521), "1.22 (0.96 to 1.38)"),
        ((0.492500, 0.492300, 0.492700), "0.49250 (0.49230 to 0.49270)"),
        ((5134.2, 3890.7, 7012.9), "5100 (3900 to 7000)"),
        ((67, 30, 1297), "67 (30 to 1297)"),
        ((-0.004, -0.91, 0.88), "0.00 (-0.91 to 0.88)"),
        ((2.51, 0.00312, 4012.0), "2.5 (0.0031 to 4010)"),
    ],
)
def test_format_interval_rounds_to_interval_width(numbers, text):
    assert format_interval(*numbers) == text


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e6), st.floats(1e-3, 1e6))
def test_format_limits_keeps_limits_distinct(median, below, above):
    rounded, lower, upper = map(float, format_limits(median, median - below, median + above))
    assert lower < rounded < upper
    assert abs(rounded - median) <= 0.06 * min(below, above)


def test_format_probability_never_prints_certainty():
    assert [format_probability(p) for p in (0, 0.333, 1)] == ["under 0.1%", "33%", "over 99.9%"]
