"""The posterior of stan/n_mixture.stan in its unconstrained coordinates, in their order.

Its normal approximation gives the initial values and the inverse metric. An inaccurate
approximation slows the sampler, but cannot change the posterior.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from pywrap.analyses.abundance.numerics.likelihood import compute_total_log_likelihood
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.analyses.abundance.numerics.survey import Survey
from pywrap.components.families.counts import ZERO_INFLATED
from pywrap.components.families.record import Family
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array
from pywrap.stats.laplace import LaplaceApproximation

_MAX_INITIAL_OFFSET = 2.0  # from the mode, in any coordinate


@dataclass(frozen=True)
class UnconstrainedPosterior:
    """The posterior as Stan's sampler sees it. Points are shaped (point, coordinate)."""

    survey: Survey
    family: Family
    priors: Mapping[str, Prior]

    def constrain_points(self, points: Array) -> tuple[Parameters, Array]:
        """The parameters at each point, and the log Jacobian of the transform."""
        survey = self.survey
        sizes = [1, survey.w.shape[1], 1, survey.x.shape[1]]
        logit_p, w_slope, log_count, x_slope, auxiliary_link = np.hsplit(points, np.cumsum(sizes))
        weight = survey.weight[survey.site] / survey.weight[survey.site].sum()
        coupling = (mean_count := weight @ survey.count) / (mean_count + 10)
        multiplier = 1 / (1 - coupling * expit(logit_p))
        w_slope = multiplier * w_slope
        variance = (w_slope @ (survey.w.T * weight @ survey.w) * w_slope).sum(axis=1, keepdims=True)
        sd = np.sqrt(1e-6 + coupling**2 * variance) if survey.w.size else 0
        log_abundance = log_count - (log_expit(logit_p - sd) + log_expit(logit_p + sd)) / 2
        auxiliary = (expit if self.family is ZERO_INFLATED else np.exp)(auxiliary_link)
        values = {
            "abundance": np.exp(log_abundance),
            "detection": expit(logit_p),
            "abundance_slope": x_slope,
            "detection_slope": w_slope,
            self.family.auxiliary_name or "": auxiliary,
        }
        parameters = Parameters({name: draws for name, draws in values.items() if draws.size})
        log_jacobian = (
            log_abundance
            + log_expit(logit_p)
            + log_expit(-logit_p)
            + survey.w.shape[1] * np.log(multiplier)
            + np.log(auxiliary * parameters.suitability).sum(axis=1, keepdims=True)
        )
        return parameters, log_jacobian[:, 0]

    def compute_log_density(self, points: Array) -> Array:
        """The log density at each point, up to a constant."""
        parameters, log_density = self.constrain_points(points)
        for name, values in parameters.values.items():
            log_density += self.priors[name].compute_log_density(values).sum(axis=1)
        return log_density + compute_total_log_likelihood(self.survey, parameters)

    def guess_mode(self) -> Array:
        """Detection 1/2, the mean count, slopes of 0 and an auxiliary parameter near 0.3."""
        survey, weight = self.survey, self.survey.weight[self.survey.site]
        mean_count = (weight @ survey.count + 0.5) / (weight @ survey.area[survey.site])
        auxiliary = [-1.0] if self.family.auxiliary_name else []
        w_slope, x_slope = np.zeros(survey.w.shape[1]), np.zeros(survey.x.shape[1])
        return np.concatenate([[0.0], w_slope, [np.log(mean_count)], x_slope, auxiliary])

    def draw_initial_values(
        self, laplace: LaplaceApproximation, rng: np.random.Generator
    ) -> dict[str, Array]:
        """One chain's initial values, overdispersed relative to the approximation."""
        offset = rng.multivariate_normal(np.zeros_like(laplace.mode), 1.5**2 * laplace.covariance)
        offset /= max(1, np.abs(offset).max() / _MAX_INITIAL_OFFSET)
        parameters, _ = self.constrain_points((laplace.mode + offset)[None])
        values = {name: draws[0] for name, draws in parameters.values.items()}
        log_abundance = np.log(values.pop("abundance")[0])
        return values | {"log_abundance": log_abundance, "detection": values["detection"][0]}
