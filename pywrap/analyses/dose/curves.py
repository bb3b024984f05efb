"""Draws of the curves' parameters, the outcomes that they predict, and the inverse of that."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from pywrap.analyses.dose.batches import Batches, DoseAxis
from pywrap.analyses.dose.data import DoseData
from pywrap.analyses.dose.spec import DoseSpec
from pywrap.components.families.record import Distribution
from pywrap.components.links import Link
from pywrap.core.arrays import Array

_BISECTION_STEPS = 30
_BRACKET_WIDTHS = 4  # how far bisection looks beyond the tested x, in multiples of their range
_BY_CURVE = ("intercept", "slope", "time_slope", "plateau", "hormesis", "asymptote")


@dataclass(frozen=True)
class Curves:
    """The parameters of every curve. One that the model lacks has its neutral value."""

    data: DoseData
    spec: DoseSpec
    axis: DoseAxis  # of `slope`
    series: list[Batches]  # each curve's tested values on that axis
    intercept: Array  # this and the next seven are (draw, curve)
    slope: Array
    time_slope: Array
    plateau: Array
    hormesis: Array
    asymptote: Array
    background: Array  # for a response, the control mean
    dose_error: Array  # 1 where the batches of a cell share their deviation from the curve
    link: Array  # this and the next three are (draw, 1); an index into spec.links
    auxiliary: Array  # the family's own parameter
    proportional_share: Array
    new_shift: Array  # of a cluster that was not observed
    shift: Array  # this and the next are (draw, unit)
    control_shift: Array

    @classmethod
    def from_draws(cls, data: DoseData, spec: DoseSpec, draws: Mapping[str, Array]) -> Self:
        """`draws` are shaped (draw, ...), with `background` by curve."""
        draw_count = len(draws["intercept"])
        widths = dict.fromkeys((*_BY_CURVE, "background", "dose_error"), data.curve_count)
        widths |= dict.fromkeys(("link", "auxiliary", "proportional_share", "new_shift"), 1)
        widths |= dict.fromkeys(("shift", "control_shift"), len(data.units))
        arrays = {
            name: np.broadcast_to(draws.get(name, float(name == "plateau")), (draw_count, width))
            for name, width in widths.items()
        }
        return cls(data, spec, data.axis, data.series, **arrays)

    @classmethod
    def from_parameters(cls, data: DoseData, spec: DoseSpec, values: Mapping[str, Array]) -> Self:
        """`values` are the posterior's variables, shaped (draw, ...)."""
        zeros = np.zeros((len(values["intercept"]), 1))
        levels = values.get("control" if data.is_response else "background", zeros)
        derived = {
            "background": np.hstack([zeros, levels])[:, spec.background_index],
            "auxiliary": values.get(spec.get_family().auxiliary_name or "", zeros),
        }
        return cls.from_draws(data, spec, {**values, **derived})

    def __len__(self) -> int:
        return len(self.slope)

    def thin_draws(self, max_draws: int) -> Self:
        step = -(-len(self) // max_draws)
        arrays: dict[str, Any] = {f.name: getattr(self, f.name)[::step] for f in fields(self)[4:]}
        return replace(self, **arrays)

    def remove_shifts(self) -> Self:
        """The curves of a typical cluster."""
        zeros = np.broadcast_to(0.0, self.shift.shape)
        return replace(self, shift=zeros, control_shift=zeros)

    def fix_time(self, time: float) -> Self:
        """The curves in dose at one time."""
        return replace(self, intercept=self.intercept + self.time_slope * math.log(time))

    def fix_dose(self, curve: int, x: float) -> Self:
        """The curves in ln(time) at one x. Only `curve` is valid."""
        times = np.unique(self.data.batches.time[self.data.batches.curve == curve])
        index = np.full(len(times), curve)
        series = Batches.create(index, times, np.log(times), index < 0)
        ratio = (self.slope / self.time_slope)[:, [curve]] if self.data.has_dose else 1
        return replace(
            self,
            axis=DoseAxis(math.e, "ln(time)", "time"),
            series=[series] * self.data.curve_count,
            intercept=self.intercept + self.slope * x,
            slope=self.time_slope,
            new_shift=self.new_shift * ratio,
        )

    def has_negative_slope(self, curve: int) -> bool:
        """Whether the model describes this curve's effect with a negative slope."""
        return self.spec.falling[curve] and not self.data.is_response

    def predict_batches(self, batches: Batches) -> Distribution:
        """The distribution of each batch's outcome, with arrays shaped (draw, batch)."""
        curve, shift = batches.curve, self.shift[:, batches.unit] if self.spec.has_clusters else 0
        z = self.intercept[:, curve] + self.slope[:, curve] * (batches.x - shift)
        if self.data.is_response:
            return self._predict_response(batches, z)
        if self.data.time_name is not None:
            log_time = np.log(batches.time) - (0 if self.data.has_dose else shift)
            z = z + self.time_slope[:, curve] * log_time
        return self._predict_events(batches, z)

    def compute_full_effect(self, curve: int) -> Array:
        """Each draw's effect at an infinite dose, as a fraction of the control's level."""
        background = self.background[:, curve]
        if self.data.is_response:
            sign = 1 if self.spec.falling[curve] else -1
            return np.asarray(sign * (background - self.asymptote[:, curve]) / np.abs(background))
        plateau = self.plateau[:, curve]
        return np.where(self.hormesis[:, curve] > 0, 1 - (1 - plateau) / (1 - background), plateau)

    def solve_for_x(self, curve: int, p: float, basis: str) -> Array:
        """Each draw's x at which the effect is `p`; infinite where the curve never reaches it."""
        full_effect = self.compute_full_effect(curve)
        is_reached = full_effect > p if basis == "control" else np.ones(len(self), dtype=bool)
        fraction = np.where(is_reached, p / (full_effect if basis == "control" else 1), 0.5)
        probability = 1 - fraction if self.has_negative_slope(curve) else fraction
        target = self._map_links(lambda link: link.apply, probability)
        x = (target - self.intercept[:, curve]) / self.slope[:, curve]
        if (is_hormetic := self.hormesis[:, curve] > 0).any():
            x = np.where(is_hormetic, self._bisect_for_x(curve, fraction * full_effect), x)
        return np.where(is_reached, x, np.inf)

    def _map_links(self, select: Callable[[Link], Callable[[Array], Array]], x: Array) -> Array:
        """Apply to each draw of `x` the selected function of that draw's link."""
        if not np.ptp(self.link):
            return select(self.spec.links[int(self.link[0, 0])])(x)
        result = np.empty(x.shape)
        for index, link in enumerate(self.spec.links):
            rows = self.link[:, 0] == index
            result[rows] = select(link)(x[rows])
        return result

    def _apply_inverse_links(self, z: Array) -> tuple[Array, Array]:
        complement = self._map_links(lambda link: link.compute_complement, z)
        return self._map_links(lambda link: link.apply_inverse, z), complement

    def _predict_events(self, batches: Batches, z: Array) -> Distribution:
        """As compute_cell_probabilities in Stan."""
        curve, falling = batches.curve, self.spec.falling_mask[batches.curve]
        plateau, background = self.plateau[:, curve], self.background[:, curve]
        event, nonevent = self._apply_inverse_links(z)
        response, none = np.where(falling, nonevent, event), np.where(falling, event, nonevent)
        if is_timed := self.data.time_name is not None:
            with np.errstate(divide="ignore"):
                rise = self.time_slope[:, curve] * np.log(batches.time / batches.start)
            event, nonevent = self._apply_inverse_links(z - rise)
            response = response * nonevent - event * none
            duration = (batches.time - batches.start) / self.data.times[-1]
            background = -np.expm1(np.log1p(-background) * duration)
        response = np.where(batches.control, 0, plateau * response)
        none = np.where(batches.control, 1, 1 - plateau + plateau * none)
        if is_timed:
            at_risk = response + none + 1e-100
            response, none = (response + 1e-100) / at_risk, none / at_risk
        if self.spec.has_hormesis:
            relative_dose = compute_relative_doses(batches, self.data, self.spec)
            background = background * np.exp(-self.hormesis[:, curve] * relative_dose)
        response, none = response + background * none, (1 - background) * none
        event, nonevent = np.where(falling, none, response), np.where(falling, response, none)
        return Distribution(event, self.auxiliary, batches.trials, nonevent)

    def _predict_response(self, batches: Batches, z: Array) -> Distribution:
        """As response_curve.stan."""
        curve, spec = batches.curve, self.spec
        remaining = self._map_links(lambda link: link.compute_complement, z)
        if spec.has_hormesis:
            hormesis = self.hormesis[:, curve]
            log_dose = self.data.axis.log_base * z / self.slope[:, curve]
            with np.errstate(divide="ignore"):
                numerator = np.logaddexp(0, np.log(hormesis) + log_dose)
            remaining = np.exp(numerator - np.logaddexp(0, np.log1p(2 * hormesis) + z))
        asymptote = self.asymptote[:, curve]
        control = self.background[:, curve] + self.control_shift[:, batches.unit]
        mean = asymptote + (control - asymptote) * np.where(batches.control, 1, remaining)
        if spec.has_positive_mean:
            return Distribution(np.maximum(mean, 1e-100), self.auxiliary)
        factor = 1 + self.proportional_share * ((mean / spec.y_typical) ** 2 - 1)
        return Distribution(mean, np.sqrt(spec.sigma_floor**2 + self.auxiliary**2 * factor))

    def _bisect_for_x(self, curve: int, target: Array) -> Array:
        """The x at which the change from the control is `target`, beyond any stimulation."""
        typical, index = self.remove_shifts(), np.array([curve])

        def predict_mean(x: Array, *, is_control: bool = False) -> Array:
            batches = Batches.create(index, x, x[:, None], np.array([is_control]))
            return typical.predict_batches(batches).mean[:, 0]

        first, last = self.series[curve].x[[0, -1]]
        margin = _BRACKET_WIDTHS * max(last - first, 1)
        low, high = np.full(len(self), first - margin), np.full(len(self), last + margin)
        control, falling = predict_mean(low, is_control=True), self.spec.falling[curve]
        scale = np.abs(control) if falling or self.data.is_response else 1 - control
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            is_short = (predict_mean(middle) - control) * (-1 if falling else 1) < target * scale
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        return np.asarray((low + high) / 2)


def compute_relative_doses(batches: Batches, data: DoseData, spec: DoseSpec) -> Array:
    """Each batch's dose over the middle dose of its curve; 0 for a control."""
    log_ratio = data.axis.log_base * (batches.x - np.array(spec.centre)[batches.curve])
    return np.where(batches.control, 0, np.exp(np.minimum(log_ratio, 100)))
