"""The robust population and the Poisson family, against dense quadrature."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import pywrap
from pywrap.analyses.rates.jobs import build_marginal_job, build_stan_data
from pywrap.analyses.rates.numerics.conditional import integrate_units
from pywrap.analyses.rates.numerics.families import BinomialKernel, PoissonKernel
from pywrap.analyses.rates.numerics.population import Contamination
from pywrap.engine import compute_log_density, run_chains
from tests.monte_carlo import MAX_STANDARD_ERRORS, assert_mean
from tests.rates.samples import PRIORS, build_units

CASES = Path(__file__).with_name("cases")
MARGINAL = "hierarchical_binomial_marginal"
HOSPITALS = pd.read_csv(CASES / "rates-one-outlier.csv")
CALL = {"unit": "hospital", "events": "deaths", "seed": 1}
THETA = np.linspace(-9, 3, 2401)


def compute_likelihood(y, n, is_poisson):
    """On THETA, as (unit, node)."""
    y, n = np.asarray(y)[:, None], np.asarray(n)[:, None]
    if is_poisson:
        return stats.poisson.pmf(y, n * np.exp(THETA))
    return stats.binom.pmf(y, n, special.expit(THETA))


def compute_component_masses(mu, tau):
    """The robust population's mass at each node, as (component, ..., node)."""
    mu, tau = np.asarray(mu)[..., None], np.asarray(tau)[..., None]
    narrow, wide = (stats.norm.pdf(THETA, mu, sd) for sd in (tau, np.sqrt(tau**2 + 1)))
    return np.array([0.925 * narrow, 0.075 * wide]) * (THETA[1] - THETA[0])


@pytest.fixture(scope="module", params=["trials", "exposure"])
def fit(request):
    return pywrap.fit_rates(HOSPITALS, **CALL, **{request.param: "n"})


@pytest.mark.parametrize("tau", [1e-4, 0.3, 5, 40])
def test_poisson_integral_matches_quadrature_in_stan_and_numpy(tau):
    cases = [(0, 0.01, -2), (0, 300, 1), (1, 2.5, 0), (40, 7, -3), (10**6, 1e9, -6.9), (3, 1, 6)]
    y, n, eta = np.transpose(cases)
    expected = []
    for count, exposure, mean in cases:
        low, high = min(mean - 9 * tau, -40), 12
        for _ in range(6):  # each pass narrows the grid to where the integrand is not negligible
            theta, step = np.linspace(low, high, 20_001, retstep=True)
            terms = stats.poisson.logpmf(count, exposure * np.exp(theta))
            terms += stats.norm.logpdf(theta, mean, tau)
            low, high = theta[terms > terms.max() - 40][[0, -1]] + [-step, step]
        expected.append(special.logsumexp(terms) + np.log(step))
    units = build_units(y, n, baseline=eta, family=PoissonKernel)
    data = build_stan_data(units, PRIORS) | {"pointwise": 1, "table_shape": [0] * 5}
    settings = {"fixed_param": True, "chains": 1, "iter_sampling": 1, "sig_figs": 17}
    draws = run_chains(MARGINAL, data, seed=1, settings=settings | {"inits": {"mu": 0, "tau": tau}})
    assert draws["log_lik"][0, 0] == approx(expected, abs=1e-6)
    assert integrate_units(units, eta[None], np.array([tau]))[0, 0] == approx(expected, abs=1e-6)


@pytest.mark.parametrize("family", [BinomialKernel, PoissonKernel])
def test_robust_log_density_matches_quadrature_with_and_without_table(family):
    y, n = HOSPITALS["deaths"], HOSPITALS["n"]
    units, contamination = build_units(y, n, family=family), Contamination(0.075)
    tuned = build_marginal_job(units, PRIORS, contamination).data
    untuned = build_stan_data(units, PRIORS, contamination) | {"table_shape": [0] * 5}
    assert tuned["table_shape"][4] == tuned["J"]
    likelihood, errors = compute_likelihood(y, n, family.is_poisson), []
    for mu, tau in [(-3, 0.05), (-2.8, 0.2), (-3.1, 0.5)]:
        exact = np.log(likelihood @ compute_component_masses(mu, tau).sum(axis=0)).sum()
        exact += stats.norm.logpdf(mu, 0, 5) - tau
        point = {"mu": mu, "tau": tau}
        errors += [compute_log_density(MARGINAL, x, point)[0] - exact for x in (tuned, untuned)]
    assert np.ptp(errors) < 1e-3


def test_rates_table_matches_grid_posterior(fit):
    is_poisson, rates = fit.options.exposure is not None, fit.rates()
    grids = np.meshgrid(np.linspace(-3.4, -2.5, 31), np.arange(0.01, 0.8, 0.02))
    mu, tau = (x.ravel() for x in grids)
    likelihood = compute_likelihood(HOSPITALS["deaths"], HOSPITALS["n"], is_poisson)
    masses = compute_component_masses(mu, tau)
    joint = masses @ likelihood.T  # (component, grid point, unit)
    marginal = joint.sum(axis=0)
    log_prior = stats.norm.logpdf(mu, -np.log(150) * is_poisson, 5) - tau
    weight = special.softmax(np.log(marginal).sum(axis=1) + log_prior)
    assert_mean(fit.posterior["tau"].values, weight @ tau)

    error = MAX_STANDARD_ERRORS / np.sqrt(fit.diagnostics.min_ess_bulk)
    probability = joint[1] / marginal
    expected = weight @ probability
    sd = np.sqrt(weight @ (probability - expected) ** 2)
    # The strata of the draws add an error of about 0.005.
    np.testing.assert_array_less(np.abs(rates["prob_outlier"] - expected), error * sd + 0.005)
    mass = likelihood * ((weight[:, None] / marginal).T @ masses.sum(axis=0))
    rate = np.exp(THETA) if is_poisson else special.expit(THETA)
    draws = fit.rate_draws("H18")["H18"].to_numpy().reshape(4, -1)
    assert_mean(draws, mass[17] @ rate)
    for column, level in {"lower": 0.025, "median": 0.5, "upper": 0.975}.items():
        actual = [
            np.interp(x, rate, m.cumsum() - m / 2) for x, m in zip(rates[column], mass, strict=True)
        ]
        assert actual == approx([level] * 40, abs=error * np.sqrt(level * (1 - level)) / 2)
    is_best = fit.rate_draws().to_numpy().argmax(axis=1) == 17
    assert_mean(is_best.reshape(4, -1), rates["prob_best"][17], slack=4 * is_best.std() / 4000**0.5)


def test_answer_and_funnel_name_outlier(fit):
    outliers = fit.outliers()
    assert outliers[["unit", "direction"]].to_numpy().tolist() == [["H18", "high"]]
    assert outliers["upper"][0] > 0.17
    assert fit.answer()[0].startswith("High outlier: H18")
    assert "indistinguishable" not in [note.code for note in fit.notes]
    assert [text.get_text() for text in fit.plot_funnel().draw().axes[0].texts] == ["H18"]


def test_answer_names_outliers_in_both_directions_per_100000():
    deaths = [150, 10, *np.resize([44, 50, 56, 47, 53], 18)]
    table = pd.DataFrame({"hospital": list("abcdefghijklmnopqrst"), "deaths": deaths, "years": 5e5})
    answer = pywrap.fit_rates(table, **CALL, exposure="years").answer()
    assert answer[0].startswith("High outlier: a, at 29.") and "per 100,000" in answer[0]
    assert answer[1].startswith("Low outlier: b")


def test_normal_population_has_no_outliers():
    fit = pywrap.fit_rates(HOSPITALS, **CALL, trials="n", population="normal")
    assert fit.outliers().empty and fit.rates()["prob_outlier"].isna().all()


def test_exposure_unit_does_not_change_rates():
    years, millions = (
        pywrap.fit_rates(HOSPITALS[:6].assign(n=150 * scale), **CALL, exposure="n")
        for scale in (1e6, 1)
    )
    tolerance = MAX_STANDARD_ERRORS * np.sqrt(2 / years.diagnostics.min_ess_bulk)
    sd = np.log(millions.rate_draws()).std().min()
    assert (1e6 * years.rates()["median"]).tolist() == approx(
        millions.rates()["median"].tolist(), rel=tolerance * sd
    )


def test_expected_count_gives_standardised_ratios_and_predictions():
    table = pd.read_csv(CASES / "rates-observed-expected.csv")
    fit = pywrap.fit_rates(table, events="observed", expected_count="expected", seed=1)
    assert fit.rates()["raw"].tolist() == approx((table["observed"] / table["expected"]).tolist())
    parameters = fit.parameters()
    sds = (parameters["upper"] - parameters["lower"]) / 4
    np.testing.assert_array_less(np.abs(parameters["median"] - [-0.007, 0.198]), sds / 3)

    ratios, error = fit.rate_draws().to_numpy(), MAX_STANDARD_ERRORS * np.sqrt(0.025 * 2 / 4000)
    upper = fit.predict(20.5)["upper"].to_numpy()
    assert np.all(stats.poisson.cdf(upper, 20.5 * ratios).mean(axis=0) > 0.975 - error)
    assert np.all(stats.poisson.cdf(upper - 1, 20.5 * ratios).mean(axis=0) < 0.975 + error)
    scores = fit.pooling(later_events=[22] * 25, later_trials=[20.5] * 25)["log_score"]
    unpooled = stats.nbinom(table["observed"] + 0.5, table["expected"] / (table["expected"] + 20.5))
    assert scores[0] == approx(unpooled.logpmf(22).mean())
    probabilities = stats.poisson.pmf(22, 20.5 * ratios)
    sd = np.mean(probabilities.std(axis=0) / probabilities.mean(axis=0))
    expected = np.log(probabilities.mean(axis=0)).mean()
    assert scores[2] == approx(expected, abs=MAX_STANDARD_ERRORS * sd / np.sqrt(4000))


def test_pooling_path_pools_precise_counts_completely_despite_outlier():
    deaths = np.array([1e9, 2e9, 1.1e9, 1.05e9, 9e8, 1e9])
    fit = pywrap.fit_rates(pd.DataFrame({"y": deaths, "e": 1e10}), events="y", exposure="e", seed=1)
    path = fit.pooling_path([1e-6, 30])["mean"].to_numpy().reshape(2, -1)
    # At tau = 1e-6 a unit keeps tau² * events = 0.1% of its deviation.
    assert path[0] == approx(deaths.mean() / 1e10, rel=2e-3)
    assert path[1] == approx(deaths / 1e10, rel=1e-6)
