"""No, complete and partial pooling: scored against later data, and joined by a path in tau."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from pywrap.analyses.rates.numerics.conditional import Conditional, compute_log_likelihoods
from pywrap.analyses.rates.numerics.population import Units
from pywrap.analyses.rates.numerics.predictive import UnitPosterior
from pywrap.analyses.rates.numerics.simulation import (
    compute_streaming_interval,
    limit_draw_count,
    split_draws,
)
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array, Index
from pywrap.core.errors import InputError

METHODS = ("none", "complete", "partial")


def find_scorable_units(units: Units, later: Array) -> Index:
    """The units that every method can be scored on: a raw rate needs trials."""
    usable = (units.trials > 0) & ~np.isnan(later)
    if not usable.any():
        raise InputError("No unit has both trials and later data. Check the later columns.")
    return np.flatnonzero(usable)


def score_rates(units: Units, means: Array, later: Array) -> pd.DataFrame:
    """Each method's root mean squared error against a later rate, NaN where unknown."""
    used = find_scorable_units(units, later)
    pooled = units.events.sum() / units.trials.sum()
    estimates = (units.raw_rates[used], pooled, means[used])
    errors = [np.sqrt(np.mean((estimate - later[used]) ** 2)) for estimate in estimates]
    return pd.DataFrame({"method": METHODS, "rmse": errors, "units": len(used)})


def score_counts(
    model: UnitPosterior, later: Units, level: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Each method's mean log predictive probability of later counts, and its intervals' coverage.

    A raw rate of 0 would give any later event probability 0. So no and complete pooling predict
    from the posterior under Jeffreys's prior, so all three methods allow for their uncertainty.
    """
    units, family = model.units, model.units.family
    used = find_scorable_units(units, later.raw_rates)
    y, n, scored = later.events[used], later.trials[used], model.select_units(used)
    draws = len(limit_draw_count(model.population, len(used)))
    scores, intervals = [], []
    for events, trials in (
        (scored.units.events, scored.units.trials),
        (units.events.sum(), units.trials.sum()),
    ):
        score, draw_rates = family.predict_conjugate(events, trials, y, n)
        scores.append(score)
        batches = (
            family.draw_events(rng, n, draw_rates(rng, (len(batch), len(used))))
            for batch in split_draws(draws, len(used))
        )
        intervals.append(compute_streaming_interval(batches, draws, level))
    scores.append(scored.compute_log_predictive(y, n, rng))
    intervals.append(scored.simulate_event_intervals(n, level, rng))
    return pd.DataFrame(
        {
            "log_score": np.mean(scores, axis=1),
            "coverage": [np.mean((lower <= y) & (y <= upper)) for lower, upper in intervals],
        }
    )


def compute_means_given_tau(units: Units, tau: float, prior: Prior, initial_mu: float) -> Array:
    """Each unit's posterior mean rate with tau fixed, and mu integrated out on a grid.

    The population is normal: with outliers a small tau would not pool completely.
    """
    distinct, inverse = units.deduplicate_units()
    multiplicity = np.bincount(inverse)
    half_width = 40 + 8 * tau
    mu = np.linspace(initial_mu - half_width, initial_mu + half_width, 41)
    while True:  # refine the grid until it resolves the posterior
        eta = mu[:, None] + distinct.baseline
        log_density = compute_log_likelihoods(
            distinct, eta, np.full(len(mu), tau)
        ) @ multiplicity + prior.compute_log_density(mu)
        inside = np.flatnonzero(log_density > log_density.max() - 16)
        if len(inside) >= 20:
            break
        low, high = mu.take([inside[0] - 1, inside[-1] + 1], mode="clip")
        mu = np.linspace(low, high, len(mu))
    means = np.zeros(len(distinct))
    for weight, row in zip(softmax(log_density[inside]), eta[inside], strict=True):
        conditional = Conditional(
            distinct.events, distinct.trials, row, np.array(tau), units.family
        )
        rates = units.family.compute_rate(row + conditional.grid)
        means += weight * conditional.compute_expectation(rates)
    return means[inverse]
