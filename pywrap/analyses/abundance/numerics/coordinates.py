"""Unconstrained coordinates in which the posterior, without random effects, is nearly normal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from pywrap.analyses.abundance.numerics.likelihood import (
    SURVEY_TYPES,
    compute_expected_totals,
    compute_total_log_likelihood,
)
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.analyses.abundance.numerics.survey import Survey
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array

_SAMPLE_SITE_COUNT = 24  # over which the mean count is approximated
_RIDGE_SCORES = (0.7, 0.1, -0.5, -1.1, -1.8)  # detection from 0.76 to 0.04
_SHARE_SCORES = (-2.8, -2.0, -1.2, -0.4, 0.4, 1.2, 2.0, 2.8)  # of hazard_share
_MAX_SCORE = 7.0  # beyond it, a normal probability rounds to 1


@dataclass(frozen=True)
class Transform:
    constrain: Callable[[Array], Array]
    unconstrain: Callable[[Array], Array]
    compute_log_jacobian: Callable[[Array], Array]  # up to a constant


def _compute_log_root(z: Array) -> Array:
    return np.log(z, out=np.full_like(z, -np.inf), where=z > 0)


_IDENTITY = Transform(np.asarray, np.asarray, np.zeros_like)
_LOG = Transform(np.exp, np.log, np.asarray)
# A normal score, unlike a logit, has a light tail where a probability may be 0 or 1.
_UNIFORM_SCORE = Transform(
    lambda z: ndtr(np.minimum(z, _MAX_SCORE)),
    lambda x: np.minimum(ndtri(x), _MAX_SCORE),
    lambda z: -(z**2) / 2,
)
# A variance that may be 0 is nearly normal as its fourth root. A negative root has no density.
_SQUARE = Transform(lambda z: z**2 + 1e-12, np.sqrt, _compute_log_root)
_FOURTH_POWER = Transform(
    lambda z: z**4 + 1e-14, lambda x: x**0.25, lambda z: 3 * _compute_log_root(z)
)
_FOURTH_POWER_ODDS = Transform(
    lambda z: z**4 / (1 + z**4) + 1e-14,
    lambda x: (x / (1 - x)) ** 0.25,
    lambda z: 3 * _compute_log_root(z) - 2 * np.log1p(z**4),
)
# A share with an arcsine distribution is normal on this scale.
_ARCSINE_SCORE = Transform(
    lambda z: np.sin(np.pi / 2 * _UNIFORM_SCORE.constrain(z)) ** 2,
    lambda x: _UNIFORM_SCORE.unconstrain(np.arcsin(np.sqrt(x)) * 2 / np.pi),
    lambda z: np.log(np.sin(np.pi * ndtr(-np.abs(z)))) - z**2 / 2,
)
TRANSFORMS = {
    **dict.fromkeys(["abundance", "detection_scale", "hazard_shape"], _LOG),
    **dict.fromkeys(["abundance_slope", "occupancy_slope", "detection_slope"], _IDENTITY),
    **dict.fromkeys(["occupancy", "detection", "colonisation", "extinction"], _UNIFORM_SCORE),
    **dict.fromkeys(["visit_sd", "site_sd", "cluster_sd"], _SQUARE),
    "hazard_share": _ARCSINE_SCORE,
    "dispersion": _FOURTH_POWER,
    "zero_inflation": _FOURTH_POWER_ODDS,
}


class Coordinates:
    """A map between parameters and points shaped (point, coordinate).

    The counts determine their own mean, and the slopes of its log, far better than they determine
    detection. Those quantities therefore replace abundance and the slopes of detection. They also
    determine only the total of the dispersion and the variance due to site_sd, so that total and
    site_sd's share of it replace those two.
    """

    def __init__(self, survey: Survey, sizes: Mapping[str, int]) -> None:
        self.survey = survey
        if "hazard_share" in sizes:  # the first coordinate is that of `ridge_points`
            sizes = {"hazard_share": 1, **sizes}
        ends = np.cumsum(list(sizes.values()))
        self.slices = {n: slice(end - sizes[n], end) for n, end in zip(sizes, ends, strict=True)}
        self.size = int(ends[-1])
        self._splits_dispersion = "dispersion" in sizes and "site_sd" in sizes
        self._transforms = TRANSFORMS | (
            {"site_sd": _ARCSINE_SCORE} if self._splits_dispersion else {}
        )
        self._type = SURVEY_TYPES[survey.protocol.kind]
        mean_count = np.average(survey.count, weights=survey.weight[survey.site])
        self._coupling = mean_count / (mean_count + 10) * (survey.protocol.kind == "repeated")
        # Where sites' counts are large, they determine the mean without the structural zeros.
        self._zero_certainty = -np.expm1(
            -np.average(survey.total_counts, weights=survey.weight) / 2
        )
        sample = np.linspace(0, survey.site_count - 1, _SAMPLE_SITE_COUNT).round().astype(np.intp)
        self._sample = replace(survey, site_levels=survey.site_levels[:, :0]).select_sites(
            np.unique(sample)
        )

    @property
    def ridge_points(self) -> tuple[float, ...]:
        """Values of the first coordinate, along which there may be a second mode.

        Detection trades off against dispersion and visit_sd, and hazard_share against the scale.
        """
        if "hazard_share" in self.slices:
            return _SHARE_SCORES
        return _RIDGE_SCORES if "visit_sd" in self.slices else ()

    def constrain_points(self, points: Array) -> tuple[Parameters, Array]:
        """The parameters at each point, and the log Jacobian of the transform."""
        values, log_jacobian = {}, np.zeros(len(points))
        for name, columns in self.slices.items():
            transform = self._transforms[name]
            values[name] = transform.constrain(points[:, columns])
            log_jacobian += transform.compute_log_jacobian(points[:, columns]).sum(axis=1)
        if self._splits_dispersion:
            log_jacobian += _split_dispersion(values)
        if "detection_slope" in values:
            divisor = self._compute_slope_divisor(values)
            values["detection_slope"] = values["detection_slope"] / divisor
            log_jacobian -= values["detection_slope"].shape[1] * np.log(divisor[:, 0])
        if "abundance" in values:
            exposure = self._compute_exposure(values)
            values["abundance"] = values["abundance"] / exposure
            log_jacobian -= np.log(exposure[:, 0])
        return Parameters(values), log_jacobian

    def unconstrain_parameters(self, parameters: Parameters) -> Array:
        """The inverse of `constrain_points`."""
        values = dict(parameters.values)
        if "abundance" in values:
            values["abundance"] = values["abundance"] * self._compute_exposure(values)
        if "detection_slope" in values:
            values["detection_slope"] = values["detection_slope"] * self._compute_slope_divisor(
                values
            )
        if self._splits_dispersion:
            values["detection"] = parameters.detectable_probability
            log_factor = np.log1p(parameters.site_variance)
            log_total = np.log1p(values["dispersion"]) + log_factor
            values |= {"dispersion": np.expm1(log_total), "site_sd": log_factor / log_total}
        return np.hstack([self._transforms[name].unconstrain(values[name]) for name in self.slices])

    def compute_log_prior(
        self, points: Array, priors: Mapping[str, Sequence[Prior]]
    ) -> tuple[Parameters, Array]:
        """The parameters and the log density at each point, with a prior for each coordinate."""
        parameters, log_density = self.constrain_points(points)
        for name, values in parameters.values.items():
            for prior, column in zip(priors[name], values.T, strict=True):
                log_density += prior.compute_log_density(column)
        return parameters, log_density

    def compute_log_posterior(self, points: Array, priors: Mapping[str, Sequence[Prior]]) -> Array:
        """The log density at each point, up to a constant, of a model without random effects."""
        with np.errstate(all="ignore"):
            parameters, log_density = self.compute_log_prior(points, priors)
            log_density += compute_total_log_likelihood(self.survey, parameters)
        return np.where(np.isfinite(log_density), log_density, -np.inf)

    def _compute_slope_divisor(self, values: Mapping[str, Array]) -> Array:
        return np.asarray(1 - self._coupling * values[self._type.detection])

    def _compute_exposure(self, values: Mapping[str, Array]) -> Array:
        """The sample's mean count at an abundance of 1, shaped (point, 1)."""
        unit = Parameters({**values, "abundance": np.ones_like(values["abundance"])})
        total = compute_expected_totals(self._sample, unit) @ self._sample.weight
        divisor = np.power(unit.suitability, self._zero_certainty)
        return np.asarray(
            total[:, None] / divisor / float(self._sample.weight @ self._sample.visit_counts)
        )


def _split_dispersion(values: dict[str, Array]) -> Array:
    """Convert three entries of `values` in place, and return the log Jacobian.

    On entry, detection and dispersion are those of the detectable animals, and site_sd is the
    share of log(1 + dispersion) that is due to variation in detection between sites.
    """
    detectable, log_total = values["detection"], np.log1p(values["dispersion"])
    log_factor = values["site_sd"] * log_total
    values["dispersion"] = np.expm1(log_total - log_factor) + 1e-14
    values["detection"] = p = detectable * np.exp(-log_factor)
    values["site_sd"] = sd = np.sqrt(np.expm1(log_factor) / ((1 - p) * (1 - detectable))) + 1e-12
    return np.asarray(np.log(log_total / (sd * (1 - detectable) ** 2)) - log_factor)[:, 0]
