"""The predictive check detects each kind of misfit, and passes a correct model."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pywrap
from pywrap.analyses.rates.model import get_unit_posterior
from pywrap.analyses.rates.numerics.families import BinomialKernel, PoissonKernel
from pywrap.analyses.rates.numerics.funnel import compute_funnel_limits, find_extreme_units
from pywrap.analyses.rates.numerics.marginal import IntegratedUnits
from pywrap.analyses.rates.numerics.population import Population, Units

EFFECTS = {
    "normal": lambda rng, n: 0.4 * rng.normal(size=len(n)),
    "falling": lambda rng, n: 0.2 * rng.normal(size=len(n)) - 0.2 * np.log(n / 200),
    "outliers": lambda rng, n: (
        0.2 * rng.normal(size=len(n)) + np.resize([2, -2, *[0] * 48], len(n))
    ),
    "clusters": lambda rng, n: rng.choice([-0.7, 0.7], len(n)),
    "never": lambda rng, n: np.where(rng.random(len(n)) < 0.1, -30, 0),
}


def simulate_table(effects):
    rng = np.random.default_rng(1)
    n = np.geomspace(30, 1500, 200).astype(int)
    y = rng.binomial(n, special.expit(EFFECTS[effects](rng, n) - 1))
    return pd.DataFrame({"y": y, "n": n, "cubed": n**3.0})


def collect_notes(effects, **options):
    fit = pywrap.fit_rates(simulate_table(effects), events="y", trials="n", seed=1, **options)
    return {note.code: note.text for note in fit.notes}


def test_check_passes_normal_population():
    assert not collect_notes("normal")


@pytest.mark.parametrize(
    ("effects", "description"),
    [("outliers", "outliers"), ("clusters", "separate clusters"), ("never", "too many have no")],
)
def test_check_names_non_normal_shape(effects, description):
    assert description in collect_notes(effects, population="normal")["population_shape"]


def test_check_detects_trend_that_log_trials_removes():
    text = collect_notes("falling")["trend_with_trials"]
    assert text.startswith("Rates fall") and "log(n)" in text
    assert not collect_notes("falling", log_trials=True)


@pytest.mark.parametrize("explicit", [False, True])
def test_size_trend_averages_fits_with_and_without_log_trials(explicit, tmp_path, forbid_sampling):
    table = simulate_table("falling")[::5]
    keywords = {"events": "y", "trials": "n", "explicit": explicit, "seed": 1}
    fit = pywrap.fit_rates(table, **keywords)
    plain = get_unit_posterior(fit).draw_rates(np.random.default_rng(1))
    adjusted = pywrap.fit_rates(table, **keywords, log_trials=True).rate_draws()
    draws, rates = np.vstack([plain, adjusted]), fit.rates()
    # Each has an effective sample size over 1,000, so 0.2 sd is over 4 standard errors of a mean.
    tolerance = 0.2 * draws.std(axis=0)
    assert np.abs(plain.mean(axis=0) - adjusted.mean())[:3].max() > 4 * tolerance[:3].max()
    assert (np.abs(rates["mean"] - draws.mean(axis=0)) < tolerance).all()
    for name, probability in {"lower": 0.025, "upper": 0.975}.items():
        expected = np.quantile(draws, probability, axis=0)
        assert (np.abs(rates[name] - expected) < 2 * tolerance).all()
    ranks = stats.rankdata(-draws, axis=1)
    assert (np.abs(rates["rank_mean"] - ranks.mean(axis=0)) < 0.2 * ranks.std(axis=0)).all()
    assert "allow for both" in {note.code: note.text for note in fit.notes}["trend_with_trials"]
    path = fit.save(tmp_path / "fit.nc")
    forbid_sampling()
    pd.testing.assert_frame_equal(pywrap.load(path).rates(top=3), fit.rates(top=3))


def test_check_detects_curvature():
    assert "curvature" in collect_notes("falling", covariates="cubed")


@pytest.mark.parametrize("family", [BinomialKernel, PoissonKernel])
def test_compute_funnel_limits_is_smooth_and_matches_count_quantiles(family):
    tails, trials = np.array([0.025, 0.975]), np.geomspace(20, 2000, 40).round()
    thetas = family.apply_link(np.full(10, 0.3))
    limits = compute_funnel_limits(family, trials, thetas, tails)
    counts = stats.poisson(0.3 * trials) if family.is_poisson else stats.binom(trials, 0.3)
    np.testing.assert_allclose(limits * trials, counts.ppf(tails[:, None]), atol=0.501)
    assert np.all(np.diff(limits[0]) > 0) and np.all(np.diff(limits[1]) < 0)


def test_find_extreme_units_marks_both_tails():
    population = Population(np.full((4000, 1), special.logit(0.3)), np.full(4000, 1e-9))
    units = Units(np.array([35.0, 48, 72, 88]), np.full(4, 200.0), np.zeros(4), np.ones((4, 1)))
    actual = find_extreme_units(IntegratedUnits(units, population), 0.001, np.random.default_rng(1))
    assert actual.tolist() == [True, False, False, True]
