"""The two programs and the collapsed Gibbs sampler, against formulas, sums and quadrature."""

import json
from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from pywrap import engine
from pywrap.analyses.factorial.model import get_regression
from pywrap.analyses.factorial.spec import ColumnPriors
from pywrap.core.resources import STAN_DIRECTORY
from tests.factorial.designs import build_full, fit_table, get_draws
from tests.monte_carlo import assert_mean

SHORT_CHAIN = {"chains": 1, "iter_warmup": 50, "iter_sampling": 5, "sig_figs": 17}
PROGRAMS = ["linear_factorial", "probit_factorial"]


def read_example(program, **changes):
    data = json.loads((STAN_DIRECTORY / "examples" / f"{program}.json").read_text()) | changes
    return {name: np.array(v) if isinstance(v, list) else v for name, v in data.items()}


def draw_points(program, data):
    """A few posterior draws, and the program's log density at each."""
    draws = engine.run_chains(program, data, seed=1, settings=SHORT_CHAIN)
    draws = {name: values[0] for name, values in draws.items()}
    names = draws.keys() & {"intercept", "coefficients", "sigma", "dispersion"}
    points = [{name: draws[name][i] for name in names} for i in range(len(draws["lp__"]))]
    return draws, np.array([engine.compute_log_density(program, data, p)[0] for p in points])


def compute_log_prior(data, draws, noise_scale):
    """Every slab in the examples is normal."""
    slab, inclusion, spike = (
        np.repeat(data[name], data["group_size"], axis=0)
        for name in ("prior", "inclusion", "spike")
    )
    wide = stats.norm.pdf(draws["coefficients"], slab[:, 1], slab[:, 2])
    narrow = stats.norm.pdf(draws["coefficients"], 0, spike * np.reshape(noise_scale, (-1, 1)))
    intercept = stats.norm.logpdf(draws["intercept"][:, 0], *data["prior_intercept"][1:3])
    return intercept + np.log(inclusion * wide + (1 - inclusion) * narrow).sum(axis=1)


@pytest.mark.parametrize("inclusion", [[0.4, 0.2], [1, 0]], ids=["spike", "normal and ridge"])
def test_linear_log_density_matches_formula(inclusion):
    data = read_example("linear_factorial", pointwise=1, inclusion=inclusion)
    data |= {"pooled_df": 2, "pooled_ss": 3.5, "copies": np.array([1, 1, 3, 1, 1, 1, 1, 1])}
    draws, actual = draw_points("linear_factorial", data)
    mean, sigma = draws["intercept"] + draws["coefficients"] @ data["X"].T, draws["sigma"]
    pointwise = stats.norm.logpdf(data["y"], mean, sigma[:, None] / np.sqrt(data["copies"]))
    assert draws["log_lik"] == approx(pointwise)
    expected = pointwise.sum(axis=1) - 2 * np.log(sigma) - 3.5 / (2 * sigma**2)
    expected += compute_log_prior(data, draws, sigma) - data["prior_sigma"][2] * sigma
    assert np.ptp(actual - expected) < 1e-7 < np.ptp(actual)


@pytest.mark.parametrize("overdispersed", [0, 1])
def test_probit_log_density_matches_formula(overdispersed):
    data = read_example("probit_factorial", pointwise=1, overdispersed=overdispersed)
    data["copies"][2] = 3
    draws, actual = draw_points("probit_factorial", data)
    p = special.ndtr(draws["intercept"] + draws["coefficients"] @ data["X"].T)
    n, copies = data["trials"], data["copies"]
    if overdispersed:
        dispersion = draws["dispersion"]
        rho = dispersion / (dispersion + np.average(n, weights=copies))
        shapes = p * (1 / rho - 1), (1 - p) * (1 / rho - 1)
        pointwise = stats.betabinom.logpmf(data["events"], n, *shapes)
        inflation = np.sqrt(copies @ n / ((n / (1 + (n - 1) * rho)) @ copies))
        expected = stats.lognorm.logpdf(dispersion[:, 0], 1.5, scale=np.exp(-1))
    else:
        pointwise, inflation, expected = stats.binom.logpmf(data["events"], n, p), 1, 0
    assert draws["log_lik"] == approx(pointwise)
    expected += pointwise @ copies + compute_log_prior(data, draws, inflation)
    assert np.ptp(actual - expected) < 1e-6 < np.ptp(actual)


@pytest.mark.parametrize("program", PROGRAMS)
def test_prior_only_samples_the_prior(program):
    """Non-centring about any point must leave the distribution unchanged."""
    data = read_example(program, prior_only=1, inclusion=[1, 1], centre=[0.5] * 4)
    data["noncentring"] = np.full(4, 0.1)
    draws = engine.run_job(engine.Job(program, data), seed=1).values
    for name, prior in [
        ("intercept", data["prior_intercept"]),
        ("coefficients", data["prior"][-1]),
    ]:
        assert_mean(draws[name][..., -1], prior[1])
        assert_mean((draws[name][..., -1] - prior[1]) ** 2, prior[2] ** 2)


@pytest.mark.parametrize("program", PROGRAMS)
def test_posterior_does_not_depend_on_noncentring(program):
    noncentred = read_example(program, noncentring=[1] * 4, inclusion=[1, 1])
    centred = noncentred | {"centre": np.zeros(4), "noncentring": np.zeros(4)}
    first, second = (engine.run_job(engine.Job(program, d), seed=1) for d in (centred, noncentred))
    for name, draws in first.values.items():
        if draws.size:
            draws = draws.reshape(*draws.shape[:2], -1)[..., 0]
            other = second.flatten_chains(name).reshape(-1, first.values[name][0, 0].size)[:, 0]
            error = 0.5 / np.sqrt(second.record.diagnostics.min_ess_bulk)
            assert_mean(draws <= np.median(other), 0.5, slack=4 * error)


def test_spike_and_slab_posterior_matches_quadrature():
    """In a saturated orthogonal design the coefficients are independent given sigma."""
    table = build_full("ABC").assign(y=[3.1, 4.0, 5.9, 4.4, 9.2, 8.1, 11.0, 12.3])
    result = fit_table(table, "ABC", order=3, prior="sparse")
    spec, sigma = result.spec, np.geomspace(1e-4, 40, 4000)[:, None]
    estimate = get_regression(result).matrix.T @ (table["y"] - table["y"].mean()) / 8
    priors = ColumnPriors.from_groups(spec.prior_groups)
    weight = mean = 0
    for share, sd in [
        (priors.inclusion, priors.scale),
        (1 - priors.inclusion, sigma * priors.spike),
    ]:
        density = share * stats.norm.pdf(estimate, 0, np.sqrt(sd**2 + sigma**2 / 8))
        shrinkage = sd**2 / (sd**2 + sigma**2 / 8)
        weight, mean = weight + density, mean + density * estimate * shrinkage
    sigma = sigma.ravel()
    posterior = weight.prod(axis=1) * np.exp(-spec.auxiliary_prior.arguments[0] * sigma) * sigma
    assert_mean(get_draws(result, "sigma"), np.average(sigma, weights=posterior))
    for j, expected in enumerate(np.average(mean / weight, axis=0, weights=posterior)[1:]):
        assert_mean(get_draws(result, "coefficient")[..., j], expected)


def test_separated_probit_posterior_matches_quadrature():
    table = build_full("A").assign(y=[4, 15], n=15)
    prior = {"intercept": "normal(0, 2.5)", "coefficients": "student_t(5, 0, 2)"}
    result = fit_table(table, "A", trials="n", overdispersion=False, prior=prior)
    low, high = np.meshgrid(np.linspace(-3, 2, 200), np.linspace(-1, 40, 1500))
    a, b = (high + low) / 2, (high - low) / 2
    weight = stats.norm.pdf(a, 0, 2.5) * stats.t.pdf(b, 5, 0, 2)
    weight *= stats.binom.pmf(4, 15, special.ndtr(low)) * special.ndtr(high) ** 15
    slope = get_draws(result, "coefficient", term="A")
    assert_mean(slope, np.average(b, weights=weight))
    assert_mean(slope < 1.2, np.average(b < 1.2, weights=weight), slack=0.002)


def test_beta_binomial_posterior_matches_quadrature():
    table = build_full("A", 4).assign(y=[2, 9, 8, 14, 3, 5, 6, 12], n=[15, 15, 20, 20] * 2)
    result = fit_table(table, "A", trials="n", prior="sparse")
    group, n = result.spec.prior_groups[1], table["n"].to_numpy()
    axes = np.linspace(-1.6, 1.4, 30), np.linspace(-1, 1.7, 110), np.linspace(-8, 4.5, 26)
    a, b, log_dispersion = (axis[..., None] for axis in np.meshgrid(*axes, sparse=True))
    concentration, p = (
        n.mean() / np.exp(log_dispersion),
        special.ndtr(a + b * table["A"].to_numpy()),
    )
    rows = stats.betabinom.pmf(table["y"], n, concentration * p, concentration * (1 - p))
    effective = np.sum(n / (1 + (n - 1) / (1 + concentration)), axis=-1, keepdims=True)
    spike = stats.norm.pdf(b, 0, group.spike * np.sqrt(n.sum() / effective))
    weight = rows.prod(axis=-1, keepdims=True) * stats.norm.pdf(a, 0, 2.5)
    weight *= stats.norm.pdf(log_dispersion, -1, 1.5)
    weight *= group.inclusion * stats.norm.pdf(b) + (1 - group.inclusion) * spike
    weight /= weight.sum()
    assert_mean(get_draws(result, "coefficient", term="A"), np.sum(b * weight))
    assert_mean(np.log(get_draws(result, "dispersion")), np.sum(log_dispersion * weight))


def test_gibbs_posterior_matches_enumeration():
    table = build_full("ABC").iloc[[0, 1, 2, 4, 7]].assign(y=[1.0, 1.8, 0.4, 6.3, 9.9])
    result = fit_table(table, "ABC")
    conjugate = result.spec.conjugate_prior
    assert result.models["posterior"].run.program == "collapsed Gibbs"
    priors = ColumnPriors.from_groups(result.spec.prior_groups[1:])
    inclusion, spike = priors.inclusion, priors.spike
    x, y = get_regression(result).matrix, (table["y"] - table["y"].mean()).to_numpy()
    weights, means = [], []
    sets = np.array(list(product((0, 1), repeat=6)))
    for active in sets[sets.sum(axis=1) <= conjugate.max_active_terms]:
        variance = np.append(100**2, spike**2 + 2**2 * active)
        kernel = np.eye(5) + x * variance @ x.T
        total = y @ np.linalg.solve(kernel, y) + conjugate.sigma_scale**2
        prior = np.prod(np.where(active, inclusion, 1 - inclusion))
        weights.append(prior * np.linalg.det(kernel) ** -0.5 * total**-3)
        means.append([*(variance * (x.T @ np.linalg.solve(kernel, y)))[1:], 6 / total])
    *coefficients, precision = np.average(means, axis=0, weights=weights)
    assert_mean(get_draws(result, "sigma") ** -2, precision)
    for j, expected in enumerate(coefficients):
        assert_mean(get_draws(result, "coefficient")[..., j], expected)


@pytest.mark.parametrize("slab", ["normal(0.5, 2)", "student_t(5, 0.5, 2)"])
def test_scale_mixture_posterior_matches_importance_sampling(slab):
    table = build_full("AB")[:3].assign(y=[1.0, 3.5, -0.5])
    prior = {"intercept": "normal(0, 3)", "coefficients": slab, "sigma": "gamma(4, 2)"}
    result = fit_table(table, "AB", prior=prior)
    assert result.models["posterior"].run.program == "collapsed Gibbs"
    rng, count = np.random.default_rng(1), 1_000_000
    z = rng.normal(size=(count, 3)) if "normal" in slab else rng.standard_t(5, (count, 3))
    beta = np.column_stack([rng.normal(0, 3, count), 0.5 + 2 * z])
    sigma = rng.gamma(4, 0.5, count)
    residual = table["y"].to_numpy() - beta @ get_regression(result).matrix.T
    weights = np.exp(-0.5 * np.sum(residual**2, axis=1) / sigma**2) / sigma**3
    weights /= weights.sum()
    slope = get_draws(result, "coefficient", term="A")
    pairs = [(get_draws(result, "sigma"), sigma), (slope, beta[:, 1]), (slope**2, beta[:, 1] ** 2)]
    for draws, values in pairs:
        expected = weights @ values
        assert_mean(draws, expected, slack=4 * np.linalg.norm(weights * (values - expected)))
