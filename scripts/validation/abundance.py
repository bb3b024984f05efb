"""Calibration of each abundance model with the draws of N."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import pywrap
from scripts.validation import abundance_scenarios
from scripts.validation.abundance_scenarios import (
    BREAKS,
    VISIT_COUNT,
    fit_wide_table,
    simulate_distances,
    simulate_removal,
)
from scripts.validation.harness import (
    Variant,
)


def build_variant(name, title, family, site_count, log_abundance, *, has_covariates=False):
    keywords = {"site": "site", "count": "count"}
    if has_covariates:
        keywords |= {"abundance": "x", "detection": "w", "area": "area"}
    prior = {
        "abundance": f"lognormal({log_abundance}, 0.6)",
        "detection": "beta(3, 3)",
        "abundance_slope": "normal(0, 0.5)",
        "detection_slope": "normal(0, 0.5)",
        "dispersion": "exponential(2)",
        "zero_inflation": "beta(2, 4)",
    }

    def sample_posterior(table, seed):
        fit = pywrap.fit_abundance(
            table, **keywords, family=family, prior=prior, seed=seed, chains=2
        )
        sizes = fit.site_draws()
        draws = {name: variable.values for name, variable in fit.posterior.items()}
        return draws | {"total": sizes.sum(axis=1), "first_site": sizes["0"]}

    return Variant(
        f"abundance-{name}",
        partial(simulate_from_prior, family, site_count, log_abundance, has_covariates),
        sample_posterior,
        lambda table, seed: pywrap.fit_abundance(table, **keywords, seed=seed),
        title=title,
    )


def simulate_from_prior(family, site_count, log_abundance, has_covariates, rng):
    truth = {"abundance": rng.lognormal(log_abundance, 0.6), "detection": rng.beta(3, 3)}
    site = np.repeat(np.arange(site_count), VISIT_COUNT)
    is_observed = np.arange(len(site)) % 7 != 4  # some visits are missed
    is_observed[-VISIT_COUNT:] = False  # and the last site is never visited

    # Standardised as the fit standardises them, so that the priors apply to these slopes.
    x, w = rng.normal(size=site_count), rng.normal(size=len(site))
    x, w = (x - x.mean()) / x.std(), (w - w[is_observed].mean()) / w[is_observed].std()
    log_area = rng.normal(0, 0.3, site_count)
    area = np.exp(log_area - log_area.mean())
    rate, logit_p = np.full(site_count, truth["abundance"]), logit(truth["detection"])
    if has_covariates:
        truth["abundance_slope"], truth["detection_slope"] = rng.normal(0, 0.5, 2)
        rate *= area * np.exp(truth["abundance_slope"] * x)
        logit_p += truth["detection_slope"] * w
    if family == "negative_binomial":
        truth["dispersion"] = rng.exponential(1 / 2)
        rate *= rng.gamma(1 / truth["dispersion"], truth["dispersion"], site_count)
    if family == "zero_inflated":
        truth["zero_inflation"] = rng.beta(2, 4)
        rate *= rng.random(site_count) > truth["zero_inflation"]

    sizes = rng.poisson(rate)
    count = np.where(is_observed, rng.binomial(sizes[site], expit(logit_p)), np.nan)
    table = pd.DataFrame({"site": site, "count": count, "x": x[site], "w": w, "area": area[site]})
    return table, truth | {"total": sizes.sum(), "first_site": sizes[0]}


def build_survey_variant(name, title, simulate, priors, **keywords):
    """`simulate` takes the draws from `priors`, and returns the counts, their N and any columns."""
    texts = {parameter: "{}({}, {})".format(*prior) for parameter, prior in priors.items()}

    def simulate_survey(rng):
        truth = {}
        for parameter, (family, first, second) in priors.items():
            truth[parameter] = getattr(rng, family)(
                first, 1 / second if family == "gamma" else second
            )
        counts, sizes, columns = simulate(rng, truth)
        return (counts, columns), truth | {"total": sizes.sum(), "first_site": sizes.flat[0]}

    def sample_posterior(survey, seed):
        fit = fit_wide_table(survey[0], seed, columns=survey[1], prior=texts, chains=2, **keywords)
        sizes = fit.site_draws()
        draws = {
            name: variable.flat.T.reshape(-1, len(sizes))[0]
            for name, variable in fit.posterior.items()
        }
        return draws | {"total": sizes.sum(axis=1), "first_site": sizes.iloc[:, 0]}

    return Variant(f"abundance-{name}", simulate_survey, sample_posterior, title=title)


def simulate_heterogeneity(rng, truth):
    """The default model of repeated counts, at 20 sites."""
    p, dispersion, zero = truth["detection"], truth["dispersion"], truth["zero_inflation"]
    site_variance = (1 - p) / p / (1 + 1 / (truth["site_sd"] ** 2 * p * (1 - p)))
    rate, p = truth["abundance"] / (1 - zero) / (1 + site_variance), p * (1 + site_variance)
    shape, is_suitable = 1 / ((1 + dispersion) * (1 + site_variance) - 1), rng.random(20) > zero
    detectable = rng.poisson(rate * rng.gamma(shape, 1 / shape, 20)) * is_suitable
    others = rng.poisson(
        site_variance * rate * (1 + dispersion * detectable) / (1 + dispersion * rate)
    )
    effects = rng.normal(0, 0.4, VISIT_COUNT)
    effects -= effects.mean()
    truth["round_effect"] = effects[0]
    mean, precision = expit(logit(p) + effects), 1 / (truth["visit_sd"] ** 2 * p * (1 - p))
    detection = rng.beta(precision * mean, precision * (1 - mean), (20, VISIT_COUNT))
    return rng.binomial(detectable[:, None], detection), detectable + others * is_suitable, {}


def simulate_removal_seasons(rng, truth):
    """Six sites in four seasons."""
    site, season = np.divmod(np.arange(24), 4)
    truth["trend"] /= season.std()
    log_rate = (
        truth["trend"] * (season - season.mean()) + rng.normal(0, truth["cluster_sd"], 6)[site]
    )
    log_rate += rng.normal(0, rng.gamma(4, 1 / 10), 4)[season]
    sizes = rng.poisson(truth["abundance"] * np.exp(log_rate))
    return (
        simulate_removal(rng, sizes, truth["detection"], 3),
        sizes,
        {"site": site, "year": season},
    )


def simulate_observers(rng, truth):
    """Twelve points, shared among four observers."""
    observer, sizes = np.arange(12) % 4, rng.poisson(truth["abundance"], 12)
    scale = truth["detection_scale"] * np.exp(rng.normal(0, truth["detection_cluster_sd"], 4))
    return (
        simulate_distances(rng, sizes, scale[observer].repeat(sizes), 2),
        sizes,
        {"observer": observer},
    )


def simulate_mixed_keys(rng, truth):
    """Twelve lines. An animal's detection is hazard-rate with probability `hazard_share`."""
    sizes = rng.poisson(truth["abundance"], 12)
    hazard_sizes, scale = rng.binomial(sizes, truth["hazard_share"]), truth["detection_scale"]
    counts = simulate_distances(rng, hazard_sizes, scale, 1, truth["hazard_shape"])
    return counts + simulate_distances(rng, sizes - hazard_sizes, scale, 1), sizes, {"length": 200}


def simulate_capture_trend(rng, truth):
    """Four passes at six sites."""
    sizes = rng.poisson(truth["abundance"], 6)
    return simulate_removal(rng, sizes, truth["detection"], 4, truth["capture_trend"]), sizes, {}


def simulate_colonisation(rng, truth):
    """Twenty sites in three seasons."""
    states = [rng.random(20) < truth["occupancy"]]
    for _ in range(2):
        states.append(
            rng.random(20) < np.where(states[-1], 1 - truth["extinction"], truth["colonisation"])
        )
    sizes, (site, season) = np.ravel(states, "F").astype(int), np.divmod(np.arange(60), 3)
    counts = rng.binomial(sizes[:, None], truth["detection"], (60, VISIT_COUNT))
    return counts, sizes, {"site": site, "year": season}


VARIANTS = [
    build_variant("poisson", "Poisson", "poisson", 15, 1),
    build_variant("zero-inflated", "Zero-inflated", "zero_inflated", 12, 1),
    build_variant(
        "negative-binomial-covariates",
        "Negative binomial with covariates",
        "negative_binomial",
        10,
        1,
        has_covariates=True,
    ),
    build_variant("large-counts", "Counts in the thousands", "poisson", 4, 7.5),
    build_survey_variant(
        "heterogeneity",
        "The default model, with all heterogeneity",
        simulate_heterogeneity,
        {
            "abundance": ("lognormal", 1.3, 0.4),
            "detection": ("beta", 5, 5),
            "dispersion": ("gamma", 1, 6),
            "zero_inflation": ("beta", 1, 8),
            "visit_sd": ("gamma", 2, 4),
            "site_sd": ("gamma", 2, 4),
            "round_effect": ("normal", 0, 0.4),
        },
    ),
    build_survey_variant(
        "removal-seasons",
        "Removal with a trend, and site and season effects",
        simulate_removal_seasons,
        {
            "abundance": ("lognormal", 2, 0.4),
            "detection": ("beta", 5, 5),
            "trend": ("normal", 0, 0.3),
            "cluster_sd": ("gamma", 4, 10),
        },
        survey="removal",
        site="site",
        season="year",
        family="poisson",
    ),
    build_survey_variant(
        "distance-observers",
        "Distance with observer effects, by NUTS",
        simulate_observers,
        {
            "abundance": ("lognormal", 2, 0.4),
            "detection_scale": ("lognormal", 3.9, 0.2),
            "detection_cluster_sd": ("gamma", 4, 20),
        },
        breaks=BREAKS,
        detection_cluster="observer",
        family="poisson",
    ),
    build_survey_variant(
        "colonisation",
        "Occupancy over seasons, by NUTS",
        simulate_colonisation,
        dict.fromkeys(["occupancy", "detection", "colonisation", "extinction"], ("beta", 3, 3)),
        survey="occupancy",
        site="site",
        season="year",
        heterogeneity=False,
        adapt_delta=0.85,
    ),
    build_survey_variant(
        "distance-mixture",
        "Distance with the mixture of keys",
        simulate_mixed_keys,
        {
            "abundance": ("lognormal", 3, 0.4),
            "detection_scale": ("lognormal", 3.9, 0.3),
            "hazard_shape": ("lognormal", 1.25, 0.5),
            "hazard_share": ("beta", 0.25, 0.25),
        },
        breaks=BREAKS,
        length="length",
        family="poisson",
        key="mixture",
    ),
    build_survey_variant(
        "capture-trend",
        "Removal with a trend in capture",
        simulate_capture_trend,
        {
            "abundance": ("lognormal", 3.5, 0.4),
            "detection": ("beta", 5, 5),
            "capture_trend": ("normal", -0.1, 0.2),
        },
        survey="removal",
        family="poisson",
        heterogeneity="round",
    ),
]
STUDIES = abundance_scenarios.STUDIES
