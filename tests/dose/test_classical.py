"""Maximum likelihood against a direct optimisation and published answers, without Stan."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, stats

from pywrap.analyses.dose.classical import build_classical_table, build_parallelism_table
from tests.dose.assays import (
    CASE_DIRECTORY,
    PLAIN,
    STRAINS,
    TOLERANCE_DISTRIBUTIONS,
    build_assay,
    resolve_model,
)


def compute_classical(table, p=(0.5,), **options):
    return build_classical_table(*resolve_model(table, **options), np.array(p), 0.95)


def fit_glm(table, columns, link="logit"):
    """A binomial regression, by solving the score equations with SciPy."""
    design, tolerance = np.column_stack(columns).astype(float), TOLERANCE_DISTRIBUTIONS[link]
    events, trials = table["y"].to_numpy(), table["n"].to_numpy()

    def compute_score(coefficients):
        eta = design @ coefficients
        log_ratios = tolerance.logpdf(eta) - [tolerance.logcdf(eta), tolerance.logsf(eta)]
        return design.T @ ([events, events - trials] * np.exp(log_ratios)).sum(axis=0)

    start = np.linalg.lstsq(design, tolerance.ppf((events + 0.5) / (trials + 1)))[0]
    coefficients = optimize.root(compute_score, start, method="lm", tol=1e-13).x
    eta = design @ coefficients
    p, q = tolerance.cdf(eta), np.maximum(tolerance.sf(eta), 1e-100)
    weights = trials * tolerance.pdf(eta) ** 2 / (p * q)
    covariance = np.linalg.inv(design.T @ (weights[:, None] * design))
    return SimpleNamespace(
        coefficients=coefficients,
        covariance=covariance,
        se=np.sqrt(covariance.diagonal()),
        chi_square=((events * q - (trials - events) * p) ** 2 / (trials * p * q)).sum(),
        log_likelihood=stats.binom.logpmf(events, trials, p).sum(),
    )


@given(
    st.integers(0, 10**6), st.sampled_from(list(TOLERANCE_DISTRIBUTIONS)), st.sampled_from([-1, 1])
)
def test_classical_matches_glm_and_solves_fieller_equation(seed, link, sign):
    rng, x = np.random.default_rng(seed), np.linspace(-2, 2, 6) + 5
    table = build_assay(
        np.exp(x), rng.binomial(25, TOLERANCE_DISTRIBUTIONS[link].cdf(sign * (x - 5))), 25
    )
    assume(table["y"].between(1, 24).sum() >= 2)
    glm, row = fit_glm(table, [x**0, x], link), compute_classical(table, [0.8], link=link).iloc[0]
    assert [row.slope, row.slope_se] == approx([glm.coefficients[1], glm.se[1]], rel=1e-4)
    assert [row.chi_square, row.df] == approx([glm.chi_square, 4], rel=1e-4)
    design = np.column_stack([np.ones(3), np.log([row.estimate, row.lower, row.upper])])
    distance = design @ glm.coefficients - TOLERANCE_DISTRIBUTIONS[link].ppf(
        0.8 if sign > 0 else 0.2
    )
    z = distance / np.sqrt(np.diag(design @ glm.covariance @ design.T))
    adjusted = stats.chi2.sf(glm.chi_square, 4) < 0.15
    critical = stats.t.ppf(0.975, 4) * np.sqrt(row.heterogeneity) if adjusted else 1.959964
    assert row.g == approx((critical * glm.se[1] / glm.coefficients[1]) ** 2, rel=1e-3)
    if row.g < 1:
        assert z == approx([0, -sign * critical, sign * critical], abs=1e-3)


def test_natural_response_matches_direct_optimization():
    table = pd.read_csv(CASE_DIRECTORY / "dose-control-mortality.csv").set_axis(
        ["dose", "y", "s"], axis=1
    )
    table["n"] = table["y"] + table["s"]

    def compute_negative_log_likelihood(theta):
        p = 1 - (1 - theta[2]) / (1 + (table["dose"] / theta[0]) ** theta[1])
        return -stats.binom.logpmf(table["y"], table["n"], p).sum()

    actual = optimize.minimize(
        compute_negative_log_likelihood, [100, 2, 0.1], method="Nelder-Mead", tol=1e-9
    ).x
    row = compute_classical(table).iloc[0]
    assert [row.estimate, row.slope] == approx(actual[:2], rel=1e-5)
    assert row.estimate == approx(111, abs=0.5)
    assert compute_classical(table, background=False).estimate[0] == approx(81, abs=0.5)


def test_parallelism_gives_likelihood_ratio_statistic():
    table = STRAINS[STRAINS["dose"] > 0]
    x, field = np.log(table["dose"]), table["strain"] == "field"
    common = [x**0, field, x]
    statistic = 2 * (
        fit_glm(table, [*common, x * field]).log_likelihood - fit_glm(table, common).log_likelihood
    )
    row = build_parallelism_table(*resolve_model(table, group="strain")).iloc[0]
    assert [row.chi_square, row.df, row.p_value] == approx(
        [statistic, 1, stats.chi2.sf(statistic, 1)]
    )


@pytest.mark.parametrize("link", TOLERANCE_DISTRIBUTIONS)
@pytest.mark.parametrize("y", [[0, 0, 20, 20, 20], [0, 0, 7, 20, 20], [0] * 5, [0, 0, 0, 0, 3]])
def test_classical_gives_no_estimate_under_separation(y, link):
    row = compute_classical(PLAIN.assign(y=y), link=link).iloc[0]
    assert row.limits == "no estimate"
    assert np.isnan(row.estimate)


def test_classical_limits_are_unbounded_for_zero_slope():
    assert compute_classical(PLAIN.assign(y=7)).limits[0] == "unbounded"


def test_classical_matches_published_finney(reference):
    table = compute_classical(pd.read_csv(reference("dose/finney71.csv")), [0.5, 0.1])
    assert table.estimate.tolist() == approx([4.8289, 2.3790], abs=1e-4)
    assert [table.se[0], table.slope[0]] == approx([0.2496, 3.1036], abs=1e-4)


@pytest.mark.parametrize(
    ("link", "expected"),
    [("logit", [2.2313, 3.2636, 4.2959]), ("probit", [2.1912, 3.2577, 4.3242])],
)
def test_classical_matches_published_budworm(reference, link, expected):
    options = {"dose": "log2_dose", "logged": 2, "group": "sex", "slopes": "common", "link": link}
    table = compute_classical(
        pd.read_csv(reference("dose/budworm.csv")), [0.25, 0.5, 0.75], **options
    )
    females = table[table.group == "F"]
    assert np.log2(females.estimate).tolist() == approx(expected, abs=1e-4)
    if link == "logit":
        assert (females.se / females.estimate).iloc[1] / np.log(2) == approx(0.2298, abs=1e-4)


def test_classical_matches_published_lamprey(reference):
    treated = pd.read_csv(reference("dose/lamprey.csv")).query("nominal_dose > 0")
    table = compute_classical(treated, group="month", link="probit")
    published = [
        [1.250, 1.184, 1.306],
        [2.659, 2.590, 2.737],
        [4.009, 3.651, 4.348],
        [2.120, 1.981, 2.233],
    ]
    # They are truncated to three decimals, not rounded.
    actual = table[["estimate", "lower", "upper"]].to_numpy()
    assert np.floor(1000 * actual) / 1000 == approx(np.array(published))


def test_classical_matches_published_selenium(reference):
    table = compute_classical(
        pd.read_csv(reference("dose/selenium.csv")), group="type", background=False
    )
    assert table.estimate.tolist() == approx([252.26, 378.46, 119.71, 88.81], abs=0.01)


def test_classical_matches_published_daphnids(reference):
    table = compute_classical(pd.read_csv(reference("dose/daphnids.csv")), group="time")
    assert table.estimate.tolist() == approx([5134, 1509], abs=0.5)


def test_classical_matches_published_earthworms(reference):
    row = compute_classical(pd.read_csv(reference("dose/earthworms.csv"))).iloc[0]
    assert row.estimate == approx(0.2924, abs=1e-4)
    # drc's 0.084 is from the observed information, and ours from the expected.
    assert row.se == approx(0.084, rel=0.03)
