"""The NumPy numerics against direct summation. No Stan."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize

from pywrap import read_table
from pywrap.analyses.abundance.numerics.likelihood import (
    compute_site_log_likelihoods,
    compute_total_log_likelihood,
    iterate_chunks,
)
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.analyses.abundance.numerics.screen import compute_bound_statistic
from pywrap.analyses.abundance.numerics.sums import FiniteSum, WindowSum
from pywrap.analyses.abundance.numerics.survey import collapse_sites
from pywrap.components.families.counts import COUNT_FAMILIES
from tests.abundance.reference import (
    AUXILIARY_VALUES,
    COVARIATES,
    LONG,
    assert_distribution,
    build_parameters,
    build_single_site,
    compute_log_joints,
    get_case_path,
    prepare_survey,
    simulate_discrete_table,
    simulate_mixed_table,
    sum_over_abundance,
)


def test_log_likelihood_skips_missed_visits():
    survey = prepare_survey(read_table(get_case_path("missing-visits")), **LONG)
    actual = compute_total_log_likelihood(survey, build_parameters(6, 0.6))
    assert actual == pytest.approx([-44.6051], abs=5e-5)


@pytest.mark.parametrize(
    ("name", "abundance", "detection", "expected"),
    [
        ("mallard", 0.34604, 0.64820, -313.9454),
        ("swiss_great_tit_2013", 10.4706, 0.61825, -3004.255),
    ],
)
def test_log_likelihood_matches_pcount(reference, name, abundance, detection, expected):
    table = read_table(reference(f"population/{name}.csv"))
    survey = prepare_survey(table, site="site", count=("y1", "y2", "y3"))
    actual = compute_total_log_likelihood(survey, build_parameters(abundance, detection))
    assert actual == pytest.approx([expected], abs=5e-4)


@given(
    size=st.sampled_from([0, 1, 5, 40, 200, 700, 5000]),
    p=st.floats(0.02, 0.999),
    visit_count=st.integers(1, 8),
    mean_ratio=st.floats(0.3, 3),
    distribution=st.sampled_from([*AUXILIARY_VALUES.items(), ("negative_binomial", 1e-5)]),
)
def test_log_likelihood_is_within_stated_error(size, p, visit_count, mean_ratio, distribution):
    survey = build_single_site(np.random.default_rng(size).binomial(size, p, visit_count))
    family, auxiliary = distribution
    parameters = build_parameters(mean_ratio * (size + 0.1), p, family=family, auxiliary=auxiliary)
    actual = compute_total_log_likelihood(survey, parameters)
    assert actual == pytest.approx(sum_over_abundance(survey, parameters), abs=1e-8)


@pytest.mark.parametrize(("counts", "mean"), [([2, 5, 3], 4.0), ([900, 950], 930.0)])
def test_log_likelihood_tends_to_independent_poissons_as_detection_vanishes(counts, mean):
    parameters = build_parameters(mean * 1e6, 1e-6)
    actual = compute_total_log_likelihood(build_single_site(counts), parameters)
    assert actual == pytest.approx([stats.poisson.logpmf(counts, mean).sum()], abs=1e-4)


def test_window_sum_matches_high_precision_arithmetic():
    counts, rate, p = [3000, 3100], 6000, mpmath.mpf(1) / 2
    expected = mpmath.fsum(
        mpmath.exp(n * mpmath.log(rate) - rate - mpmath.loggamma(n + 1))
        * mpmath.fprod(mpmath.binomial(n, y) * p**n for y in counts)
        for n in range(5600, 6600)
    )
    actual = compute_total_log_likelihood(build_single_site(counts), build_parameters(rate, 0.5))
    assert actual == pytest.approx([float(mpmath.log(expected))], abs=1e-8)


@pytest.mark.parametrize("alpha", [None, np.array([[0.01]]), np.array([[8.0]])])
@pytest.mark.parametrize("history", [[250, 250], [499, 1], [100] * 5, [10] * 50])
def test_window_sum_matches_finite_sum_at_threshold(alpha, history):
    log_z = np.linspace(-12, 9, 40)[None]
    counts = np.tile(np.array(history, float), (log_z.size, 1))
    finite, window = FiniteSum.from_counts(counts), WindowSum(counts)
    # The stated error: 1e-8, plus the rounding of log N! on each visit where N is in the millions.
    size = finite.draw_abundance(np.random.default_rng(1), log_z, alpha)
    tolerance = 1e-8 + np.finfo(float).eps * (len(history) + 1) * size * np.log(size)
    error = window.compute_log_moment(log_z, alpha) - finite.compute_log_moment(log_z, alpha)
    assert (np.abs(error) < tolerance).all()


@pytest.mark.parametrize("family", COUNT_FAMILIES)
def test_site_likelihoods_and_sizes_match_direct_sum_with_covariates(family):
    survey = prepare_survey(simulate_mixed_table(), **LONG, **COVARIATES)
    parameters = build_parameters(15, 0.45, 0.1, 0.3, family=family, draw_count=3000)
    actual = compute_site_log_likelihoods(survey, parameters.thin_draws(1))[0]
    np.testing.assert_allclose(actual, sum_over_abundance(survey, parameters), atol=1e-8)
    log_joints, rng = compute_log_joints(survey, parameters), np.random.default_rng(1)
    for chunk in iterate_chunks(survey, parameters):
        for site, draws in zip(chunk.sites, chunk.draw_states(rng).T, strict=True):
            assert_distribution(draws, log_joints[site])


@pytest.mark.parametrize("family", COUNT_FAMILIES)
def test_draw_replicates_has_expected_mean(family):
    parameters = build_parameters(7, 0.4, family=family, draw_count=20_000)
    (chunk,) = iterate_chunks(build_single_site([1, 2]), parameters)
    counts = chunk.draw_replicates(np.random.default_rng(1))[:, 0, 0]
    expected = 7 * 0.4 * (0.7 if family == "zero_inflated" else 1)
    assert chunk.compute_expected_counts()[0, 0, 0] == pytest.approx(expected)
    assert abs(counts.mean() - expected) < 4 * stats.sem(counts)


@pytest.mark.parametrize("family", COUNT_FAMILIES)
@pytest.mark.parametrize("simulate_table", [simulate_discrete_table, simulate_mixed_table])
def test_collapse_sites_preserves_likelihood(family, simulate_table):
    survey = prepare_survey(simulate_table(), **LONG, **COVARIATES)
    collapsed, parameters = (
        collapse_sites(survey),
        build_parameters(2, 0.6, 0.1, 0.3, family=family),
    )
    assert collapsed.weight.sum() == (survey.visit_counts > 0).sum()
    expected = compute_total_log_likelihood(survey, parameters)
    assert compute_total_log_likelihood(collapsed, parameters) == pytest.approx(expected)


def test_collapse_sites_merges_permuted_counts_and_keeps_missed_visits_distinct():
    table = pd.DataFrame({"y1": [2, 0, 0, 2, None], "y2": [0, 2, 0, None, None]})
    survey = collapse_sites(prepare_survey(table, count=["y1", "y2"]))
    sites = [sorted(survey.count[survey.site == index]) for index in range(survey.site_count)]
    assert list(zip(sites, survey.weight, strict=True)) == [([0, 0], 1), ([2], 1), ([0, 2], 2)]


def test_bound_statistic_is_likelihood_ratio_against_independent_counts():
    survey = prepare_survey(pd.read_csv(get_case_path("missing-visits")), **LONG)
    best = minimize(
        lambda values: -sum_over_abundance(survey, build_parameters(*values)).sum(),
        [5, 0.7],
        bounds=[(1, 30), (0.1, 0.99)],
    )
    limit = stats.poisson.logpmf(survey.count, survey.count.mean()).sum()
    rng = np.random.default_rng(1)
    start = Parameters(
        {"abundance": rng.gamma(9, 1, (50, 1)), "detection": rng.beta(5, 5, (50, 1))}
    )
    expected = 2 * (-best.fun - limit)
    assert compute_bound_statistic(survey, start) == pytest.approx(expected, abs=0.05)
