"""Several curves, each integrated out by its own importance sampler.

Given the link and the shared parameters, the curves are independent. The product of their mean
importance weights is then an unbiased estimate of the likelihood, so sampling the few shared
parameters with it is exact (importance sampling squared; Tran, Scharth, Pitt and Kohn).
"""

from dataclasses import dataclass

import numpy as np

from pywrap.analyses.dose.sampling.density import CurveBlock, SharedBlock, Values
from pywrap.analyses.dose.sampling.importance import Proposal
from pywrap.core.arrays import Array, Index

SELECTION_COUNT = 2  # particles kept for each curve, so that a repeated point gives distinct draws
_LOG_VARIANCE = 0.5  # of the likelihood's estimate: it sets the numbers of particles
_PARTICLE_LIMITS = (2, 400)  # for each point, curve and variant
_MIXTURE_SD, _MAX_KERNELS = 0.65, 3  # a noisier curve's proposal has several local kernels
_PILOT_SIZES = (60, 100)  # points, in each round of the first adaptation
_MIN_ADAPTATION_POINTS = 50
_ADAPTATION_PARTICLES = 2000
_BLOCK_ELEMENTS = 40_000  # particles times rows evaluated at once
_LOG_FLOOR = -1e30  # in place of minus infinity, whose differences are undefined


@dataclass(frozen=True)
class _Estimate:
    """One curve and variant, at each point of the shared parameters."""

    log_mass: Array  # (point,)
    selected: Array  # (point, SELECTION_COUNT, dimension)
    particles: Array  # (point, particle, dimension): the first few, for adaptation
    weights: Array  # (point, particle): theirs, over the mean weight at the point
    mean_square: Array  # (point,), of all those ratios


class _CurveSampler:
    """The importance sampler of one curve in one variant."""

    def __init__(self, block: CurveBlock, rng: np.random.Generator) -> None:
        self.block, self.rng, self.particle_count = block, rng, 6
        self.proposal = Proposal(block, rng)
        self.sd = 0.0  # of one particle's contribution to the log likelihood

    def estimate_mass(self, shared: Values, point_count: int) -> _Estimate:
        count, kept_count = self.particle_count, -(-_ADAPTATION_PARTICLES // point_count)
        step = max(1, _BLOCK_ELEMENTS // (count * len(self.block.likelihood.rows)))
        parts = []
        for index in np.split(np.arange(point_count), np.arange(step, point_count, step)):
            particles, log_proposal = self.proposal.draw_points(len(index) * count)
            given = self.block.select_shared(shared, np.repeat(index, count))
            log_weights = self.block.compute_log_density(particles, given) - log_proposal
            log_weights = np.where(np.isfinite(log_weights), log_weights, _LOG_FLOOR)
            log_weights = log_weights.reshape(-1, count)
            largest = log_weights.max(axis=1, keepdims=True)
            weights = np.exp(log_weights - largest)
            mean = weights.mean(axis=1, keepdims=True)
            weights /= mean
            particles = particles.reshape(len(index), count, -1)
            selected = _draw_indexes(self.rng, weights, SELECTION_COUNT)
            parts.append(
                (
                    (largest + np.log(mean))[:, 0],
                    particles[np.arange(len(index))[:, None], selected],
                    particles[:, :kept_count].copy(),
                    weights[:, :kept_count].copy(),
                    np.mean(weights**2, axis=1),
                )
            )
        return _Estimate(*map(np.concatenate, zip(*parts, strict=True)))

    def adapt_kernels(
        self, estimate: _Estimate, index: Index, share: Array, *, is_mixture: bool
    ) -> None:
        """Fit the particles at the points `index`, where the variant has probability `share`."""
        count = self.particle_count
        variance = share**2 * np.maximum(estimate.mean_square[index] - 1, 0) * count / (count - 1)
        self.sd = float(np.sqrt(variance.mean()))
        log_weights = np.log(share[:, None] * estimate.weights[index] + 1e-300).ravel()
        particles = estimate.particles[index].reshape(len(log_weights), -1)
        is_mixture &= self.sd > _MIXTURE_SD or self.proposal.local_count > 1
        self.proposal.adapt_kernels((particles, log_weights), _MAX_KERNELS if is_mixture else 1)


class NestedTarget:
    """The posterior of the shared parameters under one link.

    Every evaluation adapts the curves' proposals for the next, which leaves each one unbiased.
    """

    def __init__(
        self, shared: SharedBlock, blocks: list[list[CurveBlock]], rng: np.random.Generator
    ) -> None:
        """`blocks` are indexed by curve and variant."""
        self.shared, self.blocks, self.rng = shared, blocks, rng
        self.samplers = [_CurveSampler(block, rng) for row in blocks for block in row]
        self.curve_width = 1 + max(sampler.block.dimension for sampler in self.samplers)
        self.ridge_sd = np.zeros(max(1, shared.dimension))
        self.evaluation_count = 0
        with np.errstate(all="ignore"):
            for size in _PILOT_SIZES:
                self.evaluate_points(self.draw_approximately(rng, size))

    def draw_approximately(self, rng: np.random.Generator, count: int) -> Array:
        """A proposal needs a coordinate, so a standard normal one is added if there is none."""
        if self.shared.dimension:
            return self.shared.draw_approximately(rng, count)
        return rng.standard_normal((count, 1))

    def evaluate_points(self, points: Array) -> tuple[Array, Array]:
        """The points with each curve's variant and coordinates appended, and their log density."""
        count, (regime_prior, variant_prior) = len(points), self.shared.modes.spec.regimes
        values, log_density = self.shared.constrain_points(points)
        if not self.shared.dimension:
            log_density = -0.5 * points[:, 0] ** 2
        estimates = [sampler.estimate_mass(values, count) for sampler in self.samplers]
        log_mass = np.transpose([estimate.log_mass for estimate in estimates])
        joint = log_mass.reshape(count, 1, len(self.blocks), -1) + np.log(variant_prior)[:, None]
        by_curve = np.logaddexp.reduce(joint, axis=-1)  # (point, regime, curve)
        by_regime = np.log(regime_prior) + by_curve.sum(axis=-1)
        total = np.logaddexp.reduce(by_regime, axis=-1)
        log_density = np.where(total > _LOG_FLOOR / 2, log_density + total, -np.inf)
        regime_share = np.exp(by_regime - total[:, None])
        variant_share = np.exp(joint - by_curve[..., None])
        if count >= _MIN_ADAPTATION_POINTS:
            shares = np.einsum("nr,nrgv->gvn", regime_share, variant_share).reshape(-1, count)
            self._adapt_samplers(estimates, shares, log_density)
        regime = _draw_indexes(self.rng, regime_share, 1)[:, 0]
        variants = _draw_indexes(self.rng, variant_share[np.arange(count), regime], SELECTION_COUNT)
        latent = np.zeros((*variants.shape, self.curve_width))  # (point, curve, selection, ...)
        latent[..., 0] = variants
        for sampler, estimate in zip(self.samplers, estimates, strict=True):
            block = sampler.block
            is_selected = variants[:, block.curve] == block.variant_index
            coordinates = latent[:, block.curve, :, 1 : 1 + block.dimension]
            coordinates[is_selected] = estimate.selected[is_selected]
        return np.hstack([points, latent.reshape(count, -1)]), log_density

    def constrain_draws(self, points: Array) -> tuple[Values, list[Values]]:
        """The shared values and each curve's, at points that `evaluate_points` extended."""
        count, (shared, _) = len(points), self.shared.constrain_points(points)
        shape = (count, len(self.blocks), SELECTION_COUNT, self.curve_width)
        latent = points[:, max(1, self.shared.dimension) :].reshape(shape)
        latent = latent[np.arange(count), :, np.arange(count) % SELECTION_COUNT]
        curves: list[Values] = [{} for _ in self.blocks]
        for block in (sampler.block for sampler in self.samplers):
            index = np.flatnonzero(latent[:, block.curve, 0] == block.variant_index)
            given = block.select_shared(shared, index)
            for name, value in block.constrain_points(latent[index, block.curve, 1:], given)[
                0
            ].items():
                curves[block.curve].setdefault(name, np.empty((count, value.shape[1])))[index] = (
                    value
                )
        return shared, curves

    def _adapt_samplers(
        self, estimates: list[_Estimate], shares: Array, log_density: Array
    ) -> None:
        """Refit the proposals at the more probable points, with Neyman allocation of particles."""
        log_density = np.nan_to_num(log_density, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        index = np.argsort(log_density)[len(log_density) // 5 :]
        self.evaluation_count += 1
        for sampler, estimate, share in zip(self.samplers, estimates, shares, strict=True):
            sampler.adapt_kernels(
                estimate, index, share[index], is_mixture=self.evaluation_count > 2
            )
        if self.evaluation_count >= len(_PILOT_SIZES):
            sds = np.array([sampler.sd for sampler in self.samplers])
            counts = np.clip(np.ceil(sds * sds.sum() / _LOG_VARIANCE), *_PARTICLE_LIMITS)
            for sampler, particle_count in zip(self.samplers, counts, strict=True):
                sampler.particle_count = int(particle_count)


def _draw_indexes(rng: np.random.Generator, weights: Array, count: int) -> Index:
    """`count` independent indexes into the last axis of `weights`, in a new last axis."""
    cumulative = weights.cumsum(axis=-1)
    thresholds = rng.random((*weights.shape[:-1], count)) * cumulative[..., -1:]
    return np.asarray((cumulative[..., None, :-1] < thresholds[..., None]).sum(axis=-1))
