"""quantal_mixture.stan and response_curve.stan against quadrature and the importance sampler."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import pywrap
from pywrap.analyses.dose.estimates import get_curves
from pywrap.analyses.dose.sampling import sampler
from pywrap.analyses.dose.sampling.importance import sample_mixture
from tests.dose.assays import (
    COLUMNS,
    PLAIN,
    PLAIN_MODEL,
    STRAINS,
    TOLERANCE_DISTRIBUTIONS,
    compute_grid_quantiles,
    get_draws,
    get_notes,
    read_case,
)
from tests.dose.test_responses import GROWTH
from tests.monte_carlo import assert_mean, assert_quantile
from tests.test_release import assert_posteriors_agree

IN_STAN = {"iter_warmup": 250, "chains": 2}  # another warm-up setting selects Stan
DEATHS = {"dose": "dose", "events": "dead", "trials": "n"}
RESPONSE = {"dose": "dose", "response": "y"}
NOISY_GROWTH = GROWTH.assign(y=GROWTH["y"] * np.tile([0.8, 1.1, 0.9, 1.2], 8))
TIMED = pd.DataFrame(
    {"dose": np.repeat([0, 1, 4], 3), "day": [1, 2, 4] * 3, "y": [0, 1, 3, 2, 7, 15, 12, 22, 26]}
)
DOSED_TANKS = pd.DataFrame(  # the tanks of a dose agree, and their totals lie off any curve
    {
        "dose": np.repeat([1, 2, 4, 8, 16], 3),
        "y": [1, 0, 1, 6, 7, 6, 5, 4, 4, 11, 12, 11, 11, 11, 12],
    }
).assign(n=12)
MODELS = {
    "dose errors": (
        pd.concat([DOSED_TANKS.assign(strain="a"), STRAINS[:6], STRAINS[:6]], ignore_index=True),
        COLUMNS | {"group": "strain", "link": "logit", "plateau": False},
    ),
    "pooled": (
        STRAINS[1:],
        COLUMNS | {"group": "strain", "link": "cloglog", "overdispersion": False},
    ),
    "shared controls": (
        STRAINS[1:].assign(strain=["lab"] * 5 + ["control"] + ["field"] * 5),
        COLUMNS | {"group": "strain", "slopes": "common", "overdispersion": False},
    ),
    "crossed runs": (
        read_case("runs-ratio"),
        DEATHS | {"group": "strain", "cluster": "run"} | PLAIN_MODEL | {"slopes": "common"},
    ),
    "runs": (read_case("heterogeneous-runs"), DEATHS | {"cluster": "run", "plateau": False}),
    "times": (TIMED.assign(n=30), COLUMNS | {"time": "day", "link": "probit"}),
    "hormesis": (
        read_case("hormesis"),
        {"dose": "conc", "events": "settled", "trials": "n", "hormesis": True}
        | {"link": "logit", "overdispersion": False},
    ),
    "normal": (NOISY_GROWTH, RESPONSE | {"plateau": True}),
    "student_t": (NOISY_GROWTH, RESPONSE | {"family": "student_t", "link": "probit"}),
    "lognormal": (NOISY_GROWTH, RESPONSE | {"family": "lognormal", "link": "cloglog"}),
    "counts": (read_case("hormesis"), {"dose": "conc", "response": "settled", "hormesis": True}),
}


@pytest.mark.parametrize("settings", [{}, IN_STAN], ids=["importance", "stan"])
def test_link_and_plateau_probabilities_match_quadrature(settings):
    table = PLAIN.assign(y=[1, 6, 13, 16, 16])
    fit = pywrap.fit_dose(
        table, **COLUMNS, background=False, overdispersion=False, seed=1, **settings
    )
    assert bool(fit.models["posterior"].run.cmdstan) == bool(settings)
    x = np.log(table["dose"].to_numpy() / 4)
    # Even grids in asinh reach the long tails. The last plateau is the point mass at 1.
    grids = (
        np.linspace(-1.5, 3.8, 70),
        np.linspace(0.3, 4, 61),
        np.append(np.arange(0.405, 1, 0.01), 1),
    )
    u, v, plateau = np.meshgrid(*grids, indexing="ij")
    intercept, slope = np.sinh(u), np.sinh(v)
    log_prior = stats.t.logpdf(intercept, 4, 0, 5) + stats.t.logpdf(slope, 4, 0, 3 / x.std())
    log_prior += np.log(np.cosh(u) * np.cosh(v) * np.where(plateau == 1, 0.8, 0.2 * 0.01))
    log_posterior, log_ld50 = [], []
    for tolerance, scale in zip(TOLERANCE_DISTRIBUTIONS.values(), (1, 0.6, 0.7), strict=True):
        eta = tolerance.median() + scale * (intercept[..., None] + slope[..., None] * x)
        likelihood = stats.binom.logpmf(table["y"], 20, plateau[..., None] * tolerance.cdf(eta))
        log_posterior.append(log_prior + likelihood.sum(axis=-1))
        z = (tolerance.ppf(np.minimum(0.5 / plateau, 1)) - tolerance.median()) / scale
        log_ld50.append((z - intercept) / slope)
    log_posterior = np.array(log_posterior) - logsumexp(log_posterior)
    for link, probability in enumerate(np.exp(log_posterior).sum(axis=(1, 2, 3))):
        assert_mean(get_draws(fit, "link") == link, probability)
    assert_mean(get_draws(fit, "plateau") == 1, np.exp(log_posterior[..., -1]).sum())
    for p in (0.025, 0.5, 0.975):
        expected = compute_grid_quantiles(np.array(log_ld50), log_posterior, p)
        assert_quantile(get_draws(fit, "ld50"), p, 4 * np.exp(expected))


def test_dose_errors_match_quadrature():
    fit = pywrap.fit_dose(
        DOSED_TANKS, **COLUMNS, link="logit", plateau=False, background=False, seed=1
    )
    x, y = np.log(2) * np.arange(-2, 3), DOSED_TANKS["y"].to_numpy().reshape(5, 3)
    grids = np.linspace(-2, 3, 61), np.linspace(0.05, 4, 51), np.linspace(-13, -0.1, 44)
    intercept, slope, log_correlation = np.meshgrid(*grids, indexing="ij")
    log_prior = stats.t.logpdf(intercept, 4, 0, 5) + stats.t.logpdf(slope, 4, 0, 3 / x.std())
    log_prior += stats.norm.logpdf(log_correlation, np.log(0.15 / 11), 2)
    p = stats.logistic.cdf(intercept[..., None] + slope[..., None] * x)
    shapes = np.expm1(-log_correlation)[..., None] * np.array([p, 1 - p])
    by_tank = sum(stats.betabinom.logpmf(tank, 12, *shapes).sum(axis=-1) for tank in y.T)
    by_dose = stats.betabinom.logpmf(y.sum(axis=1), 36, *shapes).sum(axis=-1)
    by_dose += stats.multivariate_hypergeom.logpmf(y, [12] * 3, y.sum(axis=1)).sum()
    log_posterior = log_prior + np.array([by_tank + np.log(0.75), by_dose + np.log(0.25)])
    log_posterior -= logsumexp(log_posterior)
    probability = np.exp(log_posterior[1]).sum()
    assert_mean(get_curves(fit).dose_error.reshape(4, -1), probability)
    assert fit.model_probabilities().iloc[-1]["probability"] == pytest.approx(probability, abs=0.03)
    assert ("dose_error" in get_notes(fit)) == (probability > 0.75)
    for level in (0.025, 0.5, 0.975):
        expected = compute_grid_quantiles(-intercept / slope, log_posterior, level)
        assert_quantile(get_draws(fit, "ld50"), level, 4 * np.exp(expected))


def test_dose_errors_condition_likelihood_and_correlate_replicates():
    fit = pywrap.fit_dose(DOSED_TANKS, **COLUMNS, link="logit", seed=1)
    curves, arviz_data = get_curves(fit), fit.to_arviz()
    has_errors, y = curves.dose_error[:, 0] == 1, DOSED_TANKS["y"].to_numpy()[6:9]
    distribution = curves.predict_batches(fit.data.batches[6:7])
    mean, correlation = distribution.mean[:, 0], distribution.auxiliary[:, 0]
    alpha, beta = (1 / correlation - 1) * np.array([mean, 1 - mean])
    alpha, beta = alpha + has_errors * y[1:].sum(), beta + has_errors * (24 - y[1:].sum())
    log_likelihood = arviz_data["log_likelihood"]["events"].to_numpy()[..., 6].ravel()
    assert log_likelihood == pytest.approx(stats.betabinom.logpmf(y[0], 12, alpha, beta), abs=1e-4)
    replicates = arviz_data["posterior_predictive"]["events"].to_numpy().reshape(-1, 15)
    products = (replicates[:, 6:8] - 12 * mean[:, None]).prod(axis=1)
    covariance = has_errors * 12**2 * correlation * mean * (1 - mean)
    assert_mean((products - covariance).reshape(4, -1), 0)


@pytest.mark.parametrize("name", MODELS)
def test_importance_sampler_matches_stan(name):
    table, keywords = MODELS[name]
    fast, stan = (pywrap.fit_dose(table, **keywords, seed=1, **each) for each in ({}, IN_STAN))
    assert [bool(fit.models["posterior"].run.cmdstan) for fit in (fast, stan)] == [False, True]
    assert_posteriors_agree(fast.draws, stan.draws)


def test_fit_uses_stan_when_weights_are_unreliable(monkeypatch):
    monkeypatch.setattr(sampler, "sample_mixture", lambda *arguments: None)
    fit = pywrap.fit_dose(PLAIN, **COLUMNS, link="logit", chains=2, seed=1)
    assert fit.models["posterior"].run.cmdstan


def test_stan_mixes_when_narrow_prior_excludes_apparent_asymptote():
    y = [31, 35, 44, 31, 38, 35, 20, 33, 25, 24, 21, 30, 22, 24, 32, 16, 24, 23]
    table = pd.DataFrame({"dose": np.repeat([0, 0.25, 0.5, 1, 2, 4], 3), "y": y})
    prior = {
        "intercept": "normal(0, 1)",
        "slope": "lognormal(0.7, 0.3)",
        "asymptote": "gamma(3, 1)",
    }
    fit = pywrap.fit_dose(table, **RESPONSE, prior=prior, seed=1, **IN_STAN)
    assert fit.models["posterior"].run.attempts == 1


def test_retry_keeps_importance_sampler():
    run = pywrap.fit_dose(PLAIN, **COLUMNS, iter_sampling=80, seed=1).models["posterior"].run
    assert (run.attempts > 1, run.cmdstan, run.diagnostics.ok) == (True, "", True)


def test_many_curves_match_single_curve_fits():
    """With one link, separate slopes and no other shared parameter, the curves are independent."""
    options = COLUMNS | {"link": "probit", "overdispersion": False, "plateau": True, "seed": 1}
    tables = [PLAIN.assign(y=np.minimum(PLAIN["y"] + k - 1, 18), strain=k) for k in range(5)]
    fit = pywrap.fit_dose(pd.concat(tables), **options, group="strain", slopes="separate")
    assert not fit.models["posterior"].run.cmdstan
    for index in (0, 4):
        single = pywrap.fit_dose(tables[index], **options, iter_sampling=8000)
        for name in ("ld50", "slope", "plateau"):
            for p in (0.05, 0.5, 0.9):
                expected = np.quantile(get_draws(single, name), p)
                assert_quantile(get_draws(fit, name)[..., index], p, expected)


class LogGammaTarget:
    """Independent log-gamma coordinates with a given total mass, from a poor first proposal."""

    def __init__(self, size, mass):
        self.size, self.mass, self.ridge_sd = size, mass, np.zeros(size)

    def draw_approximately(self, rng, count):
        return rng.normal(1, 0.5, (count, self.size))

    def evaluate_points(self, points):
        return points, np.log(self.mass) + stats.loggamma.logpdf(points, 0.7).sum(axis=1)


def test_sample_mixture_recovers_masses_and_skewed_tails():
    targets = [LogGammaTarget(2, 3), LogGammaTarget(5, 1)]
    component, points = sample_mixture(targets, np.random.default_rng(1), 4, 2000)
    assert_mean(component.reshape(4, -1), 0.25)
    for p in (0.01, 0.5, 0.99):
        assert_quantile(points[:, 0].reshape(4, -1), p, stats.loggamma.ppf(p, 0.7))


def test_sample_mixture_declines_when_weights_are_unbounded():
    target = LogGammaTarget(2, 1)
    target.evaluate_points = lambda points: (
        points,
        50 * np.sin(1e6 * points).sum(axis=1) ** 3 - (points**2).sum(axis=1),
    )
    assert sample_mixture([target], np.random.default_rng(1), 4, 1000) is None
