"""Counts of the same subjects over time, as the events among those at risk in each interval.

Those counts are conditionally independent binomials, whose product is the interval-censored
likelihood.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from pywrap.analyses.dose.batches import Batches
from pywrap.analyses.dose.options import DoseOptions
from pywrap.core.arrays import Array, Index, Mask
from pywrap.core.errors import InputError
from pywrap.inputs import columns

_INFINITY = r"(?i)\s*\+?(inf|infinity|∞)\s*"
_COHORT_REMEDY = "If the rows are of different cohorts, name the column of those as replicate"


def parse_timed_counts(
    table: pd.DataFrame, options: DoseOptions, parse_outcomes: Callable[[], tuple[Array, Array]]
) -> dict[str, Array]:
    """Each row's events, trials (NaN if not given), start and time."""
    name = options.time or ""
    series = columns.find_column(table, name)
    is_infinite = series.astype(str).str.fullmatch(_INFINITY).to_numpy(dtype=bool)
    time = np.full(len(table), np.inf)
    time[~is_infinite] = columns.parse_numbers(table[~is_infinite], name)
    remedy = "Give the time since exposure began"
    columns.reject_rows(table, name, time < 0, "is negative", remedy)
    if options.start is None:
        columns.reject_rows(table, name, is_infinite, "is not finite", "Name the start column too")
        if options.trials is None and None in (options.events, options.survivors):
            raise InputError(
                "With time alone, counts are cumulative and need trials, the size of each cohort. "
                "For the events in each interval, name the start column too."
            )
        events, trials = parse_outcomes()
        return {"events": events, "trials": trials, "time": time}
    if options.events is None or options.survivors is not None:
        raise InputError("With start, name events and not survivors, whose row has infinite time.")
    start = columns.parse_numbers(table, options.start)
    columns.reject_rows(table, options.start, start < 0, "is negative", remedy)
    problem, remedy = f"is not before the row's {name!r}", "Correct the row, or swap the columns"
    columns.reject_rows(table, options.start, start >= time, problem, remedy)
    trials = np.full(len(table), np.nan)
    if options.trials is not None:
        trials = columns.parse_counts(table, options.trials)
    events = columns.parse_counts(table, options.events)
    return {"events": events, "trials": trials, "start": start, "time": time}


def convert_to_intervals(rows: Batches, table: pd.DataFrame, options: DoseOptions) -> Batches:
    """A batch for each cohort and interval. A cohort's rows share a curve, dose and replicate."""
    order, starts = rows.sort_into_runs("replicate", "unit")
    parts = []
    for index in np.split(order, starts[1:]):
        index = index[np.argsort(rows.time[index], kind="stable")]
        parts.append(_convert_cohort(rows[index], index, table, options))
    batches = Batches.concatenate(parts)
    if len(np.unique(batches.time[~batches.control])) < 2:
        raise InputError(
            f"Column {options.time!r} needs at least two finite times above 0 at which subjects "
            "were at risk. For one time, omit time."
        )
    if len(np.unique(batches.curve[~batches.control])) <= rows.curve.max():
        raise InputError(f"A label of {options.group!r} has no subject at risk. Drop its rows.")
    return batches.sum_counts("time", "start", "replicate", "unit")


def _convert_cohort(
    cohort: Batches, index: Index, table: pd.DataFrame, options: DoseOptions
) -> Batches:
    """`cohort` is sorted by time, and `index` holds its rows' positions in `table`."""

    def reject_rows(column: str | None, invalid: Mask, problem: str, remedy: str) -> None:
        if invalid.any():
            columns.reject_rows(table.iloc[index], column or "", invalid, problem, remedy)

    start, time, events, size = cohort.start, cohort.time, cohort.events, cohort.trials[0]
    outcome = options.events or options.survivors
    if options.start is None:
        start, events = np.append(0, time[:-1]), np.diff(events, prepend=0)
        is_repeated = np.diff(time, prepend=-1) == 0
        reject_rows(options.time, is_repeated, "occurs twice in one cohort", _COHORT_REMEDY)
        remedy = "With time alone, counts are cumulative; for those of each interval, name start"
        reject_rows(outcome, events < 0, "implies fewer events than at the previous time", remedy)
        problem, remedy = "implies events at time 0", "Leave those subjects out of the cohort"
        reject_rows(outcome, (time == 0) & (events > 0), problem, remedy)
    if not np.isnan(size):
        problem = "changes the size of a cohort"
        remedy = f"{_COHORT_REMEDY}. For subjects that were withdrawn, use start"
        reject_rows(options.trials or outcome, cohort.trials != size, problem, remedy)
        problem = f"brings its cohort's total above {size:.0f}"
        reject_rows(outcome, events.cumsum() > size, problem, _COHORT_REMEDY)
    is_censored = np.isinf(time)
    limits = np.unique([0, *start, *time[~is_censored]])
    interval = np.searchsorted(limits, start)
    is_wide = ~is_censored & (np.searchsorted(limits, time) > interval + 1)
    reject_rows(options.time, is_wide, "ends an interval that overlaps another", _COHORT_REMEDY)
    interval_events = np.bincount(interval, events * ~is_censored, len(limits))[:-1]
    withdrawn = np.bincount(interval, events * is_censored, len(limits))[:-1]
    removed = (interval_events + withdrawn).cumsum() - interval_events
    at_risk = (events.sum() if np.isnan(size) else size) - removed
    batches = replace(
        cohort[np.zeros(len(at_risk), np.intp)],
        events=interval_events.astype(float),
        trials=at_risk,
        start=limits[:-1],
        time=limits[1:],
    )
    return batches[at_risk > 0]
