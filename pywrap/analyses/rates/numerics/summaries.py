"""Each unit's posterior, from the draws of the population and with no units-by-draws array.

It is a mixture, over those draws, of the unit's conditional distributions. The draws are
grouped into strata of tau and of the unit's linear predictor, so that a few quadratures do the
work of thousands. The variance that remains within a stratum widens its component.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, ndtri

from pywrap.analyses.rates.numerics.conditional import (
    BLOCK_SIZE,
    Conditional,
    compute_component_probabilities,
    iterate_blocks,
)
from pywrap.analyses.rates.numerics.families import RateFamily
from pywrap.analyses.rates.numerics.population import Population, Units, compute_stratum_edges
from pywrap.core.arrays import Array
from pywrap.engine.parallel import map_in_threads
from pywrap.stats.intervals import SUMMARY_COLUMNS, compute_summary_probabilities


def name_ratio_columns(family: RateFamily) -> list[str]:
    return [family.ratio_name + suffix for suffix in ("", "_lower", "_upper")]


@dataclass(frozen=True)
class Strata:
    """For each stratum: its weight and tau, and the mean and variance of each unit's eta."""

    weight: Array
    tau: Array
    eta: Array  # (unit, stratum)
    eta_variance: Array

    @classmethod
    def from_population(cls, units: Units, population: Population) -> Strata:
        design = units.design if units.design.shape[1] > 1 else units.design[:1]
        count = population.count_eta_strata(design)
        sizes, taus, means, variances = [], list[float](), [], []
        for draws in population.tau_strata:
            eta = design @ population.coefficients[draws].T
            if count > 1:
                eta.sort(axis=1)
            edges = np.array(compute_stratum_edges(len(draws), count))
            size = edges[1:] - edges[:-1]
            mean = np.add.reduceat(eta, edges[:-1], axis=1) / size
            square = np.add.reduceat(eta**2, edges[:-1], axis=1) / size
            sizes.append(size)
            taus += [population.compute_rms_tau(draws)] * len(size)
            means.append(mean)
            variances.append(np.maximum(square - mean**2, 0))
        eta = np.hstack(means) + units.baseline[:, None]
        return cls(np.hstack(sizes) / len(population), np.array(taus), eta, np.hstack(variances))


@dataclass(frozen=True)
class Mixture:
    """For each unit, a mixture of conditional effects, each shifted to `centre` and scaled."""

    components: Conditional  # (component of the population, unit, stratum)
    weight: Array
    centre: Array
    scale: Array

    def compute_mean(self, values: Array) -> Array:
        """From values shaped like the components, after any further axes, to (..., unit)."""
        return np.asarray(np.einsum("...cus,cus->...u", values, self.weight))

    def compute_cdf_and_density(self, x: Array) -> tuple[Array, Array]:
        """The distribution function and the density at x, shaped (..., unit)."""
        effect = self.components.mean + (x[..., None, :, None] - self.centre) / self.scale
        cdf, density = self.components.compute_cdf_and_density(effect)
        return np.clip(self.compute_mean(cdf), 0, 1), self.compute_mean(density / self.scale)

    def compute_quantiles(self, probabilities: Array) -> Array:
        """Quantiles for probabilities shaped (..., unit), by Newton's method within a bracket."""
        bounds = self.centre + self.scale * (self.components.grid[[0, -1]] - self.components.mean)
        low, high = bounds[0].min(axis=(0, 2)), bounds[1].max(axis=(0, 2))
        mean = self.compute_mean(self.centre)
        squares = self.scale**2 * self.components.variance + (self.centre - mean[:, None]) ** 2
        x = np.clip(mean + ndtri(probabilities) * np.sqrt(self.compute_mean(squares)), low, high)
        tolerance = 1e-3 * np.minimum(probabilities, 1 - probabilities) + 1e-9
        for _ in range(60):
            cdf, density = self.compute_cdf_and_density(x)
            error = cdf - probabilities
            low, high = np.where(error < 0, x, low), np.where(error < 0, high, x)
            newton = x - error / np.maximum(density, 1e-100)
            inside, converged = (low <= newton) & (newton <= high), np.abs(error) < tolerance
            x = np.where(inside, newton, np.where(converged, x, (low + high) / 2))
            if converged.all():
                break
        return np.asarray(x)

    def compute_mean_rate(self, family: RateFamily) -> Array:
        thetas = self.centre + self.scale * (self.components.grid - self.components.mean)
        return self.compute_mean(self.components.compute_expectation(family.compute_rate(thetas)))


def summarize_units(
    units: Units, population: Population, level: float, threshold: float | None, *, adjusted: bool
) -> dict[str, Array]:
    """The columns of the unit table that need no comparison between units."""
    distinct, inverse = units.deduplicate_units()
    probabilities = compute_summary_probabilities(level)[:, None]
    family, contamination = units.family, population.contamination

    def summarize_block(item: tuple[Units, Strata]) -> dict[str, Array]:
        block, strata = item
        sds = contamination.compute_sds(strata.tau[None])
        components = _condition_block(block, strata.eta, sds)
        weight = strata.weight * compute_component_probabilities(components, contamination)
        # A change in eta moves theta by `shrinkage` times as much, and the effect by the rest.
        variance_ratio = strata.eta_variance / components.variance
        scale = np.sqrt(1 + components.shrinkage**2 * variance_ratio)
        thetas = Mixture(components, weight, strata.eta + components.mean, scale)
        scale = np.sqrt(1 + (1 - components.shrinkage) ** 2 * variance_ratio)
        effects = Mixture(components, weight, components.mean, scale)
        columns = {
            "mean": thetas.compute_mean_rate(family),
            **dict(
                zip(
                    SUMMARY_COLUMNS,
                    family.compute_rate(thetas.compute_quantiles(probabilities)),
                    strict=True,
                )
            ),
            "shrinkage": thetas.compute_mean(components.shrinkage),
            "prob_above_typical": 1 - effects.compute_cdf_and_density(np.zeros(len(block)))[0],
            "prob_outlier": np.minimum(weight[1:].sum(axis=(0, 2)), 1),
        }
        if threshold is not None:
            limit = family.apply_link(np.full(len(block), threshold))
            columns["prob_above"] = 1 - thetas.compute_cdf_and_density(limit)[0]
        if adjusted:
            columns["expected"] = family.compute_rate(strata.eta @ strata.weight)
            ratios = np.exp(np.minimum(effects.compute_quantiles(probabilities), 700))
            columns |= dict(zip(name_ratio_columns(family), ratios, strict=True))
        return columns

    blocks = list(map_in_threads(summarize_block, _iterate_strata(distinct, population)))
    return {
        name: np.concatenate([columns[name] for columns in blocks])[inverse] for name in blocks[0]
    }


def compute_log_predictive(
    units: Units, population: Population, events: Array, trials: Array
) -> Array:
    """The log probability of each unit's later counts, given its earlier counts."""
    scores, start = [], 0
    contamination, compute_constant = population.contamination, units.family.compute_log_constant
    for block, strata in _iterate_strata(units, population):
        later_y, later_n = (x[start : start + len(block)] for x in (events, trials))
        total = replace(block, events=block.events + later_y, trials=block.trials + later_n)
        sds = contamination.compute_sds(np.sqrt(strata.tau**2 + strata.eta_variance))
        joint, earlier = (
            np.logaddexp.reduce(
                _condition_block(counts, strata.eta, sds).log_likelihood
                + contamination.log_shares[:, None, None]
            )
            for counts in (total, block)
        )
        scores.append(
            logsumexp(joint - earlier, b=strata.weight, axis=1)
            + compute_constant(later_y, later_n)
            + compute_constant(block.events, block.trials)
            - compute_constant(total.events, total.trials)
        )
        start += len(block)
    return np.concatenate(scores)


def draw_thetas(units: Units, population: Population, rng: np.random.Generator) -> Array:
    """One theta of each unit for each of the population's draws, as (draw, unit)."""
    thetas, contamination = [], population.contamination
    for block in iterate_blocks(units, population.compute_eta(units), population.tau):
        events, trials, eta, tau = (values[:, None] for values in block)
        components = Conditional(events, trials, eta, contamination.compute_sds(tau), units.family)
        weight = compute_component_probabilities(components, contamination)
        mixture = Mixture(components, weight, eta + components.mean, np.ones_like(weight))
        thetas.append(mixture.compute_quantiles(rng.random(len(eta))))
    return np.concatenate(thetas).reshape(len(population), len(units))


def _condition_block(block: Units, eta: Array, sds: Array) -> Conditional:
    return Conditional(block.events[:, None], block.trials[:, None], eta, sds, block.family)


def _iterate_strata(units: Units, population: Population) -> Iterator[tuple[Units, Strata]]:
    size = BLOCK_SIZE // (
        len(population.tau_strata) * population.count_eta_strata(units.design[:1])
    )
    for start in range(0, len(units), size):
        block = units[start : start + size]
        yield block, Strata.from_population(block, population)
