"""Proposals for the Metropolis samplers: at the mode, along the ridge, and fitted to a sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pywrap.core.arrays import Array
from pywrap.stats.laplace import LaplaceApproximation, approximate_posterior
from pywrap.stats.mixtures import Mixture, count_effective, sum_exponentials

type LogDensity = Callable[[Array], Array]  # of points shaped (point, coordinate)

_MAX_COMPONENT_COUNT = 5
_EM_ITERATION_COUNT = 6
_CORE_DF = 30.0
# Each component has a wider copy with heavier tails, which bounds the importance weights.
_DEFENSIVE_WEIGHT, _DEFENSIVE_SCALE, _DEFENSIVE_DF = 0.2, 1.5, 4.0
_RIDGE_SD = 0.35  # of a ridge component's first coordinate: about half their spacing
_MIN_RIDGE_MASS = 1e-3  # relative to the mode's
_MAX_RIDGE_SHARE = 0.25
_MAX_RIDGE_DROP = 15.0  # in log density, from the mode


@dataclass(frozen=True)
class Pilot:
    """Laplace approximations at the mode, and along the ridge in the first coordinate.

    The ridge may hold a second mode, with few of the points that a proposal is fitted to. So its
    components stay in every proposal.
    """

    mode: Mixture
    ridge: Mixture | None = None
    ridge_share: float = 0.0

    def add_ridge(self, proposal: Mixture) -> Mixture:
        return (
            proposal
            if self.ridge is None
            else proposal.add_components(self.ridge, self.ridge_share)
        )


def fit_pilot(log_density: LogDensity, start: Array, ridge_points: Sequence[float]) -> Pilot | None:
    """Approximate the density at its mode, and with its first coordinate at `ridge_points`."""
    if (laplace := approximate_posterior(log_density, start)) is None:
        return None
    factor = np.linalg.cholesky(laplace.covariance)
    pilot = Pilot(build_proposal(np.ones(1), laplace.mode[None], 1.1 * factor[None]))

    if len(conditionals := _trace_ridge(log_density, laplace, ridge_points)) < 2:
        return pilot
    means = np.array([conditional.mode for conditional in conditionals])
    covariances = np.array([conditional.covariance for conditional in conditionals])
    steps = np.gradient(means, axis=0)
    steps *= _RIDGE_SD / steps[:, :1]
    factors = np.linalg.cholesky(covariances + steps[:, None] * steps[..., None])
    log_mass = np.array([each.log_density for each in (laplace, *conditionals)])
    log_mass += np.log(np.array([factor, *factors]).diagonal(0, 1, 2)).sum(axis=1)
    mass = np.exp(np.minimum(log_mass[1:] - log_mass[0], 20))
    if not (is_kept := mass > _MIN_RIDGE_MASS).any():
        return pilot
    weights = np.sqrt(mass[is_kept])
    df = np.full(len(weights), 2 * _DEFENSIVE_DF)
    ridge = Mixture(weights / weights.sum(), means[is_kept], 1.1 * factors[is_kept], df)
    return replace(pilot, ridge=ridge, ridge_share=min(_MAX_RIDGE_SHARE, float(weights.sum())))


def _trace_ridge(
    log_density: LogDensity, laplace: LaplaceApproximation, ridge_points: Sequence[float]
) -> list[LaplaceApproximation]:
    """Conditional approximations, from the mode outwards until the density is negligible."""

    def compute_conditional(first: float, others: Array) -> Array:
        return log_density(np.insert(others, 0, first, axis=1))

    conditionals = []
    for sign in (-1, 1):
        start = laplace.mode[1:]
        side = [first for first in ridge_points if sign * first > sign * laplace.mode[0]]
        for first in sorted(side, reverse=sign < 0):
            if found := approximate_posterior(partial(compute_conditional, first), start, 0.5):
                start, covariance = found.mode, np.pad(found.covariance, (1, 0))
                conditionals.append(
                    replace(found, mode=np.append(first, start), covariance=covariance)
                )
                if found.log_density < laplace.log_density - _MAX_RIDGE_DROP:
                    break
    return sorted(conditionals, key=lambda conditional: conditional.mode[0])


def fit_mixture(points: Array, log_weight: Array) -> Mixture:
    """Weighted expectation maximisation, started from slices along the first coordinate."""
    size = points.shape[1]
    if count_effective(log_weight) < 6 * size:  # truncation keeps a few points from dominating
        finite = np.sort(log_weight[np.isfinite(log_weight)])
        log_weight = np.minimum(log_weight, finite[-min(len(finite), 6 * size)])
    effective_count = count_effective(log_weight)
    weight = np.exp(log_weight - log_weight.max())
    points, weight = points[weight > 1e-5], weight[weight > 1e-5] / weight.sum()
    mean = weight @ points / weight.sum()
    covariance = (points - mean).T * weight @ (points - mean)
    covariance += np.diag(covariance.diagonal() * size / effective_count**2 + 1e-14)

    count = int(np.clip(effective_count / (size * (8 + size / 2)), 1, _MAX_COMPONENT_COUNT))
    rank = np.empty(len(points))
    rank[np.argsort(points[:, 0])] = np.cumsum(weight[np.argsort(points[:, 0])])
    membership = 1.0 * (
        np.minimum(rank * count, count - 1).astype(int) == np.arange(count)[:, None]
    )
    for _ in range(_EM_ITERATION_COUNT if count > 1 else 1):
        mass = membership * weight + 1e-12
        shares = mass.sum(axis=1)
        means = mass @ points / shares[:, None]
        centred = points - means[:, None]
        prior_share = size / effective_count  # shrinks each matrix towards the overall covariance
        scatter = (centred * mass[..., None]).mT @ centred + prior_share * covariance
        factors = np.linalg.cholesky(scatter / (shares + prior_share)[:, None, None])
        log_joint = Mixture(shares, means, factors, np.full(count, _CORE_DF)).compute_log_joint(
            points
        )
        membership = np.exp(log_joint - sum_exponentials(log_joint))
    return build_proposal(shares / shares.sum(), means, factors)


def build_proposal(weights: Array, means: Array, factors: Array) -> Mixture:
    """The components, followed by their defensive copies."""
    return Mixture(
        np.outer([1 - _DEFENSIVE_WEIGHT, _DEFENSIVE_WEIGHT], weights).ravel(),
        np.vstack([means, means]),
        np.vstack([factors, _DEFENSIVE_SCALE * factors]),
        np.repeat([_CORE_DF, _DEFENSIVE_DF], len(weights)),
    )
