"""The baseball case study, against quadrature."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import pywrap
from tests.monte_carlo import MAX_STANDARD_ERRORS, assert_mean
from tests.rates import quadrature

MEANS = [0.24312, 0.24123, 0.25150, 0.24911, 0.26276, 0.24184, 0.25217, 0.28818, 0.25682, 0.25319]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    script = Path(__file__).parents[2] / "scripts/baseball.py"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["baseball.py", "--out", str(tmp_path_factory.mktemp("out"))])
        return runpy.run_path(str(script))


def compute_conditional_means(mu, tau):
    """Each player's mean rate, as (draw, player)."""
    y, n = pywrap.example("baseball")[["y", "n"]].to_numpy().T
    theta, mass, _ = quadrature.tabulate_conditional(y, n, mu[:, None], tau[:, None], 31)
    return (mass * special.expit(theta)).sum(axis=-1)


def compute_rmse(means):
    return np.sqrt(np.mean((means - pywrap.example("baseball")["val"]) ** 2))


def test_quadrature_reproduces_reference_answers():
    y, n = pywrap.example("baseball")[["y", "n"]].to_numpy().T
    grid = np.linspace(-2, -0.2, 37), np.arange(0.01, 1.4, 0.02)
    mu, tau, weight = quadrature.tabulate_posterior(
        y, n, *grid, stats.uniform(-3, 3), stats.halfcauchy()
    )
    assert [weight @ mu, weight @ tau] == approx([-1.083, 0.142], abs=5e-4)
    means = weight @ compute_conditional_means(mu, tau)
    assert means == approx(MEANS, abs=1e-5)
    assert compute_rmse(means) == approx(0.02014, abs=5e-6)


def test_study_reports_standard_deviations(study):
    assert study["spreads"].tolist() == approx([0.04264024, 0.02925007], abs=5e-9)


def test_study_posterior_and_rmses_match_quadrature(study):
    fit = study["fit"]
    assert_mean(fit.posterior["mu"].values, -1.083, slack=5e-4)
    assert_mean(fit.posterior["tau"].values, 0.142, slack=5e-4)
    mean_draws = compute_conditional_means(
        fit.posterior["mu"].flat[::8], fit.posterior["tau"].flat[::8]
    )
    tolerance = MAX_STANDARD_ERRORS / np.sqrt(fit.diagnostics.min_ess_bulk)
    np.testing.assert_array_less(
        np.abs(fit.rates()["mean"] - MEANS), tolerance * mean_draws.std(axis=0)
    )
    none, complete, partial = study["errors"]["rmse"]
    assert [none, complete] == approx([0.02479514, 0.02779054], abs=5e-9)
    gradient = (MEANS - study["players"]["val"].to_numpy()) / (10 * 0.02014)
    assert partial == approx(0.02014, abs=tolerance * (mean_draws @ gradient).std() + 5e-6)


def test_answer_states_three_rmses(study):
    partial = study["errors"]["rmse"][2]
    assert study["fit"].answer()[-1] == (
        "Against val, the root mean squared error (RMSE) is 0.0248 with no pooling, "
        f"0.0278 with complete pooling and {partial:.4f} with partial pooling."
    )


def test_pooling_path_runs_from_complete_to_no_pooling(study):
    path = study["path"]
    assert path[0.001].tolist() == approx([357 / 1401] * 10, abs=1e-5)
    assert path[30].tolist() == approx(path["raw"].tolist(), abs=1e-5)
    assert path.drop(columns="raw").std().is_monotonic_increasing


def test_study_saves_figures(study):
    assert {path.stem for path in study["output_directory"].glob("*.png")} == {
        "shrinkage",
        "pooling_path",
    }
