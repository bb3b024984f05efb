"""The default allowances, occupancy, seasons, strata and predictions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax

import pywrap
from pywrap.analyses.abundance.spec import build_round_contrasts
from tests.abundance.reference import (
    LONG,
    PASSES,
    assert_covers,
    assert_same_posterior,
    get_case_path,
    list_note_codes,
    prepare_model,
    read_case,
)
from tests.abundance.surveys import BREAKS, build_call
from tests.monte_carlo import assert_mean

WIDE = {"site": "site", "count": ["y1", "y2", "y3"]}
DETECTIONS = {"site": "site", "count": ["y1", "y2", "y3", "y4"]}


def simulate_counts(logit_p, site_count=150, abundance=5):
    rng = np.random.default_rng(1)
    sizes = rng.poisson(abundance, site_count)
    counts = rng.binomial(sizes[:, None], expit(logit_p), (site_count, 3))
    return pd.DataFrame(counts, columns=WIDE["count"]).assign(site=range(site_count)), sizes.sum()


@pytest.fixture(scope="module")
def season_fit():
    keywords = {"season": "year", "visit": "visit", "family": "poisson", "chains": 2, "seed": 1}
    table = read_case("stacked-years").assign(
        half=lambda t: np.where(t["site"] < "s21", "west", "east")
    )
    is_missed = (table["site"] == "s03") & (table["year"] == 2021)
    return pywrap.fit_abundance(table[~is_missed], **LONG, **keywords)


@pytest.fixture(scope="module")
def habitat_fit():
    return pywrap.fit_abundance(
        read_case("area-subtotals"), **WIDE, abundance="hab", area="area", seed=1
    )


def test_default_allows_for_detection_that_differs_between_rounds():
    table, truth = simulate_counts(np.array([0.8, 0, -0.8]))
    fit = pywrap.fit_abundance(table, **WIDE, seed=1)
    assert_covers(fit.size().iloc[0], truth)
    assert_covers(fit.parameters().set_index("parameter").loc["round_effect[y1]"], 0.8)
    assert (
        pywrap.fit_abundance(table, **WIDE, family="poisson", seed=1).size().loc[0, "lower"] > truth
    )


def test_default_allows_for_detection_that_varies_between_visits():
    table, truth = simulate_counts(np.random.default_rng(2).normal(0, 1, (150, 3)))
    fit = pywrap.fit_abundance(table, **WIDE, seed=1)
    assert_covers(fit.size().iloc[0], truth)
    assert (
        pywrap.fit_abundance(table, **WIDE, family="poisson", seed=1).size().loc[0, "lower"] > truth
    )


def test_default_reports_excess_zeros_and_compares_plain_families():
    fit = pywrap.fit_abundance(get_case_path("zero-inflated"), **LONG, seed=1)
    assert fit.family == "zero_inflated"
    assert "poisson_rejected" in list_note_codes(fit)
    assert fit.check()["passed"].all()
    assert len(fit.models) == 1
    passed = fit.families().set_index("family")["passed"]
    assert (passed["zero_inflated"], passed["poisson"]) == (True, False)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, ("round", "visit", "site")),
        ({"heterogeneity": False}, ()),
        ({"family": "poisson"}, ()),
        ({"family": "poisson", "heterogeneity": ["site", "round"]}, ("round", "site")),
        ({"survey": "occupancy"}, ("round",)),
        ({"survey": "removal"}, ("round",)),
    ],
)
def test_resolve_spec_chooses_heterogeneity(keywords, expected):
    assert prepare_model(simulate_counts(0)[0], **WIDE, **keywords)[1].heterogeneity == expected


def test_round_effects_omit_contrast_that_is_a_covariate():
    table = read_case("stacked-years").query("year == 2019").assign(day=lambda t: 10 * t["visit"])
    contrasts = build_round_contrasts(*prepare_model(table, **LONG, detection="day"))
    np.testing.assert_allclose(np.abs(contrasts.ravel()), np.array([1, 2, 1]) / 6**0.5)


def test_visit_orders_rows_and_dates_give_only_the_order():
    table = pd.DataFrame({"site": list("aabbcc"), "count": range(6)})
    for visit, expected in (
        (["pass 10", "pass 2"] * 3, [1, 0] * 3),
        ([45, 31, 12, 50, 33, 60], [1, 0, 0, 1, 0, 1]),
        (pd.Categorical(["Jun", "May"] * 3, ["May", "Jun"], ordered=True), [1, 0] * 3),
    ):
        data, _ = prepare_model(table.assign(visit=visit), **LONG, visit="visit")
        assert data.survey.visit.tolist() == expected


@pytest.mark.parametrize(
    ("case", "keywords", "survey", "code"),
    [
        ("detections-only", DETECTIONS, "occupancy", "detections_only"),
        ("removal", PASSES, "removal", "declining_counts"),
    ],
)
def test_other_type_of_survey_is_refused_unless_named_repeated(case, keywords, survey, code):
    with pytest.raises(pywrap.InputError, match=f"give survey='{survey}'"):
        pywrap.fit_abundance(read_case(case), **keywords)
    fit = pywrap.fit_abundance(
        read_case(case), **keywords, survey="repeated", family="poisson", seed=1
    )
    assert code in list_note_codes(fit)


def test_repeated_counts_are_not_refused_for_being_sparse_or_declining():
    sparse = simulate_counts(0, abundance=0.05)[0].clip(upper=1).assign(site=range(150))
    for table in (sparse, simulate_counts(np.array([1.5, 0, -1]))[0]):
        assert prepare_model(table, **WIDE)[1].family == "auto"


def test_occupancy_posterior_and_total_match_quadrature():
    table = read_case("detections-only")
    fit = pywrap.fit_abundance(table, **DETECTIONS, survey="occupancy", heterogeneity=False, seed=1)
    detections = table[DETECTIONS["count"]].sum(axis=1).to_numpy()
    psi, p = np.meshgrid(*[np.linspace(0.0025, 0.9975, 200)] * 2)
    likelihoods = [psi * stats.binom.pmf(k, 4, p) + (1 - psi) * (k == 0) for k in detections]
    weight, missed = softmax(np.log(likelihoods).sum(axis=0)), psi * (1 - p) ** 4
    assert_mean(fit.posterior["occupancy"].values, (weight * psi).sum())
    assert_mean(fit.posterior["detection"].values, (weight * p).sum())
    expected = (detections > 0).sum() + (detections == 0).sum() * (
        weight * missed / (missed + 1 - psi)
    ).sum()
    assert_mean(fit.site_draws().sum(axis=1).to_numpy().reshape(4, -1), expected)
    assert fit.size().loc[0, "occupancy"] == pytest.approx(fit.site_draws().mean(axis=None))
    assert fit.plot().labels.y == "Probability that the site is occupied"
    assert "families" not in fit.tables(slow=True)


def test_occupancy_without_repeat_detections_is_not_identified():
    table = pd.DataFrame(np.eye(40, 4), columns=DETECTIONS["count"]).assign(site=range(40))
    fit = pywrap.fit_abundance(table, **DETECTIONS, survey="occupancy", seed=1)
    assert fit.answer()[0].startswith("These data do not identify occupancy")


def test_seasons_give_totals_and_trend(season_fit):
    size, truth = season_fit.size(), np.array([304, 254, 246, 192, 179])
    totals = size[size["site"].isna()]
    assert totals["season"].tolist() == [2019, 2020, 2021, 2022, 2023]
    assert ((totals["lower"] <= truth) & (truth <= totals["upper"])).all()
    # The mixed model without a season effect gives -0.158, with a standard error of 0.024.
    log_trend = np.log(season_fit.trend().loc[0, ["median", "lower", "upper"]].to_numpy(float))
    assert log_trend[0] == pytest.approx(-0.158, abs=0.024 / 3)
    assert log_trend[2] - log_trend[1] > 3.92 * 0.024
    assert size.query("site == 's03' and season == 2021")["visits"].item() == 0
    assert list_note_codes(season_fit) == ["unvisited_sites"]
    assert season_fit.plot_trend().data["median"].tolist() == totals["median"].tolist()
    assert set(season_fit.plot().data["season"]) == {2023}


def test_drift_in_detection_is_not_taken_for_trend():
    rng, season = np.random.default_rng(1), np.tile(np.arange(4), 25)
    sizes = rng.poisson(6, len(season))
    counts = rng.binomial(sizes[:, None], expit(1.5 - 0.4 * season[:, None]), (len(season), 4))
    table = pd.DataFrame(counts, columns=DETECTIONS["count"])
    table = table.assign(site=np.arange(25).repeat(4), year=2000 + 2 * season)
    keywords = DETECTIONS | {"season": "year", "family": "poisson", "chains": 2, "seed": 1}
    fit = pywrap.fit_abundance(table, **keywords, heterogeneity="season")
    assert_covers(fit.trend().iloc[0], 1)
    assert_covers(fit.parameters().set_index("parameter").loc["detection_trend"], -0.2)
    assert "season" in prepare_model(table, **DETECTIONS, season="year")[1].heterogeneity
    named = prepare_model(table, **DETECTIONS, season="year", detection_cluster="year")[1]
    assert "season" not in named.heterogeneity


def test_size_by_sums_sites_of_each_stratum_in_each_season(season_fit):
    strata = season_fit.size(by="half").set_index(["half", "season"])
    draws = season_fit.site_draws().filter(regex=r"s(0\d|1\d|20) 2021").sum(axis=1)
    expected = np.quantile(draws, [0.5, 0.025, 0.975], method="inverted_cdf").tolist()
    assert strata.loc[("west", 2021), ["sites", "median", "lower", "upper"]].tolist() == [
        20,
        *expected,
    ]
    with pytest.raises(pywrap.InputError, match="'visit' describes a site, but varies"):
        season_fit.size(by="visit")


def test_size_by_covers_habitat_totals(habitat_fit):
    strata = habitat_fit.size(by="hab").set_index("hab")
    assert_covers(strata.loc["open"], 116)
    assert_covers(strata.loc["wood"], 165)


def test_predict_scales_with_area_and_sums_sites(habitat_fit):
    new = {"site": ["a", "b", "c"], "hab": ["wood", "wood", "open"], "area": [1, 10, 1]}
    predicted = habitat_fit.predict(new).set_index("site")
    assert predicted.loc["b", "expected"] == pytest.approx(10 * predicted.loc["a", "expected"])
    wood = habitat_fit.abundance_curve().set_index("level").loc["wood", "median"]
    assert predicted.loc["a", "expected"] == pytest.approx(wood / habitat_fit.data.typical_area)
    assert (predicted["lower"] < predicted["expected_lower"]).all()
    assert (predicted["upper"] > predicted["expected_upper"]).all()
    total = habitat_fit.predict(new, total=True)["expected"].item()
    assert total == pytest.approx(predicted["expected"].sum(), rel=0.02)
    with pytest.raises(pywrap.InputError, match="'bog' is a level new to this fit"):
        habitat_fit.predict({"hab": ["bog"], "area": [1]})


def test_predict_uses_effect_of_known_site_and_draws_that_of_new_one(season_fit):
    new = {"site": ["s01", "new", "new"], "year": [2019, 2019, 2023]}
    known, first, last = season_fit.predict(new).itertuples()
    assert known.expected_upper / known.expected_lower < first.expected_upper / first.expected_lower
    assert last.expected / first.expected == pytest.approx(179 / 304, rel=0.2)
    with pytest.raises(pywrap.InputError, match=r"2030'? is not a season"):
        season_fit.predict({"year": [2030]})


def test_load_restores_seasons(season_fit, tmp_path, forbid_sampling):
    path = season_fit.save(tmp_path / "fit.nc")
    forbid_sampling()
    loaded = pywrap.load(path)
    assert repr(loaded) == repr(season_fit)
    pd.testing.assert_frame_equal(loaded.site_draws(), season_fit.site_draws())
    assert loaded.to_arviz()["log_likelihood"]["count"].shape == (2, 1000, 199)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("repeated-intercepts", {}),
        ("repeated-intercepts", {"family": "auto", "heterogeneity": "site"}),
        ("removal", {"detection": (), "detection_cluster": (), "family": "poisson"}),
        ("occupancy-seasons", {"cluster": (), "detection_cluster": ()}),
    ],
)
def test_metropolis_samplers_agree_with_nuts(name, changes):
    table, keywords = build_call(name)
    keywords |= changes | {"prior": {"detection": "beta(8, 8)"}, "chains": 2, "seed": 1}
    metropolis = pywrap.fit_abundance(table, **keywords)
    nuts = pywrap.fit_abundance(table, **keywords, adapt_delta=0.95)
    assert ["n_steps" in fit.draws["sample_stats"] for fit in (metropolis, nuts)] == [False, True]
    assert_same_posterior(metropolis, nuts)


def test_clusters_recover_effects_of_routes_and_observers():
    rng = np.random.default_rng(1)
    route, observer = np.arange(36) // 6, rng.integers(0, 5, (36, 3))
    route_effect, observer_effect = np.linspace(-0.8, 0.8, 6), np.linspace(-1, 1, 5)
    sizes = rng.poisson(4 * np.exp(route_effect[route]))
    counts = rng.binomial(sizes[:, None], expit(0.5 + observer_effect[observer]))
    table = pd.DataFrame(
        np.hstack([counts, observer]), columns=[*WIDE["count"], "obs1", "obs2", "obs3"]
    )
    keywords = {
        "cluster": "route",
        "detection_cluster": ["obs1", "obs2", "obs3"],
        "chains": 2,
        "seed": 1,
    }
    fit = pywrap.fit_abundance(
        table.assign(route=route), count=WIDE["count"], **keywords, family="poisson"
    )
    assert_covers(fit.size().iloc[0], sizes.sum())
    assert {"cluster_sd[route]", "detection_cluster_sd[obs]"} <= set(fit.parameters()["parameter"])
    effects = fit.clusters().sort_values(["cluster", "level"])
    truth = np.append(observer_effect, route_effect)
    assert ((effects["lower"] < truth) & (truth < effects["upper"])).mean() > 0.8
    assert np.corrcoef(effects["median"], truth)[0, 1] > 0.8


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"survey": "distance"}, "breaks must be the ascending"),
        ({"breaks": [0, 50, 20, 60]}, "breaks must be the ascending"),
        ({"breaks": [0, 20, 50]}, "breaks gives 2 bands, but site '.*' has 3"),
        ({"breaks": BREAKS, "area": "size"}, "area does not apply to survey='distance'"),
        ({"survey": "removal", "key": "hazard_rate"}, "key does not apply"),
        (
            {"breaks": BREAKS, "heterogeneity": "round"},
            "must be any of 'season', or False, got 'round'",
        ),
        ({"heterogeneity": "observer"}, "heterogeneity must be any of"),
        ({"survey": "occupancy", "family": "poisson"}, "has no family"),
        ({"season": "year"}, "needs at least 2 seasons"),
        ({"visit": "year"}, "is repeated at its site"),
        ({"cluster": "w"}, "'w' describes a site, but varies"),
        ({"detection_cluster": "year"}, "needs at least 2 levels"),
        (
            {"survey": "occupancy", "prior": {"abundance": "gamma(1, 1)"}},
            "no prior named 'abundance'",
        ),
    ],
)
def test_prepare_model_rejects_contradictory_arguments(keywords, message):
    with pytest.raises(pywrap.InputError, match=message):
        prepare_model(build_call("repeated-intercepts")[0], **LONG, **keywords)
