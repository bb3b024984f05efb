"""Laplace's approximation to the posterior of the coefficients, at many values of tau at once.

The coefficients are mu, then beta. tau is searched as s = asinh(tau / tau_scale), in which the
likelihood is smooth both near zero and for large tau.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pywrap.analyses.rates.numerics.conditional import integrate_units
from pywrap.analyses.rates.numerics.population import NO_OUTLIERS, Contamination, Units
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array

TAU_LOG_CUTOFF = 18  # tau's range ends where its log density has fallen by this much
# With outliers, that density has a long tail at small tau where the likelihood is not smooth.
ROBUST_TAU_LOG_CUTOFF = 12
MAX_TAU = 1e6
SCAN_STEP = 1.5  # in s


@dataclass(frozen=True)
class Modes:
    """The conditional modes of the coefficients, one for each tau."""

    coefficients: Array  # (tau, term)
    covariance: Array  # (tau, term, term)
    log_density: Array  # at the mode, without tau's prior

    @property
    def log_marginal(self) -> Array:
        """The log likelihood of tau, with the coefficients integrated out."""
        return np.asarray(self.log_density + np.linalg.slogdet(self.covariance)[1] / 2)


@dataclass(frozen=True)
class MarginalPosterior:
    """The posterior with the units integrated out."""

    units: Units  # distinct
    multiplicity: Array
    priors: Mapping[str, Prior]
    contamination: Contamination = NO_OUTLIERS

    @cached_property
    def tau_scale(self) -> float:
        """The standard error of the most precise unit: the likelihood is flat for smaller tau."""
        units = self.units
        information = units.family.compute_information(units.trials, np.nan_to_num(units.raw_rates))
        return float((1 + information.max()) ** -0.5)

    def compute_derivatives(self, coefficients: Array, tau: Array) -> tuple[Array, Array, Array]:
        """The log density given tau, its gradient, and a positive definite negative Hessian."""
        units, design = self.units, self.units.design
        eta = coefficients @ design.T + units.baseline
        terms = integrate_units(units, eta, tau, self.contamination, derivatives=True)
        values, scores, weights = terms * self.multiplicity
        log_density, gradient = values.sum(axis=1), scores @ design
        information = np.array([(design.T * row) @ design for row in weights])
        for term, column in enumerate(coefficients.T):
            prior = self.priors["beta" if term else "mu"]
            location, precision = prior.match_normal(column)
            log_density += prior.compute_log_density(column)
            gradient[:, term] -= precision * (column - location)
            information[:, term, term] += 1e-10 * information[:, term, term] + precision + 1e-20
        return log_density, gradient, information

    def find_modes(self, start: Array, tau: Array, tolerance: float) -> Modes:
        """Newton's method with step halving, until each squared step is under `tolerance` sd."""
        modes, damping = start.copy(), np.ones(len(tau))
        log_density, gradient, information = self.compute_derivatives(modes, tau)
        for _ in range(100):
            step = np.linalg.solve(information, gradient[..., None])[..., 0]
            decrement = np.sum(step * gradient, axis=1)
            active = np.flatnonzero((decrement >= tolerance) & (damping > 1e-3))
            if not active.size:
                break
            length = np.abs(step @ self.units.design.T).max(axis=1) / (5 + 5 * tau)
            trial = (modes + step * (damping / np.maximum(length, 1))[:, None])[active]
            results = self.compute_derivatives(trial, tau[active])
            improved = results[0] > log_density[active]
            for current, new in zip(
                (modes, log_density, gradient, information), (trial, *results), strict=True
            ):
                current[active[improved]] = new[improved]
            damping[active] = np.where(improved, 1, damping[active] / 2)
        converged = decrement < tolerance
        return Modes(
            modes + step * converged[:, None],
            np.linalg.inv(information).astype(float),
            log_density + decrement / 2 * converged,
        )

    def scan_tau(self) -> tuple[Array, Array]:
        """Ascending values of s whose ends bracket its posterior, and the modes at them.

        A coarse scan comes first, because precise units that agree and one that does not can
        give two modes. Bisection then tightens each end.
        """
        units, scale = self.units, self.tau_scale
        events, trials = self.multiplicity @ units.events, self.multiplicity @ units.trials
        pooled = units.family.estimate_theta(events, trials)
        mu = pooled - np.average(units.baseline, weights=self.multiplicity)
        pending = np.arange(0, np.arcsinh(3 / scale) + SCAN_STEP, SCAN_STEP)
        start = np.tile(mu * np.eye(1, units.design.shape[1]), (len(pending), 1))
        cutoff = ROBUST_TAU_LOG_CUTOFF if self.contamination.share else TAU_LOG_CUTOFF
        if self.contamination.share:
            # With outliers, a small tau gives several modes. The one near most of the units is
            # reached by following the mode down from a large tau.
            for index in reversed(range(len(pending))):
                tau = scale * np.maximum(np.sinh(pending[[index]]), 1e-3)
                start[: index + 1] = self.find_modes(start[[index]], tau, tolerance=1).coefficients
        points = np.empty((0, 2 + start.shape[1]))  # s, its log density, and the mode
        for _ in range(80):
            tau = scale * np.maximum(np.sinh(pending), 1e-3)
            modes = self.find_modes(start, tau, tolerance=1)
            log_prior = self.priors["tau"].compute_log_density(tau) + np.log(np.cosh(pending))
            rows = np.column_stack([pending, modes.log_marginal + log_prior, modes.coefficients])
            points = np.vstack([points, rows])
            points = points[np.argsort(points[:, 0])]
            s, log_density = points[:, :2].T
            inside = np.flatnonzero(log_density >= log_density.max() - cutoff)[[0, -1]]
            outside = np.clip(inside + np.array([-1, 1]), 0, len(s) - 1)
            is_loose = np.abs(s[inside] - s[outside]) >= 0.15 * np.ptp(s[outside])
            if inside[1] == outside[1] and scale * np.sinh(s[-1]) < MAX_TAU:
                pending = s[-1:] + SCAN_STEP
            elif is_loose.any():
                pending = (s[inside] + s[outside])[is_loose] / 2
            else:
                break
            start = interpolate_rows(pending, s, points[:, 2:])
        points = points[outside[0] : outside[1] + 1]
        return points[:, 0], points[:, 2:]

    def find_mu_limits(self, modes: Modes, tau: Array) -> Array:
        """How far mu must decrease, and increase, for a negligible density: as (2, tau).

        With few events the density drops sharply on one side and follows the prior on the other.
        So each side is searched, by Newton's method on log decrease against log distance.
        """
        cutoff = 20 + 1.3 * modes.coefficients.shape[1]
        mu_sd = np.sqrt(modes.covariance[:, 0, 0])
        direction = modes.covariance[:, 0] / mu_sd[:, None]  # one sd of mu, with beta following
        direction = np.vstack([-direction, direction])
        distance = np.full(len(direction), np.sqrt(2 * cutoff))
        active = np.arange(len(direction))
        for _ in range(12):
            node, offset = active % len(tau), distance[active, None] * direction[active]
            value, gradient, _ = self.compute_derivatives(
                modes.coefficients[node] + offset, tau[node]
            )
            decrease = np.maximum(modes.log_density[node] - value, 1e-3)
            power = np.maximum(-np.sum(gradient * offset, axis=1) / decrease, 0.5)
            factor = np.clip((cutoff / decrease) ** (1 / power), 0.3, 3)
            distance[active] = np.minimum(distance[active] * factor, 100)
            active = active[(np.abs(np.log(decrease / cutoff)) > 0.1) & (distance[active] < 100)]
            if not active.size:
                break
        return np.asarray(distance.reshape(2, -1) * mu_sd)


def interpolate_rows(x: Array, known_x: Array, known_rows: Array) -> Array:
    return np.column_stack([np.interp(x, known_x, column) for column in known_rows.T])
