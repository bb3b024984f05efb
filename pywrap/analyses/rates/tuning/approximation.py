"""Laplace's approximation as Chebyshev series in tau, and the sampler settings that follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebval, chebvander
from scipy.special import expit, log_expit, softmax

from pywrap.analyses.rates.tuning.laplace import MarginalPosterior, interpolate_rows
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array


@dataclass(frozen=True)
class TauDomain:
    """The range of tau, which asinh(tau / scale) maps to x from -1 to 1."""

    low: float  # in asinh(tau / scale)
    high: float
    scale: float

    @property
    def bounds(self) -> Array:
        return self.compute_tau(np.array([-1.0, 1.0]))

    def compute_tau(self, x: Array) -> Array:
        return self.scale * np.sinh(self.low + (self.high - self.low) * (x + 1) / 2)

    def compute_x(self, tau: Array) -> Array:
        return 2 * (np.arcsinh(tau / self.scale) - self.low) / (self.high - self.low) - 1


@dataclass(frozen=True)
class Approximation:
    """The posterior of the coefficients given tau. A series has its terms on the first axis."""

    domain: TauDomain
    mode_series: Array  # (term, coefficient)
    log_sd_series: Array  # (term, coefficient)
    limit_series: Array  # (term, 2): the log distances from the mode to mu's two limits
    log_marginal_series: Array  # (term,): the log likelihood of tau
    covariance: Array  # (node, coefficient, coefficient), at the Chebyshev nodes


def approximate_posterior(posterior: MarginalPosterior) -> Approximation:
    s, scanned_modes = posterior.scan_tau()
    domain = TauDomain(s[0], s[-1], posterior.tau_scale)
    tau = domain.compute_tau(chebpts1(3 + int(np.ceil(3 * np.ptp(s)))))
    start = interpolate_rows(np.arcsinh(tau / domain.scale), s, scanned_modes)
    modes = posterior.find_modes(start, tau, tolerance=1e-3)
    return Approximation(
        domain,
        fit_series(modes.coefficients),
        fit_series(np.log(modes.covariance.diagonal(axis1=1, axis2=2)) / 2),
        fit_series(np.log(posterior.find_mu_limits(modes, tau).T)),
        fit_series(modes.log_marginal),
        modes.covariance,
    )


def fit_series(values: Array, axis: int = 0) -> Array:
    """The Chebyshev coefficients of the polynomial through `values` at `chebpts1`."""
    count = values.shape[axis]
    transform = chebvander(chebpts1(count), count - 1).T * (2 / count)
    transform[0] /= 2
    return np.moveaxis(np.tensordot(transform, values, (1, axis)), 0, axis)


def compute_initial_state(
    approximation: Approximation, tau_prior: Prior
) -> tuple[list[dict[str, Any]], Array]:
    """Dispersed initial values, and the covariance of Stan's unconstrained (tau, mu, beta)."""
    domain = approximation.domain
    tau_min, tau_max = domain.bounds
    unconstrained = np.linspace(-25, 10, 500)
    tau = tau_min + (tau_max - tau_min) * expit(unconstrained)
    x = domain.compute_x(tau)
    log_jacobian = log_expit(unconstrained) + log_expit(-unconstrained)
    log_density = chebval(x, approximation.log_marginal_series) + tau_prior.compute_log_density(tau)
    weights = softmax(log_density + log_jacobian)

    sd = np.sqrt(approximation.covariance.diagonal(axis1=1, axis2=2))
    correlations = approximation.covariance / (sd[:, None] * sd[..., None])
    nearest_node = np.abs(x[:, None] - chebpts1(len(sd))).argmin(axis=1)
    correlation = np.tensordot(np.bincount(nearest_node, weights, len(sd)), correlations, 1)
    inv_metric = np.diag(np.full(len(correlation) + 1, 1e-12))
    inv_metric[0, 0] += max(weights @ (unconstrained - weights @ unconstrained) ** 2, 1e-3)
    inv_metric[1:, 1:] += (correlation + correlation.T) / 2

    inits = []
    for probability, sign in zip((0.05, 0.95, 0.3, 0.7), (1, -1, -1, 1), strict=True):
        index = np.searchsorted(weights.cumsum(), probability)
        offset = sign * np.exp(chebval(x[index], approximation.log_sd_series)) * correlation[0]
        mu, *beta = chebval(x[index], approximation.mode_series) + offset
        inits.append({"tau": tau[index], "mu": mu, "beta": np.array(beta)})
    return inits, inv_metric
