"""Fits of removal passes and of distance bands."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax

import pywrap
from tests.abundance.reference import (
    PASSES,
    assert_covers,
    list_note_codes,
    read_case,
)
from tests.monte_carlo import assert_mean

CONSTANT_REMOVAL = {"survey": "removal", "heterogeneity": False, "seed": 1}


@pytest.fixture(scope="module")
def removal_fit():
    return pywrap.fit_abundance(read_case("removal"), **PASSES, **CONSTANT_REMOVAL)


def test_removal_total_matches_maximum_likelihood(removal_fit):
    total = removal_fit.size().iloc[0]
    assert total["median"] == pytest.approx(464, abs=(total["upper"] - total["lower"]) / 12)
    assert removal_fit.check()["statistic"].tolist()[-1] == "totals by pass"
    catches = removal_fit.plot_catches()
    assert catches.data["catch"].tolist() == read_case("removal")[PASSES["count"]].sum().tolist()
    assert len(catches.draw().axes) == 1


def test_removal_of_one_reach_agrees_with_population():
    catches = {"a": [84], "b": [41], "c": [22]}
    fit = pywrap.fit_abundance(catches, count=list(catches), **CONSTANT_REMOVAL)
    exact = pywrap.fit_population([84, 41, 22], survey="removal", seed=1).size().iloc[0]
    assert fit.size().loc[0, "median"] == pytest.approx(exact["median"], abs=2)


def test_capture_trend_and_total_match_quadrature():
    """With a prior that is flat in log abundance, the catches are multinomial given their sum."""
    catches = np.array([260, 95, 46, 25])
    fit = pywrap.fit_abundance(
        pd.DataFrame([catches], columns=list("abcd")),
        count=list("abcd"),
        survey="removal",
        family="poisson",
        heterogeneity="round",
        prior={"abundance": "lognormal(6, 10)"},
        seed=1,
    )
    first, trend = np.meshgrid(np.linspace(0.3, 0.7, 161), np.linspace(-0.45, 0.3, 151))
    p = expit(np.log(first / (1 - first))[..., None] + trend[..., None] * np.arange(4))
    shares = np.cumprod(1 - p, axis=-1) * p / (1 - p)
    caught = shares.sum(axis=-1)
    log_weights = np.log(shares / caught[..., None]) @ catches - 0.5 * ((trend + 0.06) / 0.07) ** 2
    weights = np.exp(log_weights - log_weights.max())
    assert_mean(fit.posterior["capture_trend"].values, np.average(trend, weights=weights))
    totals = fit.site_draws().to_numpy().reshape(4, -1)
    assert_mean(totals, np.average(catches.sum() / caught, weights=weights))
    assert fit.size()["identified"].all()


def test_three_bands_allow_for_hazard_rate_and_are_identified():
    lower, upper = np.array([0, 30, 60]), np.array([30, 60, 90])
    distance = np.linspace(lower, upper, 200)[1:]
    expected = 40 * -np.expm1(-((55 / distance) ** 5)).mean(axis=0)  # of 120 animals on each line
    table = pd.DataFrame(np.tile(expected.round(), (8, 1)), columns=list("abc")).assign(m=500)
    keywords = {"count": list("abc"), "breaks": [0, 30, 60, 90], "length": "m", "seed": 1}
    total = pywrap.fit_abundance(table, **keywords).size().iloc[0]
    assert_covers(total, 8 * 120)
    assert total["identified"]
    assert pywrap.fit_abundance(table, **keywords, key="half_normal").size()["lower"][0] > 8 * 120


@pytest.mark.parametrize("counts", [[96, 240, 145, 36], [68, 139, 77, 15]])
def test_mixture_of_keys_samples_both_modes(counts):
    """Either pure function fits these bands of a point, and a mixture of the two fits worse."""
    fit = pywrap.fit_abundance(
        pd.DataFrame([counts], columns=list("abcd")),
        count=list("abcd"),
        breaks=[0, 25, 50, 75, 100],
        key="mixture",
        family="poisson",
        prior={"abundance": "lognormal(7, 10)"},
        seed=1,
    )
    # The grid is even in each prior's probability, apart from the scale's.
    grid = (np.arange(40) + 0.5) / 40
    scale = np.geomspace(20, 70, 120)[:, None, None]
    shape = stats.lognorm.ppf(grid, 0.5, scale=np.exp(1.25))[:, None]
    distance = np.arange(0.5, 100)
    half_normal, hazard_rate = (
        (detection * distance).reshape(len(scale), -1, 1, 4, 25).sum(axis=-1)
        for detection in (
            np.exp(-0.5 * (distance / scale) ** 2),
            -np.expm1(-((scale / distance) ** shape)),
        )
    )
    share = stats.beta.ppf(grid, 0.25, 0.25)
    bands = half_normal + share[:, None] * (hazard_rate - half_normal)
    log_weights = np.log(bands / bands.sum(axis=-1, keepdims=True)) @ counts
    weights = softmax(log_weights - 0.5 * np.log(scale / 50) ** 2)
    assert fit.models["posterior"].run.attempts == 1
    assert_mean(fit.posterior["hazard_share"].values > 0.5, weights[..., share > 0.5].sum())


def test_removal_catches_that_do_not_decline_are_not_identified():
    catches = {"a": [10, 4, 7], "b": [12, 3, 8], "c": [9, 6, 7]}
    fit = pywrap.fit_abundance(catches, count=list(catches), survey="removal", seed=1)
    assert "do not clearly decline" in fit.notes[0].text
    assert "at least 66," in fit.answer()[1]
    assert not fit.size()["identified"].any()


def test_default_key_covers_density_where_half_normal_fails_check():
    rng, breaks = np.random.default_rng(1), np.arange(0, 121, 20)
    site = np.repeat(np.arange(40), rng.poisson(5 * 2 * 120 * 300 / 1e4, 40))  # 5 a hectare
    distance = rng.uniform(0, 120, len(site))
    is_seen = rng.random(len(site)) < 1 - np.exp(-((distance / 60) ** -8))
    counts = np.histogram2d(site[is_seen], distance[is_seen], [np.arange(41), breaks])[0]
    table = pd.DataFrame(counts).add_prefix("y")
    keywords = {"count": list(table), "breaks": breaks, "length": "length", "seed": 1}
    fit = pywrap.fit_abundance(table.assign(length=300), **keywords)
    parameters = fit.parameters().set_index("parameter")
    assert_covers(parameters.loc["density"], 5)
    assert_covers(parameters.loc["detection_scale"], 60)
    assert parameters.loc["hazard_share", "median"] > 0.9
    assert list_note_codes(fit) == []
    half_normal = pywrap.fit_abundance(table.assign(length=300), **keywords, key="half_normal")
    assert list_note_codes(half_normal) == ["poor_fit"]
    (axes,) = fit.plot_distance().draw().axes
    heights = [path.vertices[:, 1].max() for path in axes.collections[0].get_paths()]
    np.testing.assert_allclose(
        heights,
        np.bincount(np.digitize(distance[is_seen], breaks) - 1, minlength=6) / 240,
        rtol=0.15,
    )
    assert axes.lines[-1].get_xydata()[0].tolist() == [0, 1]
