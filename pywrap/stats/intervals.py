"""Equal-tailed intervals. No other module turns a level into quantiles."""

import numpy as np

from pywrap.core.arrays import Array

SUMMARY_COLUMNS = ("median", "lower", "upper")


def compute_summary_probabilities(level: float) -> Array:
    """The cumulative probabilities of the median, the lower limit and the upper limit."""
    tail = (1 - level) / 2
    return np.array([0.5, tail, 1 - tail])


def summarize_draws(
    draws: Array, level: float, *, weights: Array | None = None, interpolate: bool = True
) -> dict[str, Array]:
    """The median and interval of draws shaped (draw, ...), keyed by `SUMMARY_COLUMNS`.

    Without `interpolate`, or with `weights`, each quantile is one of the draws, which suits counts
    and infinite values.
    """
    quantiles = np.quantile(
        draws,
        compute_summary_probabilities(level),
        axis=0,
        weights=weights,
        method="linear" if interpolate and weights is None else "inverted_cdf",
    )
    return dict(zip(SUMMARY_COLUMNS, quantiles, strict=True))
