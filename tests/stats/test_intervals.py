import numpy as np
import pytest
from scipy import stats

from pywrap.stats.intervals import summarize_draws
from pywrap.stats.reweighting import compute_power_scaling_weights

NORMAL_DRAWS = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_summarize_draws_matches_normal_quantiles(level):
    lower, upper = stats.norm.interval(level)
    expected = {"median": 0, "lower": lower, "upper": upper}
    assert summarize_draws(NORMAL_DRAWS, level) == pytest.approx(expected, abs=2e-3)


def test_summarize_draws_keeps_infinite_limit_without_interpolation():
    summary = summarize_draws(np.array([1, 2, 3, np.inf]), 0.95, interpolate=False)
    assert summary == {"median": 2, "lower": 1, "upper": np.inf}


def test_power_scaling_by_two_halves_normal_variance():
    weights = compute_power_scaling_weights(-(NORMAL_DRAWS**2) / 2, 2)
    summary = summarize_draws(NORMAL_DRAWS, 0.95, weights=weights)
    assert summary["upper"] == pytest.approx(1.96 / np.sqrt(2), abs=2e-3)
