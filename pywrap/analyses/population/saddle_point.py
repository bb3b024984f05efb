"""Loader's (2000) saddle-point form of the binomial, which is accurate at any number of trials.

The textbook formula subtracts log-gamma functions of size n log n. Here those terms cancel
algebraically.
"""

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from pywrap.core.arrays import Array


def compute_log_binomial(successes: Array | float, failures: Array | float, odds: Array) -> Array:
    """The binomial log probability, given the odds of a success."""
    trials = successes + failures
    residual = (successes - failures * odds) / (1 + odds)
    return (
        compute_stirling_remainder(trials)
        - compute_stirling_remainder(successes)
        - compute_stirling_remainder(failures)
        - compute_deviance(successes, trials * odds / (1 + odds), residual)
        - compute_deviance(failures, trials / (1 + odds), -residual)
    )


def compute_deviance(x: Array | float, mean: Array | float, residual: Array) -> Array:
    """x log(x / mean) - residual, where `residual` is x - mean without rounding error."""
    ratio = residual / np.maximum(mean, 1e-300)
    result = xlog1py(x, np.maximum(ratio, -0.5))
    if (is_small := ratio < -0.5).any():
        result = np.where(is_small, xlogy(x, x / np.maximum(mean, 1e-300)), result)
    return np.asarray(result - residual)


def compute_stirling_remainder(x: Array | float) -> Array:
    """log x! - (x log x - x), by Stirling's series where subtraction would lose precision."""
    large = np.maximum(x, 50.0)
    inverse = 1 / large
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    result = 0.5 * np.log(2 * np.pi * large) + series
    if np.min(x) < 50:
        result = np.where(np.less(x, 50), gammaln(x + 1) - xlogy(x, x) + x, result)
    return np.asarray(result)
