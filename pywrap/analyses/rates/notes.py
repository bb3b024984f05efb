"""What the data can and cannot tell."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pywrap.analyses.rates import tables
from pywrap.analyses.rates.model import RatesResult
from pywrap.core.formatting import format_count, format_list
from pywrap.core.notes import Note

# What it means when a statistic is lower, and higher, than in the replicates.
_MISFIT_DESCRIPTIONS = {
    "spread": ("they are too alike", "they are too scattered"),
    "skew": ("they lean towards low rates", "they lean towards high rates"),
    "tails": ("they may form separate clusters", "some are outliers"),
    "all_or_none": (
        "too few have no events, or nothing but events",
        "too many have no events, or nothing but events",
    ),
}


def write_notes(fit: RatesResult) -> Iterator[Note]:
    yield from _write_data_notes(fit)
    yield from _write_posterior_notes(fit)


def _write_data_notes(fit: RatesResult) -> Iterator[Note]:
    """The notes that need no draws."""
    data, units = fit.data, fit.data.units
    is_poisson = units.family.is_poisson
    yield from data.notes
    if len(units) < len(data.rows) and not data.has_row_covariates:
        repeated = [data.labels[i] for i in np.flatnonzero(np.bincount(data.unit_of_row) > 1)]
        action = "Allowed for variation between" if fit.spec.has_row_variation else "Summed"
        count = format_count(len(repeated), "repeated label")
        yield Note("repeated_units", f"{action} the rows of {count}: {format_list(repeated)}.")
    if empty := [data.labels[i] for i in np.flatnonzero(units.trials == 0)]:
        yield Note(
            "zero_trials",
            f"Kept {format_count(len(empty), 'unit')} with no "
            f"{'exposure' if is_poisson else 'trials'}, and gave the population's estimate "
            f"instead of a rate of their own: {format_list(empty)}.",
        )
    if units.is_constant:
        none = not units.events.any()
        yield Note(
            "all_zero" if none else "all_events",
            f"With {'no' if none else 'nothing but'} events, the data give only "
            f"{'upper' if none else 'lower'} bounds. The spread between units and their ranks "
            "cannot be learned: those, the means, the medians and the other limits reflect the "
            "prior.",
        )
    elif np.sum(units.trials > (not is_poisson)) < 2 + (
        1 if data.has_row_covariates else units.design.shape[1]
    ):
        yield Note(
            "spread_from_prior",
            "Too few units have repeated trials to show how much units differ, so the spread and "
            "the shrinkage rest largely on the prior for tau.",
        )
    design = np.insert(data.covariates.matrix, 0, 1, axis=1)
    if np.linalg.matrix_rank(design.T @ design) < design.shape[1]:
        yield Note(
            "collinear",
            "Some covariates are combinations of the others. The rates are unaffected, but only "
            "the prior divides their joint effect among their coefficients.",
        )


def _write_posterior_notes(fit: RatesResult) -> Iterator[Note]:
    units = fit.data.units
    if len(units) == 1 or units.is_constant:
        return
    if not is_distinguishable(tables.compute_rates(fit), fit.options.level):
        yield Note(
            "indistinguishable",
            "The units cannot be told apart: none is clearly above or below the typical unit. "
            "Their order may be due to sampling noise, as the wide rank intervals show.",
        )
    if tables.is_checkable(fit):
        yield from _write_misfit_notes(fit)


def is_distinguishable(table: pd.DataFrame, level: float) -> bool:
    """Whether a unit is an outlier, or clearly on one side of the typical rate or middle rank."""
    if (table["prob_outlier"] > tables.MIN_PROB_OUTLIER).any():
        return True
    middle = (len(table) + 1) / 2
    is_off_centre = (table["rank_lower"] > middle) | (table["rank_upper"] < middle)
    return bool((is_off_centre | ((table["prob_above_typical"] - 0.5).abs() > level / 2)).any())


def _write_misfit_notes(fit: RatesResult) -> Iterator[Note]:
    checks, options = tables.run_predictive_check(fit), fit.options
    failed = checks[checks["p_value"] < tables.MISFIT_P_VALUE]
    higher = dict(zip(failed["check"], failed["observed"] > failed["replicated"], strict=True))
    if "trend_with_trials" in higher:
        term = options.log_trials_term
        remedy = (
            f"The trend is not a straight line in {term}: add its square as a covariate."
            if options.log_trials
            else f"The covariate {term} would correct it: set log_trials=True, or --log-trials."
        )
        consequence = (
            " in a way that the model does not allow for, so small units are shrunk towards the "
            f"wrong rate. {remedy}"
        )
        if tables.has_size_trend(fit):
            consequence = (
                ". Either the true rates do, or units got more trials after good or bad luck. The "
                "data cannot tell which, so the rates and ranks allow for both. If the first, "
                f"the covariate {term} narrows them: set log_trials=True, or --log-trials."
            )
        direction = "rise" if higher["trend_with_trials"] else "fall"
        yield Note("trend_with_trials", f"Rates {direction} with a unit's size{consequence}")
    if "curvature" in higher:
        yield Note(
            "curvature",
            "The log odds or log rates do not follow the covariates or expected rates in a "
            "straight line. Try a covariate's logarithm or square.",
        )
    if misfits := [
        _MISFIT_DESCRIPTIONS[name][higher[name]] for name in _MISFIT_DESCRIPTIONS if name in higher
    ]:
        yield Note(
            "population_shape",
            f"The units do not look like the fitted population: {'; '.join(misfits)}. "
            "Units with few trials or extreme rates may be shrunk wrongly. A covariate that "
            "separates the kinds of unit would help.",
        )
