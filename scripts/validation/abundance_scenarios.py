"""Coverage of the default abundance call, for each type of survey and under departures."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import pywrap
from scripts.validation.harness import (
    Scenario,
    Study,
    measure_interval,
    tabulate_median,
    tabulate_share,
)

VISIT_COUNT = 3
BREAKS = np.array([0, 25, 50, 75, 100])
THREE_BANDS = np.array([0, 30, 60, 100])


def fit_wide_table(counts, seed, **keywords):
    table = pd.DataFrame(counts).add_prefix("y")
    names = list(table)
    table = table.assign(**keywords.pop("columns", {}))
    return pywrap.fit_abundance(table, count=names, seed=seed, **keywords)


def measure_total(fit, truth, plain=None):
    """The interval of the first total and the verdict on it, and its width beside `plain`'s."""
    total = fit.size().iloc[0]
    trial = measure_interval("total", total["lower"], total["upper"], truth)
    trial |= {"is_unidentified": not total["identified"], "ratio": total["median"] / truth}
    trial["is_right"] = trial["total_covers"] or trial["is_unidentified"]
    if plain is not None:
        lower, upper = plain.size().loc[0, ["lower", "upper"]]
        trial["width_ratio"] = (trial["total_width"] + 1) / (upper - lower + 1)
    return trial


def run_repeated(rng, seed, *, round_range=0.0, visit_sd=0.0, site_sd=0.0, dispersion=0.0):
    """Even seeds have 60 sites, 3 visits, abundance 5 and detection 0.5. Odd ones vary all four."""
    site_count, visit_count, abundance, detection = 60, 3, 5.0, 0.5
    if seed % 2:
        site_count, visit_count = rng.integers(40, 101), rng.integers(3, 5)
        abundance, detection = np.exp(rng.uniform(np.log(2), np.log(10))), rng.uniform(0.4, 0.65)
    multiplier = rng.gamma(1 / dispersion, dispersion, site_count) if dispersion else 1
    sizes = rng.poisson(abundance * multiplier, site_count)
    logit_p = logit(detection) + np.linspace(-round_range, round_range, visit_count)
    logit_p = logit_p + rng.normal(0, site_sd, (site_count, 1))
    logit_p = logit_p + rng.normal(0, visit_sd, logit_p.shape)
    counts = rng.binomial(sizes[:, None], expit(logit_p))
    is_plain = not (round_range or visit_sd or site_sd or dispersion)
    plain = fit_wide_table(counts, seed, family="poisson") if is_plain else None
    return measure_total(fit_wide_table(counts, seed), sizes.sum(), plain)


def simulate_removal(rng, sizes, detection, pass_count, trend=0.0):
    capture = expit(logit(detection) + trend * np.arange(pass_count))
    shares = capture * np.cumprod([1, *(1 - capture[:-1])])
    return rng.multinomial(sizes, [*shares, 0])[:, :-1]


def simulate_distances(rng, sizes, scale, dimension, shape=None, breaks=BREAKS):
    """Each animal has its own position. Detection is half-normal, or hazard-rate given `shape`."""
    site = np.repeat(np.arange(len(sizes)), sizes)
    distance = breaks[-1] * rng.random(len(site)) ** (1 / dimension)
    detection = np.exp(-0.5 * (distance / scale) ** 2)
    if shape is not None:
        detection = -np.expm1(-((scale / distance) ** shape))
    is_detected = rng.random(len(site)) < detection
    bins = [np.arange(len(sizes) + 1), breaks]
    return np.histogram2d(site[is_detected], distance[is_detected], bins)[0]


def run_other_survey(survey, rng, seed, breaks=BREAKS):
    site_count, keywords, plain = rng.integers(40, 101), {"survey": survey}, {"family": "poisson"}
    sizes, parameter = rng.poisson(mean := rng.uniform(2, 8), site_count), "abundance"
    if survey == "occupancy":
        mean, parameter, plain = rng.uniform(0.3, 0.7), "occupancy", {"heterogeneity": False}
        sizes, shape = rng.binomial(1, mean, site_count), (site_count, rng.integers(3, 6))
        counts = rng.binomial(sizes[:, None], rng.uniform(0.35, 0.65), shape)
    elif survey == "removal":
        counts = simulate_removal(rng, sizes, rng.uniform(0.35, 0.65), rng.integers(3, 5))
    else:
        dimension = 1 + seed % 2
        counts = simulate_distances(rng, sizes, rng.uniform(35, 65), dimension, breaks=breaks)
        lines = {"length": "length", "columns": {"length": 200}} if dimension == 1 else {}
        keywords |= {"breaks": breaks, **lines}
    fit = fit_wide_table(counts, seed, **keywords)
    lower, upper = np.quantile(fit.posterior[parameter].values, [0.025, 0.975])
    # A quarter of the data sets suffice for the median ratio of widths.
    plain_fit = fit_wide_table(counts, seed, **keywords, **plain) if seed % 8 < 2 else None
    return measure_total(fit, sizes.sum(), plain_fit) | measure_interval("mean", lower, upper, mean)


def run_departure(simulate, rng, seed):
    """`simulate` takes N at 40 to 100 sites, and returns the counts, the total and keywords."""
    counts, total, keywords = simulate(rng, rng.poisson(rng.uniform(3, 8), rng.integers(40, 101)))
    fit = fit_wide_table(counts, seed, **keywords)
    return measure_total(fit, total) | {"has_poor_fit": not fit.check()["passed"].all()}


def simulate_double_counts(rng, sizes):
    counts = rng.binomial(sizes[:, None], rng.uniform(0.4, 0.65), (len(sizes), VISIT_COUNT))
    return counts + rng.binomial(counts, 0.1), sizes.sum(), {}


def simulate_flocks(rng, sizes):
    """A flock has 1 + Poisson(1) animals, and is counted whole or missed."""
    site = np.repeat(np.arange(len(sizes)), rng.binomial(sizes, 0.5))
    flock_sizes, counts = 1 + rng.poisson(1, len(site)), np.zeros((len(sizes), VISIT_COUNT))
    is_detected = rng.random((len(site), VISIT_COUNT)) < rng.uniform(0.4, 0.65)
    np.add.at(counts, site, flock_sizes[:, None] * is_detected)
    return counts, flock_sizes.sum(), {}


def simulate_falling_capture(rng, sizes):
    counts = simulate_removal(rng, sizes, rng.uniform(0.45, 0.65), rng.integers(3, 5), -0.2)
    return counts, sizes.sum(), {"survey": "removal"}


def simulate_hazard_rate(rng, sizes, breaks=BREAKS, **keywords):
    """Points, with twice the animals, as most of them are far away and missed."""
    sizes = sizes + rng.poisson(sizes.mean(), len(sizes))
    counts = simulate_distances(rng, sizes, rng.uniform(45, 65), 2, rng.uniform(3, 6), breaks)
    return counts, sizes.sum(), {"breaks": breaks, **keywords}


def run_trend(rng, seed, *, drift=0.0):
    """Eight seasons with site and season effects. A tenth of the sites' seasons are missed.

    `drift` is the change in logit detection from one season to the next.
    """
    site_count, trend, time = rng.integers(8, 17), rng.uniform(-0.1, 0.1), np.arange(8) - 3.5
    log_rate = np.log(rng.uniform(2, 5)) + trend * time + rng.normal(0, rng.uniform(0.1, 0.3), 8)
    sizes = rng.poisson(np.exp(log_rate + rng.normal(0, 0.5, (site_count, 1))))
    site, season = np.nonzero(rng.random(sizes.shape) > 0.1)
    detection = expit(drift * time[season, None])
    counts = rng.binomial(sizes[site, season, None], detection, (len(site), VISIT_COUNT))
    columns = {"site": site, "year": 2001 + season}
    fit = fit_wide_table(counts, seed, columns=columns, site="site", season="year")
    lower, upper = fit.trend().loc[0, ["lower", "upper"]]
    growth = measure_interval("growth", lower, upper, np.exp(trend))
    return measure_total(fit, sizes[:, 0].sum()) | growth


TOTAL_COLUMNS = {
    "Interval covers": tabulate_share("total_covers"),
    "Not identified": tabulate_share("is_unidentified"),
    "Either": tabulate_share("is_right"),
    "Median over truth": tabulate_median("ratio", ".2f"),
}


TREND_COLUMNS = {"Growth ratio covered": tabulate_share("growth_covers")} | TOTAL_COLUMNS
WIDTH_COLUMN = {"Width over plain": tabulate_median("width_ratio", ".2f")}


STUDIES = [
    Study(
        "abundance-defaults",
        [
            Scenario(label, partial(run_repeated, **departure))
            for label, departure in {
                "No departure": {},
                "Logit detection rises from -0.5 to +0.5 over the rounds": {"round_range": 0.5},
                "It varies between visits, sd 0.5": {"visit_sd": 0.5},
                "It varies between visits, sd 1": {"visit_sd": 1.0},
                "It varies between sites, sd 0.5": {"site_sd": 0.5},
                "It varies between sites, sd 1": {"site_sd": 1.0},
                "Negative binomial abundance, dispersion 0.25": {"dispersion": 0.25},
            }.items()
        ],
        TOTAL_COLUMNS | WIDTH_COLUMN,
    ),
    Study(
        "abundance-surveys",
        [
            Scenario(survey.capitalize(), partial(run_other_survey, survey))
            for survey in ("occupancy", "removal", "distance")
        ]
        + [
            Scenario("Distance, 3 bands", partial(run_other_survey, "distance", breaks=THREE_BANDS))
        ],
        TOTAL_COLUMNS | WIDTH_COLUMN | {"Mean covered": tabulate_share("mean_covers")},
    ),
    Study("abundance-trend", [Scenario("Trend over 8 seasons", run_trend)], TREND_COLUMNS),
    Study(
        "abundance-drift",
        [Scenario("Logit detection falls by 0.15 a season", partial(run_trend, drift=-0.15))],
        TREND_COLUMNS,
        run_count=100,
    ),
    Study(
        "abundance-departures",
        [
            Scenario(label, partial(run_departure, simulate))
            for label, simulate in {
                "Repeated counts: a tenth of detections count twice": simulate_double_counts,
                "Repeated counts: flocks of 2 on average": simulate_flocks,
                "Removal: logit capture falls by 0.2 a pass": simulate_falling_capture,
                "Distance: hazard-rate detection": simulate_hazard_rate,
                'The same with `key="half_normal"`': partial(
                    simulate_hazard_rate, key="half_normal"
                ),
                "Distance: hazard-rate detection, 3 bands": partial(
                    simulate_hazard_rate, breaks=THREE_BANDS
                ),
            }.items()
        ],
        TOTAL_COLUMNS | {"Check fails": tabulate_share("has_poor_fit")},
    ),
]
