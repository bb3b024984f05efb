"""The estimates of a dose-response fit, as tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.dose import estimates
from pywrap.analyses.dose.batches import DoseAxis
from pywrap.analyses.dose.curves import Curves
from pywrap.analyses.dose.data import convert_to_floats, parse_proportions
from pywrap.analyses.dose.estimates import get_curves
from pywrap.analyses.dose.model import DoseResult
from pywrap.analyses.dose.spec import HORMESIS_PROBABILITY
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.core.options import validate_choice
from pywrap.core.outputs import Outputs
from pywrap.stats.intervals import SUMMARY_COLUMNS

type Proportions = float | Sequence[float] | None
type Values = float | Sequence[float] | Array | None

OUTPUTS: Outputs = Outputs()
MAX_TIMES = 12
BENCHMARK_LEVEL = 0.9  # its limits are one-sided 95% limits
_PRINTED_COLUMNS = (
    *("group", "time", "p", *SUMMARY_COLUMNS, "new_lower", "new_upper", "bound", "bound_dose"),
)


def has_several_curves(fit: DoseResult) -> bool:
    return fit.data.curve_count > 1


def has_times(fit: DoseResult) -> bool:
    return fit.data.time_name is not None


def _drop_zero_probabilities(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(
        columns=[name for name in table.filter(like="prob_") if not table[name].any()]
    )


def is_quantal(fit: DoseResult) -> bool:
    """Whether the outcome is events in trials at one time."""
    return not (fit.data.is_response or has_times(fit))


@OUTPUTS.register_table(
    "lethal_dose",
    "Lethal doses: the posterior median and interval, in dose units",
    applies=lambda fit: fit.data.has_dose and not fit.data.is_response,
    printed_columns=_PRINTED_COLUMNS,
    prepare_for_report=_drop_zero_probabilities,
)
def compute_lethal_doses(
    fit: DoseResult, p: Proportions = None, basis: str | None = None, times: Values = None
) -> pd.DataFrame:
    """Lethal doses: the posterior median and interval, in dose units.

    Parameters
    ----------
    p : float or sequence of float, optional
        The proportion of each LDp; by default, the fit's.
    basis : {"control", "range"}, optional
        What `p` is a proportion of: the control's level, or the distance between the curve's two
        asymptotes. By default, "control".
    times : sequence of float, optional
        With `time`, the times at which to give it; by default, up to 12 of those observed.

    Returns
    -------
    DataFrame
        A row for each curve and `p`. Where the LDp more probably lies outside the tested doses
        than inside, `bound` gives the side, and the median and the limit on that side are missing.
    """
    return _tabulate_doses(fit, p, _resolve_basis(basis, "control"), times, fit.options.level)


@OUTPUTS.register_table(
    "effective_dose",
    "Effective doses between the curve's asymptotes: the posterior median and interval",
    applies=lambda fit: fit.data.is_response,
    printed_columns=_PRINTED_COLUMNS,
    prepare_for_report=_drop_zero_probabilities,
)
def compute_effective_doses(
    fit: DoseResult, p: Proportions = None, basis: str | None = None
) -> pd.DataFrame:
    """Effective doses: the posterior median and interval, in dose units.

    Parameters
    ----------
    p : float or sequence of float, optional
        The proportion of each ECp; by default, the fit's.
    basis : {"control", "range"}, optional
        What `p` is a proportion of: the control's level, or the distance between the curve's two
        asymptotes. By default, "range".

    Returns
    -------
    DataFrame
        The columns of `lethal_dose`.
    """
    return _tabulate_doses(fit, p, _resolve_basis(basis, "range"), None, fit.options.level)


@OUTPUTS.register_table(
    "lethal_time",
    "Lethal times: the posterior median and interval",
    applies=has_times,
    printed_columns=("group", "dose", *_PRINTED_COLUMNS[2:-1], "bound_time"),
)
def compute_lethal_times(
    fit: DoseResult, p: Proportions = None, basis: str | None = None
) -> pd.DataFrame:
    """The time by which a proportion `p` of subjects has had the event, at each tested dose.

    Parameters
    ----------
    p : float or sequence of float, optional
        The proportion of each LTp; by default, the fit's.
    basis : {"control", "range"}, optional
        What `p` is a proportion of: the control's level, or the distance between the curve's two
        asymptotes. By default, "control".

    Returns
    -------
    DataFrame
        As `lethal_dose`, with `dose` (missing if there is none) and `bound_time`.
    """
    if not has_times(fit):
        raise InputError("lethal_time needs counts over time. Name the time column.")
    basis, rows = _resolve_basis(basis, "control"), []
    for curve, series in enumerate(fit.data.series):
        for dose, x in zip(series.dose, series.x, strict=True):
            curves = get_curves(fit).fix_dose(curve, x)
            rows += [
                {"group": None, "dose": dose if fit.data.has_dose else np.nan}
                | estimates.summarize_lethal_dose(curves, curve, each, basis, fit.options.level)
                for each in resolve_proportions(fit, p)
            ]
    return convert_to_doses(curves.axis, rows).rename(columns={"bound_dose": "bound_time"})


@OUTPUTS.register_table(
    "potency",
    "Each curve's estimate over the reference's: its resistance ratio, or 1 / relative potency",
    applies=has_several_curves,
    printed_columns=("group", "reference", "p", *SUMMARY_COLUMNS, "bound"),
)
def compute_potency(
    fit: DoseResult, p: Proportions = None, reference: str | None = None, basis: str | None = None
) -> pd.DataFrame:
    """Each curve's LDp or ECp over the reference's: its resistance ratio, or 1 / relative potency.

    With `time`, it is the ratio at the last time; with no dose, the ratio of LTp.

    Parameters
    ----------
    p : float or sequence of float, optional
        The proportion of each LDp; by default, the fit's.
    reference : str, optional
        The group in the denominator; by default, the fit's.
    basis : {"control", "range"}, optional
        What `p` is a proportion of: the control's level, or the distance between the curve's two
        asymptotes. By default, "range" for a response, and otherwise "control".

    Returns
    -------
    DataFrame
        The median, the interval, `prob_above_one` and `bound`, for each other curve and `p`.
    """
    require_several_curves(fit, "potency")
    index = fit.data.find_reference(fit.options.reference if reference is None else reference)
    basis = _resolve_basis(basis, get_default_basis(fit))
    return pd.DataFrame(
        estimates.summarize_ratio(
            {k: get_final_curves(fit, k) for k in (curve, index)}, each, basis, fit.options.level
        )
        for curve in range(fit.data.curve_count)
        for each in resolve_proportions(fit, p)
        if curve != index
    )


@OUTPUTS.register_table(
    "benchmark_dose",
    "The benchmark dose for a 10% effect, with one-sided 95% limits",
    applies=lambda fit: fit.data.has_dose and not fit.spec.is_plain,
)
def compute_benchmark_doses(fit: DoseResult, bmr: Proportions = None) -> pd.DataFrame:
    """The benchmark dose under the fit's link, which by default is the average over links.

    Parameters
    ----------
    bmr : float or sequence of float, optional
        The extra risk of events, or the relative change of a response; 0.1 by default.

    Returns
    -------
    DataFrame
        `bmd`, the posterior median, and the one-sided 95% limits `bmdl` and `bmdu`. They are
        missing where `lethal_dose` would give a bound.
    """
    proportions = parse_proportions(0.1 if bmr is None else bmr, "bmr", "0.1 for a 10% effect")
    table = _tabulate_doses(fit, proportions.tolist(), "control", None, BENCHMARK_LEVEL)
    names = {"p": "bmr", "median": "bmd", "lower": "bmdl", "upper": "bmdu"}
    kept = ["group", "time", *names, "prob_outside", "prob_not_reached", "bound", "bound_dose"]
    return table.filter(kept).rename(columns=names)


@OUTPUTS.register_table(
    "model_probabilities",
    "The probability of each feature that the model averages over",
    applies=lambda fit: (
        len(fit.spec.links) * len(fit.spec.variants) > 1 or fit.spec.dose_error_probability > 0
    ),
)
def compute_model_probabilities(fit: DoseResult) -> pd.DataFrame:
    """The probability of each feature that the model averages over.

    Returns
    -------
    DataFrame
        `feature` (a link, "plateau", "hormesis" or "dose_error"), `group`, `prior` and
        `probability`.
    """
    curves, spec = get_curves(fit), fit.spec
    rows: list[tuple[Any, ...]] = [
        (link.name, None, 1 / len(spec.links), np.mean(curves.link == index))
        for index, link in enumerate(spec.links)
    ]
    has_plateau = curves.asymptote != 0 if fit.data.is_response else curves.plateau < 1
    features = {
        "plateau": (spec.plateau_probability, has_plateau),
        "hormesis": (HORMESIS_PROBABILITY * spec.has_hormesis, curves.hormesis > 0),
        "dose_error": (spec.dose_error_probability, curves.dose_error),
    }
    for name, (prior, has_feature) in features.items():
        if prior:
            shares = zip(fit.data.groups, has_feature.mean(axis=0), strict=True)
            rows += [(name, group, prior, share) for group, share in shares]
    return pd.DataFrame(rows, columns=["feature", "group", "prior", "probability"])


@OUTPUTS.register_table("curve", "The expected outcome at each dose", applies=False)
def compute_curve(fit: DoseResult, doses: Values = None, times: Values = None) -> pd.DataFrame:
    """The probability of an event, or the mean response, at each dose in a typical cluster.

    Parameters
    ----------
    doses : sequence of float, optional
        In dose units; by default, the tested doses.
    times : sequence of float, optional
        With `time`, the times at which to give it; by default, up to 12 of those observed.

    Returns
    -------
    DataFrame
        The mean, the median, and the 50% and `level` intervals, for each curve, time and dose.
    """
    values, curves = None if doses is None else parse_doses(fit, doses), get_curves(fit)
    grids = [
        estimates.create_grid(curves, curve, series.dose if values is None else values, time=time)
        for curve, series in enumerate(fit.data.series)
        for time in _resolve_times(fit, times)
    ]
    tables = [estimates.summarize_response(curves, grid, fit.options.level) for grid in grids]
    return pd.concat(tables, ignore_index=True)


def compute_main_table(fit: DoseResult, p: Proportions = None) -> pd.DataFrame:
    """The ECp of a response, the LDp at the last time, or with no dose the LTp."""
    if not fit.data.has_dose:
        return compute_lethal_times(fit, p).rename(columns={"bound_time": "bound_dose"})
    table = (compute_effective_doses if fit.data.is_response else compute_lethal_doses)(fit, p)
    return table[table["time"] == table["time"].max()] if has_times(fit) else table


def get_final_curves(fit: DoseResult, curve: int) -> Curves:
    """The curves in which `compute_main_table` solves for this one."""
    curves = get_curves(fit)
    return curves.fix_time(fit.data.times[-1]) if fit.data.has_dose else curves.fix_dose(curve, 0)


def get_default_basis(fit: DoseResult) -> str:
    return "range" if fit.data.is_response else "control"


def parse_doses(fit: DoseResult, doses: Values) -> Array:
    """The `doses` argument of a method, as a validated array."""
    values = convert_to_floats(doses)
    is_negative = fit.data.axis.base is not None and (values < 0).any()
    if is_negative or not np.isfinite(values).all():
        raise InputError(
            f"doses must be finite numbers in dose units, not logarithms, got {doses!r}."
        )
    return values


def resolve_proportions(fit: DoseResult, p: Proportions) -> Array:
    return parse_proportions(fit.options.p if p is None else p)


def convert_to_doses(axis: DoseAxis, rows: list[dict[str, Any]]) -> pd.DataFrame:
    """A table of rows whose medians and limits are on the scale of x."""
    table = pd.DataFrame(rows)
    for name in table.columns.intersection([*SUMMARY_COLUMNS, "new_lower", "new_upper"]):
        table[name] = axis.convert_to_dose(table[name].to_numpy())
    return table


def require_several_curves(fit: DoseResult, method: str) -> None:
    if not has_several_curves(fit):
        raise InputError(f"{method} compares curves, and this fit has one. Name a group column.")


def _resolve_basis(basis: str | None, default: str) -> str:
    validate_choice("basis", basis := default if basis is None else basis, ("control", "range"))
    return basis


def _resolve_times(fit: DoseResult, times: Values) -> Array:
    observed = fit.data.times
    if times is None:
        return observed[::-1][:: -(-len(observed) // MAX_TIMES)][::-1]
    values = convert_to_floats(times)
    if not (has_times(fit) and ((values > 0) & np.isfinite(values)).all()):
        raise InputError(f"times must be positive numbers, in a fit with time, got {times!r}.")
    return values


def _tabulate_doses(
    fit: DoseResult, p: Proportions, basis: str, times: Values, level: float
) -> pd.DataFrame:
    if not fit.data.has_dose:
        raise InputError("This fit has no dose column. Use lethal_time.")
    rows = []
    for curve in range(fit.data.curve_count):
        for time in _resolve_times(fit, times):
            curves = get_curves(fit).fix_time(time)
            rows += [
                ({"group": None, "time": time} if has_times(fit) else {})
                | estimates.summarize_lethal_dose(curves, curve, each, basis, level)
                for each in resolve_proportions(fit, p)
            ]
    if fit.options.logged is not None:
        rows = [row | {f"log_{name}": row[name] for name in SUMMARY_COLUMNS} for row in rows]
    return convert_to_doses(fit.data.axis, rows)
