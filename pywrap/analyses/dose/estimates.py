"""The lethal doses, ratios and bands that the posterior curves imply."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.dose.batches import Batches
from pywrap.analyses.dose.curves import Curves
from pywrap.analyses.dose.model import DoseResult, build_curves
from pywrap.analyses.dose.observations import draw_dose_errors
from pywrap.core.arrays import Array
from pywrap.core.outputs import memoize
from pywrap.stats.intervals import summarize_draws


@memoize
def get_curves(fit: DoseResult) -> Curves:
    """The curves of a fit's posterior, with the chains concatenated."""
    values = {name: variable.values for name, variable in fit.posterior.items()}
    if fit.spec.has_clusters:
        total_sd = np.linalg.norm(values["cluster_sd"], axis=-1)
        values["new_shift"] = fit.create_rng("new cluster").normal(0, total_sd)
    curves = build_curves(fit.data, fit.spec, values)
    if fit.spec.dose_error_probability:
        return replace(curves, dose_error=draw_dose_errors(curves, fit.create_rng("dose error")))
    return curves


def censor_reversed_draws(curves: Curves, curve: int, x: Array) -> Array:
    """`x`, but infinite where a slope of the wrong sign extrapolates.

    If such a draw is below `p` at every tested dose, it reaches `p` below the lowest one. Yet
    it implies that no tested dose suffices, so it counts as above the highest; and vice versa.
    """
    tested_x = curves.series[curve].x
    is_reversed = ((curves.slope[:, curve] < 0) != curves.has_negative_slope(curve)) & (x < np.inf)
    conditions = [is_reversed & (x < tested_x[0]), is_reversed & (x > tested_x[-1])]
    return np.select(conditions, [np.inf, -np.inf], x)


def summarize_lethal_dose(
    curves: Curves, curve: int, p: float, basis: str, level: float, weights: Array | None = None
) -> dict[str, Any]:
    """One row of `lethal_dose`, with the median and limits on the scale of x."""
    series, x = curves.series[curve], curves.solve_for_x(curve, p, basis)
    censored_x = censor_reversed_draws(curves, curve, x)
    above = float(np.average(censored_x > series.x[-1], weights=weights))
    below = float(np.average(censored_x < series.x[0], weights=weights))
    bound = None if above + below <= 0.5 else "above" if above >= below else "below"
    draws, sides = censored_x if bound else x, (bound == "above", bound == "below")
    row = {
        "group": curves.data.groups[curve],
        "p": p,
        **_summarize_censored(draws, level, *sides, weights),
        "prob_outside": above + below,
        "prob_above": above,
        "prob_below": below,
        "prob_not_reached": float(np.average(x == np.inf, weights=weights)),
        "bound": bound,
        "bound_dose": series.dose[-1 if bound == "above" else 0] if bound else np.nan,
    }
    if curves.spec.has_clusters:
        limits = _summarize_censored(draws + curves.new_shift[:, 0], level, *sides, weights)
        row |= {"new_lower": limits["lower"], "new_upper": limits["upper"]}
    return row


def summarize_ratio(pair: dict[int, Curves], p: float, basis: str, level: float) -> dict[str, Any]:
    """One row of `potency`, for a curve and then its reference. A bound makes the ratio one."""
    bounds = [summarize_lethal_dose(c, k, p, basis, level)["bound"] for k, c in pair.items()]
    solutions = {k: curves.solve_for_x(k, p, basis) for k, curves in pair.items()}
    if any(bounds):
        solutions = {k: censor_reversed_draws(pair[k], k, x) for k, x in solutions.items()}
    (curve, x), (reference, reference_x) = solutions.items()
    axis, groups = pair[curve].axis, pair[curve].data.groups
    with np.errstate(invalid="ignore"):
        ratio = x / reference_x if axis.base is None else axis.convert_to_dose(x - reference_x)
    above = bounds[0] == "above" or bounds[1] == "below"
    below = bounds[0] == "below" or bounds[1] == "above"
    # A draw with both doses censored allows any ratio, so it counts against each limit.
    is_unknown = np.isnan(ratio)
    alternating = np.where(np.arange(is_unknown.sum()) % 2, 0, np.inf)
    ratio[is_unknown] = 0 if above else np.inf if below else alternating
    sides = {(True, True): "both", (True, False): "above", (False, True): "below"}
    return {
        "group": groups[curve],
        "reference": groups[reference],
        "p": p,
        **_summarize_censored(ratio, level, above, below),
        "prob_above_one": np.nan if above and below else float((ratio > 1).mean()),
        "bound": sides.get((above, below)),
    }


def create_grid(curves: Curves, curve: int, dose: Array, **others: Any) -> Batches:
    """Batches of one curve at these doses. `others` are further fields, such as `time`."""
    axis = curves.data.axis
    control = (dose == 0) & (axis.base is not None)
    return Batches.create(
        np.full(len(dose), curve), dose, axis.convert_to_x(dose), control, **others
    )


def summarize_response(curves: Curves, grid: Batches, level: float) -> pd.DataFrame:
    """The expected outcome of a typical cluster: its mean, and its 50% and `level` bands."""
    expected = np.sort(
        curves.remove_shifts().predict_batches(grid).mean, axis=0
    )  # faster quantiles
    central_half = summarize_draws(expected, 0.5)
    return pd.DataFrame(
        {
            "group": curves.data.groups[grid.curve[0]],
            "dose": grid.dose if curves.data.has_dose else np.nan,
            **({"time": grid.time} if curves.data.time_name else {}),
            "mean": expected.mean(axis=0),
            **summarize_draws(expected, level),
            "lower_50": central_half["lower"],
            "upper_50": central_half["upper"],
        }
    )


def _summarize_censored(
    draws: Array, level: float, above: bool, below: bool, weights: Array | None = None
) -> dict[str, float]:
    """The median and limits, with NaN for those that would be extrapolations."""
    summary = summarize_draws(draws, level, weights=weights, interpolate=False)
    is_censored = {"median": above or below, "lower": below, "upper": above}
    return {name: np.nan if is_censored[name] else float(x) for name, x in summary.items()}
