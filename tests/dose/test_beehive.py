"""The beehive case study, against quadrature."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import pywrap
from tests.dose.assays import compute_grid_quantiles, get_draws
from tests.monte_carlo import assert_mean, assert_quantile

LD50 = {0.025: 0.9616, 0.5: 1.2170, 0.975: 1.3752}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    script = Path(__file__).parents[2] / "scripts/beehive.py"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["beehive.py", "--out", str(tmp_path_factory.mktemp("out"))])
        return runpy.run_path(str(script))


def test_quadrature_gives_reference_answers():
    dose, y = pywrap.example("beehive")[["dose", "y"]].to_numpy().T
    centered_alpha, beta = np.meshgrid(np.linspace(-4, 7, 401), np.linspace(-5, 45, 500))
    alpha = centered_alpha - 1.3 * beta
    eta = alpha[..., None] + beta[..., None] * dose
    log_posterior = (y * eta - np.logaddexp(0, eta)).sum(axis=-1)
    means = [np.average(v, weights=np.exp(log_posterior)) for v in (alpha, beta, beta < 0)]
    assert means[:2] == approx([-10.82, 8.88], abs=0.005)
    assert means[2] == approx(0.0004, abs=0.00005)
    actual = compute_grid_quantiles(-alpha / beta, log_posterior, list(LD50))
    assert actual == approx(list(LD50.values()), abs=5e-4)


def test_stan_and_metropolis_give_reference_answers(study):
    fit, chains = study["fit"], study["runs"]["full"]
    assert chains.diagnostics.ok
    stan = [get_draws(fit, name) for name in ("intercept", "slope", "ld50")]
    for alpha, beta, ld50 in (stan, chains.values.values()):
        assert_mean(alpha, -10.82, slack=0.005)
        assert_mean(beta, 8.88, slack=0.005)
        for p, expected in LD50.items():
            assert_quantile(ld50, p, expected)
    assert_quantile(study["runs"]["identity"].values["ld50"], 0.5, LD50[0.5])


def test_mean_curve_crosses_one_half_near_ld50(study):
    below, above = study["fit"].curve([1.20, 1.235])["mean"]
    assert below < 0.5 < above


def test_retuning_at_least_doubles_the_effective_sample_sizes(study):
    before, scaled, after = (each.parameters().ess_bulk for each in study["runs"].values())
    assert (scaled > before).all()
    assert (after > 2 * before).all()


def test_study_saves_figures(study):
    names = {"curve", "ridge", "trace_identity", "trace_scaled", "trace_full"}
    assert {path.stem for path in study["output_directory"].glob("*.png")} == names
