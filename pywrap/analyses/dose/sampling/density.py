"""The posterior of quantal_mixture.stan and response_curve.stan in NumPy, under one link.

It is the product of a `SharedBlock` and a `CurveBlock` for each curve. Each block has unconstrained
coordinates, which are whitened so that their posterior depends little on the other blocks.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betaln, expit, log_expit, softmax

from pywrap.analyses.dose.curves import Curves
from pywrap.analyses.dose.sampling.cells import CellLikelihood
from pywrap.analyses.dose.sampling.effects import ClusterEffects
from pywrap.analyses.dose.sampling.modes import Modes
from pywrap.analyses.dose.spec import Variant
from pywrap.core.arrays import Array, Index

_UNIT_INTERVAL = ("plateau", "correlation", "proportional_share")
_CUBED = ("slope_sd", "cluster_sd")  # near 0 their cube root is less skewed than their logarithm
_WARP_SDS = 2.5  # the scale of an asinh coordinate, in approximate standard deviations
_UNBOUNDED = ("intercept", "slope_mean", "shift")

type Values = dict[str, Array]  # each shaped (point, element)


@dataclass(frozen=True)
class _Block:
    modes: Modes
    effects: ClusterEffects | None
    link: int  # an index into spec.links

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The number of coordinates of each parameter. `level` is a background or a control."""
        raise NotImplementedError

    @property
    def dimension(self) -> int:
        return sum(self.sizes.values())

    def _transform_points(
        self, points: Array, source: int, whitened: list[str]
    ) -> tuple[Values, Array]:
        """The constrained values, and the log priors and Jacobians of all but the `whitened`.

        `source` is the index of the block's level, counted from 1.
        """
        data, spec = self.modes.data, self.modes.spec
        is_positive = {
            "slope": data.is_response,
            "level": spec.has_positive_mean,
            "asymptote": spec.is_nonnegative,
        }
        values, total, start = dict[str, Array](), np.zeros(len(points)), 0
        for name, size in self.sizes.items():
            value = free = np.asfortranarray(points[:, start : start + size])
            start += size
            log_density = np.zeros(1)
            if name in _UNIT_INTERVAL or (name == "level" and not data.is_response):
                value = expit(free)
                log_density = 2 * np.log(value) - free
            elif name in _CUBED:
                value, log_density = np.abs(free) ** 3, 2 * np.log(np.maximum(free, 0))
            elif is_positive.get(name, name not in _UNBOUNDED):
                value, log_density = np.exp(free), free
            if data.is_response and name in ("level", "asymptote"):
                value = value * np.ptp(data.batches.events)
            values[name] = value
            if name not in whitened:
                prior = spec.get_level_prior(source) if name == "level" else spec.priors[name]
                total += (log_density + prior.compute_log_density(value)).sum(axis=1)
        return values, total

    def _convert_level(self, level: Array) -> Array:
        """The coordinate of a `level` of `Modes`."""
        return np.log(np.abs(level) + 1e-4) if self.modes.spec.has_positive_mean else level


@dataclass(frozen=True)
class SharedBlock(_Block):
    """The parameters that curves share, or would if there were several."""

    @cached_property
    def sizes(self) -> dict[str, int]:
        spec = self.modes.spec
        sizes = {name: 1 for name in self.modes.shared if name in spec.priors}
        sizes |= {"common": {"slope": 1}, "pooled": {"slope_mean": 1}}.get(spec.slopes, {})
        if spec.shared_source:
            sizes["level"] = 1
        if self.effects:
            sizes |= {"cluster_sd": self.effects.term_count, "shift": len(self.effects.shared)}
        return sizes

    def draw_approximately(self, rng: np.random.Generator, count: int) -> Array:
        spec, moments = self.modes.spec, dict(self.modes.shared)
        if "slope" in self.sizes:
            location, variance = self._select_moments("slope")
            moments["slope"] = np.average(location, weights=1 / variance), 1 / (1 / variance).sum()
        if "level" in self.sizes:
            curve = spec.background_of.index(spec.shared_source)  # it holds the controls
            location, variance = self._select_moments("level")
            moments["level"] = location[curve], variance[curve]
        parts = [np.empty((count, 0))]
        for name, size in self.sizes.items():
            mean, mean_variance = moments.get(name, (0, 1))
            sample = rng.normal(mean, np.sqrt(mean_variance), (count, size))
            sample = np.exp(sample / 3) if name in _CUBED else sample
            parts.append(self._convert_level(sample) if name == "level" else sample)
        return np.hstack(parts)

    def constrain_points(self, points: Array) -> tuple[Values, Array]:
        """The parameters, and the log prior density of the coordinates."""
        spec = self.modes.spec
        values, log_prior = self._transform_points(
            points, spec.shared_source, ["slope_mean", "shift"]
        )
        if spec.slopes == "pooled":  # as whiten_mean in functions/dose_curve.stan
            location, variance = self._select_moments("slope")
            precision = 1 / (variance + values["slope_sd"] ** 2)
            total = precision.sum(axis=1)
            mean = precision @ location / total + values["slope_mean"][:, 0] / np.sqrt(total)
            values["slope_mean"] = mean[:, None]
            log_prior += spec.priors["slope"].compute_log_density(mean) - 0.5 * np.log(total)
        if self.effects:
            values["shift"], log_density = self.effects.unwhiten_shared(
                values["shift"], values["cluster_sd"]
            )
            log_prior += log_density
        return values, log_prior

    def _select_moments(self, name: str) -> tuple[Array, Array]:
        """Each curve's mean and variance over its variants, whose evidence is only approximate."""
        modes = self.modes
        weights = softmax(0.5 * modes.log_evidence[self.link], axis=0)
        values, variances = modes.get_values(name)[self.link], modes.get_variances(name)[self.link]
        mean = (weights * values).sum(axis=0)
        return mean, (weights * (variances + (values - mean) ** 2)).sum(axis=0)


@dataclass(frozen=True)
class CurveBlock(_Block):
    """The parameters and the data of one curve in one variant."""

    curve: int
    variant_index: int
    likelihood: CellLikelihood

    @property
    def variant(self) -> Variant:
        return self.modes.spec.variants[self.variant_index]

    @cached_property
    def sizes(self) -> dict[str, int]:
        spec = self.modes.spec
        is_used = {
            "slope": spec.slopes != "common",
            "plateau": self.variant.has_plateau,
            "level": spec.background_of[self.curve] not in (0, spec.shared_source),
        }
        sizes = {name: 1 for name in self.modes.names if is_used.get(name, True)}
        return sizes | ({"shift": len(self.effects.own[self.curve])} if self.effects else {})

    def draw_approximately(self, rng: np.random.Generator, count: int) -> Array:
        data, spec, modes = self.modes.data, self.modes.spec, self.modes
        factor = np.linalg.cholesky(self._select_element(modes.covariance))
        draws = (
            self._select_element(modes.values)
            + rng.standard_normal((count, len(factor))) @ factor.T
        )
        sample = dict(zip(modes.names, draws.T, strict=True))
        for name, offset in zip(
            ("slope", "time_slope"), modes.pivot_offset[self.curve], strict=True
        ):
            if name in sample:
                is_log = data.is_response or name == "time_slope"
                slope = np.exp(sample[name]) if is_log else sample[name]
                sample["intercept"] += (slope + self._slope_minimum) * offset
        if "plateau" in self.sizes:
            sample["intercept"] += log_expit(sample["plateau"])
        if "level" in sample:
            sample["level"] = self._convert_level(sample["level"])
        whitened = [
            "shift",
            *["intercept"] * spec.has_clusters,
            *["slope"] * (spec.slopes == "pooled"),
        ]
        sample |= {name: rng.standard_normal((count, self.sizes.get(name, 0))) for name in whitened}
        points = np.column_stack([sample[name] for name in self.sizes])
        for column, location, scale in self._warps:
            points[:, column] = np.arcsinh((points[:, column] - location) / scale)
        return points

    @property
    def ridge_sd(self) -> Array:
        """A curve that barely levels off may also fit with any further asymptote."""
        sds = {"plateau": 2.5, "asymptote": 2.5 if self.modes.spec.is_nonnegative else 0.7}
        sd = [sds.get(name, 0.0) * self.variant.has_plateau for name in self.sizes]
        return np.repeat(sd, list(self.sizes.values()))

    def select_shared(self, shared: Values, index: Index | slice) -> Values:
        """The points `index` of a `SharedBlock`'s values, with only this curve's units."""
        if self.effects:
            shared = shared | {"shift": shared["shift"][:, self.effects.units[self.curve]]}
        return {name: value[index] for name, value in shared.items()}

    def compute_log_density(self, points: Array, shared: Values) -> Array:
        """The log prior and log likelihood, given the result of `select_shared`."""
        values, log_prior = self.constrain_points(points, shared)
        data, spec, cells = self.modes.data, self.modes.spec, self.likelihood.cells
        shift = values.pop("shift", None)
        values["background"] = values.get("level", np.zeros(1))
        values["auxiliary"] = values.get(spec.get_family().auxiliary_name or "", np.zeros(1))
        curves = Curves.from_draws(data, spec, values | {"link": np.array([self.link])})
        if self.effects and shift is not None:
            curves = replace(curves, shift=shift)
            cells = replace(cells, unit=np.searchsorted(self.effects.units[self.curve], cells.unit))
        return log_prior + self.likelihood.compute_log_likelihood(curves.predict_batches(cells))

    def constrain_points(self, points: Array, shared: Values) -> tuple[Values, Array]:
        """The curve's parameters with the shared ones, and the log prior density of `points`."""
        data, spec, modes = self.modes.data, self.modes.spec, self.modes
        source, zeros = spec.background_of[self.curve], np.zeros((len(points), 1))
        whitened = ["intercept", "shift", *["slope"] * (spec.slopes == "pooled")]
        points, log_jacobian = np.array(points, order="F"), np.zeros(len(points))
        for column, location, scale in self._warps:
            growth = np.exp(points[:, column])
            points[:, column] = location + scale / 2 * (growth - 1 / growth)
            log_jacobian += np.log(scale / 2 * (growth + 1 / growth))
        own, log_prior = self._transform_points(points, source, whitened)
        log_prior += log_jacobian
        values = {"slope": zeros, "plateau": zeros + 1} | shared | own
        if not source:
            values["level"] = zeros
        if spec.slopes == "pooled":  # as whiten_slopes in functions/dose_curve.stan
            mean, sd = shared["slope_mean"], shared["slope_sd"]
            variance = self._select_element(modes.get_variances("slope"))
            precision = 1 / (variance + sd**2)
            deviation = (self._select_element(modes.get_values("slope")) - mean) * sd * precision
            deviation += np.sqrt(variance * precision) * own["slope"]
            values["slope"] = mean + sd * deviation
            log_prior += 0.5 * (np.log(variance * precision) - deviation**2)[:, 0]
        if "plateau" in own:  # the one prior that some variants lack, so it is normalised
            alpha, beta = spec.priors["plateau"].arguments
            log_prior -= betaln(alpha, beta)
        for name, is_present in [
            ("asymptote", self.variant.has_plateau),
            ("hormesis", self.variant.has_hormesis),
        ]:
            if name in own:
                values[name] = own[name] * is_present
        slope = values["slope"] = values["slope"] + self._slope_minimum
        time_slope, intercept = values.get("time_slope", zeros), own["intercept"]
        if self.effects:
            intercept, values["shift"], log_density = self.effects.unwhiten_own(
                self.curve,
                np.hstack([intercept, own["shift"]]),
                shared,
                slope if data.has_dose else time_slope,
            )
            intercept, log_prior = (
                intercept + self._select_element(modes.pivot_intercept),
                log_prior + log_density,
            )
        x_offset, time_offset = modes.pivot_offset[self.curve]
        central = (
            intercept - np.log(values["plateau"]) - slope * x_offset - time_slope * time_offset
        )
        values["intercept"] = (
            central - slope * spec.centre[self.curve] - time_slope * np.log(data.times[-1])
        )
        return values, log_prior + spec.priors["intercept"].compute_log_density(central[:, 0])

    @cached_property
    def _warps(self) -> list[tuple[int, float, float]]:
        """The columns whose coordinate is asinh((value - location) / scale), with those constants.

        Where a step or the background alone fits a curve, these have the prior's long tails.
        """
        modes, spec = self.modes, self.modes.spec
        intercept = (
            self._select_element(modes.pivot_intercept),
            1 / self._select_element(modes.precision)[0, 0],
        )
        moments = {"intercept": (0, 1) if spec.has_clusters else intercept}
        if "slope" in self.sizes and not modes.data.is_response:
            slope = (
                self._select_element(modes.get_values("slope")),
                self._select_element(modes.get_variances("slope")),
            )
            moments["slope"] = (0, 1) if spec.slopes == "pooled" else slope
        return [
            (list(self.sizes).index(name), float(location), _WARP_SDS * float(np.sqrt(variance)))
            for name, (location, variance) in moments.items()
        ]

    @property
    def _slope_minimum(self) -> float:
        """Brain and Cousens's curve reaches its asymptote only if its slope exceeds this."""
        data = self.modes.data
        return data.axis.log_base * (self.variant.has_hormesis and data.is_response)

    def _select_element(self, array: Array) -> Array:
        """This block's element of an array shaped (link, variant, curve, ...)."""
        return np.asarray(array[self.link, self.variant_index, self.curve])
