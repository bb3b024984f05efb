"""The public call: its effects, rankings and checks, on simulated and on published data."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from pywrap import InputError
from tests.factorial.designs import (
    build_column,
    build_full,
    build_plackett_burman,
    fit_table,
    get_draws,
    get_effects,
    get_notes,
    get_real_terms,
    simulate_outcome,
)
from tests.monte_carlo import assert_mean, assert_quantile

REACTOR = {"B": 19.5, "B:D": 13.25, "D:E": -11.0, "D": 10.75, "E": -6.25}


@pytest.fixture(scope="module")
def interacting():
    return fit_table(
        simulate_outcome(build_full("ABC", 3), {"A": 4, "A:B": 3}),
        "ABC",
        goal="low",
        prior="sparse",
    )


@pytest.fixture(scope="module")
def binary():
    rng = np.random.default_rng(1)
    table = build_full("AB", 40).assign(x=rng.exponential(size=160), site=list("pqrst") * 32)
    eta = 0.6 * table["A"] + 0.8 * (table["x"] - 1) + 0.5 * (table["site"] == "p")
    table["y"] = rng.binomial(1, special.ndtr(eta))
    return fit_table(table, "AB", covariates=["x"], block="site")


def test_effects_match_published_reactor_analysis(reference):
    result = fit_table(reference("factorial/reactor.csv"), "ABCDE")
    assert get_real_terms(result) == set(REACTOR)
    assert get_effects(result)["median"][list(REACTOR)].to_dict() == approx(REACTOR, rel=0.1)
    assert set(result.lenth().query("active")["term"]) == set(REACTOR)
    assert result.settings().loc[0, ["B", "D", "E"]].tolist() == [1, 1, -1]


def test_overdispersion_widens_intervals_by_pearson_ratio(reference):
    call = reference("factorial/ossification.csv"), ["pht", "tcpo"]
    wide, plain = (
        fit_table(*call, trials="n", prior="vague", overdispersion=o) for o in (True, False)
    )
    assert "overdispersion" in get_notes(wide)
    # Pearson's chi-square is 3.27 times its degrees of freedom.
    ratio = get_draws(wide, "coefficient").std(axis=(0, 1)) / get_draws(plain, "coefficient").std(
        (0, 1)
    )
    assert ratio == approx(np.sqrt(3.27), rel=0.2)


def test_fit_finds_many_large_effects():
    truth = {"A": 8, "B": 6, "C": 6, "D": 5, "A:B": 5, "A:C": 5}  # 10 standard errors and more
    assert get_real_terms(fit_table(simulate_outcome(build_full("ABCD"), truth), "ABCD")) >= set(
        truth
    )


def test_fit_finds_small_effect_beside_large_one():
    assert get_real_terms(
        fit_table(simulate_outcome(build_full("ABC", 2), {"A": 4, "B": 2000}), "ABC")
    ) == {"A", "B"}


def test_fit_converges_with_zero_residual():
    table = build_full("ABC").assign(y=lambda t: 10 + 2 * t["A"])
    assert get_effects(fit_table(table, "ABC"))["median"].tolist() == approx(
        [4, 0, 0, 0, 0, 0], abs=1e-3
    )


def test_fit_finds_active_terms_of_supersaturated_model():
    result = fit_table(
        simulate_outcome(build_plackett_burman("ABCDEFG"), {"A": 8, "A:B": 6}), "ABCDEFG"
    )
    assert len(result.effects()) == 28
    assert get_real_terms(result) == {"A", "A:B"}


def test_fit_is_equivariant_to_outcome_units(interacting):
    table = interacting.table.assign(y=1e9 + 1000 * interacting.table["y"])
    scaled = get_draws(fit_table(table, "ABC", prior="sparse"), "coefficient") / 1000
    for j, median in enumerate(interacting.effects()["median"]):
        # Both runs carry Monte Carlo error; the slack is the first one's.
        below = 2 * scaled[..., j] <= median
        assert_mean(below, 0.5, slack=4 * 0.5 / np.sqrt(interacting.diagnostics.min_ess_bulk))


def test_conditional_effects_and_settings_match_coefficients(interacting):
    beta = {
        term: get_draws(interacting, "coefficient", term=term)
        for term in get_effects(interacting).index
    }
    actual = interacting.conditional_effects("B", given="A")
    assert actual["given"].tolist() == ["A at -1", "A at 1"]
    expected = [np.median(2 * (beta["B"] + sign * beta["A:B"])) for sign in (-1, 1)]
    assert actual["median"].tolist() == approx(expected)
    assert set(interacting.conditional_effects()["factor"]) == {"A", "B"}
    with pytest.raises(InputError, match="one factor"):
        interacting.conditional_effects("A", given="A")

    settings = interacting.settings()
    means = sum(b[..., None] * build_column(settings, term).to_numpy() for term, b in beta.items())
    means += get_draws(interacting, "intercept")[..., None]
    assert settings["median"].to_numpy() == approx(np.median(means, axis=(0, 1)))
    assert settings["median"].is_monotonic_increasing
    lowest = np.bincount(means.argmin(axis=-1).ravel(), minlength=8)
    assert settings["prob_best"].to_numpy() == approx(lowest / lowest.sum())
    assert "choose A at -1, B at 1 " in interacting.conclusion()[-1]


def test_predictive_checks_pass_for_correct_model(interacting):
    runs = interacting.check_by_run()
    assert runs["observed"].tolist() == approx(
        interacting.table.groupby(list("ABC")).y.mean().array
    )
    replicates = interacting.to_arviz()["posterior_predictive"].to_dataset().to_dataarray()[0]
    first_run = replicates.to_numpy()[..., ::8].mean(axis=-1)
    assert_mean(first_run <= runs["upper"][0], 0.975, slack=4 * np.sqrt(0.025 / 1000))
    assert interacting.check_by_arm()["covered"].all()
    assert "lack_of_fit" not in get_notes(interacting)
    assert interacting.compare_orders()["order"].iloc[-1] == "1"

    table = interacting.sensitivity().set_index(["term", "prior"])
    width = table["upper"] - table["lower"]
    assert table.loc["A", "real"].all()
    assert width["B:C", "half as wide"] < width["B:C", "as fitted"] < width["B:C", "twice as wide"]


def test_risk_difference_averages_over_units(binary):
    table, posterior = binary.table, binary.draws["posterior"]
    rest = get_draws(binary, "slope") * (table["x"] - table["x"].mean()).to_numpy()
    rest += get_draws(binary, "intercept")[..., None]
    rest += posterior["block_shift"].sel(block=table["site"].tolist()).to_numpy()
    a, b, ab = np.moveaxis(get_draws(binary, "coefficient")[..., None], 2, 0)
    difference = sum(
        i * special.ndtr(rest + i * a + j * b + i * j * ab).mean(axis=-1) / 2
        for i in (-1, 1)
        for j in (-1, 1)
    )
    actual = get_effects(binary).loc["A", ["lower", "median", "upper"]].tolist()
    assert actual == approx(np.quantile(difference, [0.025, 0.5, 0.975]), abs=0.002)
    exceeds = binary.activity(threshold=0.35)["probability"][0]
    assert exceeds == approx(np.mean(np.abs(difference) > 0.35), abs=0.015)

    p = special.ndtr(
        rest + a * table["A"].array + b * table["B"].array + ab * build_column(table, "A:B").array
    )
    log_likelihood = binary.to_arviz()["log_likelihood"].to_dataset().to_dataarray()[0]
    np.testing.assert_allclose(log_likelihood, stats.bernoulli.logpmf(table["y"], p), atol=1e-8)


def test_wide_priors_give_t_interval():
    table = simulate_outcome(build_full("AB", 5), {"A": 1})
    result = fit_table(
        table,
        "AB",
        terms=["A"],
        prior={
            "coefficients": "normal(0, 1000)",
            "intercept": "normal(0, 1000)",
            "sigma": "lognormal(0, 100)",
        },
    )
    arms = [table["y"][table["A"] == sign] for sign in (1, -1)]
    limits = stats.ttest_ind(*arms).confidence_interval()
    assert_quantile(2 * get_draws(result, "coefficient", term="A"), 0.025, limits.low)
    assert_quantile(2 * get_draws(result, "coefficient", term="A"), 0.975, limits.high)


def test_fit_notes_outcome_without_events():
    result = fit_table(build_full("AB", 25).assign(y=0), "AB")
    assert "no_variation" in get_notes(result)
    assert not get_real_terms(result)
