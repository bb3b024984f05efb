"""Laplace's approximation of any log density that takes many points in one call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from pywrap.core.arrays import Array

_DIFFERENCE_STEP = 1e-3
_MIN_CURVATURE = 0.04  # limits the standard deviation in any direction to 5


@dataclass(frozen=True)
class LaplaceApproximation:
    mode: Array
    covariance: Array
    log_density: float  # at the mode


def approximate_posterior(
    compute_log_density: Callable[[Array], Array], start: Array, tolerance: float = 0.05
) -> LaplaceApproximation | None:
    """The mode and the inverse of the curvature there; None if the density overflows."""
    from scipy import optimize

    @cache
    def differentiate_loss(point: tuple[float, ...]) -> tuple[float, Array, Array]:
        with np.errstate(all="ignore"):
            value, gradient, hessian = _compute_derivatives(compute_log_density, np.array(point))
        if not np.isfinite(hessian).all():  # the optimiser rejects a step to this point
            return np.inf, np.zeros(len(point)), np.eye(len(point))
        return -value, -gradient, -hessian

    minimize: Callable[..., Any] = optimize.minimize  # its stub's overloads reject this call
    result = minimize(
        lambda point: differentiate_loss(tuple(point))[0],
        start,
        jac=lambda point: differentiate_loss(tuple(point))[1],
        hess=lambda point: differentiate_loss(tuple(point))[2],
        method="trust-exact",
        options={"gtol": tolerance, "maxiter": 40, "max_trust_radius": 3.0},
    )
    loss, _, hessian = differentiate_loss(tuple(result.x))
    if not np.isfinite(loss):
        return None
    curvatures, axes = np.linalg.eigh(hessian)
    covariance = axes / np.maximum(np.abs(curvatures), _MIN_CURVATURE) @ axes.T
    return LaplaceApproximation(result.x, (covariance + covariance.T) / 2, -loss)


def _compute_derivatives(
    function: Callable[[Array], Array], point: Array
) -> tuple[float, Array, Array]:
    """The value, gradient and Hessian, by finite differences in one vectorised call."""
    size, step = len(point), _DIFFERENCE_STEP
    first, second = np.triu_indices(size, 1)
    axes = step * np.eye(size)
    values = function(point + np.vstack([np.zeros(size), axes, -axes, axes[first] + axes[second]]))
    forward, backward, pairs = np.split(values[1:] - values[0], [size, 2 * size])
    hessian = np.diag(forward + backward) / step**2
    hessian[first, second] = (pairs - forward[first] - forward[second]) / step**2
    hessian[second, first] = hessian[first, second]
    return float(values[0]), (forward - backward) / (2 * step), hessian
