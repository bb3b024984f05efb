"""n_mixture.stan and its functions, against a plain program and direct summation."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, gammaln, logsumexp

from pywrap import read_table
from pywrap.analyses.abundance.model import build_job
from pywrap.analyses.abundance.numerics.likelihood import (
    compute_site_log_likelihoods,
    iterate_chunks,
)
from pywrap.analyses.abundance.numerics.survey import collapse_sites
from pywrap.analyses.abundance.numerics.unconstrained import UnconstrainedPosterior
from pywrap.analyses.abundance.stan_data import build_plain_data
from pywrap.components.families.counts import COUNT_FAMILIES
from pywrap.core.resources import STAN_DIRECTORY
from pywrap.engine import Job, compute_log_density, run_chains, run_job
from tests.abundance.reference import (
    COVARIATES,
    LONG,
    assert_distribution,
    build_parameters,
    build_repeated_survey,
    compute_log_joints,
    get_case_path,
    prepare_model,
    simulate_discrete_table,
    simulate_mixed_table,
    sum_over_abundance,
)
from tests.monte_carlo import assert_quantile

PLAIN_PROGRAM = Path(__file__).with_name("n_mixture_plain.stan")
EXAMPLE = json.loads((STAN_DIRECTORY / "examples" / "n_mixture.json").read_text())


def convert_to_stan(parameters):
    """The first draw, as the parameters of both programs."""
    values = {name: draws[0] for name, draws in parameters.values.items()}
    values |= {name: values[name][0] for name in ("abundance", "detection")}
    return values | {"log_abundance": np.log(values["abundance"])}


def generate_quantities(program, data, parameters, draw_count=1):
    settings = {"fixed_param": True, "chains": 1, "iter_warmup": 0, "iter_sampling": draw_count}
    settings |= {"adapt_engaged": False, "sig_figs": 17, "inits": [convert_to_stan(parameters)]}
    draws = run_chains(program, data | {"pointwise": 1}, seed=1, settings=settings)
    return {name: values[0] for name, values in draws.items()}


def compute_default_log_prior(parameters):
    """Without the normalising constants, as in functions/priors.stan."""
    log_abundance, values = np.log(parameters["abundance"]).item(), parameters.values
    slopes = np.append(values.get("abundance_slope", 0), values.get("detection_slope", 0))
    dispersion = np.sum(values.get("dispersion", 0))
    return -log_abundance - log_abundance**2 / 50 - (slopes**2).sum() / 4.5 - dispersion


@pytest.fixture(scope="module")
def function_values():
    table = pd.DataFrame(
        {"y1": [1, 2, 2, 0, 600, None], "y2": [2, 1, 1, None, 550, None]}, index=list("abcdef")
    )
    data, spec = prepare_model(table, count=["y1", "y2"], family="poisson")
    survey = replace(data.survey, weight=np.array([1, 1, 2, 1, 1, 1]))
    stan_data = build_plain_data(survey, spec) | {"max_N": 700}
    draws = generate_quantities(PLAIN_PROGRAM, stan_data, build_parameters(3, 0.75))
    return {name: values[0] for name, values in draws.items()}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("visit_count", [2, 2, 2, 1, 2, 0]),
        ("history", [[2, 1], [2, 1], [2, 1], [0, 0], [600, 550], [0, 0]]),
        ("batch_start", [1, 3, 4, 5, 6, 7]),
        ("log_q", np.log(0.25) * np.array([2, 2, 2, 1, 2, 0])),
        ("log_rising", np.log([1, 1, 1.5, 3])),
        ("log_polynomials", np.log((5 * 2 + 7 * 4) * (5 * 3 + 7 * 9))),
        ("log_choose", np.log([6 * 4, 10 * 5])),
        ("log_no_detection", np.log([1 / 16])),
        ("log_z", np.log([0.5])),
    ],
)
def test_stan_function_returns_expected_value(function_values, name, expected):
    np.testing.assert_allclose(function_values[name], expected, rtol=1e-12)


def test_coefficients_expand_product_of_binomial_coefficients(function_values):
    # choose(M, 2) * M = M (M - 1) + M (M - 1) (M - 2) / 2. Large counts get no coefficients.
    expected = [[0, 0, 1, 0.5], [1, 0, 0, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(np.exp(function_values["log_c"][2:5]), expected)


def test_window_functions_find_mode_and_sum_of_terms(function_values):
    m = np.arange(600, 3000)
    log_terms = stats.poisson.logpmf(m, 300)
    for count in (600, 550):
        log_terms += gammaln(m + 1) - gammaln(count + 1) - gammaln(m - count + 1)
    assert function_values["window_mode"] == pytest.approx(m[log_terms.argmax()], abs=3)
    assert function_values["window_log_moment"] == pytest.approx(logsumexp(log_terms), abs=1e-8)


@pytest.mark.parametrize("family", COUNT_FAMILIES)
@pytest.mark.parametrize("covariates", [COVARIATES, {}], ids=["covariates", "intercepts"])
def test_log_density_of_collapsed_sites_matches_plain_program(family, covariates):
    data, spec = prepare_model(simulate_discrete_table(), **LONG, **covariates, family=family)
    slopes = (0.2, -0.4) if covariates else ()
    parameters = build_parameters(1.3, 0.55, *slopes, family=family)
    values = convert_to_stan(parameters)
    plain_data = build_plain_data(data.survey, spec) | {"max_N": 80}
    expected = compute_log_density(PLAIN_PROGRAM, plain_data, values)[0]
    actual = compute_log_density("n_mixture", build_job(data, spec).data, values)[0]
    assert actual == pytest.approx(expected + compute_default_log_prior(parameters), abs=1e-8)


@pytest.mark.parametrize("family", COUNT_FAMILIES)
def test_log_density_matches_direct_sum_for_unsorted_and_large_counts(family):
    data, spec = prepare_model(simulate_mixed_table(), **LONG, **COVARIATES, family=family)
    parameters = build_parameters(15, 0.45, 0.1, 0.3, family=family)
    stan_data = build_plain_data(data.survey, spec)
    actual = compute_log_density("n_mixture", stan_data, convert_to_stan(parameters))[0]
    expected = sum_over_abundance(data.survey, parameters).sum()
    assert actual == pytest.approx(expected + compute_default_log_prior(parameters), abs=1e-7)


@pytest.mark.parametrize("family", COUNT_FAMILIES)
def test_unconstrained_posterior_matches_stan_coordinates_and_jacobian(family):
    data, spec = prepare_model(simulate_mixed_table(), **LONG, **COVARIATES, family=family)
    survey = collapse_sites(data.survey)
    posterior = UnconstrainedPosterior(survey, COUNT_FAMILIES[family], spec.priors)
    point = posterior.guess_mode() + np.linspace(0.3, -0.2, len(posterior.guess_mode()))
    stan_data, offsets = build_plain_data(survey, spec), 1e-4 * np.eye(len(point))

    def compute_without_jacobian(points):
        return posterior.compute_log_density(points) - posterior.constrain_points(points)[1]

    values = convert_to_stan(posterior.constrain_points(point[None])[0])
    gradient = compute_log_density("n_mixture", stan_data, values)[1]
    expected = compute_without_jacobian(point + offsets) - compute_without_jacobian(point - offsets)
    np.testing.assert_allclose(gradient, expected / 2e-4, rtol=1e-4, atol=1e-3)

    # lp__ includes the Jacobian. A step size of 1e-12 keeps the draw at the initial values.
    settings = {"chains": 1, "iter_warmup": 0, "iter_sampling": 1, "adapt_engaged": False}
    settings |= {"step_size": 1e-12, "max_treedepth": 1, "sig_figs": 17, "inits": [values]}
    log_density = run_chains("n_mixture", stan_data, seed=1, settings=settings)["lp__"].item()
    assert posterior.compute_log_density(point[None]) == pytest.approx([log_density], abs=1e-6)


@pytest.mark.parametrize("family", COUNT_FAMILIES)
def test_pointwise_outputs_match_direct_sum(family):
    data, spec = prepare_model(simulate_mixed_table(), **LONG, **COVARIATES, family=family)
    survey, parameters = data.survey, build_parameters(15, 0.45, 0.1, 0.3, family=family)
    draws = generate_quantities("n_mixture", build_plain_data(survey, spec), parameters, 600)
    expected = sum_over_abundance(survey, parameters)
    np.testing.assert_allclose(draws["log_lik"][0], expected, rtol=0, atol=1e-8)
    for log_joint, sizes in zip(compute_log_joints(survey, parameters), draws["N"].T, strict=True):
        assert_distribution(sizes, log_joint)
    for chunk in iterate_chunks(survey, parameters):
        replicates, mean = draws["count_rep"][:, chunk.rows], chunk.compute_expected_counts()[0]
        standard_error = np.sqrt(np.maximum(replicates.var(axis=0), mean) / len(replicates))
        assert (np.abs(replicates.mean(axis=0) - mean) < 4.5 * standard_error).all()


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_window_sum_is_within_stated_error_for_any_detection(family):
    rng = np.random.default_rng(2)
    area = np.geomspace(300, 1e5, 150)
    site = np.repeat(np.arange(150), rng.integers(1, 7, 150))
    w = rng.uniform(-4, 7, 150)[site]  # detection from 2% to 99.9%
    count = rng.binomial(rng.poisson(area * rng.gamma(2, 0.5, 150))[site], expit(w))
    survey = build_repeated_survey(site, count, w[:, None], area)
    spec = prepare_model(read_table(get_case_path("k-dependence")), **LONG, family=family)[1]
    parameters = build_parameters(1, 0.5, w=1, family=family)
    draws = generate_quantities("n_mixture", build_plain_data(survey, spec), parameters)
    expected = compute_site_log_likelihoods(survey, parameters)
    np.testing.assert_allclose(draws["log_lik"], expected, rtol=0, atol=1e-8)


def test_prior_only_samples_priors():
    run = run_job(Job("n_mixture", EXAMPLE | {"prior_only": 1, "family": 3}), seed=1)
    assert_quantile(run.values["abundance"], 0.8, stats.lognorm.ppf(0.8, 5))
    assert_quantile(run.values["detection"], 0.2, 0.2)
    assert_quantile(run.values["zero_inflation"][..., 0], 0.7, 0.7)
    assert_quantile(run.values["detection_slope"][..., 0], 0.9, stats.norm.ppf(0.9, 0, 1.5))
