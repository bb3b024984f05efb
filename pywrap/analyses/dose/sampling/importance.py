"""Adaptive importance sampling of a posterior that is a mixture of low-dimensional components.

Each component's proposal is a mixture of t distributions, fitted to its weighted sample by EM. The
proposals are then fixed, and only fresh points are kept.
"""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np
from scipy.special import logsumexp, softmax

from pywrap.core.arrays import Array, Index
from pywrap.stats.mixtures import Mixture

MIN_EFFECTIVE_SHARE = 0.4  # the importance ESS that is required, over the number of draws
MAX_WEIGHT = 0.004  # of one point, among all that are kept
POINTS_PER_DRAW = (12, 12, 25, 50, 100, 100)  # the limit in each attempt
_MAX_ELEMENTS = 60_000_000  # in the final sample's points
_MAX_ROUNDS = 8  # of adaptation, in each attempt
_GOOD_EFFICIENCY = 0.35  # ESS per point, at which adaptation stops
_MAX_KERNELS = 6
_LOCAL_DF, _WIDE_DF = 10, 3
_WIDE_SHARE, _RIDGE_SHARE = 0.15, 0.12

type Sample = tuple[Array, Array]  # points shaped (point, dimension), and their log weights


class Approximation(Protocol):
    """What a proposal needs of a distribution on an unconstrained scale."""

    @property
    def ridge_sd(self) -> Array:
        """By coordinate, the length of a ridge that the curvature at the mode may not show."""

    def draw_approximately(self, rng: np.random.Generator, count: int) -> Array:
        """Points shaped (point, dimension), from which the first proposal is fitted."""


class Target(Approximation, Protocol):
    """One component of the posterior."""

    def evaluate_points(self, points: Array) -> tuple[Array, Array]:
        """The points, with any latent columns appended, and the logarithm of their density.

        The density may be an unbiased estimate, and may omit a factor that all components share.
        """


class Proposal:
    """A mixture of t distributions, with wide kernels that bound the weights in the tails."""

    def __init__(self, target: Approximation, rng: np.random.Generator) -> None:
        self.rng, self.ridge_sd, points = rng, target.ridge_sd, target.draw_approximately(rng, 400)
        self.history: list[tuple[Array, Array]] = []  # points, and weights that sum to their ESS
        self._set_moments(points.mean(axis=0), np.atleast_2d(np.cov(points.T)))

    def draw_points(self, count: int) -> tuple[Array, Array]:
        """Independent points, and the proposal's log density at them."""
        points = self.mixture.draw_points(self.rng, count)
        return points, self.mixture.compute_log_density(points)

    def adapt_kernels(self, sample: Sample, max_kernels: int) -> None:
        """Fit the recent samples. Weights are tempered until enough points count."""
        (points, log_weights), size = sample, len(self.mean)
        if not np.isfinite(log_weights).any():
            return
        points = points[:, :size]
        for power in 0.7 ** np.arange(30):
            weights = softmax(power * log_weights)
            if (count := 1 / (weights @ weights)) > min(5 * size, len(points) / 4):
                break
        # Truncation (Ionides 2008) in place of tempering keeps the tails that a proposal misses.
        weights = np.minimum(softmax(log_weights), 2 / count) if power > 0.4 else weights
        recent = self.history[-2:] if max_kernels > 1 else []
        self.history = [*recent, (points, weights / weights.sum() * count)]
        points, weights = (np.concatenate(parts) for parts in zip(*self.history, strict=True))
        self._set_moments(*_estimate_moments(points, weights, self.mean, self.covariance))
        kernel_count = min(max_kernels, int(weights.sum() / (10 * size)))
        if kernel_count < 2:
            return
        points = np.asfortranarray(
            points[self.rng.choice(len(points), 1500, p=weights / weights.sum())]
        )
        weight = min(1, weights.sum() / len(points))
        means, scales = points[:kernel_count], np.tile(self.covariance / 2, (kernel_count, 1, 1))
        weights = np.ones(kernel_count)
        for _ in range(6):
            kernels = Mixture.from_scales(weights, means, scales, _LOCAL_DF)
            shares = softmax(kernels.compute_log_joint(points), axis=0)
            moments = map(
                partial(_estimate_moments, points), weight * shares, means, scales, strict=True
            )
            means, scales = map(np.array, zip(*moments, strict=True))
            weights = 0.8 * shares.mean(axis=1) + 0.2 / kernel_count
        self._set_mixture(weights, means, scales)

    def _set_moments(self, mean: Array, covariance: Array) -> None:
        self.mean, self.covariance = mean, covariance
        self._set_mixture(np.ones(1), mean[None], covariance[None])

    def _set_mixture(self, weights: Array, means: Array, scales: Array) -> None:
        """The given local kernels, and wide ones about the overall mean."""
        count = 1 + int(self.ridge_sd.any())
        shares = np.array([_WIDE_SHARE, _RIDGE_SHARE][:count])
        wide_scales = (
            2 * self.covariance + np.diag(self.ridge_sd**2) * np.arange(count)[:, None, None]
        )
        wide = Mixture.from_scales(
            shares / shares.sum(), np.tile(self.mean, (count, 1)), wide_scales, _WIDE_DF
        )
        local = Mixture.from_scales(weights, means, scales, _LOCAL_DF)
        self.mixture, self.local_count = local.add_components(wide, shares.sum()), len(weights)


def sample_mixture(
    targets: Sequence[Target],
    rng: np.random.Generator,
    chain_count: int,
    draw_count: int,
    round_size: int = 400,
) -> tuple[Index, Array] | None:
    """Each draw's component, and its point padded with zeros; None if the weights are unreliable.

    A chain resamples its own points systematically and keeps their order. Repeated points are then
    adjacent, so R-hat and the effective sample size account for them. A round of adaptation draws
    about `round_size` points for each dimension.
    """
    proposals = [Proposal(target, rng) for target in targets]
    shares = np.full(len(targets), 1 / len(targets))
    width, total = max(len(p.mean) for p in proposals), max(chain_count * draw_count, 4000)
    for attempt, limit in enumerate(POINTS_PER_DRAW):
        for step in range(_MAX_ROUNDS):
            counts = round_size * width * (1 + attempt) * (shares + 0.3 / len(targets))
            samples = [
                _draw_sample(t, p, int(n))
                for t, p, n in zip(targets, proposals, counts, strict=True)
            ]
            # Each component's mass, and the root mean square of its weights: its best share.
            log_mass, log_rms = (
                np.array([logsumexp(power * w) - np.log(len(w)) for _, w in samples]) / power
                for power in (1, 2)
            )
            if not np.isfinite(log_mass).any():
                return None
            shares = (softmax(log_rms) + softmax(log_mass) + shares * (step > 1)) / (2 + (step > 1))
            efficiency = np.exp(2 * (logsumexp(log_mass) - logsumexp(log_rms)))
            is_good = efficiency > _GOOD_EFFICIENCY * 0.8**step
            for proposal, sample, share in zip(proposals, samples, shares, strict=True):
                proposal.adapt_kernels(
                    sample, _MAX_KERNELS if step + attempt and share > 0.003 else 1
                )
            if step and is_good:
                break
        first_size = int(MIN_EFFECTIVE_SHARE * total / max(efficiency, 0.1))
        component, points, log_weights, is_reliable = _draw_final_sample(
            targets,
            proposals,
            0.94 * shares + 0.06 / len(targets),
            first_size,
            total,
            limit,
            max(points.shape[1] for points, _ in samples),
            rng,
        )
        if is_reliable:
            weights, chains = (
                softmax(log_weights),
                np.array_split(np.arange(len(points)), chain_count),
            )
            selected = np.concatenate(
                [_resample_draws(rng, weights, each, draw_count) for each in chains]
            )
            return component[selected], points[selected]
        for index, proposal in enumerate(proposals):
            rows = component == index
            proposal.adapt_kernels((points[rows], log_weights[rows]), _MAX_KERNELS)
    return None


def _draw_sample(target: Target, proposal: Proposal, count: int) -> Sample:
    points, log_proposal = proposal.draw_points(count)
    with np.errstate(all="ignore"):
        points, log_density = target.evaluate_points(points)
    log_weights = log_density - log_proposal
    return points, np.where(np.isfinite(log_weights), log_weights, -np.inf)


def _draw_final_sample(
    targets: Sequence[Target],
    proposals: Sequence[Proposal],
    shares: Array,
    size: int,
    total: int,
    limit: int,
    width: int,
    rng: np.random.Generator,
) -> tuple[Index, Array, Array, bool]:
    """Components, points and log weights, and whether they suffice for `total` draws."""
    blocks = []
    while True:
        labels = rng.choice(len(proposals), size, p=shares)
        points, log_weights = np.zeros((size, width)), np.empty(size)
        for index in np.unique(labels):
            rows = labels == index
            sample, log_weights[rows] = _draw_sample(targets[index], proposals[index], rows.sum())
            points[rows, : sample.shape[1]] = sample
        blocks.append((labels, points, log_weights - np.log(shares[labels])))
        labels, points, log_weights = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
        weights = softmax(log_weights)
        shortfall = max(
            MIN_EFFECTIVE_SHARE * total * (weights @ weights), weights.max() / MAX_WEIGHT
        )
        if shortfall <= 1 or not len(weights) * shortfall < min(
            limit * total, _MAX_ELEMENTS / width
        ):
            return labels, points, log_weights, bool(shortfall <= 1)
        size = int(len(weights) * np.clip(shortfall - 0.9, 0.2, 1))


def _estimate_moments(
    points: Array, weights: Array, mean: Array, covariance: Array
) -> tuple[Array, Array]:
    """The weighted mean and covariance, shrunk towards the given ones if few points count."""
    count = weights.sum() + 1e-12
    new_mean, step = weights @ points / count, count / (count + 1.5 * len(mean))
    new_covariance = (weights * (points - new_mean).T) @ (points - new_mean) / count
    return mean + step * (new_mean - mean), covariance + step * (new_covariance - covariance)


def _resample_draws(rng: np.random.Generator, weights: Array, index: Index, count: int) -> Index:
    """Systematic resampling of `index`."""
    cumulative = weights[index].cumsum()
    positions = (np.arange(count) + rng.random()) / count * cumulative[-1]
    return np.asarray(index[np.minimum(np.searchsorted(cumulative, positions), len(index) - 1)])
