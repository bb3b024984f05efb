"""raftery.stan: its functions by value, its log density against the formula, and its draws."""

from dataclasses import asdict
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, special, stats

import pywrap
from pywrap.analyses.population.exact import Counts, Hyperparameters
from pywrap.analyses.population.model import build_stan_data
from pywrap.core.errors import StanError
from pywrap.engine import Job, compute_log_density, run_chains, run_job
from pywrap.engine.diagnostics import compute_convergence
from tests.monte_carlo import (
    MAX_STANDARD_ERRORS,
    assert_mean,
    assert_quantile,
    evaluate_generated_quantities,
)
from tests.population import reference
from tests.population.reference import IMPALA, WATERBUCK

rng = np.random.default_rng(11)
PLAIN_PROGRAM = Path(__file__).with_name("plain_raftery.stan")
GAMMA_PRIOR = {"a": 2, "b": 3, "shape": 4, "rate": 0.1}


def create_data(y, **prior):
    return build_stan_data(Counts(np.array(y, dtype=float)), Hyperparameters(**prior))


def create_plain_data(y, max_size, points=(), log_weight=(0,) * 352, **prior):
    arguments = {"point_count": len(points), "points": list(points), "log_weight": list(log_weight)}
    return {**create_data(y, **prior), "max_size": max_size, **arguments}


def evaluate_functions(points, y=IMPALA, compute_log_weight=lambda m: -2 * np.log1p(m), **prior):
    """The functions at `points`, with the interpolant of `compute_log_weight`."""
    nodes = evaluate_generated_quantities(PLAIN_PROGRAM, create_plain_data([1], 1, [0]))["nodes"]
    data = create_plain_data(y, max(y), points, compute_log_weight(nodes), **prior)
    return evaluate_generated_quantities(PLAIN_PROGRAM, data)


def sample_raftery(data, **settings):
    run = run_job(
        Job("raftery", data, variables=["N", "theta", "lambda"]), seed=1, settings=settings
    )
    assert run.record.diagnostics.ok
    return run.values


def compute_auxiliary_log_density(y, x, prior):
    """The log of the sum over N of p(y, N) normal(x | N - max(y), 1)."""
    with mp.workdps(reference.DIGITS):
        window = range(max(0, int(x) - 9), max(0, int(x)) + 10)
        terms = [reference.compute_weight(y, max(y) + m, **prior) * mp.npdf(x, m) for m in window]
        return float(mp.log(mp.fsum(terms)))


def test_build_histogram_counts_each_distinct_value():
    histogram = evaluate_functions([0], y=[4, 0, 9, 4, 0, 4])["histogram"]
    assert histogram.tolist() == [[0, 2], [4, 3], [9, 1]]


def test_floor_to_int_clips_to_range():
    values = evaluate_functions([-3.5, 0, 0.99, 7, 9.999, 10, 1e12])["clipped_floor"]
    assert values.tolist() == [0, 0, 0, 7, 9, 10, 10]


@pytest.mark.parametrize("prior", [{"a": 2, "b": 0.5}, GAMMA_PRIOR])
def test_integrate_detection_matches_quadrature(prior):
    y, excesses = [2, 0, 3], [0, 4, 60]
    a, b, shape, rate = asdict(Hyperparameters(**prior)).values()

    def compute_integrand(theta, size):
        kernel = theta ** (sum(y) + a + shape - 1) * (1 - theta) ** (3 * size - sum(y) + b - 1)
        return kernel / (1 + rate * theta) ** (size + shape)

    expected = [integrate.quad(compute_integrand, 0, 1, (3 + m,), epsabs=0)[0] for m in excesses]
    actual = evaluate_functions(excesses, y, **prior)["log_integral"]
    assert actual == pytest.approx(np.log(expected), abs=1e-7)


def test_interpolate_log_weight_is_accurate_in_table_panels_and_tail():
    excess = np.array([0, 15, 16, 31, 32, 33.5, 642.7, 642.8, 1e9, 3e27, 1e35, 1e200])
    actual = evaluate_functions(excess)["interpolated"]
    assert actual == pytest.approx(-2 * np.log1p(excess), abs=1e-9)


def test_auxiliary_log_density_matches_direct_sum():
    x = np.array([-2, 0.3, 15.5, 31.7, 160.2, 99_999.1, 100_001])
    excess = np.arange(100_100)
    expected = special.logsumexp(-2 * np.log1p(excess) - (x[:, None] - excess) ** 2 / 2, axis=1)
    assert evaluate_functions(x)["auxiliary_log_density"] == pytest.approx(expected, abs=1e-7)


def test_transform_score_maps_normal_scores_to_quantiles():
    z = np.linspace(-4, 4, 9)
    distribution = stats.gamma(30, scale=1000)  # so wide that x and M have the same quantiles
    x = evaluate_functions(z, compute_log_weight=lambda m: distribution.logpdf(m.clip(1, 1e12)))[
        "x"
    ]
    assert stats.norm.ppf(distribution.cdf(x)) == pytest.approx(z, abs=0.05)


def test_transform_score_returns_exact_derivative():
    z, step = np.array([-8, -5.5, -2.1, 0.05, 1.3, 4.2, 6]), 1e-6
    values = evaluate_functions(np.concatenate([z - step, z, z + step]))
    left, _, right = values["x"].reshape(3, -1)
    assert values["slope"].reshape(3, -1)[1] == pytest.approx((right - left) / (2 * step), rel=1e-5)


@pytest.mark.parametrize(
    ("y", "prior"),
    [
        (WATERBUCK, {}),
        (IMPALA, {"a": 0.1}),  # x exceeds the last panel
        (IMPALA, GAMMA_PRIOR),
        ([0, 0], {**GAMMA_PRIOR, "shape": 0.5}),
        ([4_000_000, 4_001_500, 3_998_200], {"a": 0.5}),
    ],
)
def test_log_density_matches_high_precision_formula(y, prior):
    def compute_log_weights(excesses):
        with mp.workdps(reference.DIGITS):
            weights = (reference.compute_weight(y, max(y) + mp.mpf(m), **prior) for m in excesses)
            return np.array([float(mp.log(weight)) for weight in weights])

    scores = [-3.9, -2.1, 0.05, 1.3, 3.6]
    transformed = evaluate_functions(scores, y, compute_log_weights, **prior)
    errors = [
        compute_log_density("raftery", create_data(y, **prior), {"z": z})[0]
        - compute_auxiliary_log_density(y, x, prior)
        - np.log(slope)
        for z, x, slope in zip(scores, transformed["x"], transformed["slope"], strict=True)
    ]
    assert np.ptp(errors) < 1e-5


@pytest.mark.parametrize("z", [-5.5, -2.1, 0.05, 4.2, 6])
def test_gradient_matches_finite_difference(z):
    step, data = 1e-5, create_data(WATERBUCK)
    (left, _), (_, gradient), (right, _) = (
        compute_log_density("raftery", data, {"z": z + offset}) for offset in (-step, 0, step)
    )
    assert gradient[0] == pytest.approx((right - left) / (2 * step), abs=1e-3)


@pytest.mark.parametrize("prior", [{"a": 8, "b": 4}, {"a": 8, "b": 4, "shape": 2, "rate": 0.7}])
def test_draws_match_plain_program(prior):
    # The tail decays as N^-9, so the plain program's bound has no effect.
    y = [4, 9, 6]
    plain_job = Job(
        PLAIN_PROGRAM, create_plain_data(y, 150, **prior), variables=["N", "theta", "lambda"]
    )
    plain = run_job(plain_job, seed=2)
    assert plain.record.diagnostics.ok
    for name, draws in sample_raftery(create_data(y, **prior)).items():
        for power in (1, 2):
            samples = [np.log(values) ** power for values in (draws, plain.values[name])]
            error = np.sqrt(sum(x.var() / compute_convergence(x)[1] for x in samples))
            assert abs(samples[0].mean() - samples[1].mean()) < MAX_STANDARD_ERRORS * error


@pytest.mark.parametrize(
    ("y", "prior"),
    [
        (IMPALA, "default"),
        (WATERBUCK, "default"),
        ([1], "default"),
        ([3] * 6, "default"),
        (rng.binomial(30, 0.4, 10_000), "default"),  # detection has a mode for each N
        (rng.binomial(10**7, 0.4, 10_000), "default"),
        ([10**6, 5 * 10**6, 9 * 10**6], "default"),  # N far exceeds 2^31
        ([10**6, 10**6, 10**6 + 1], "default"),
        (WATERBUCK, {"detection": "beta(0.1, 0.1)"}),
        ([10**9 - 1000, 10**9], {"detection": "beta(1e5, 1e5)"}),  # N has a relative sd of 0.002
        (WATERBUCK, {"detection": "beta(2, 2)", "expected_count": "gamma(400, 10)"}),
        ([0] * 5, {"expected_count": "gamma(1, 0.5)"}),
    ],
)
def test_draws_match_exact_posterior(y, prior):
    fit = pywrap.fit_population(y, prior=prior, level=0.9, seed=1)
    size, detection = fit.posterior["N"].values, fit.posterior["detection"].values
    assert fit.models["posterior"].run.attempts == 1
    assert size.min() >= max(y)
    assert (size % 1 == 0).all()
    for name, probability in {"lower": 0.05, "median": 0.5, "upper": 0.95}.items():
        threshold = fit.size()[name].item()
        assert_mean(size > threshold, fit.exceedance(threshold)["probability"].item(), slack=1e-3)
        assert_quantile(detection, probability, fit.detection()[name].item())


def test_cmdstan_defaults_give_exact_tail_probability():
    settings = {"chains": 4, "iter_warmup": 1000, "iter_sampling": 1000}
    draws = run_chains("raftery", create_data(WATERBUCK), seed=1, settings=settings)
    assert not draws["divergent__"].any()
    assert_mean(draws["N"] > 1000, 0.119886)


def test_expected_count_has_exact_mean():
    prior = {"a": 6, "b": 3, "shape": 2, "rate": 0.7}
    sizes, edges, mass = reference.compute_joint_grid([4, 9, 6], 300, **prior)
    theta = edges - edges[0] / 2
    expected = (mass * (sizes[:, None] + 2) / (0.7 + 1 / theta)).sum()
    assert_mean(sample_raftery(create_data([4, 9, 6], **prior))["lambda"], expected)


def test_prior_only_draws_from_prior():
    draws = sample_raftery({**create_data(IMPALA, **GAMMA_PRIOR), "prior_only": 1})
    assert_mean(draws["theta"], 0.4)
    assert_mean(draws["N"] * draws["theta"], 40)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prior_only": 1}, "must be proper"),
        ({"y": [0] * 5}, "must be proper"),
        ({"prior_expected_count": [1, 0]}, "two positive numbers or two zeros"),
    ],
)
def test_program_rejects_improper_prior(change, message):
    with pytest.raises(StanError, match=message):
        sample_raftery({**create_data(IMPALA), **change})


@pytest.mark.parametrize("y", [IMPALA, [900_000_000, 900_020_000, 899_985_000]])
def test_pointwise_output_is_binomial(y):
    job = Job("raftery", {**create_data(y), "pointwise": 1}, {"sig_figs": 17})
    values = run_job(job, seed=1).values
    size, theta = values["N"][..., None], values["theta"][..., None]
    expected = np.log(stats.binom.pmf(y, size, theta))  # logpmf loses precision at large N
    assert values["log_lik"] == pytest.approx(expected, abs=1e-4)
    residuals = (values["y_rep"] - size * theta) / np.sqrt(size * theta * (1 - theta))
    assert_mean(residuals[..., 0], 0)
    assert_mean(residuals[..., 0] ** 2, 1)
