"""Posterior predictive checks."""

import numpy as np

from pywrap.core.arrays import Array


def compute_upper_p_value(observed: Array | float, replicated: Array) -> Array:
    """The share of draws, on axis 0, whose replicated statistic is at least the observed one."""
    return np.asarray((replicated >= observed).mean(axis=0))


def compute_two_sided_p_value(observed: Array | float, replicated: Array) -> Array:
    """Twice the smaller tail probability, with ties counted in both tails."""
    lower = compute_upper_p_value(-observed, -replicated)
    smaller_tail = np.minimum(lower, compute_upper_p_value(observed, replicated))
    return np.asarray(np.minimum(1, 2 * smaller_tail))


def compute_freeman_tukey(counts: Array, expected: Array) -> Array:
    """The squared Freeman-Tukey residuals, which stay stable at small expected counts."""
    return np.asarray(4 * (np.sqrt(counts) - np.sqrt(expected)) ** 2)
