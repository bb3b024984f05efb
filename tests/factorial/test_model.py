"""The Spec, the Job and the normal approximation. Nothing here needs Stan."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, special, stats

from pywrap.analyses.factorial.approximation import approximate_posterior
from pywrap.analyses.factorial.model import build_job, label_coefficients, stack_coefficients
from pywrap.analyses.factorial.options import FactorialOptions
from pywrap.analyses.factorial.regression import Regression
from pywrap.analyses.factorial.spec import ColumnPriors
from pywrap.components.families.measurements import NORMAL
from pywrap.components.families.record import Distribution
from tests.factorial.designs import build_full, resolve_model, simulate_outcome


def approximate_table(table, factors, **keywords):
    data, spec = resolve_model(table, factors, **keywords)
    rows = spec.likelihood.collapse_rows(Regression(data, spec.predictor), data.outcome.values)
    priors = ColumnPriors.from_groups(spec.prior_groups)
    return rows, approximate_posterior(spec.likelihood, rows, priors)


@pytest.mark.parametrize(
    ("y", "keywords", "expected"),
    [
        ([1.5, 2, 4, 3], {}, "normal"),
        ([0, 1, 1, 0], {}, "binomial"),
        ([1, 2, 4, 3], {"trials": "n"}, "beta_binomial"),
        ([1, 2, 4, 3], {"trials": "n", "overdispersion": False}, "binomial"),
    ],
)
def test_resolve_spec_chooses_family(y, keywords, expected):
    assert resolve_model(build_full("AB").assign(y=y, n=5), "AB", **keywords)[1].family == expected


def test_resolve_spec_lowers_inclusion_with_order():
    _, spec = resolve_model(
        build_full("ABCD").assign(y=np.arange(16.0)), "ABCD", order=4, prior="sparse"
    )
    inclusion = [group.inclusion for group in spec.prior_groups[1:]]
    assert len(inclusion) == 4
    assert (np.diff(inclusion) < 0).all()


def test_options_list_response_as_count_only_with_trials():
    keywords = {"factors": ("A",), "response": "y"}
    assert FactorialOptions(**keywords).list_columns("count") == []
    assert FactorialOptions(**keywords, trials="n").list_columns("count") == ["y", "n"]


def test_build_job_returns_none_for_audit():
    assert build_job(*resolve_model(build_full("AB"), "AB", response=None)) is None


@given(st.integers(0, 10_000), st.sampled_from([(), ("x",)]), st.sampled_from([None, 2.0]))
def test_build_job_preserves_residual_sum_of_squares(seed, covariates, ridge):
    rng = np.random.default_rng(seed)
    table = build_full("AB", 5).sample(17, random_state=rng)
    table = table.assign(y=rng.normal(50, 3, 17), x=stats.zscore(rng.normal(size=17)))
    data = build_job(*resolve_model(table, "AB", covariates=covariates, ridge=ridge)).data
    x = np.column_stack([np.ones(17), table.A, table.B, table.A * table.B, table[list(covariates)]])
    beta, start = rng.normal(size=x.shape[1]), data["has_intercept"]
    residuals = data["y"] - beta[:start].sum() - data["X"] @ beta[start:]
    expected = np.sum((table.y - start * table.y.mean() - x @ beta) ** 2)
    assert data["copies"] @ residuals**2 + data["pooled_ss"] == approx(expected)
    assert data["N"] + data["pooled_df"] == 17


@pytest.mark.parametrize(("is_binary", "expected"), [(True, 32), (False, 18)])
def test_build_job_collapses_long_table(is_binary, expected):
    y = np.random.default_rng(1).random(32_000)
    table = build_full("ABCDE", 1000).assign(y=y.round() if is_binary else y)
    assert build_job(*resolve_model(table, "ABCDE")).data["N"] == expected


def test_stack_coefficients_inverts_label_coefficients():
    rng = np.random.default_rng(1)
    table = simulate_outcome(build_full("AB", 5), {"A": 1})
    table = table.assign(x=rng.normal(0, 9, 20), day=rng.choice(list("pqr"), 20))
    data, spec = resolve_model(table, "AB", covariates=("x",), block="day")
    regression, beta = Regression(data, spec.predictor), rng.normal(size=(1, 3, 7))
    assert stack_coefficients(label_coefficients(beta, regression), regression) == approx(beta[0])


def test_approximate_posterior_matches_least_squares_under_wide_priors():
    table = simulate_outcome(build_full("AB", 6), {"A": 3})[:-3]
    prior = dict.fromkeys(["intercept", "coefficients"], "normal(0, 1e4)")
    _, actual = approximate_table(table, "AB", order=1, prior=prior)
    x = np.column_stack([np.ones(21), table.A, table.B])
    beta, residual_ss, *_ = np.linalg.lstsq(x, table.y)
    assert actual.mean == approx(beta, abs=1e-6)
    assert actual.covariance == approx(residual_ss / 18 * np.linalg.inv(x.T @ x), rel=1e-4)
    assert actual.noncentring == approx(1)


def test_approximate_posterior_finds_mode_under_separation():
    table = build_full("A").assign(y=[4, 15], n=15)
    rows, actual = approximate_table(table, "A", trials="n", overdispersion=False, prior="vague")

    def compute_loss(beta):
        log_likelihood = stats.binom.logpmf(rows.y, 15, special.ndtr(rows.x @ beta)).sum()
        return -log_likelihood - stats.cauchy.logpdf(beta, 0, 2.5).sum()

    error = actual.mean - optimize.minimize(compute_loss, [0, 0]).x
    assert error @ np.linalg.solve(actual.covariance, error) < 0.1**2


def test_normal_family_matches_scipy():
    y, distribution = np.array([0.3, 4.0]), Distribution(np.array([1.0, 2.0]), 1.5)
    expected = stats.norm([1, 2], 1.5)
    assert NORMAL.compute_log_probability(y, distribution) == approx(expected.logpdf(y))
    assert NORMAL.compute_variance(distribution) == approx(expected.var())


def test_approximate_posterior_centres_small_saturated_model_on_exact_fit():
    rows, actual = approximate_table(build_full("AB").assign(y=[1.0, 2.5, 4, 4.6]), "AB")
    assert rows.x @ actual.mean == approx(rows.y)
    assert actual.noncentring == approx(1)
