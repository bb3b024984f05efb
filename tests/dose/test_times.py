"""Counts of the same subjects over time."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit

import pywrap
from pywrap import InputError
from pywrap.reporting.figures import render_plot
from tests.dose.assays import (
    compute_grid_quantiles,
    get_draws,
    prepare_assay,
    read_case,
    resolve_assay_spec,
)
from tests.dose.test_defaults import assert_near
from tests.dose.test_plots import get_layer_data
from tests.monte_carlo import assert_quantile

COHORT = read_case("same-animals").rename(columns={"dead": "y"})
CUMULATIVE = {"dose": None, "time": "hours", "events": "y", "trials": "n"}
BY_INTERVAL = {"dose": None, "start": "start", "time": "end", "events": "y", "trials": None}
INTERVALS = pd.DataFrame(
    {"start": [0, 2, 2, 6, 8], "end": [2, 4, np.inf, 8, np.inf], "y": [3, 4, 2, 5, 6]}
)


def test_time_slope_matches_quadrature_of_multinomial():
    prior = {"intercept": "normal(0, 3)", "time_slope": "lognormal(1, 1)"}
    fit = pywrap.fit_dose(COHORT, **CUMULATIVE, link="logit", plateau=False, prior=prior, seed=1)
    intercept, log_slope = np.meshgrid(np.linspace(0, 3.5, 300), np.linspace(0.3, 1.8, 301))
    slope = np.exp(log_slope)
    cdf = expit(intercept[..., None] + slope[..., None] * np.log(COHORT["hours"].to_numpy() / 96))
    counts = np.diff(COHORT["y"], prepend=0, append=60)
    log_posterior = np.log(np.diff(cdf, prepend=0, append=1)) @ counts
    log_posterior -= 0.5 * ((intercept / 3) ** 2 + (log_slope - 1) ** 2)
    lt50 = np.exp(-get_draws(fit, "intercept") / get_draws(fit, "time_slope"))
    for p in (0.025, 0.5, 0.975):
        assert_quantile(
            lt50, p, compute_grid_quantiles(96 * np.exp(-intercept / slope), log_posterior, p)
        )
    assert fit.lethal_time()["median"][0] == approx(np.median(lt50), rel=1e-3)


def test_default_lt50_has_interval_of_one_cohort():
    fit = pywrap.fit_dose(COHORT, **CUMULATIVE, seed=1)
    assert_near(fit.lethal_time().iloc[0], 56.0, 46.4, 65.6)
    assert "lethal_dose" not in fit.tables()
    points = get_layer_data(fit.plot(), "y", "proportion")
    assert points["proportion"].tolist() == approx((COHORT["y"] / 60).tolist())
    assert "LT50" in render_plot(fit.plot(), png=False).svg.decode()
    with pytest.raises(InputError, match="no dose column"):
        fit.lethal_dose()


def test_lethal_dose_and_lethal_time_are_inverses():
    dose, hours = (each.ravel() for each in np.meshgrid([0, 1, 2, 4, 8], [24, 48, 72, 96]))
    dead = np.round(200 * (1 - 0.9 ** (hours / 96) / (1 + (dose * hours / 192) ** 2)))
    table = pd.DataFrame({"dose": dose, "hours": hours, "y": dead, "n": 200})
    fit = pywrap.fit_dose(table, **CUMULATIVE | {"dose": "dose"}, seed=1)
    doses, times = fit.lethal_dose().set_index("time"), fit.lethal_time().set_index("dose")
    assert doses["median"][[48, 96]].tolist() == approx([4, 2], rel=0.04)
    assert times["median"][4] == approx(48, rel=0.04)
    assert (times.bound[1], times.bound_time[1]) == ("above", 96)
    assert fit.lethal_dose(times=times["median"][4])["median"][0] == approx(4, rel=2e-3)
    assert np.median(get_draws(fit, "background")) == approx(0.1, abs=0.015)
    assert len(fit.plot_check().data) == len(table)


def test_prepare_data_counts_subjects_at_risk_with_gaps_and_withdrawals():
    batches = prepare_assay(INTERVALS, **BY_INTERVAL).batches
    assert batches.time.tolist() == [2, 4, 6, 8]
    assert batches.events.tolist() == [3, 4, 0, 5]
    assert batches.trials.tolist() == [20, 15, 11, 11]


def test_cumulative_counts_and_intervals_give_same_batches():
    ends = [*COHORT["hours"], "Inf"]
    table = pd.DataFrame({"start": [0, *ends[:-1]], "end": ends})
    table["y"] = np.diff(COHORT["y"], prepend=0, append=60)
    expected = vars(prepare_assay(COHORT[::-1], **CUMULATIVE).batches)
    np.testing.assert_equal(vars(prepare_assay(table, **BY_INTERVAL).batches), expected)
    with_size = prepare_assay(table[:-1].assign(n=60), **BY_INTERVAL | {"trials": "n"})
    np.testing.assert_equal(vars(with_size.batches), expected)


@pytest.mark.parametrize("name", ["hours", "Time (h)", "daysExposed", "t"])
def test_resolve_spec_rejects_one_cohort_with_time_as_dose(name):
    table = COHORT.rename(columns={"hours": name})
    with pytest.raises(InputError, match=r"time=.*independent=True"):
        resolve_assay_spec(table, dose=name)
    assert resolve_assay_spec(table, dose=name, independent=True).is_plain
    assert resolve_assay_spec(table.assign(n=range(60, 68)), dose=name).is_plain
    assert resolve_assay_spec(table.assign(y=[2, 5, 4, 9, 20, 30, 40, 50]), dose=name).is_plain


def test_resolve_spec_accepts_dose_per_day():
    assert resolve_assay_spec(
        COHORT.rename(columns={"hours": "mg_kg_day"}), dose="mg_kg_day"
    ).is_plain


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (COHORT.assign(y=COHORT["y"].replace(34, 20)), CUMULATIVE, "row 4.*fewer events"),
        (COHORT.assign(n=range(60, 68)), CUMULATIVE, "changes the size"),
        (pd.concat([COHORT, COHORT]), CUMULATIVE, "occurs twice.*replicate"),
        (COHORT.assign(hours=COHORT["hours"] - 12), CUMULATIVE, "events at time 0"),
        (COHORT, CUMULATIVE | {"trials": None}, "need trials"),
        (COHORT[:1], CUMULATIVE, "at least two finite times"),
        (INTERVALS.assign(start=[0, 1, 2, 6, 8]), BY_INTERVAL, "overlaps"),
        (INTERVALS.assign(start=[2, 2, 2, 6, 8]), BY_INTERVAL, "is not before"),
        (INTERVALS.assign(n=10), BY_INTERVAL | {"trials": "n"}, "total above 10"),
    ],
)
def test_prepare_data_rejects_invalid_cohorts(table, options, message):
    with pytest.raises(InputError, match=message):
        prepare_assay(table, **options)


def test_germination_matches_published(reference):
    fit = pywrap.fit_dose(reference("dose/chickweed.csv"), **BY_INTERVAL, link="logit", seed=1)
    tenth, half = fit.lethal_time([0.1, 0.5], basis="range")["median"]
    assert half == approx(196.05, abs=2.506 / 3)
    assert tenth == approx(176.37, abs=3.493 / 2)
    assert np.median(get_draws(fit, "plateau")) == approx(0.20011, abs=0.0283 / 3)
    assert fit.lethal_time().prob_not_reached[0] > 0.999


def test_cadmium_matches_published(reference):
    path, columns = reference("dose/cadmium_daphnia.csv"), BY_INTERVAL | {"dose": "dose", "seed": 1}
    model = {"link": "logit", "plateau": False, "background": False, "overdispersion": False}
    fit = pywrap.fit_dose(path, **columns, **model)
    intercept, slope, time_slope = (get_draws(fit, n) for n in ("intercept", "slope", "time_slope"))
    assert np.median(-intercept / time_slope) == approx(6.4631, abs=0.2197 / 3)
    assert np.median(-slope / time_slope) == approx(-1.4156, abs=0.06732 / 3)
    assert np.median(-np.log(time_slope)) == approx(-1.0387, abs=0.07153 / 3)
    # These come from a separate regression for each day, whereas ours is a power of time.
    daily, errors = np.log([24.384, 14.069, 11.819]), np.array([0.04911, 0.05494, 0.06016])
    medians = np.log(fit.lethal_dose(times=[7, 14, 21])["median"])
    assert (np.abs(medians - daily) < 1.5 * errors).all()
    default = pywrap.fit_dose(path, **columns).lethal_dose(times=[7, 14, 21])
    assert (np.log(default.lower) < daily + errors).all()
    assert (np.log(default.upper) > daily - errors).all()
