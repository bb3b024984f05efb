"""Proposals for the Metropolis-Hastings sampler. A state is an array (chain, parameter)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pywrap.core.arrays import Array
from pywrap.core.errors import InputError

type LogDensity = Callable[[Array], Array]  # (chain, parameter) -> (chain,)


@dataclass(frozen=True)
class Proposal:
    """A proposal distribution.

    Parameters
    ----------
    draw : callable
        `draw(rng, current)` proposes a state for each chain.
    log_density : callable or None
        `log_density(to, start)` is the log probability of proposing `to` from `start`, which
        gives the Hastings correction. Pass None only for a symmetric proposal.
    """

    draw: Callable[[np.random.Generator, Array], Array]
    log_density: Callable[[Array, Array], Array] | None


def random_walk(covariance: ArrayLike) -> Proposal:
    """A Gaussian random-walk proposal.

    Parameters
    ----------
    covariance : array_like
        The covariance matrix of a step, or one variance for every parameter.

    Returns
    -------
    Proposal
    """
    matrix = np.atleast_2d(np.asarray(covariance, dtype=float))
    try:
        root = np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError as error:
        raise InputError(f"covariance must be positive definite, got {matrix.tolist()}.") from error

    def draw_step(rng: np.random.Generator, current: Array) -> Array:
        noise = rng.standard_normal(current.shape)
        if root.size == 1:
            return np.asarray(current + noise * root)
        if len(root) != current.shape[1]:
            raise InputError(
                f"covariance must have {current.shape[1]} rows, one for each parameter, "
                f"got {len(root)}."
            )
        return np.asarray(current + noise @ root)

    return Proposal(draw_step, None)


def hessian_walk(
    log_density: LogDensity, start: Mapping[str, float]
) -> tuple[dict[str, float], Proposal]:
    """The mode, and a random walk shaped by the curvature there.

    Its covariance is 2.38^2 / d times the inverse of minus the Hessian, which is the best scale
    for a Gaussian target in d dimensions (Roberts, Gelman and Gilks 1997).

    Parameters
    ----------
    log_density : callable
        As for `metropolis`.
    start : mapping
        The parameters' names in order, each with the optimiser's initial value.

    Returns
    -------
    mode : dict of str to float
        The mode, which can be the `start` of `metropolis`.
    proposal : Proposal
    """
    from scipy.optimize import minimize

    def compute_cost(point: Array) -> float:
        return -float(log_density(point[None, :])[0])

    with np.errstate(all="ignore"):
        mode = minimize(compute_cost, np.array(list(start.values()), dtype=float)).x
        hessian = _compute_hessian(compute_cost, mode)
    if not np.isfinite(hessian).all() or np.linalg.eigvalsh(hessian).min() <= 0:
        raise InputError(
            "No mode with a positive definite Hessian was found. Move start nearer, or put "
            "bounded parameters on an unbounded scale."
        )
    covariance = 2.38**2 / len(mode) * np.linalg.inv(hessian)
    return dict(zip(start, mode.tolist(), strict=True)), random_walk(covariance)


def _compute_hessian(function: Callable[[Array], float], point: Array) -> Array:
    """The Hessian by central differences, with steps in proportion to the coordinates.

    `scipy.differentiate.hessian` starts from steps of 0.5, which leave a bounded support.
    """
    step_sizes = np.finfo(float).eps ** 0.25 * np.maximum(np.abs(point), 0.1)
    steps = np.diag(step_sizes)
    differences = [
        [
            (function(point + a + b) - function(point + a - b))
            - (function(point - a + b) - function(point - a - b))
            for b in steps
        ]
        for a in steps
    ]
    return np.asarray(differences / (4 * np.outer(step_sizes, step_sizes)))
