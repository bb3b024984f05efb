"""logistic.stan against formulas written with SciPy."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from pywrap import engine
from pywrap.analyses.dose.model import build_job
from pywrap.components.links import LINKS
from pywrap.core.resources import STAN_DIRECTORY
from tests.dose.assays import (
    PLAIN,
    STRAINS,
    TOLERANCE_DISTRIBUTIONS,
    build_stan_data,
    fit_assay,
    get_draws,
    resolve_model,
)
from tests.monte_carlo import assert_mean, assert_quantile

PRIOR = {
    "intercept": "student_t(4, 0.5, 2)",
    "slope": "normal(1, 2)",
    "slope_sd": "gamma(2, 3)",
    "background": "beta(2, 9)",
    "correlation": "beta(1.5, 6)",
}
PRIOR_DISTRIBUTIONS = {
    "intercept": stats.t(4, 0.5, 2),
    "slope": stats.norm(1, 2),
    "slope_sd": stats.gamma(2, scale=1 / 3),
    "background": stats.beta(2, 9),
    "correlation": stats.beta(1.5, 6),
}
TANKS = pd.concat([STRAINS, STRAINS, STRAINS.assign(y=STRAINS["y"] - 1)])
MODELS = {
    "plain": (PLAIN, {}),
    "summed": (TANKS, {"overdispersion": False}),
    "probit": (STRAINS[:6], {"link": "probit"}),
    "falling": (STRAINS[:6].assign(y=20 - STRAINS["y"]), {"link": "cloglog"}),
    "separate": (STRAINS[1:], {"group": "strain", "slopes": "separate"}),
    "common": (TANKS, {"group": "strain", "slopes": "common", "overdispersion": True}),
    "pooled": (TANKS, {"group": "strain", "slopes": "pooled", "overdispersion": True}),
}


def evaluate_outputs(stan_data, parameters):
    settings = {"fixed_param": True, "chains": 1, "iter_sampling": 1, "sig_figs": 17}
    draws = engine.run_chains(
        "logistic", stan_data | {"pointwise": 1}, seed=1, settings=settings | {"inits": parameters}
    )
    return {name: values[0, 0] for name, values in draws.items() if values.size}


def compute_log_prior(spec, point):
    values = point | {"intercept": point["intercept"] + point["slope"] * spec.centre}
    total = 0.0
    if spec.slopes == "pooled":
        total = stats.norm.logpdf(point["slope"], point["slope_mean"], point["slope_sd"]).sum()
    if spec.slopes != "separate":
        values["slope"] = point.get("slope_mean", point["slope"][:1])
    return total + sum(PRIOR_DISTRIBUTIONS[n].logpdf(values[n]).sum() for n in spec.priors)


def compute_log_likelihood(spec, point, curve, x, control, events, trials):
    background = np.append(0, point.get("background", []))[list(spec.background_of)][curve]
    falling = np.array(spec.falling)[curve]
    eta = point["intercept"][curve] + point["slope"][curve] * x
    p = np.where(control, falling, TOLERANCE_DISTRIBUTIONS[spec.link].cdf(eta))
    p = np.where(falling, (1 - background) * p, background + (1 - background) * p)
    if not spec.is_overdispersed:
        return stats.binom.logpmf(events, trials, p)
    concentration = 1 / point["correlation"] - 1
    return stats.betabinom.logpmf(events, trials, concentration * p, concentration * (1 - p))


@pytest.mark.parametrize("name", MODELS)
def test_log_density_matches_formula(name):
    table, keywords = MODELS[name]
    data, spec = resolve_model(table, prior=PRIOR, **keywords)
    job, batches, differences = build_job(data, spec), data.batches, []
    stan_rows = [job.data[key] for key in ("dose", "control", "events", "trials")]
    for rng in np.random.default_rng(1).spawn(3):
        parameters = job.settings["inits"](rng)
        parameters["slope_mean"] += rng.normal()
        point = evaluate_outputs(job.data, parameters)
        expected = compute_log_likelihood(spec, point, job.data["curve"] - 1, *stan_rows)
        assert point["log_lik"] == approx(expected, abs=1e-6)
        eta = point["intercept"] + point["slope"] * point["ld50"]
        assert TOLERANCE_DISTRIBUTIONS[spec.link].cdf(eta) == approx(0.5)
        # The formula takes every batch, whereas Stan has their sufficient statistics.
        log_likelihood = compute_log_likelihood(
            spec, point, batches.curve, batches.x, batches.control, batches.events, batches.trials
        )
        log_density = engine.compute_log_density("logistic", job.data, parameters)[0]
        differences.append(log_density - compute_log_prior(spec, point) - log_likelihood.sum())
    assert np.ptp(differences) < 1e-5


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_link_record_matches_stan(link):
    """This covers a new link with no change to the test."""
    table = PLAIN.assign(dose=[-6, -1, 0, 0.5, 3], y=[1, 0, 1, 1, 0], n=1)
    stan_data = build_stan_data(table, scale="linear", link=link.name) | {"pivot": [0]}
    point = evaluate_outputs(stan_data, {"pivot_intercept": [0], "distinct_slope": [1]})
    eta = table["dose"].to_numpy()
    probability, complement = link.apply_inverse(eta), link.compute_complement(eta)
    assert point["log_lik"] == approx(np.log(np.where(table["y"], probability, complement)))
    assert point["ld50"] == approx(link.apply(np.array([0.5])), abs=1e-12)
    assert link.apply(probability) == approx(eta, abs=1e-6)
    difference = link.compute_complement(eta - 1e-6) - link.compute_complement(eta + 1e-6)
    assert link.compute_derivative(eta) == approx(difference / 2e-6, rel=1e-4, abs=1e-9)


@pytest.mark.parametrize(
    ("scale", "dose", "keywords", "x_factor", "x_shift"),
    [
        ("log", 1000 * PLAIN["dose"], {}, 1, np.log(1000)),
        ("linear", 1000 * PLAIN["dose"], {}, 1000, 0),
        ("log", np.log10(PLAIN["dose"]), {"logged": 10}, 1 / np.log(10), 0),
    ],
    ids=["log", "linear", "logged"],
)
def test_default_posterior_is_invariant_to_dose_unit(scale, dose, keywords, x_factor, x_shift):
    original = build_stan_data(PLAIN, scale=scale)
    converted = build_stan_data(PLAIN.assign(dose=dose), scale=scale, **keywords)
    for name in ("dose", "centre", "pivot"):
        assert converted[name] == approx(x_factor * original[name] + x_shift)
    for intercept, slope in [(0.3, 1.5), (-1, 0.2)]:
        expected, actual = (
            engine.compute_log_density(
                "logistic", stan_data, {"pivot_intercept": [intercept], "distinct_slope": [value]}
            )
            for stan_data, value in [(original, slope), (converted, slope / x_factor)]
        )
        assert actual[0] == approx(expected[0], rel=1e-10)
        assert actual[1] == approx(expected[1], rel=1e-8)


@pytest.mark.parametrize("overdispersion", [False, True])
def test_log_density_is_finite_where_unobserved_outcome_has_probability_zero(overdispersion):
    table = PLAIN.assign(y=[0, 0, 9, 20, 20])
    stan_data = build_stan_data(table, link="probit", overdispersion=overdispersion)
    parameters = {"pivot_intercept": [0], "distinct_slope": [100]}
    parameters["correlation"] = [0.1] * overdispersion
    log_density, gradient = engine.compute_log_density("logistic", stan_data, parameters)
    assert np.isfinite([log_density, *gradient]).all()


@pytest.mark.parametrize("name", ["plain", "common", "pooled"])
def test_prior_only_samples_prior(name):
    table, keywords = MODELS[name]
    stan_data = build_stan_data(table, prior=PRIOR, **keywords) | {"prior_only": 1}
    stan_data["pivot"] = stan_data["centre"]
    if name == "pooled":  # there is no likelihood, so its approximation has large scales
        stan_data["slope_approximation"] = [[0, 1e3], [0, 1e3], [1, 2]]
    draws = engine.run_job(engine.Job("logistic", stan_data), seed=1).values
    draws = {key: values for key, values in draws.items() if values.size}
    draws["intercept"] = draws["intercept"] + draws["slope"] * stan_data["centre"]
    draws["slope"] = draws.get("slope_mean", draws["slope"])
    for parameter in PRIOR_DISTRIBUTIONS.keys() & draws.keys():
        for p in (0.1, 0.5, 0.9):
            assert_quantile(draws[parameter][..., 0], p, PRIOR_DISTRIBUTIONS[parameter].ppf(p))


def test_untuned_program_gives_tuned_posterior():
    table, keywords = STRAINS.assign(dose=1000 * STRAINS["dose"]), {"scale": "linear"}
    keywords |= {"group": "strain", "background": True, "slopes": "separate"}
    stan_data = build_stan_data(table, **keywords)
    stan_data["pivot"] = stan_data["centre"]
    untuned = engine.run_chains("logistic", stan_data, seed=1, settings={})["ld50"]
    tuned = get_draws(fit_assay(table, **keywords, iter_sampling=4000), "ld50")
    for curve in range(2):
        for p in (0.1, 0.5, 0.9):
            assert_quantile(untuned[..., curve], p, np.quantile(tuned[..., curve], p))


def test_example_input_takes_raw_doses_and_replicates_counts():
    stan_data = json.loads((STAN_DIRECTORY / "examples/logistic.json").read_text())
    draws = engine.run_chains("logistic", stan_data | {"pointwise": 1}, seed=1, settings={})
    intercept, slope, background = (draws[n][..., 0] for n in ("intercept", "slope", "background"))
    assert draws["ld50"][..., 0] == approx(np.exp(-intercept / slope), rel=1e-5)
    p = background + (1 - background) * stats.logistic.cdf(intercept + slope * np.log(40))
    assert_mean(draws["events_rep"][..., 3] - 30 * p, 0)
    assert_mean(draws["events_rep"][..., 0] - 30 * background, 0)
