"""Mixtures of multivariate t distributions, as proposals for importance or Metropolis sampling."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from pywrap.core.arrays import Array


@dataclass(frozen=True)
class Mixture:
    weights: Array
    means: Array  # (component, coordinate)
    factors: Array  # the Cholesky factors of the scale matrices
    df: Array  # each component's degrees of freedom

    @classmethod
    def from_scales(cls, weights: Array, means: Array, scales: Array, df: float) -> Mixture:
        """Components with these scale matrices, and with equal degrees of freedom."""
        factors = np.asarray(np.linalg.cholesky(scales), dtype=float)
        return cls(weights, means, factors, np.full(len(weights), df))

    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        """Independent points, shaped (point, coordinate)."""
        parts, sizes = [], rng.multinomial(count, self.weights)
        for size, mean, factor, df in zip(sizes, self.means, self.factors, self.df, strict=True):
            z = rng.standard_normal((len(mean), size)) * np.sqrt(df / rng.chisquare(df, size))
            parts.append(mean[:, None] + factor @ z)
        return np.hstack(parts).take(rng.permutation(count), axis=1).T

    def compute_log_joint(self, points: Array) -> Array:
        """Each component's log weight and log density, as (component, point)."""
        result = np.empty((len(self.weights), len(points)))
        for row, mean, inverse, df in zip(result, self.means, self._inverses, self.df, strict=True):
            z = inverse @ (points.T - mean[:, None])
            row[:] = -(df + len(mean)) / 2 * np.log(1 + np.einsum("cp,cp->p", z, z) / df)
        return result + self._log_constants[:, None]

    def compute_log_density(self, points: Array) -> Array:
        return sum_exponentials(self.compute_log_joint(points))

    def add_components(self, other: Mixture, share: float) -> Mixture:
        """This mixture with `other` added, at `share` of the weight."""
        return Mixture(
            np.append((1 - share) * self.weights, share * other.weights),
            np.vstack([self.means, other.means]),
            np.vstack([self.factors, other.factors]),
            np.append(self.df, other.df),
        )

    @cached_property
    def _inverses(self) -> Array:
        return np.asarray(np.linalg.inv(self.factors), dtype=float)

    @cached_property
    def _log_constants(self) -> Array:
        size, df = self.means.shape[1], self.df
        constants = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(np.pi * df)
        log_determinants = np.log(self.factors.diagonal(0, 1, 2)).sum(axis=1)
        return np.asarray(np.log(self.weights) + constants - log_determinants)


def count_effective(log_weight: Array) -> float:
    weight = np.exp(log_weight - log_weight.max())
    return float(weight.sum() ** 2 / (weight @ weight))


def sum_exponentials(log_values: Array) -> Array:
    """logsumexp over the first axis, without SciPy's overhead."""
    largest = log_values.max(axis=0)
    return np.asarray(largest + np.log(np.exp(log_values - largest).sum(axis=0)))
