"""The binomial families against SciPy."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from pywrap.components.families.binomial import BETA_BINOMIAL, BINOMIAL
from pywrap.components.families.record import Distribution

CASES = [(BINOMIAL, stats.binom(12, 0.25)), (BETA_BINOMIAL, stats.betabinom(12, 1, 3))]


@pytest.mark.parametrize(("family", "expected"), CASES, ids=["binomial", "beta-binomial"])
def test_family_matches_scipy(family, expected):
    events, sample_size = np.arange(13.0), 20_000
    distribution = Distribution(np.array([0.25]), auxiliary=0.2, trials=12.0)
    assert family.compute_log_probability(events, distribution) == approx(expected.logpmf(events))
    assert family.compute_variance(distribution) == approx(expected.var())
    assert family.is_in_support(np.array([-1, 0, 0.5, 3])).tolist() == [False, True, False, True]
    repeated = Distribution(np.full(sample_size, 0.25), auxiliary=0.2, trials=12.0)
    sample = family.draw_sample(np.random.default_rng(1), repeated)
    cumulative = (sample[:, None] <= events).mean(axis=0)
    assert cumulative == approx(expected.cdf(events), abs=4 * 0.5 / sample_size**0.5)


def test_binomial_uses_complement_where_probability_rounds_to_one():
    distribution = Distribution(np.ones(1), trials=1.0, complement=np.array([1e-30]))
    assert BINOMIAL.compute_log_probability(np.zeros(1), distribution) == approx(np.log(1e-30))
