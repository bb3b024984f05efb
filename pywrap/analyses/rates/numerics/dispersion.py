"""The variation between a unit's rows without an effect for each row, for large tables.

It is estimated by moments, and each unit's counts are divided by the design effect that it
implies: quasi-likelihood, after Williams. The units can then be integrated out.
"""

from dataclasses import replace

import numpy as np

from pywrap.analyses.rates.numerics.population import Units
from pywrap.core.arrays import Array, Index


def compute_row_shares(units: Units, unit: Index, trials: Array, baseline: Array) -> Array:
    """Each row's expected share of its unit's events."""
    expected = trials * units.family.compute_rate(baseline)
    return np.asarray(expected / np.maximum(np.bincount(unit, expected), 1e-300)[unit])


def estimate_row_sd(
    units: Units, unit: Index, events: Array, trials: Array, shares: Array
) -> float:
    """The sd of the rows' theta, from the excess of Pearson's statistic within the units."""
    family, is_used = units.family, units.has_both_outcomes
    expected = shares * units.events[unit]
    complement = 1 - np.nan_to_num(units.raw_rates) / family.max_rate
    variance = expected * complement[unit]
    statistic = np.bincount(
        unit, (events - expected) ** 2 / np.where(variance > 0, variance, np.inf)
    )
    row_count, concentration = np.bincount(unit, trials > 0), np.bincount(unit, shares**2)
    # Given its unit's total, the statistic's mean is about null_mean + slope * variance.
    max_events = np.maximum(units.trials, 2) * family.max_rate
    null_mean = (row_count - 1) / (1 - 1 / max_events)
    slope = (units.events - 1) * complement * (1 - row_count / max_events) * (1 - concentration)
    if not (total := slope[is_used].sum()) > 0:
        return 0.0
    excess = max(0, np.sum((statistic - null_mean)[is_used]) / total)
    # The unit's total absorbs part of each row's deviation.
    absorbed = excess * np.sum((slope * concentration)[is_used]) / total
    return float(np.sqrt(excess / (1 - min(absorbed, 0.75))))


def compute_effective_units(units: Units, concentration: Array, row_sd: float) -> Units:
    """Counts that are as informative without variation between rows as `units` are with it.

    `concentration` is each unit's sum of its rows' squared shares: 1 / rows if they are equal.
    """
    family, trials = units.family, units.trials
    offset = family.compute_rate(units.baseline)
    pooled = np.minimum(offset * units.events.sum() / (offset @ trials), family.max_rate)
    information = family.compute_information(trials, pooled)
    variance = information * (1 + row_sd**2 * concentration * information)
    # The design effect is taken at a shrunk rate. At the raw one, low counts would weigh more.
    excess = np.sum((units.events - trials * pooled) ** 2 - variance)
    between = max(0, excess) * information**2 / max(float(information @ information), 1e-300)
    weight = between / np.maximum(between + variance, 1e-300)
    rates = pooled + weight * (np.nan_to_num(units.raw_rates) - pooled)
    effective = trials / (1 + row_sd**2 * concentration * family.compute_information(trials, rates))
    if not family.is_poisson:
        effective = np.maximum(effective.round(), trials > 0)
    return replace(units, events=np.nan_to_num(units.raw_rates) * effective, trials=effective)
