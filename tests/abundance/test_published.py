"""Published surveys, against the estimates and log likelihoods of unmarked 1.5.1 and lme4."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import pywrap
from pywrap.analyses.abundance.numerics.likelihood import compute_total_log_likelihood
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.engine.diagnostics import compute_convergence
from tests.abundance.reference import prepare_model
from tests.monte_carlo import MAX_STANDARD_ERRORS

OCCUPANCY = {"survey": "occupancy", "visit": "visit", "heterogeneity": False}
SEASONS = {**OCCUPANCY, "season": "year"}
REMOVAL = {"survey": "removal", "visit": "period", "family": "poisson"}
DISTANCE = {"survey": "distance", "visit": "lower", "family": "poisson"}
JAY = {**DISTANCE, "breaks": [0, 100, 200, 300]}
WAGTAIL = {**DISTANCE, "breaks": range(0, 301, 50)}
SPARROW = {**DISTANCE, "breaks": range(0, 101, 20), "length": "length"}
MALLARD = {
    "family": "poisson",
    "abundance": ["length", "elev", "forest"],
    "detection": ["effort", "date", "date_squared"],
}
STACKED = {"site": "site_year", "abundance": "t", "family": "poisson"}

# The file, the call, the coefficients (of the state, detection, colonisation and extinction),
# their standard errors, and the log likelihood.
MODELS = [
    ("frog_pcru", OCCUPANCY, [2.9521, -0.24901], [1.438, 0.1695], -228.502),
    ("crossbill_1999", OCCUPANCY, [-0.54612, -0.59396], [0.2175, 0.2078], -253.627),
    (
        "crossbill_1999",
        {**OCCUPANCY, "abundance": ["elevation", "forest"]},
        [-3.3275, 1.2449e-3, 3.0445e-2, -0.53724],
        [0.6027, 0.3391e-3, 0.7708e-2, 0.1972],
        -236.560,
    ),
    (
        "crossbill_seasons",
        SEASONS,
        [-0.79513, 0.066804, -1.9633, -1.56],
        [0.1542, 0.05639, 0.1114, 0.1524],
        -2594.718,
    ),
    (
        "water_voles",
        SEASONS,
        [-0.35587, 0.84265, 0.3359, -2.318],
        [0.2025, 0.09875, 0.2128, 0.4059],
        -536.807,
    ),
    ("ovenbird", REMOVAL, [0.12963, 0.28755], [0.1155, 0.2327], -161.140),
    (
        "ovenbird",
        {**REMOVAL, "abundance": ["ufc", "trba"]},
        [0.10237, 0.10029, -0.17086, 0.28758],
        [0.1185, 0.1263, 0.1353, 0.2327],
        -159.069,
    ),
    ("island_scrub_jay", JAY, [-2.4334, 4.5783], [0.1226, 0.04876], -507.060),
    (
        "island_scrub_jay",
        {**JAY, "abundance": ["chaparral", "elevation"]},
        [-2.7494, 2.1086, -0.19428e-2, 4.5783],
        [0.2028, 0.3097, 0.07465e-2, 0.04876],
        -484.087,
    ),
    ("yellow_wagtail", WAGTAIL, [-2.0812, 4.7534], [0.1015, 0.04418], -643.112),
    ("brewers_sparrow", SPARROW, [-0.19269, 3.8352], [0.0719, 0.05638], -487.141),
    (
        "brewers_sparrow",
        {**SPARROW, "abundance": "shrub"},
        [-1.1268, 0.075627, 3.8352],
        [0.1545, 0.01024, 0.05638],
        -461.922,
    ),
    (
        "mallard_covariates",
        MALLARD,
        [-1.9894, -0.4126, -1.5067, -0.7073, 0.25516, 0.29778, -0.36894, 0.0090785],
        [0.2445, 0.1344, 0.2467, 0.1617, 0.224, 0.1773, 0.1521, 0.08856],
        -247.603,
    ),
    ("green_woodpecker", STACKED, [0.18591, 0.035406, -0.37656], None, -7075.115),
    ("hubbard_brook_btnw", STACKED, [0.82529, 0.00024222, -1.2739], None, -5089.566),
]


def read_survey(reference, name):
    """The table, with the derived columns of the published models."""
    table = pd.read_csv(reference(f"population/{name}.csv"))
    if name == "ovenbird":
        sites = table.groupby("site")[["ufc", "trba"]].first()
        table[list(sites)] = (table[list(sites)] - sites.mean()) / sites.std()
    if "date" in table:
        table["date_squared"] = table["date"] ** 2
    if "year" in table:
        table["t"] = table["year"] - (2012 if name == "green_woodpecker" else 2008)
        table["site_year"] = table["site"].astype(str) + "/" + table["year"].astype(str)
    return table


def convert_coefficients(data, coefficients):
    """The model's parameters, from unmarked's coefficients of the raw covariates."""
    survey_type, values, remaining = data.survey_type, {}, list(coefficients)
    for name, (response, covariates) in zip(
        (survey_type.state, survey_type.detection), data.covariates.items(), strict=True
    ):
        intercept, *slopes = (remaining.pop(0) for _ in range(1 + len(covariates.terms)))
        link = intercept + covariates.centre @ slopes
        values[name] = expit(link) if name in ("occupancy", "detection") else np.exp(link)
        values[f"{response}_slope"] = slopes * covariates.scale
    if "abundance" in values:
        values["abundance"] *= data.typical_area
    values |= zip(("colonisation", "extinction"), expit(remaining), strict=False)
    return Parameters({name: np.array(x, float, ndmin=2) for name, x in values.items()})


def compute_coefficient_draws(fit):
    """The inverse of `convert_coefficients`, for each draw."""
    data, draws, columns = fit.data, {k: v.flat for k, v in fit.posterior.items()}, []
    for name, (response, covariates) in zip(
        (data.survey_type.state, data.survey_type.detection), data.covariates.items(), strict=True
    ):
        link = logit(draws[name]) if name in ("occupancy", "detection") else np.log(draws[name])
        link -= np.log(data.typical_area) * (name == "abundance")
        slopes = draws.get(f"{response}_slope", np.empty((len(link), 0)))
        columns += [link - slopes @ covariates.centre, slopes]
    columns += [logit(draws[name]) for name in ("colonisation", "extinction") if name in draws]
    return np.column_stack(columns)


@pytest.mark.parametrize(("name", "keywords", "coefficients", "errors", "expected"), MODELS)
def test_log_likelihood_matches_unmarked(reference, name, keywords, coefficients, errors, expected):
    data, _ = prepare_model(
        read_survey(reference, name), **{"site": "site", "count": "y"} | keywords
    )
    actual = compute_total_log_likelihood(data.survey, convert_coefficients(data, coefficients))
    assert actual == pytest.approx([expected], abs=1e-3)


@pytest.mark.parametrize(("name", "keywords", "coefficients", "errors", "expected"), MODELS[:-2])
def test_posterior_medians_match_unmarked(
    reference, name, keywords, coefficients, errors, expected
):
    fit = pywrap.fit_abundance(
        read_survey(reference, name), site="site", count="y", **keywords, seed=1
    )
    distances = (np.median(compute_coefficient_draws(fit), axis=0) - coefficients) / errors
    assert (np.abs(distances) < 1 / 3).all(), distances
    assert fit.size()["identified"].all()


@pytest.mark.parametrize(
    ("name", "keywords", "parameter", "estimate"),
    [
        ("crossbill_1999", OCCUPANCY, "occupancy", 0.36676),
        ("ovenbird", REMOVAL, "abundance", 1.1384),
        ("island_scrub_jay", JAY | {"key": "half_normal"}, "density", 0.087738),
        ("brewers_sparrow", SPARROW, "density", 0.82474),
    ],
)
def test_default_interval_holds_unmarked_estimate(reference, name, keywords, parameter, estimate):
    keywords = keywords | {"family": "auto", "heterogeneity": None}
    fit = pywrap.fit_abundance(
        read_survey(reference, name), site="site", count="y", **keywords, seed=1
    )
    lower, upper = fit.parameters().set_index("parameter").loc[parameter, ["lower", "upper"]]
    assert fit.size()["identified"].all()
    assert lower < estimate < upper


def test_scrub_jay_bands_reject_half_normal_and_do_not_identify_default(reference):
    table, keywords = read_survey(reference, "island_scrub_jay"), JAY | {"family": "auto"}
    default, half_normal = (
        pywrap.fit_abundance(table, site="site", count="y", **keywords, key=key, seed=1)
        for key in (None, "half_normal")
    )
    assert [fit.check()["passed"].iloc[-1] for fit in (default, half_normal)] == [True, False]
    assert not default.size()["identified"].any()


@pytest.mark.parametrize(
    ("name", "trend", "error", "site_sd", "season_sd"),
    [
        ("green_woodpecker", 0.029698, 0.01006, 1.6073, 0.076396),
        ("hubbard_brook_btnw", 0.0011466, 0.01159, 0.41091, 0.27278),
    ],
)
def test_trend_matches_mixed_model_of_counts(reference, name, trend, error, site_sd, season_sd):
    keywords = {"site": "site", "count": "y", "season": "year", "visit": "visit"}
    fit = pywrap.fit_abundance(
        read_survey(reference, name), **keywords, family="poisson", chains=2, seed=1
    )
    draws = fit.posterior["trend"].flat
    sample_size = compute_convergence(fit.posterior["trend"].values)[1]
    median_error = 1.25 * draws.std() / np.sqrt(sample_size)
    assert abs(np.median(draws) - trend) < error / 3 + MAX_STANDARD_ERRORS * median_error
    # lme4's error takes the seasons' sd as known. Without that effect it is half or less.
    assert 0.9 * error < draws.std() < 1.6 * error
    # lme4 has no latent N, so its sds also hold the Poisson variation of N.
    lower, upper = np.quantile(fit.posterior["cluster_sd"].flat, [0.005, 0.995], axis=0)
    assert (lower < [site_sd, season_sd]).all()
    assert (upper > [site_sd, season_sd]).all()


@pytest.mark.parametrize("name", ["mallard", "swiss_great_tit_2013"])
def test_repeated_counts_are_not_taken_for_another_survey(reference, name):
    spec = prepare_model(read_survey(reference, name), site="site", count=["y1", "y2", "y3"])[1]
    assert spec.heterogeneity == ("round", "visit", "site")


@pytest.mark.parametrize(
    ("name", "survey"),
    [("frog_pcru", "occupancy"), ("crossbill_1999", "occupancy"), ("ovenbird", "removal")],
)
def test_other_surveys_are_recognised(reference, name, survey):
    with pytest.raises(pywrap.InputError, match=f"give survey='{survey}'"):
        prepare_model(read_survey(reference, name), site="site", count="y")
