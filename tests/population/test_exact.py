"""The exact posterior, against high-precision arithmetic, closed forms and plain sums."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pywrap.analyses.population.exact import (
    Counts,
    Hyperparameters,
    compute_detection_quantile,
    compute_size_posterior,
)
from pywrap.analyses.population.saddle_point import compute_log_binomial
from scripts.validation.population import measure_hdi_coverage
from tests.monte_carlo import MAX_STANDARD_ERRORS
from tests.population import reference
from tests.population.reference import IMPALA, WATERBUCK

rng = np.random.default_rng(7)
QUANTILES = np.array([0.025, 0.5, 0.975])
MANY = rng.binomial(100, 0.1, 10_000).tolist()
MILLIONS = rng.binomial(10**7, 0.4, 5).tolist()
# Few distinct values keep the high-precision sums quick.
MANY_MILLIONS = (4_000_000 + 1500 * rng.integers(-1, 2, 10_000)).tolist()


def compute_posterior(y, **prior):
    return compute_size_posterior(Counts(np.array(y, dtype=float)), Hyperparameters(**prior))


def compute_detection(y, probability, **prior):
    counts = Counts(np.array(y, dtype=float))
    return compute_detection_quantile(
        counts, Hyperparameters(**prior), compute_posterior(y, **prior), probability
    )


@pytest.mark.parametrize(
    ("y", "prior"),
    [
        (WATERBUCK, {}),
        (IMPALA, {"a": 0.1, "b": 0.3}),
        ([0, 0, 1], {}),
        ([7] * 20, {}),
        (MANY, {}),
        (MILLIONS, {"a": 2.5, "b": 4}),
        (MANY_MILLIONS, {}),
        ([10**6, 10**6, 10**6 + 1], {}),
        ([10**6, 5 * 10**6, 9 * 10**6], {}),
        (WATERBUCK, {"a": 2, "b": 2, "shape": 4, "rate": 0.1}),
        ([0, 0, 0], {"a": 1.5, "b": 0.5, "shape": 0.5, "rate": 0.5}),
    ],
)
def test_size_posterior_normalizer_and_tail_match_high_precision(y, prior):
    posterior = compute_posterior(y, **prior)
    breakpoints = posterior.compute_quantiles(stats.norm.cdf(np.arange(-7.0, 7, 1.5)))
    breakpoints = [size for size in breakpoints if size < 1e20]
    normalizer = reference.sum_weights(y, max(y), breakpoints, **prior)
    assert posterior.log_normalizer == pytest.approx(float(mp.log(normalizer)), rel=1e-13, abs=1e-7)
    size = int(posterior.compute_quantiles(np.array([0.7]))[0])
    tail = float(reference.sum_weights(y, size + 1, breakpoints, **prior) / normalizer)
    assert posterior.compute_survival(np.array([float(size)]))[0] == pytest.approx(tail, rel=1e-6)
    log_pmf = float(mp.log(reference.compute_weight(y, size, **prior) / normalizer))
    assert posterior.compute_log_pmf(np.array([float(size)]))[0] == pytest.approx(log_pmf, abs=1e-7)


def test_size_posterior_keeps_precision_for_many_large_counts():
    y = np.random.default_rng(1).binomial(10**7, 0.4, 10_000)
    posterior = compute_posterior(y)
    size = posterior.compute_quantiles(np.array([0.9]))
    actual = posterior.compute_log_pmf(size)[0] + posterior.log_normalizer
    assert actual == pytest.approx(float(mp.log(reference.compute_weight(y, size[0]))), abs=1e-7)


def test_size_posterior_is_independent_of_block_size(monkeypatch):
    expected = compute_posterior(WATERBUCK).log_normalizer
    monkeypatch.setattr("pywrap.analyses.population.exact._BLOCK_SIZE", 2)
    assert compute_posterior(WATERBUCK).log_normalizer == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("count", [1, 31, 1000, 5_000_000])
def test_size_posterior_of_one_count_matches_closed_form(count):
    # p(N | y) = y / (N (N + 1)), and detection stays uniform.
    posterior = compute_posterior([count])
    sizes = count + np.array([0, 1, 30, 31, 32, 1021, 1022, 1023, 1024, 1025, 1e6, 1e20, 1e40])
    assert posterior.compute_survival(sizes) == pytest.approx(count / (sizes + 1), rel=1e-9, abs=0)
    assert posterior.log_normalizer == pytest.approx(-np.log(count), abs=1e-10)
    assert posterior.mode == count
    assert list(posterior.compute_quantiles(np.array([0.5, 0.975]))) == [
        2 * count - 1,
        40 * count - 1,
    ]
    assert compute_detection([count], 0.3) == pytest.approx(0.3, abs=1e-7)


@given(
    size=st.integers(1, 1500),
    theta=st.floats(0.2, 0.99),
    visits=st.integers(1, 30),
    level=st.floats(0.3, 0.995),
    seed=st.integers(0, 1000),
)
def test_size_summaries_match_direct_sum(size, theta, visits, level, seed):
    y = np.maximum(np.random.default_rng(seed).binomial(size, theta, visits), 1)
    # Under this prior the tail falls as N^-9, so a plain sum has negligible truncation error.
    sizes, mass = reference.compute_truncated_posterior(y, 60 * size + 200, a=8, b=2)
    posterior = compute_posterior(y, a=8, b=2)
    assert mass[sizes == posterior.mode] == pytest.approx(mass.max(), rel=1e-10)  # two may tie
    assert list(posterior.compute_quantiles(QUANTILES)) == list(
        sizes[mass.cumsum().searchsorted(QUANTILES)]
    )
    order = np.argsort(-mass)
    region = sizes[order[: mass[order].cumsum().searchsorted(level) + 1]]
    assert posterior.compute_hdi(level) == (region.min(), region.max())
    for power in (-2, -1, 1, 2):
        assert posterior.compute_moment(power) == pytest.approx(mass @ sizes**power, rel=1e-5)


def test_moments_exist_only_below_the_tail_index():
    assert compute_posterior(IMPALA).compute_moment(1) == np.inf
    assert compute_posterior(IMPALA, a=2).compute_moment(2) == np.inf
    # Barely finite: nearly half of this mean comes from N above 1e33.
    mean = reference.sum_weights(IMPALA, 26, power=1, a=1.01) / reference.sum_weights(
        IMPALA, 26, a=1.01
    )
    assert compute_posterior(IMPALA, a=1.01).compute_moment(1) == pytest.approx(
        float(mean), rel=1e-7
    )


@pytest.mark.parametrize("y", [WATERBUCK, MANY, [7] * 20, rng.binomial(4000, 0.7, 3000).tolist()])
def test_detection_quantile_matches_beta_mixture(y):
    sizes, mass = reference.compute_truncated_posterior(y, max(y) + 8000, a=5, b=2)
    for p in QUANTILES:
        actual = compute_detection(y, p, a=5, b=2)
        cdf = stats.beta.cdf(actual, sum(y) + 5, len(y) * sizes - sum(y) + 2)
        assert mass @ cdf == pytest.approx(p, abs=1e-6)


@pytest.mark.parametrize("y", [[4, 9, 6], [0, 0]])
def test_posterior_under_gamma_prior_matches_joint_grid(y):
    prior = {"a": 6, "b": 3, "shape": 2, "rate": 0.7}
    sizes, edges, mass = reference.compute_joint_grid(y, 300, **prior)
    actual = np.exp(compute_posterior(y, **prior).compute_log_pmf(sizes.astype(float)))
    assert actual == pytest.approx(mass.sum(axis=1), abs=1e-7)
    for p in QUANTILES:
        cdf = np.interp(compute_detection(y, p, **prior), edges, mass.sum(axis=0).cumsum())
        assert cdf == pytest.approx(p, abs=1e-5)


@pytest.mark.parametrize(
    ("successes", "failures", "odds"), [(0, 7, 0.5), (7, 0, 3), (49, 51, 1), (20, 1e18, 3e-17)]
)
def test_log_binomial_matches_high_precision(successes, failures, odds):
    with mp.workdps(reference.DIGITS):
        trials = mp.mpf(successes) + failures
        expected = mp.log(mp.binomial(trials, successes)) + successes * mp.log(odds)
        expected -= trials * mp.log1p(odds)
    actual = compute_log_binomial(successes, failures, np.array(odds))
    assert actual == pytest.approx(float(expected), abs=1e-10)


def test_hdi_coverage_matches_raftery():
    rng, run_count, expected = np.random.default_rng(1), 150, np.array([0.82, 0.91, 0.95])
    covers = [list(measure_hdi_coverage(rng, seed).values()) for seed in range(run_count)]
    standard_error = np.sqrt(expected * (1 - expected) / run_count)
    assert (abs(np.mean(covers, axis=0) - expected) < MAX_STANDARD_ERRORS * standard_error).all()
