"""Calibration of the dose-response programs, and the coverage of the default call."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import pywrap
from scripts.validation import dose_scenarios
from scripts.validation.dose_scenarios import TOLERANCE_DISTRIBUTIONS, draw_tank_probabilities
from scripts.validation.harness import Scenario, Study, Variant, tabulate_share

LOG_DOSES = np.log(2) * np.arange(-2, 3)  # centred, so that the intercept's prior is at x = 0
TANK_SIZE = 10


def fit_assay(table, seed, **options):
    return pywrap.fit_dose(table, dose="dose", events="dead", trials="n", seed=seed, **options)


def simulate_from_prior(rng, *, link, sign, has_controls, tank_count, slopes):
    """Five doubling doses, on one curve or three; and the first curve's parameters."""
    curve_count, tolerance = 3 if slopes else 1, TOLERANCE_DISTRIBUTIONS[link]
    intercept = rng.normal(0, 1, curve_count)
    slope = rng.normal(1.5 * sign, 0.75, curve_count if slopes == "separate" else 1)
    truth = {}
    if slopes == "pooled":
        truth |= {"slope_mean": slope[0], "slope_sd": abs(rng.normal(0, 0.5))}
        slope = rng.normal(slope, truth["slope_sd"], curve_count)
    truth |= {"intercept": intercept[0], "slope": slope[0]}
    truth["ld50"] = np.exp((tolerance.median() - intercept[0]) / slope[0])
    probability = tolerance.cdf(intercept[:, None] + slope[:, None] * LOG_DOSES)
    doses = np.exp(LOG_DOSES)
    if has_controls:
        background = rng.beta(2, 15, (curve_count, 1))
        truth["background"] = background[0, 0]
        probability, doses = np.insert(probability, 0, sign < 0, axis=1), np.insert(doses, 0, 0)
        probability = (1 - background) * probability + background * (sign > 0)
    probability = np.repeat(probability.ravel(), tank_count)
    if tank_count > 1:
        truth["correlation"] = rng.beta(1, 8)
        probability = draw_tank_probabilities(rng, probability, truth["correlation"])
    table = {
        "curve": np.repeat(np.arange(curve_count), len(doses) * tank_count),
        "dose": np.tile(np.repeat(doses, tank_count), curve_count),
        "dead": rng.binomial(TANK_SIZE, probability),
        "n": TANK_SIZE,
    }
    return pd.DataFrame(table), truth


def select_first_curve(fit):
    posterior = fit.draws["posterior"].to_dataset()
    first = posterior.isel(group=0, controls=0, cluster=0, missing_dims="ignore")
    return {name: draws.to_numpy() for name, draws in first.items()}


def build_variant(
    name, title, *, link="logit", sign=1, has_controls=False, tank_count=1, slopes=None
):
    fit_default = partial(fit_assay, group="curve" if slopes else None, slopes=slopes)
    options = {
        "prior": {
            "intercept": "normal(0, 1)",
            "slope": f"normal({1.5 * sign}, 0.75)",
            "slope_sd": "normal(0, 0.5)",
            "background": "beta(2, 15)",
            "correlation": "beta(1, 8)",
        },
        "direction": "rising" if sign > 0 else "falling",
        "link": link,
        "plateau": False,
        "background": "controls",
        "overdispersion": tank_count > 1,
        "chains": 2,
        "iter_sampling": 1000,
    }

    def sample_first_curve(table, seed):
        return select_first_curve(fit_default(table, seed, **options))

    design = {"has_controls": has_controls, "tank_count": tank_count, "slopes": slopes}
    simulate = partial(simulate_from_prior, link=link, sign=sign, **design)
    default = None if slopes else fit_default
    return Variant(f"dose-{name}", simulate, sample_first_curve, default, title)


def draw_inverse_link(rng):
    """A link's index, and its inverse on the logit's origin and scale."""
    index = rng.integers(3)
    tolerance, scale = list(TOLERANCE_DISTRIBUTIONS.values())[index], (1, 0.6, 0.7)[index]
    return index, lambda z: tolerance.cdf(tolerance.median() + scale * z)


def simulate_mixture(rng, *, run_count=1, is_timed=False):
    """A random link and plateau, a background and overdispersion; or cumulative counts."""
    link, apply_inverse = draw_inverse_link(rng)
    truth = {"link": link, "slope": rng.normal(2, 0.4), "background": rng.beta(2, 15)}
    truth["plateau"] = rng.beta(6, 2) if rng.random() < 0.2 else 1
    shifts = np.zeros((1, 1))
    if run_count > 1:
        truth["cluster_sd"] = abs(rng.normal(0, 0.4))
        shifts = rng.normal(0, truth["cluster_sd"], (run_count, 1))
    z = rng.normal(0, 1) + truth["slope"] * (LOG_DOSES - shifts)
    times = np.arange(1, 5)[:, None] / 4 if is_timed else np.ones((1, 1))
    if is_timed:
        truth["time_slope"] = rng.lognormal(0.7, 0.3)
        z = z + truth["time_slope"] * np.log(times)
    effect = np.insert(truth["plateau"] * apply_inverse(z), 0, 0, axis=1)
    probability = 1 - (1 - truth["background"]) ** times * (1 - effect)
    if is_timed:
        dead = (rng.random((30, 1, probability.shape[1])) < probability).sum(axis=0)
    else:
        truth["correlation"] = rng.beta(1, 20)
        dead = rng.binomial(30, draw_tank_probabilities(rng, probability, truth["correlation"]))
    row, dose = np.meshgrid(
        np.arange(len(dead)) + 1, np.append(0, np.exp(LOG_DOSES)), indexing="ij"
    )
    return pd.DataFrame(
        {"row": row.ravel(), "dose": dose.ravel(), "dead": dead.ravel(), "n": 30}
    ), truth


def simulate_tanks(rng):
    """Two curves with one slope, and 3 tanks a dose. A quarter of curves have dose errors."""
    link, apply_inverse = draw_inverse_link(rng)
    truth = {"link": link, "slope": rng.normal(2, 0.4), "correlation": rng.beta(1, 20)}
    plateau_rate = rng.choice([0.02, 0.8], p=np.array([0.6, 0.18]) / 0.78)  # 0.2 on average
    tables = []
    for curve in range(2):
        own = {"intercept": rng.normal(0, 1), "background": rng.beta(2, 15)}
        own["plateau"] = rng.beta(6, 2) if rng.random() < plateau_rate else 1
        truth = own | truth  # the first curve's
        effect = own["plateau"] * apply_inverse(own["intercept"] + truth["slope"] * LOG_DOSES)
        mean = 1 - (1 - own["background"]) * (1 - np.append(0, effect))
        probability = draw_tank_probabilities(rng, np.tile(mean, (3, 1)), truth["correlation"])
        if rng.random() < 0.25:
            probability[:, 1:] = probability[0, 1:]
        doses, dead = np.tile(np.append(0, np.exp(LOG_DOSES)), 3), rng.binomial(15, probability)
        tables.append(pd.DataFrame({"curve": curve, "dose": doses, "dead": dead.ravel(), "n": 15}))
    return pd.concat(tables, ignore_index=True), truth


def simulate_response(rng, *, has_hormesis=False):
    """Three negative binomial counts at each of five doses and a control."""
    truth = {"intercept": rng.normal(0, 1), "slope": rng.lognormal(0.7, 0.3)}
    truth |= {"control": rng.normal(30, 3), "asymptote": rng.gamma(3, 1) * rng.integers(2)}
    if has_hormesis:
        hormesis = truth["hormesis"] = rng.lognormal(0.5, 0.5) * rng.integers(2)
        truth["slope"] += hormesis > 0
        ratio = np.exp(LOG_DOSES + truth["intercept"] / truth["slope"])
        remaining = (1 + hormesis * ratio) / (1 + (1 + 2 * hormesis) * ratio ** truth["slope"])
    else:
        truth["link"], apply_inverse = draw_inverse_link(rng)
        remaining = np.maximum(
            1 - apply_inverse(truth["intercept"] + truth["slope"] * LOG_DOSES), 1e-12
        )
    remaining = np.repeat(np.append(1, remaining), 3)
    mean = truth["asymptote"] + (truth["control"] - truth["asymptote"]) * remaining
    shape = 1 / truth.setdefault("dispersion", rng.lognormal(-3, 0.5))
    y = rng.negative_binomial(shape, shape / (shape + mean))
    return pd.DataFrame({"dose": np.repeat(np.append(0, np.exp(LOG_DOSES)), 3), "y": y}), truth


def fit_response(table, seed, **options):
    return pywrap.fit_dose(table, dose="dose", response="y", seed=seed, **options)


def build_mixture_variant(name, title, simulate, fit, *, uses_stan=False, **options):
    """Another warm-up length selects Stan in place of the importance sampler."""
    options |= {"chains": 2, "iter_warmup": 250} if uses_stan else {}

    def sample_curve(table, seed):
        return select_first_curve(fit(table, seed, **options))

    return Variant(f"dose-{name}", simulate, sample_curve, title=title)


def run_small_assay_trial(rng, seed, *, slope):
    """Five doubling doses of 7 to 10 animals. The LD50 is log-uniform over the middle three."""
    doses, ld50, trials = 2.0 ** np.arange(5), 2 ** rng.uniform(1, 3), rng.integers(7, 11, 5)
    dead = rng.binomial(trials, expit(slope * np.log(doses / ld50)))
    fit = fit_assay(pd.DataFrame({"dose": doses, "dead": dead, "n": trials}), seed)
    measurements = {}
    for method, table in {"default": fit.lethal_dose(), "fieller": fit.classical()}.items():
        lower, upper = table.loc[0, ["lower", "upper"]]
        measurements[f"{method}_finite"] = bool(lower > 0 and upper < np.inf)
        measurements[f"{method}_covers"] = bool(lower < ld50 < upper)
    return measurements


EVENT_OPTIONS = {
    "direction": "rising",
    "prior": {
        "intercept": "normal(0, 1)",
        "slope": "normal(2, 0.4)",
        "time_slope": "lognormal(0.7, 0.3)",
        "background": "beta(2, 15)",
        "plateau": "beta(6, 2)",
        "correlation": "beta(1, 20)",
        "cluster_sd": "normal(0, 0.4)",
    },
}
RESPONSE_OPTIONS = {
    "direction": "falling",
    "family": "negative_binomial",
    "prior": {
        "intercept": "normal(0, 1)",
        "slope": "lognormal(0.7, 0.3)",
        "control": "normal(30, 3)",
        "asymptote": "gamma(3, 1)",
        "hormesis": "lognormal(0.5, 0.5)",
        "dispersion": "lognormal(-3, 0.5)",
    },
}
VARIANTS = [
    build_variant("logit", "Logit"),
    build_variant("probit-controls", "Probit, with controls", link="probit", has_controls=True),
    build_variant(
        "cloglog-falling", "Cloglog, falling", link="cloglog", sign=-1, has_controls=True
    ),
    build_variant("overdispersed", "Beta-binomial", tank_count=2),
    build_variant("separate-slopes", "Separate slopes", slopes="separate"),
    build_variant("common-slope", "Common slope", slopes="common"),
    build_variant("pooled-slopes", "Pooled slopes", slopes="pooled"),
    build_mixture_variant(
        "mixture-stan",
        "Links and plateau averaged, in Stan",
        simulate_mixture,
        fit_assay,
        uses_stan=True,
        **EVENT_OPTIONS,
    ),
    build_mixture_variant(
        "mixture-runs",
        "Links and plateau averaged, 3 runs",
        partial(simulate_mixture, run_count=3),
        partial(fit_assay, cluster="row"),
        **EVENT_OPTIONS,
    ),
    build_mixture_variant(
        "mixture-times",
        "Links and plateau averaged, 4 times",
        partial(simulate_mixture, is_timed=True),
        partial(fit_assay, time="row"),
        overdispersion=False,
        **EVENT_OPTIONS,
    ),
    build_mixture_variant(
        "dose-errors",
        "Links and plateau averaged, 2 curves with tanks and dose errors",
        simulate_tanks,
        partial(fit_assay, group="curve", slopes="common"),
        **EVENT_OPTIONS,
    ),
    build_mixture_variant(
        "counts-stan",
        "Counts, links averaged, in Stan",
        simulate_response,
        fit_response,
        uses_stan=True,
        **RESPONSE_OPTIONS,
    ),
    build_mixture_variant(
        "counts-hormesis",
        "Counts with hormesis",
        partial(simulate_response, has_hormesis=True),
        partial(fit_response, hormesis=True),
        **RESPONSE_OPTIONS,
    ),
]
STUDIES = [
    *dose_scenarios.STUDIES,
    Study(
        "dose-small-assays",
        [
            Scenario({"Logits per ln dose": slope}, partial(run_small_assay_trial, slope=slope))
            for slope in (1, 2, 4, 8)
        ],
        {
            "Finite: default": tabulate_share("default_finite"),
            "Finite: Fieller": tabulate_share("fieller_finite"),
            "Coverage: default": tabulate_share("default_covers", given="default_finite"),
            "Coverage: Fieller": tabulate_share("fieller_covers", given="fieller_finite"),
        },
    ),
]
