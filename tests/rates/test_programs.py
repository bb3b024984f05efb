"""The two Stan programs: log densities against quadrature, and posteriors against each other."""

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebval
from scipy import special, stats

from pywrap.analyses.rates.jobs import build_marginal_job, build_stan_data
from pywrap.components.priors import parse_prior
from pywrap.engine import Job, compute_log_density, run_job
from pywrap.engine.diagnostics import compute_convergence
from tests.monte_carlo import MAX_STANDARD_ERRORS, assert_mean, assert_quantile
from tests.rates import quadrature
from tests.rates.samples import PRIORS, UNIT_SETS, build_units, simulate_units

EXPLICIT, MARGINAL = "hierarchical_binomial", "hierarchical_binomial_marginal"


def build_untuned_data(units, **changes):
    return build_stan_data(units, PRIORS) | {"table_shape": [0] * 5} | changes


def compute_log_prior(mu, beta, tau):
    return stats.norm.logpdf(mu, 0, 5) + stats.norm.logpdf(beta, 0, 2.5).sum() - tau


def compute_density_error(units, data, coefficients, tau):
    """The marginal program's log density less the exact one: a constant, if it is right."""
    mu, beta = coefficients[0], coefficients[1:]
    eta = units.baseline + units.design @ coefficients
    exact = quadrature.compute_log_likelihoods(units.events, units.trials, eta[None], tau).sum()
    actual = compute_log_density(MARGINAL, data, {"mu": mu, "beta": beta, "tau": tau})[0]
    return actual - exact - compute_log_prior(mu, beta, tau)


def locate_point(job, tau, z):
    """The coefficients that are `z` approximate standard deviations from their mode given tau."""
    low, high, scale = job.data["tau_domain"]
    x = np.interp(np.arcsinh(tau / scale), np.arcsinh([low / scale, high / scale]), [-1, 1])
    mode, log_sd = (chebval(x, job.data[name].T) for name in ("mode_series", "log_sd_series"))
    correlation = job.settings["inv_metric"][1:, 1:]
    return mode + np.exp(log_sd) * (np.linalg.cholesky(correlation) @ z[: len(mode)])


def assert_same_means(first, second):
    assert first.record.diagnostics.ok and second.record.diagnostics.ok
    for name in first.values:
        a, b = first.values[name], second.values[name]
        if a.size:
            error = np.sqrt(sum(x.var(axis=(0, 1)) / compute_convergence(x)[1] for x in (a, b)))
            difference = np.abs(a.mean((0, 1)) - b.mean((0, 1)))
            np.testing.assert_array_less(difference, MAX_STANDARD_ERRORS * error)


@pytest.mark.parametrize("name", UNIT_SETS)
def test_tabulated_log_density_matches_quadrature(name):
    units = UNIT_SETS[name]
    job = build_marginal_job(units, PRIORS)
    low, high, median, _ = (init["tau"] for init in job.settings["inits"])
    tau_min, tau_max, _ = job.data["tau_domain"]
    points = [
        (median, [0.2, 0, 0]),
        ((tau_min + low) / 2, [2, -1, -3]),
        (0.8 * high + 0.2 * tau_max, [-2.5, 2, 1]),
    ]
    if name == "no events":  # outside the table, where the likelihood is still high
        points.append((median, [-25]))
    errors = [
        compute_density_error(units, job.data, locate_point(job, tau, z), tau) for tau, z in points
    ]
    assert np.ptp(errors) < 1e-3


def test_tabulated_log_density_keeps_decreasing_outside_table():
    job = build_marginal_job(UNIT_SETS["offset"], PRIORS)
    points = ({"mu": locate_point(job, 0.3, [z])[0], "tau": 0.3} for z in (0, 9, 12, 100))
    log_densities = [compute_log_density(MARGINAL, job.data, point)[0] for point in points]
    assert np.all(np.diff(log_densities) < -15)


def test_untuned_log_density_matches_quadrature():
    units = simulate_units(12, -1, 0.5, (0.3, 300), [0.5, -1], offset_sd=1)
    points = [([-1, 0.3, 0], 0.5), ([1, -1, 2], 2), ([0, 0, 0], 1e-3)]
    data = build_untuned_data(units)
    errors = [compute_density_error(units, data, np.array(c, float), tau) for c, tau in points]
    assert np.ptp(errors) < 1e-6


def test_explicit_log_density_matches_formula():
    units = simulate_units(12, -1, 0.5, (3, 300), [0.5, -1], offset_sd=1)
    errors = []
    for mu, beta, tau, effect in [
        (-1, [0.3, 0], 0.5, np.zeros(12)),
        (1, [-1, 2], 2, np.arange(12) / 6),
    ]:
        rates = special.expit(units.baseline + units.design @ [mu, *beta] + effect)
        terms = stats.binom.logpmf(units.events, units.trials, rates) + stats.norm.logpdf(
            effect, 0, tau
        )
        point = {"mu": mu, "beta": beta, "tau": tau, "effect": effect}
        actual = compute_log_density(EXPLICIT, build_stan_data(units, PRIORS), point)[0]
        errors.append(actual - terms.sum() - compute_log_prior(mu, beta, tau))
    assert np.ptp(errors) < 1e-8


@pytest.mark.parametrize("name", ["no trials to billions", "rates near 1", "offset", "covariates"])
def test_marginal_posterior_matches_explicit_program(name):
    units, variables = UNIT_SETS[name].deduplicate_units()[0], ["mu", "beta", "tau", "rate"]
    tuned = build_marginal_job(units, PRIORS)
    explicit_data = {key: tuned.data[key] for key in build_stan_data(units, PRIORS)}
    jobs = [
        Job(EXPLICIT, explicit_data | {"pointwise": 1}, variables=variables),
        Job(MARGINAL, tuned.data | {"pointwise": 1}, tuned.settings, variables),
    ]
    assert_same_means(*(run_job(job, seed=1) for job in jobs))


def test_marginal_posterior_does_not_depend_on_tuning():
    units = build_units([3, 3, 3, 9, 14, 0], [40, 40, 40, 50, 45, 12])
    untuned = Job(MARGINAL, build_untuned_data(units), variables=["mu", "tau"])
    tuned = build_marginal_job(units, PRIORS)
    assert tuned.data["J"] == 4
    assert_same_means(run_job(untuned, seed=1), run_job(tuned, seed=1))


def test_marginal_posterior_weights_both_modes_of_tau():
    units = UNIT_SETS["two modes"]
    run = run_job(build_marginal_job(units, PRIORS), seed=1)
    assert run.record.diagnostics.ok
    taus, densities = np.geomspace(1e-5, 6, 60), []
    for tau in taus:
        mu = special.logit(0.2) + np.hypot(tau, 0.01) * np.linspace(-5, 5, 41)
        terms = quadrature.compute_log_likelihoods(units.events, units.trials, mu[:, None], tau)
        log_joint = terms.sum(axis=1) + stats.norm.logpdf(mu, 0, 5) - tau
        densities.append(special.logsumexp(log_joint) + np.log(tau * (mu[1] - mu[0])))
    expected = special.softmax(densities) @ np.log(taus)
    assert_mean(np.log(run.values["tau"]), expected)


def test_table_covers_heavy_tail_of_tau():
    priors = PRIORS | {"mu": parse_prior("flat"), "tau": parse_prior("cauchy(0, 1)")}
    job = build_marginal_job(build_units([0, 3, 0, 5], [10, 10, 20, 9]), priors)
    assert job.data["tau_domain"][1] > 1000 and job.data["table_shape"][4] == 4
    assert run_job(job, seed=1).record.diagnostics.ok


@pytest.mark.parametrize("slopes", [[], [0.3]])
def test_gradient_cost_does_not_grow_with_units(slopes):
    job = build_marginal_job(simulate_units(5000, -2, 0.4, (10, 700), slopes), PRIORS)
    assert job.data["table_shape"][4] == job.data["J"] and job.data["table"].size < 600
    run = run_job(job, seed=1)
    assert run.record.attempts == 1 and run.statistics["n_leapfrog"].mean() < 8


@pytest.mark.parametrize("program", [EXPLICIT, MARGINAL])
def test_prior_only_samples_prior(program):
    tau_prior = parse_prior("lognormal(-1, 0.5)").encode_for_stan()
    units = build_units([1, 5, 9], [10, 10, 10], [-1, 0, 1])
    data = build_untuned_data(units, prior_only=1, tau_prior=tau_prior)
    values = run_job(Job(program, data), seed=1).values
    assert_quantile(values["mu"], 0.9, stats.norm.ppf(0.9, 0, 5))
    assert_quantile(values["beta"][..., 0], 0.1, stats.norm.ppf(0.1, 0, 2.5))
    assert_quantile(values["tau"], 0.9, stats.lognorm.ppf(0.9, 0.5, scale=np.exp(-1)))


def test_marginal_pointwise_output_describes_new_unit():
    units = UNIT_SETS["offset"][:5]
    run = run_job(Job(MARGINAL, build_untuned_data(units, pointwise=1)), seed=1)
    eta, tau = run.flatten_chains("mu")[:, None] + units.baseline, run.flatten_chains("tau")
    exact = quadrature.compute_log_likelihoods(units.events, units.trials, eta[:5], tau[:5])
    assert run.flatten_chains("log_lik")[:5] == pytest.approx(exact, abs=1e-5)
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    rate = special.expit(eta[:, :1] + tau[:, None] * nodes) @ weights / weights.sum()
    assert_mean(run.values["events_rep"][..., 0], units.trials[0] * rate.mean())
