"""The classical probit table and test of parallelism (Finney 1971)."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, ndtri, stdtrit

from pywrap.analyses.dose.batches import DoseAxis
from pywrap.analyses.dose.data import DoseData
from pywrap.analyses.dose.likelihood import LikelihoodFit, fit_common_slope, fit_curves_separately
from pywrap.analyses.dose.spec import DoseSpec
from pywrap.core.arrays import Array
from pywrap.stats.intervals import compute_summary_probabilities

HETEROGENEITY_THRESHOLD = 0.15  # the goodness-of-fit p-value below which the factor is applied
_COLUMNS = (
    *("group", "p", "estimate", "lower", "upper", "limits", "se", "slope", "slope_se"),
    *("chi_square", "df", "p_value", "heterogeneity", "g"),
)


def compute_fieller_limits(
    ratio: float, slope: float, covariance: Array, critical_value: float
) -> tuple[float, float, float]:
    """Fieller's g and limits for ratio = (target - intercept) / slope; NaN limits if g >= 1."""
    (intercept_variance, cross_covariance), (_, slope_variance) = covariance
    # The limits are the roots r of (ratio - r)^2 slope^2 = critical^2 var(intercept + r slope).
    factor = (critical_value / slope) ** 2
    g = factor * slope_variance
    if g >= 1:
        return g, np.nan, np.nan
    midpoint = ratio + factor * cross_covariance
    half_width = np.sqrt(midpoint**2 - (1 - g) * (ratio**2 - factor * intercept_variance))
    return g, (midpoint - half_width) / (1 - g), (midpoint + half_width) / (1 - g)


def build_classical_table(data: DoseData, spec: DoseSpec, p: Array, level: float) -> pd.DataFrame:
    """Each LDp by maximum likelihood. Curves are fitted separately unless the slope is common."""
    fits = {}  # curve -> its fit, and its index within that fit
    if spec.slopes != "common":
        fits = {k: (fit, 0) for k, fit in enumerate(fit_curves_separately(data.batches, spec))}
    elif curves := _find_estimable_curves(data):
        common_fit = fit_common_slope(data.batches, spec, curves)
        fits = {curve: (common_fit, index) for index, curve in enumerate(curves)}
    rows: list[dict[str, object]] = []
    for curve, group in enumerate(data.groups):
        for proportion in p:
            rows.append({"group": group, "p": proportion, "limits": "no estimate"})
            if curve in fits and fits[curve][0].is_finite:
                target = spec.compute_target_eta(curve, proportion)
                rows[-1] |= _estimate_lethal_dose(data.axis, *fits[curve], target, level)
    return pd.DataFrame(rows, columns=list(_COLUMNS))


def build_parallelism_table(data: DoseData, spec: DoseSpec) -> pd.DataFrame:
    """The deviance between common and separate slopes; an F test under heterogeneity."""
    curves = _find_estimable_curves(data)
    df = sum(len(data.series[curve]) > 1 for curve in curves) - 1
    row = {"chi_square": np.nan, "df": max(df, 0), "heterogeneity": np.nan, "p_value": np.nan}
    if df > 0:
        common_fit = fit_common_slope(data.batches, spec, curves)
        fits = [fit_common_slope(data.batches, spec, [curve]) for curve in curves]
        statistic = max(0.0, common_fit.deviance - sum(fit.deviance for fit in fits))
        row |= {"chi_square": statistic, "p_value": float(chdtrc(df, statistic))}
        pearson = sum(fit.chi_square for fit in fits)
        residual_df = sum(max(fit.df, 0) for fit in fits)
        if common_fit.is_grouped and residual_df > 0:
            heterogeneity = row["heterogeneity"] = pearson / residual_df
            if chdtrc(residual_df, pearson) < HETEROGENEITY_THRESHOLD:
                row["p_value"] = float(fdtrc(df, residual_df, statistic / df / heterogeneity))
    return pd.DataFrame([row])


def _find_estimable_curves(data: DoseData) -> list[int]:
    """The curves with both outcomes. No other has a finite intercept under a common slope."""
    return [k for k, each in enumerate(data.series) if 0 < each.events.sum() < each.trials.sum()]


def _estimate_lethal_dose(
    axis: DoseAxis, fit: LikelihoodFit, index: int, target: float, level: float
) -> dict[str, object]:
    covariance = fit.covariance[index]
    slope_se = np.sqrt(covariance[1, 1])
    row: dict[str, object] = {
        "slope": fit.slope,
        "slope_se": slope_se,
        "chi_square": fit.chi_square,
        "df": fit.df,
        "p_value": fit.p_value,
        "heterogeneity": fit.heterogeneity,
    }
    if abs(fit.slope) < 1e-6 * slope_se:  # a horizontal line never reaches the target
        return row | {"limits": "unbounded", "g": np.inf}
    ratio = (target - fit.intercept[index]) / fit.slope
    upper_probability = compute_summary_probabilities(level)[2]
    critical_value = ndtri(upper_probability)
    if fit.p_value < HETEROGENEITY_THRESHOLD:
        critical_value = stdtrit(fit.df, upper_probability) * np.sqrt(fit.heterogeneity)
    g, *limits = compute_fieller_limits(ratio, fit.slope, covariance, float(critical_value))
    estimate, lower, upper = axis.convert_to_dose(fit.centre[index] + np.array([ratio, *limits]))
    se = np.sqrt([1, ratio] @ covariance @ [1, ratio]) / abs(fit.slope)  # the delta method
    return row | {
        "estimate": estimate,
        "lower": lower,
        "upper": upper,
        "limits": "finite" if g < 1 else "unbounded",
        "se": se if axis.base is None else se * estimate * np.log(axis.base),
        "g": g,
    }
