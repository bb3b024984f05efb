"""From the user's table to validated batches of subjects."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.dose.batches import Batches, DoseAxis
from pywrap.analyses.dose.cohorts import convert_to_intervals, parse_timed_counts
from pywrap.analyses.dose.options import LOGARITHM_BASES, DoseOptions
from pywrap.analyses.dose.units import Units, assign_units
from pywrap.core.arrays import Array, Index, Mask
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list
from pywrap.core.notes import Note
from pywrap.inputs import columns

MAX_CURVES = 500
MAX_BATCHES = 200_000
MAX_SUBJECTS = 2_000_000_000  # Stan's integers have 32 bits
MAX_POINTWISE = 20_000  # observations; 4,000 draws of log likelihood and replicates take 1.3 GB
_BLOCK_ROWS = 500_000  # rows aggregated at once, which bounds the memory


@dataclass(frozen=True)
class DoseData:
    """A validated assay."""

    batches: Batches  # sorted by curve, dose and replicate
    rows: Batches | None  # in the table's order; None if there are more than MAX_POINTWISE
    row_labels: pd.Index[Any]
    groups: list[str | None]  # the label of each curve; [None] without a group column
    shares_controls: Mask  # by curve: whether it uses a group that consists of controls alone
    axis: DoseAxis
    event_name: str
    notes: list[Note]
    units: Units
    is_response: bool  # a measurement or a count, not events in trials
    has_dose: bool
    time_name: str | None

    @property
    def curve_count(self) -> int:
        return len(self.groups)

    @cached_property
    def treated(self) -> Batches:
        """The totals of each curve and dose, without the controls."""
        return self.batches[~self.batches.control].sum_counts()

    @cached_property
    def series(self) -> list[Batches]:
        """`treated`, split by curve."""
        ends = np.searchsorted(self.treated.curve, np.arange(self.curve_count + 1))
        return [self.treated[start:stop] for start, stop in pairwise(ends)]

    @cached_property
    def times(self) -> Array:
        """The distinct times of observation."""
        return np.unique(self.batches.time)

    def describe_curves(self, is_selected: Iterable[object]) -> str:
        """A phrase such as " of May and June"; empty if there is no group column."""
        labels = compress(self.groups, is_selected)
        return "" if self.groups == [None] else f" of {format_list(labels, 20)}"

    def find_reference(self, reference: str | None) -> int:
        """The index of the curve with this label; 0 for None."""
        if reference is None:
            return 0
        if str(reference) not in self.groups:
            remedy = f"The groups are {format_list(self.groups, 20)}"
            raise InputError(
                f"reference must be the label of a curve, got {reference!r}. "
                f"{remedy if self.groups[0] else 'Name a group column'}."
            )
        return self.groups.index(str(reference))


def convert_to_floats(argument: object) -> Array:
    """A method's argument as a flat array; a single NaN if it is empty or not numeric."""
    try:
        values = np.asarray(argument, dtype=float).ravel()
    except TypeError, ValueError:
        return np.array([np.nan])
    return values if values.size else np.array([np.nan])


def parse_proportions(p: object, name: str = "p", example: str = "0.9 for the LD90") -> Array:
    """The p of each LDp, as a validated array."""
    values = convert_to_floats(p)
    if not ((values > 0) & (values < 1)).all():
        raise InputError(f"{name} must be between 0 and 1, such as {example}, got {p!r}.")
    return values


def prepare_data(table: pd.DataFrame, options: DoseOptions) -> DoseData:
    """Validate the table, and aggregate its rows into batches."""
    _validate_options(options)
    table, notes = columns.drop_missing_rows(
        table, options.list_columns(), options.list_columns("label")
    )
    counts = _parse_counts(table, options)
    axis, values, control = _parse_doses(table, options)
    included = ~(counts["trials"] == 0)
    if not included.all():
        empty_rows = columns.describe_rows(table, np.flatnonzero(~included))
        notes.append(Note("empty_rows", f"Left out {empty_rows}, where no subject was exposed."))
    if options.background is False and control.any():
        included &= ~control
        notes.append(Note("controls_ignored", "The controls were left out, as requested."))
    if not (included & ~control).any():
        raise InputError(f"No subject was given a dose. Check column {options.dose!r}.")
    if not included.all():
        table, control, values = table[included], control[included], values[included]
        counts = {name: column[included] for name, column in counts.items()}
    curve, groups, shares_controls = _assign_curves(table, options.group, control)
    unit, units = assign_units(table, options, curve, control, groups)
    if options.replicate is not None and options.response is None:
        replicate = columns.factorize_labels(table, options.replicate)[0]
    elif options.response is not None or (options.time is None and counts["trials"].max() > 1):
        replicate = np.arange(len(table))
    else:  # single subjects form one batch per dose, and timed rows one cohort
        replicate = np.zeros(len(table), np.intp)

    def select_rows(block: slice) -> Batches:
        dose = axis.convert_to_dose(values[block]) if options.logged else values[block]
        x = values[block] if options.logged else axis.convert_to_x(dose)
        others = counts | {"replicate": replicate, "unit": unit}
        others = {name: column[block] for name, column in others.items()}
        return Batches.create(curve[block], dose, x, control[block], **others)

    rows = None
    if options.time is not None:
        batches = convert_to_intervals(select_rows(slice(None)), table, options)
        _reject_oversized(batches)
    else:
        batches, keys = select_rows(slice(0)), ["replicate", *["unit"] * bool(units.terms)]
        for start in range(0, len(table), _BLOCK_ROWS):
            block = select_rows(slice(start, start + _BLOCK_ROWS))
            batches = Batches.concatenate([batches, block]).sum_counts(*keys)
            _reject_oversized(batches)
        rows = select_rows(slice(None)) if len(table) <= MAX_POINTWISE else None
    outcome = options.events or options.response
    data = DoseData(
        batches=batches,
        rows=rows,
        row_labels=table.index,
        groups=groups,
        shares_controls=shares_controls,
        axis=axis,
        event_name=repr(outcome) if outcome else f"not {options.survivors!r}",
        notes=notes,
        units=units,
        is_response=options.response is not None,
        has_dose=options.dose is not None,
        time_name=options.time,
    )
    data.find_reference(options.reference)
    return data


def _reject_oversized(batches: Batches) -> None:
    if len(batches) > MAX_BATCHES or batches.trials.sum() > MAX_SUBJECTS:
        raise InputError(
            f"These data hold at least {batches.trials.sum():,.0f} subjects in "
            f"{len(batches):,} batches, and the limits are {MAX_SUBJECTS:,} and "
            f"{MAX_BATCHES:,}. Round the doses so that subjects share them, or fit parts of "
            "the table with by=."
        )


def _validate_options(options: DoseOptions) -> None:
    def reject_options(reason: str, *names: str) -> None:
        if given := [name for name in names if getattr(options, name) is not None]:
            raise InputError(f"{given[0]} does not apply {reason}. Omit it.")

    if options.response is not None:
        reject_options("to a response", "events", "survivors", "trials", "time", "start")
    elif options.events is None and options.survivors is None:
        raise InputError(
            "Name the column of events (such as deaths), of survivors, or both; or of a response."
        )
    elif options.family != "auto":
        raise InputError(
            f"family applies to a response, got {options.family!r} with events. For binomial "
            "events, use overdispersion=False."
        )
    if options.time is None:
        reject_options("without time", "start")
        if options.dose is None:
            raise InputError("Name the column of doses with dose=, or of times with time=.")
    elif options.dose is None:
        reject_options("without dose", "logged", "slopes")
    names = options.list_columns()
    if options.cluster and options.replicate in options.list_cluster_columns():
        names.remove(options.replicate)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Column {repeated[0]!r} is named for two roles. Give each role its own column."
        )
    if options.logged is not None and options.scale == "linear":
        raise InputError('Logged doses are fitted on the log scale. Omit scale="linear".')
    for name in ("plateau", "background"):
        if (value := getattr(options, name)) in ("True", "False"):
            raise InputError(f"{name} must be {value} without quotation marks, got {value!r}.")
    parse_proportions(options.p)


def _parse_counts(table: pd.DataFrame, options: DoseOptions) -> dict[str, Array]:
    """The fields of `Batches` that describe each row's outcome."""
    if options.response is None and options.time is not None:
        return parse_timed_counts(table, options, lambda: _parse_outcomes(table, options))
    if options.response is None:
        return dict(zip(("events", "trials"), _parse_outcomes(table, options), strict=True))
    is_count = options.family in ("poisson", "negative_binomial")
    values = (columns.parse_counts if is_count else columns.parse_numbers)(table, options.response)
    remedy = "Use a larger unit"
    columns.reject_rows(table, options.response, np.abs(values) > 1e50, "is too large", remedy)
    if options.family == "lognormal":
        remedy = 'family="lognormal" needs positive values: choose another family'
        columns.reject_rows(table, options.response, values <= 0, "is not positive", remedy)
    return {"events": values, "trials": np.ones(len(table))}


def _parse_outcomes(table: pd.DataFrame, options: DoseOptions) -> tuple[Array, Array]:
    """Each row's events and trials."""
    if options.events is not None and options.survivors is not None:
        events = columns.parse_counts(table, options.events)
        trials = events + columns.parse_counts(table, options.survivors)
        if options.trials is not None:
            invalid = trials != columns.parse_counts(table, options.trials)
            problem = f"is not the sum of {options.events!r} and {options.survivors!r}"
            remedy = "Correct the row, or name only two of the three columns"
            columns.reject_rows(table, options.trials, invalid, problem, remedy)
        return events, trials
    name = options.events or options.survivors or ""
    if options.trials is None:
        invalid = ~np.isin(columns.parse_numbers(table, name), (0, 1))
        remedy = (
            "Counts, percentages and proportions all need the number exposed, since 1 of 2 is "
            "less precise than 50 of 100. Give whole counts, and name the column of trials; or "
            "fit the column as a measurement, with response="
        )
        columns.reject_rows(table, name, invalid, "is not 0 or 1", remedy)
    counts, trials = columns.parse_events_and_trials(table, name, options.trials)
    return (counts if options.events is not None else trials - counts), trials


def _parse_doses(table: pd.DataFrame, options: DoseOptions) -> tuple[DoseAxis, Array, Mask]:
    """The axis, the values of the dose column, and whether each row is a control."""
    if (name := options.dose) is None:
        return DoseAxis(None, "", ""), np.zeros(len(table)), np.zeros(len(table), dtype=bool)
    values = columns.parse_numbers(table, name)
    if options.logged is not None:
        base = LOGARITHM_BASES[str(options.logged)]
        invalid = np.abs(values) > 100 / math.log10(base)
        columns.reject_rows(table, name, invalid, "is too large for a logarithm", "Omit logged=")
        axis = DoseAxis(base, name, f"{options.logged}^({name})")
        return axis, values, np.zeros(len(values), dtype=bool)
    columns.reject_rows(table, name, np.abs(values) > 1e100, "is too large", "Use a larger unit")
    if options.scale == "linear":
        return DoseAxis(None, name, name), values, (values == 0) & (options.background is True)
    remedy = 'If the doses are logarithms already, give the base as logged=; or use scale="linear"'
    columns.reject_rows(table, name, values < 0, "is negative, so it has no logarithm", remedy)
    return DoseAxis(math.e, f"ln({name})", name), values, values == 0


def _assign_curves(
    table: pd.DataFrame, group: str | None, control: Mask
) -> tuple[Index, list[str | None], Mask]:
    """Each row's curve, the curves' labels, and which curves share their controls.

    A group that consists of controls alone is not a curve. It serves every curve without controls
    of its own (or else all curves), and its rows are assigned to the first of those.
    """
    if group is None:
        return np.zeros(len(table), dtype=np.intp), [None], np.array([False])
    codes, labels = columns.factorize_labels(table, group)
    control_counts = np.bincount(codes[control], minlength=len(labels))
    is_curve = np.bincount(codes, minlength=len(labels)) > control_counts
    if is_curve.sum() > MAX_CURVES:
        raise InputError(
            f"Column {group!r} names {is_curve.sum():,} curves, and one fit may hold "
            f"{MAX_CURVES}. Use by= to fit each separately."
        )
    lacks_controls = control_counts[is_curve] == 0
    shares_controls = (lacks_controls | ~lacks_controls.any()) & ~is_curve.all()
    curve = np.where(is_curve, np.cumsum(is_curve) - 1, shares_controls.argmax())[codes]
    return curve, [labels[index] for index in np.flatnonzero(is_curve)], shares_controls
