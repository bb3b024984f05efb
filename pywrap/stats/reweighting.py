"""Importance weights that change the prior without a new fit."""

import numpy as np

from pywrap.core.arrays import Array


def compute_power_scaling_weights(log_prior: Array, power: float) -> Array:
    """Normalised weights that turn the draws into draws under the prior raised to `power`."""
    log_weights = (power - 1) * log_prior
    weights: Array = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    return weights
