import numpy as np
import pytest
from scipy import stats

import pywrap
from tests.monte_carlo import assert_mean, assert_quantile

MEAN, COVARIANCE = np.array([1.0, -20.0]), np.array([[1.0, 9.0], [9.0, 100.0]])


def compute_normal_log_density(x):
    return -0.5 * np.einsum("ci,ij,cj->c", x - MEAN, np.linalg.inv(COVARIANCE), x - MEAN)


def compute_gamma_log_density(x):
    return 2 * np.log(x[:, 0]) - x[:, 0]  # shape 3, so its mean is 3


def draw_multiplicative_step(rng, current):
    return current * np.exp(rng.normal(size=current.shape))


@pytest.fixture(scope="module")
def chains():
    mode, proposal = pywrap.hessian_walk(compute_normal_log_density, {"a": 0, "b": 0})
    assert list(mode.values()) == pytest.approx(MEAN, abs=1e-3)
    return pywrap.metropolis(
        compute_normal_log_density, mode, proposal, iterations=6000, burn_in=500, seed=1
    )


def test_metropolis_samples_correlated_normal(chains):
    assert chains.diagnostics.ok
    assert chains.acceptance.mean() == pytest.approx(0.356, abs=0.02)  # theory, in two dimensions
    assert_mean(chains.values["a"], 1)
    assert_quantile(chains.values["b"], 0.975, -20 + 19.6)
    assert_mean((chains.values["a"] - 1) * (chains.values["b"] + 20), 9)
    assert dict(chains.draws["posterior"].sizes) == {"chain": 4, "draw": 5500}


def test_metropolis_applies_hastings_correction():
    def run_sampler(log_proposal):
        proposal = pywrap.Proposal(draw_multiplicative_step, log_proposal)
        return pywrap.metropolis(compute_gamma_log_density, {"x": 1}, proposal, seed=1).values["x"]

    assert_mean(
        run_sampler(lambda to, start: -np.log(to[:, 0]) - np.log(to / start)[:, 0] ** 2 / 2), 3
    )
    assert_mean(run_sampler(None), 2)  # it samples Gamma(2) instead


def test_metropolis_samples_discrete_parameter():
    proposal = pywrap.Proposal(
        lambda rng, n: rng.poisson(n + 1), lambda to, n: stats.poisson.logpmf(to, n + 1)[:, 0]
    )
    result = pywrap.metropolis(
        lambda n: stats.binom.logpmf(n[:, 0], 12, 0.3),
        {"n": np.arange(10)},
        proposal,
        chains=10,
        iterations=1500,
        seed=1,
    )
    assert_mean(result.values["n"], 3.6)
    assert_mean(result.values["n"] == 0, 0.7**12)


def test_metropolis_rejects_steps_outside_support():
    result = pywrap.metropolis(compute_gamma_log_density, {"x": 1}, pywrap.random_walk(16), seed=1)
    assert_mean(result.values["x"], 3)


def test_metropolis_reports_failed_checks_without_raising():
    def run_sampler():
        walk = pywrap.random_walk(1e-4)
        return pywrap.metropolis(
            compute_normal_log_density, {"a": 0, "b": 0}, walk, iterations=400, seed=2
        )

    assert not run_sampler().diagnostics.ok
    assert run_sampler().notes[0].code == "checks_failed"
    assert "FAILED" in repr(run_sampler())
    np.testing.assert_array_equal(run_sampler().values["a"], run_sampler().values["a"])


@pytest.mark.parametrize(
    ("density", "start", "message"),
    [
        (lambda x: 0.0, 1, "return 4 values"),
        (lambda x: np.full(4, -np.inf), 1, "not finite at the start"),
        (compute_gamma_log_density, [1, 2], "one for each of 4 chains"),
    ],
)
def test_metropolis_rejects_bad_start(density, start, message):
    with pytest.raises(pywrap.InputError, match=message):
        pywrap.metropolis(density, {"x": start}, pywrap.random_walk(1))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"chains": 0}, "chains must be at least 1, got 0"),
        ({"iterations": 10, "burn_in": 10}, r"under iterations \(10\), got 10"),
        ({"iterations": 10**9}, "Reduce iterations"),
    ],
)
def test_metropolis_rejects_bad_lengths(keywords, message):
    with pytest.raises(pywrap.InputError, match=message):
        pywrap.metropolis(compute_gamma_log_density, {"x": 1}, pywrap.random_walk(1), **keywords)


def test_hessian_walk_scales_steps_by_inverse_hessian():
    _, proposal = pywrap.hessian_walk(compute_normal_log_density, {"a": 0, "b": 0})
    steps = proposal.draw(np.random.default_rng(1), np.zeros((2, 2)))
    expected = pywrap.random_walk(2.38**2 / 2 * COVARIANCE)
    assert steps == pytest.approx(expected.draw(np.random.default_rng(1), np.zeros((2, 2))), 1e-4)


def test_hessian_walk_rejects_flat_density():
    with pytest.raises(pywrap.InputError, match="No mode"):
        pywrap.hessian_walk(lambda x: np.zeros(len(x)), {"x": 0})


def test_parameters_summarizes_derived_quantity(chains):
    table = chains.derive(total=lambda v: v["a"] + v["b"]).parameters(0.5).set_index("parameter")
    expected = np.quantile(chains.values["a"] + chains.values["b"], [0.5, 0.25, 0.75])
    assert table.loc["total", ["median", "lower", "upper"]].tolist() == pytest.approx(expected)
