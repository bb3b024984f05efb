"""A normal approximation to the posterior, for initial values, the metric and non-centring.

It only tunes the sampler: a poor approximation costs time, not accuracy.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from pywrap.analyses.factorial.likelihoods import Likelihood, Rows
from pywrap.analyses.factorial.spec import ColumnPriors
from pywrap.core.arrays import Array

MAX_ITERATIONS = 40
_MAX_ABS_ETA = 7.0  # under a nonlinear link; beyond it the weights underflow
_MAX_ETA_STEP = 2.0


@dataclass(frozen=True)
class Approximation:
    """The coefficients' mean and covariance, given that the noise scale is `noise_scale`."""

    mean: Array
    covariance: Array
    noise_scale: float  # sigma, or the factor by which overdispersion inflates standard errors
    residual_df: float
    noncentring: Array  # the elasticity of each coefficient's sd to the noise scale


def approximate_posterior(
    likelihood: Likelihood, rows: Rows, priors: ColumnPriors
) -> Approximation:
    """Fisher scoring, alternating with updates of the noise scale and the slab probabilities.

    Precisions are multiplied by the squared noise scale, so the likelihood's does not change.
    """
    x, has_noise = rows.x, likelihood.auxiliary_name is not None
    mean, slab_probability = np.zeros(x.shape[1]), np.ceil(priors.inclusion)
    has_spike = slab_probability != priors.inclusion
    spike_precision = 1 / np.where(priors.spike > 0, priors.spike, np.inf) ** 2
    min_noise = max(likelihood.min_noise_scale, np.sqrt(rows.pooled_ss / rows.observation_count))
    noise, is_first_update = min_noise or 1.0, True
    mixture_variance = np.zeros(len(mean))
    weights, scores = _linearize_model(likelihood, rows, mean)
    for _ in range(MAX_ITERATIONS):
        # The scale mixture that represents a Student t slab, evaluated at the mean.
        distance = ((mean - priors.location) / priors.scale) ** 2
        slab = slab_probability * (noise / priors.scale) ** 2
        slab *= (1 + 1 / priors.df) / (1 + distance / priors.df)
        spike = (1 - slab_probability) * spike_precision
        information = x.T * weights @ x
        jitter = 1e-11 * np.diag(information)  # keeps aliased columns invertible
        covariance = np.linalg.inv(information + np.diag(slab + spike + jitter))
        gradient = x.T @ scores - spike * mean - slab * (mean - priors.location)
        step = covariance @ gradient
        if not likelihood.is_gaussian:
            step /= max(1, np.abs(x @ step).max() / _MAX_ETA_STEP)
        mean = mean + step
        weights, scores = _linearize_model(likelihood, rows, mean)
        residual_df = max(rows.observation_count - slab_probability.sum(), 1)
        if not likelihood.is_gaussian and step @ gradient > noise**2:
            continue

        previous_noise, previous_probability = noise, slab_probability
        if has_noise and is_first_update and residual_df == 1 and has_spike.any():
            # No residual is left. A third of null coefficients lie within 0.43 standard errors.
            noise = max(
                np.quantile(abs(mean) / np.sqrt(np.diag(covariance)), 1 / 3) / 0.43, min_noise
            )
        elif has_noise:
            residual_ss = np.sum(scores**2 / weights) + rows.pooled_ss + spike @ mean**2
            noise = max(np.sqrt(residual_ss / residual_df), min_noise)
        is_first_update = False
        conditional, mixture_variance = _weigh_components(
            priors, mean, np.diag(covariance), slab + spike, noise
        )
        # Half steps stop correlated columns from oscillating.
        damped = np.where(conditional > 0.999, 1, (conditional + slab_probability) / 2)
        slab_probability = np.where(has_spike, damped, slab_probability)
        change = max(
            *abs(slab_probability - previous_probability), abs(np.log(noise / previous_noise))
        )
        if change < 0.005 and step @ gradient < (0.05 * noise) ** 2:
            break
    variance = np.diag(covariance)
    noncentring = np.clip(1 - covariance**2 @ slab / variance, 0, 1) * has_noise
    if likelihood.is_gaussian and has_spike.any() and rows.observation_count == len(mean) <= 8:
        # With so few terms, all may be active and sigma near 0. The posterior then contracts
        # onto the exact fit, which must be the centre.
        mean, noncentring = np.asarray(np.linalg.lstsq(x, rows.y)[0], float), np.ones(len(mean))
    covariance = noise**2 * (covariance + covariance.T) / 2
    # A coefficient that may lie in either component varies more than it does within one.
    covariance += np.diag(has_spike * np.maximum(mixture_variance - np.diag(covariance), 0))
    return Approximation(mean, covariance, float(noise), float(residual_df), noncentring)


def _linearize_model(likelihood: Likelihood, rows: Rows, beta: Array) -> tuple[Array, Array]:
    """Each row's Fisher information and score for its linear predictor, at a noise scale of 1."""
    eta = rows.x @ beta
    if likelihood.is_gaussian:
        return rows.copies, rows.copies * (rows.y - eta)
    eta = np.clip(eta, -_MAX_ABS_ETA, _MAX_ABS_ETA)
    distribution = likelihood.build_distribution(eta, 0.0, rows.trials)
    derivative = rows.trials * likelihood.link.compute_derivative(eta)
    scale = rows.copies * derivative / likelihood.family.compute_variance(distribution)
    return scale * derivative, scale * (rows.y - rows.trials * distribution.mean)


def _weigh_components(
    priors: ColumnPriors, mean: Array, variance: Array, prior_precision: Array, noise: float
) -> tuple[Array, Array]:
    """Each coefficient's posterior probability of the slab, and its variance over both components.

    Each is judged by its estimate from the data and the other coefficients' priors.
    """
    information = np.maximum(1 / variance - prior_precision, 1e-9 / variance)
    estimate, error_variance = mean / variance / information, noise**2 / information
    component_variance = np.stack([priors.scale, priors.spike * noise]) ** 2
    total_variance = component_variance + error_variance
    log_density = -0.5 * (np.log(total_variance) + estimate**2 / total_variance)
    probability = expit(logit(priors.inclusion) + log_density[0] - log_density[1])
    slab, spike = component_variance / total_variance  # the shrinkage factors
    within = error_variance * (probability * slab + (1 - probability) * spike)
    return probability, within + probability * (1 - probability) * ((slab - spike) * estimate) ** 2
