"""Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pywrap.core.arrays import Array

MAX_RELIABLE_PARETO_K = 0.7


def compute_leave_one_out(log_likelihood: Array) -> tuple[Array, Array]:
    """Each observation's expected log predictive density and Pareto k, from (draw, observation).

    Pareto k is NaN where the tail of the importance ratios cannot be fitted.
    """
    # Identical observations, as 0/1 rows often are, are smoothed only once.
    cache: dict[bytes, tuple[float, float]] = {}
    results = np.empty((2, log_likelihood.shape[1]))
    for index, column in enumerate(log_likelihood.T):
        column = np.ascontiguousarray(column)
        if (digest := hashlib.sha256(column.tobytes()).digest()) not in cache:
            log_weights, pareto_k = _smooth_weights(column)
            cache[digest] = float(logsumexp(log_weights + column)), pareto_k
        results[:, index] = cache[digest]
    return results[0], results[1]


def compare_models(
    models: Mapping[str, tuple[Array, Array]], label: str, weights: Array | None = None
) -> list[dict[str, Any]]:
    """Table rows that rank models, best first, by what `compute_leave_one_out` gave for each.

    `label` names the first column. `weights` counts the observations that share each entry.
    """
    counts = np.ones(len(next(iter(models.values()))[0])) if weights is None else weights
    ranked = sorted(models.items(), key=lambda item: -float(counts @ item[1][0]))
    best_elpd = ranked[0][1][0]

    def compute_standard_error(pointwise: Array) -> float:
        return float(np.sqrt(counts @ (pointwise - np.average(pointwise, weights=counts)) ** 2))

    return [
        {
            label: name,
            "elpd": float(counts @ elpd),
            "se": compute_standard_error(elpd),
            "difference": float(counts @ (elpd - best_elpd)),
            "difference_se": compute_standard_error(elpd - best_elpd),
            "unreliable": int(counts @ ~(pareto_k <= MAX_RELIABLE_PARETO_K)),  # NaN included
        }
        for name, (elpd, pareto_k) in ranked
    ]


def _smooth_weights(log_likelihood: Array) -> tuple[Array, float]:
    """Normalised log importance weights for leaving out one observation, and Pareto k."""
    from arviz_stats.base import array_stats

    if not np.isfinite(log_likelihood).all():  # some draw finds the observation impossible
        is_impossible = ~np.isfinite(log_likelihood)
        return np.where(is_impossible, -np.log(is_impossible.sum()), -np.inf), np.nan
    raw_weights = -log_likelihood - logsumexp(-log_likelihood)
    if np.ptp(log_likelihood) <= 1e-6:  # equal weights are exact
        return raw_weights, 0.0
    try:
        with np.errstate(all="ignore"):
            log_weights, pareto_k = array_stats.psislw(log_likelihood, axis=-1)
    except ValueError:  # the largest ratios are tied, so no distribution fits them
        return raw_weights, np.nan
    return log_weights if np.isfinite(pareto_k) else raw_weights, float(pareto_k)
