"""Published data sets, under default settings."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import pywrap
from pywrap.storage.records import MAIN_MODEL


@pytest.fixture
def fit_published(reference):
    def fit_published(name, **options):
        path = reference(f"rates/{name}.csv")
        fit = pywrap.fit_rates(path, events="y", trials="n", seed=1, **options)
        assert fit.models[MAIN_MODEL].run.attempts == 1 and fit.diagnostics.divergences == 0
        return fit

    return fit_published


def test_efron_morris_quantiles_match_rstanarm(fit_published, reference):
    published = pd.read_csv(reference("rates/efron_morris_published.csv"))[["q10", "q50", "q90"]]
    fit = fit_published("efron_morris", population="normal", level=0.8)  # rstanarm's model
    actual = fit.rates()[["lower", "median", "upper"]]
    # The published quantiles have a noise of 0.003.
    np.testing.assert_allclose(actual, published, atol=3 * 0.003)


@pytest.mark.parametrize(
    ("name", "later"),
    [("efron_morris", "rest"), ("lahman_2023", "next"), ("kidney_cancer", "next")],
)
def test_partial_pooling_predicts_best(fit_published, name, later):
    scores = fit_published(name, later_events=f"y_{later}", later_trials=f"n_{later}").pooling()
    scores = scores.set_index("method")
    assert scores["rmse"].idxmin() == scores["log_score"].idxmax() == "partial"
    assert scores["coverage"]["partial"] > max(0.9, scores["coverage"]["complete"])


def test_tau_is_larger_for_rat_tumours_than_missouri(fit_published):
    rats, cities = (
        fit_published(name).posterior["tau"].flat for name in ("rat_tumours", "missouri_cancer")
    )
    assert np.mean(rats < 0.2) == approx(0, abs=0.005)
    assert np.mean(cities < 0.2) > 0.1


def test_check_detects_trend_in_lahman_careers(fit_published):
    text = next(
        n.text for n in fit_published("lahman_career").notes if n.code == "trend_with_trials"
    )
    assert text.startswith("Rates rise") and "covariate log(n)" in text


# Arguments, then lme4's estimates with their standard errors. A standard deviation has none.
BINOMIAL, EXPOSURE, EXPECTED = (
    {"trials": "n"},
    {"exposure": "exposure"},
    {"expected_count": "expected"},
)
GLMER_FITS = {
    "pumps": (EXPOSURE, {"mu": (-1.1768, 0.454), "tau": 1.2881}),
    "heart_transplants": (EXPOSURE, {"mu": (-7.0146, 0.0769), "tau": 0.33543}),
    "lip_cancer": (EXPECTED | {"covariates": "aff"}, {"beta[aff]": (6.8298, 1.39), "tau": 0.58672}),
    "surgical": (BINOMIAL, {"mu": (-2.5438, 0.1345), "tau": 0.35669}),
    "cbpp": (
        BINOMIAL | {"unit": "herd", "covariates": "period"},
        {
            "beta[period[2]]": (-1.2265, 0.4803),
            "beta[period[4]]": (-1.8662, 0.5936),
            "row_sd": 0.89107,
            "tau": 0.18396,
        },
    ),
    "contraception": (
        {"unit": "district", "covariates": ["urban", "decades", "decades_squared", "children"]},
        {
            "beta[urban]": (0.69672, 0.121),
            "beta[decades_squared]": (-0.45632, 0.07303),
            "beta[children[3+]]": (0.91538, 0.1875),
            "tau": 0.47864,
        },
    ),
    "grouseticks": (
        {
            "exposure": "one",
            "unit": "brood",
            "cluster": "location",
            "covariates": ["year", "height"],
        },
        {
            "beta[year[96]]": (1.1804, 0.2381),
            "beta[height]": (-0.02376, 0.003438),
            "row_sd": 0.54151,
            "tau": 0.75003,
            "cluster_sd[location]": 0.52872,
        },
    ),
    "melanoma": (
        EXPECTED | {"unit": "county", "cluster": ["nation", "region"]},
        {
            "mu": (-0.01339, 0.1414),
            "tau": 0.11606,
            "cluster_sd[region]": 0.22501,
            "cluster_sd[nation]": 0.39993,
        },
    ),
}


@pytest.mark.parametrize("name", GLMER_FITS)
def test_parameters_match_glmer(name, reference):
    options, estimates = GLMER_FITS[name]
    table = pd.read_csv(reference(f"rates/{name}.csv")).assign(one=1)
    table = table.astype(dict.fromkeys({"period", "year", "children"} & set(table), "category"))
    if "age" in table:
        table = table.assign(decades=table["age"] / 10, decades_squared=table["age"] ** 2 / 100)
    fit = pywrap.fit_rates(table, events="y", **options, population="normal", chains=2, seed=1)
    parameters = fit.parameters().set_index("parameter")
    for parameter, estimate in estimates.items():
        median, lower, upper = parameters.loc[parameter, ["median", "lower", "upper"]]
        if isinstance(estimate, tuple):
            assert median == approx(estimate[0], abs=estimate[1] / 3), parameter
        else:  # maximum likelihood underestimates it, so allow one posterior sd
            assert median == approx(estimate, abs=(upper - lower) / 4), parameter


def test_default_attributes_cbpp_variation_to_rows(fit_published):
    parameters = fit_published("cbpp", unit="herd").parameters().set_index("parameter")
    assert parameters["lower"]["row_sd"] < 1.1596 < parameters["upper"]["row_sd"]
    assert parameters["lower"]["tau"] < 0.05
    summed = fit_published("cbpp", unit="herd", overdispersion=False, population="normal")
    assert np.quantile(summed.posterior["tau"].flat, 0.025) > 0.4
