"""Whole fits of simulated units whose true rates are known."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import pywrap
from pywrap import InputError
from pywrap.analyses.rates.jobs import build_stan_data
from pywrap.engine import Job, run_job
from pywrap.storage.records import MAIN_MODEL
from tests.monte_carlo import MAX_STANDARD_ERRORS, assert_mean, assert_quantile

COUNTS = {"unit": "id", "events": "y", "trials": "n", "population": "normal", "seed": 1}


def simulate_hospitals(count):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"id": [f"h{i}" for i in range(count)], "age": rng.normal(60, 8, count)})
    table["kind"] = rng.choice(["city", "rural"], count)
    table["risk"] = rng.uniform(0.05, 0.3, count)
    table["ratio"] = rng.lognormal(0, 0.4, count)
    eta = (
        special.logit(table["risk"]) + 0.05 * (table["age"] - 60) - 0.5 * table["kind"].eq("rural")
    )
    table["p"] = special.expit(eta + np.log(table["ratio"]))
    table["n"], table["n2"] = rng.integers(20, 400, count), 1000
    return table.assign(y=rng.binomial(table["n"], table["p"]), y2=rng.binomial(1000, table["p"]))


@pytest.fixture(scope="module")
def adjusted():
    return pywrap.fit_rates(
        simulate_hospitals(400), **COUNTS, covariates=["age", "kind"], expected="risk"
    )


@pytest.fixture(scope="module")
def plain():
    return pywrap.fit_rates(simulate_hospitals(12), **COUNTS, better="low", top=3, threshold=0.15)


def assert_covers(lower, truth, upper):
    covered = (lower <= truth) & (truth <= upper)
    assert stats.binomtest(int(covered.sum()), len(covered), 0.95).pvalue > 1e-3


def test_beta_is_per_unit_of_covariate(adjusted):
    posterior = adjusted.draws["posterior"]
    beta = posterior["beta"]
    for draws, true in [
        (beta.sel(term="age"), 0.05),
        (beta.sel(term="kind[rural]"), -0.5),
        (posterior["tau"], 0.4),
    ]:
        assert float(draws.mean()) == approx(true, abs=MAX_STANDARD_ERRORS * float(draws.std()))
    assert f"{float(beta.sel(term='age').median()):.4f} (" in " ".join(adjusted.answer())
    assert not adjusted.notes


def test_intervals_cover_true_values(adjusted):
    table, rates, later = adjusted.table, adjusted.rates(), adjusted.predict("n2")
    assert_covers(rates["lower"], table["p"], rates["upper"])
    assert_covers(rates["odds_ratio_lower"], table["ratio"], rates["odds_ratio_upper"])
    assert_covers(rates["rank_lower"], table["ratio"].rank(ascending=False), rates["rank_upper"])
    assert_covers(later["lower"], table["y2"], later["upper"])
    unseen = simulate_hospitals(300)
    new = adjusted.new_unit(unseen, trials="n2")
    assert_covers(new["lower"], unseen["p"], new["upper"])
    assert_covers(new["events_lower"], unseen["y2"], new["events_upper"])


def test_new_unit_quantiles_match_draws(adjusted):
    new = adjusted.new_unit(pd.DataFrame({"age": [75], "kind": "rural", "risk": 0.2})).iloc[0]
    draws, table = adjusted.draws["posterior"], adjusted.table
    deviation = [75 - table["age"].mean(), table["kind"].eq("city").mean()]
    eta = special.logit(0.2) + draws["mu"].values + draws["beta"].values @ deviation
    for column, probability in [("lower", 0.025), ("median", 0.5), ("upper", 0.975)]:
        assert_mean(stats.norm.cdf(special.logit(new[column]), eta, draws["tau"]), probability)


def test_new_unit_uses_its_trials_as_covariate():
    trials = np.geomspace(30, 3000, 12).astype(int)
    table = pd.DataFrame({"y": (trials * trials**0.5 / (trials**0.5 + 100)).round(), "n": trials})
    fit = pywrap.fit_rates(table, events="y", trials="n", log_trials=True, seed=1)
    for new in (fit.new_unit(trials=2500), fit.new_unit(pd.DataFrame({"m": [2500]}), trials="m")):
        assert new["median"][0] == approx(50 / 150, abs=0.01)


def test_rates_table_matches_explicit_program(plain):
    """Stan's own draws of the units share no code with the table."""
    data = build_stan_data(plain.data.units, plain.spec.priors) | {"pointwise": 1}
    run = run_job(Job("hierarchical_binomial", data, variables=["rate"]), seed=1)
    drawn = run.values["rate"]
    ranks = stats.rankdata(drawn, axis=-1)
    # The most Monte Carlo error that a probability can have, from two runs.
    error = MAX_STANDARD_ERRORS * 0.5 * np.sqrt(2 / run.record.diagnostics.min_ess_bulk)
    for j, unit in plain.rates().iterrows():
        rate, rank = drawn[..., j], ranks[..., j]
        assert_mean(rate, unit["mean"])
        assert_quantile(rate, 0.025, unit["lower"])
        assert_quantile(rate, 0.975, unit["upper"])
        shares = np.mean([rate > 0.15, rank == 1, rank <= 3], axis=(1, 2))
        assert unit[["prob_above", "prob_best", "prob_top"]].tolist() == approx(shares, abs=error)
        beyond = max(np.mean(rank < unit["rank_lower"]), np.mean(rank > unit["rank_upper"]))
        assert beyond < 0.025 + error / 3


def test_explicit_selects_program_with_same_posterior(plain):
    assert plain.models[MAIN_MODEL].run.program == "hierarchical_binomial_marginal"
    explicit = pywrap.fit_rates(plain.table, **COUNTS, explicit=True)
    assert explicit.models[MAIN_MODEL].run.program == "hierarchical_binomial"
    assert explicit.rates()["mean"].tolist() == approx(plain.rates()["mean"].tolist(), abs=1e-3)


def test_better_reverses_ranks(plain):
    low, high = plain.rates(), pywrap.fit_rates(plain.table, **COUNTS).rates(top=9)
    assert (low["rank_mean"] + high["rank_mean"]).tolist() == approx([13] * 12)
    assert (low["prob_top"] + high["prob_top"]).tolist() == approx([1] * 12)
    assert [low["prob_best"].sum(), low["prob_top"].sum()] == approx([1, 3])
    assert plain.best(1)["unit"][0] == low["unit"][low["median"].argmin()]


def test_rate_draws_match_rates_table(plain):
    draws, rates = plain.rate_draws(["h7", "h2"]), plain.rates().set_index("unit")
    for name in ("h7", "h2"):
        assert_quantile(draws[name].to_numpy().reshape(4, -1), 0.975, rates["upper"][name])


def test_pooling_scores_match_definitions(plain):
    t = plain.table
    scores = plain.pooling("p", later_events="y2", later_trials="n2").set_index("method")
    pooled = (t["y"].sum(), t["n"].sum())
    for method, (y, n) in {"none": (t["y"], t["n"]), "complete": pooled}.items():
        later = stats.betabinom(1000, y + 0.5, n - y + 0.5)
        assert scores["rmse"][method] == approx(np.sqrt(np.mean((y / n - t["p"]) ** 2)))
        assert scores["rmse_later"][method] == approx(
            np.sqrt(np.mean((y / n - t["y2"] / 1e3) ** 2))
        )
        assert scores["log_score"][method] == approx(later.logpmf(t["y2"]).mean())
        # A count within Monte Carlo error of a limit may fall on either side of it.
        tail = np.minimum(later.cdf(t["y2"]), later.sf(t["y2"] - 1))
        assert np.mean(tail > 0.035) <= scores["coverage"][method] <= np.mean(tail > 0.015)
    probabilities = stats.binom.pmf(t["y2"], 1000, plain.rate_draws())
    error = (
        np.linalg.norm(probabilities.std(axis=0) / probabilities.mean(axis=0))
        / 12
        / np.sqrt(len(probabilities))
    )
    expected = np.log(probabilities.mean(axis=0)).mean()
    assert scores["log_score"]["partial"] == approx(expected, abs=MAX_STANDARD_ERRORS * error)


def test_to_arviz_log_likelihood_integrates_unit_out(plain):
    tree = plain.to_arviz()
    actual, draws = tree["log_likelihood"]["events"].sel(unit="h3"), tree["posterior"]
    nodes, weights = np.polynomial.hermite_e.hermegauss(200)
    rates = special.expit(float(draws["mu"][0, 0]) + float(draws["tau"][0, 0]) * nodes)
    exact = stats.binom.pmf(*plain.table.loc[3, ["y", "n"]], rates) @ weights / weights.sum()
    assert float(actual[0, 0]) == approx(np.log(exact), abs=1e-3)


def test_table_methods_reject_invalid_arguments(plain, adjusted):
    new = pd.DataFrame({"age": [70], "kind": "island", "risk": 0.1})
    for call, message in [
        (plain.pooling, "Name a column of later rates"),
        (lambda: plain.rate_draws("h99"), "no unit named 'h99'"),
        (lambda: plain.predict(2.5), "whole number"),
        (lambda: plain.pooling_path([0]), "Each tau must lie"),
        (adjusted.pooling_path, "without covariates"),
        (lambda: adjusted.new_unit(new), "'kind', row 0: 'island' is a level new"),
        (lambda: adjusted.new_unit(new[["age"]]), "no column named 'kind'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_plot_funnel_limits_cover_expected_share(adjusted):
    figure = adjusted.plot_funnel()
    bands, rates = figure.data, adjusted.rates()
    expected = rates["expected"] * rates["trials"]
    low, high = (np.interp(np.log(expected), np.log(bands["x"]), bands[c]) for c in ("low", "high"))
    assert_covers(low, rates["events"] / expected, high)


def test_plots_subsample_many_units(adjusted):
    for figure in (adjusted.plot(), adjusted.plot_caterpillar()):
        assert len(figure.data) == 300 and "300 of 400 units" in figure.labels.title
