"""The limits of a funnel plot: what the population, without its outliers, predicts for a unit."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, softmax

from pywrap.analyses.rates.numerics.families import RateFamily
from pywrap.analyses.rates.numerics.population import NO_OUTLIERS
from pywrap.analyses.rates.numerics.predictive import UnitPosterior, iterate_replicates
from pywrap.core.arrays import Array, Mask

SCORES = np.linspace(-4, 4, 81)  # the normal scores at which the rate's distribution is evaluated


def draw_average_thetas(model: UnitPosterior, rng: np.random.Generator) -> Array:
    """Draws of the theta of a new unit that is average, and not an outlier."""
    sample = np.linspace(0, len(model.units) - 1, min(len(model.units), 200)).astype(np.intp)
    sd = model.select_units(sample).describe_replicates(np.arange(len(model.population)))[1]
    centre = model.units.family.apply_link(model.compute_average_rates())
    rms_sd = np.sqrt(np.mean(sd**2, axis=1))
    return np.asarray(rng.normal(centre, rms_sd, (25, len(centre))))


def compute_funnel_limits(family: RateFamily, trials: Array, thetas: Array, tails: Array) -> Array:
    """Quantiles of the raw rate, as (tail, trials), of a unit whose theta has the draws `thetas`.

    They invert a continuous distribution function of the count, so they are smooth in `trials`.
    """
    rates, weights = (
        family.compute_rate(np.quantile(thetas, ndtr(SCORES))),
        softmax(-(SCORES**2) / 2),
    )
    max_events = np.minimum(2 * trials * rates[-1] + 20, trials * family.max_rate)
    low, high = np.zeros((len(tails), len(trials))), np.arcsinh(max_events)
    for _ in range(22):  # bisection in asinh(events)
        middle = (low + high) / 2
        cdf = family.compute_cdf(np.sinh(middle)[..., None], trials[:, None], rates) @ weights
        is_below = cdf < tails[:, None]
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    # The bracket's outer end is exact where a limit is no events, or only events.
    limits = np.sinh(np.where(tails[:, None] < 0.5, low, high))
    return np.asarray(
        np.where(np.isclose(limits, max_events, 1e-12, 0), max_events, limits) / trials
    )


def find_extreme_units(model: UnitPosterior, tail: float, rng: np.random.Generator) -> Mask:
    """Whether each unit's mid-p value against its replicates is in either `tail`."""
    total, draw_count = np.zeros(len(model.units)), len(model.population)
    model = replace(model, population=replace(model.population, contamination=NO_OUTLIERS))
    for _, replicates in iterate_replicates(model, draw_count, rng):
        total += np.sign(replicates - model.units.events).sum(axis=0)
    return np.asarray(1 - np.abs(total) / draw_count <= 2 * tail)
