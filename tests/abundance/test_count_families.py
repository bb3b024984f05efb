"""The count family records against SciPy. No Stan."""

import numpy as np
import pytest
from scipy import stats

from pywrap.components.families.counts import COUNT_FAMILIES, NEGATIVE_BINOMIAL, POISSON
from pywrap.components.families.record import Distribution
from tests.abundance.reference import assert_distribution

SUPPORT = np.arange(200.0)
PROBABILITIES = {
    "poisson": stats.poisson.pmf(SUPPORT, 4),
    "negative_binomial": stats.nbinom.pmf(SUPPORT, 1 / 0.3, 1 / (1 + 0.3 * 4)),
    "zero_inflated": 0.7 * stats.poisson.pmf(SUPPORT, 4) + 0.3 * (SUPPORT == 0),
}


@pytest.mark.parametrize("name", COUNT_FAMILIES)
def test_count_family_matches_scipy(name):
    family, expected = COUNT_FAMILIES[name], PROBABILITIES[name]
    distribution = Distribution(np.array(4.0), 0.3)
    log_probability = family.compute_log_probability(SUPPORT, distribution)
    np.testing.assert_allclose(np.exp(log_probability), expected, rtol=1e-9)
    variance = expected @ SUPPORT**2 - (expected @ SUPPORT) ** 2
    assert family.compute_variance(distribution) == pytest.approx(variance)
    draws = family.draw_sample(np.random.default_rng(1), Distribution(np.full(20_000, 4.0), 0.3))
    assert_distribution(draws, log_probability)


def test_negative_binomial_tends_to_poisson_as_dispersion_vanishes():
    actual = NEGATIVE_BINOMIAL.compute_log_probability(SUPPORT[:20], Distribution(4.0, 1e-12))
    np.testing.assert_allclose(actual, stats.poisson.logpmf(SUPPORT[:20], 4), atol=1e-8)


def test_poisson_sample_accepts_mean_beyond_64_bit_integers():
    draws = POISSON.draw_sample(np.random.default_rng(1), Distribution(np.array([1e25])))
    assert draws == pytest.approx([1e25])


def test_support_is_nonnegative_integers():
    values = np.array([0, 3, -1, 2.5, np.inf, np.nan])
    assert POISSON.is_in_support(values).tolist() == [True, True, False, False, False, False]
