"""From a table to validated units."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd

from pywrap.analyses.rates.numerics.families import BinomialKernel, PoissonKernel, RateFamily
from pywrap.analyses.rates.numerics.pooling import find_scorable_units
from pywrap.analyses.rates.numerics.population import Rows, Units
from pywrap.analyses.rates.options import MAX_TRIALS, RatesOptions
from pywrap.components.clusters import Cluster, build_clusters, is_nested
from pywrap.components.design import Covariates, build_covariates
from pywrap.core.arrays import Array, Index
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list
from pywrap.core.notes import Note
from pywrap.inputs import columns

MAX_UNITS = 500_000
MAX_TERMS = 100


@dataclass(frozen=True)
class RatesData:
    labels: list[str]
    units: Units
    covariates: Covariates
    is_adjusted: bool  # whether covariates or an offset give each unit its own expected rate
    rows: pd.DataFrame  # those that were fitted
    unit_of_row: Index
    notes: list[Note]
    clusters: list[Cluster]  # each unit lies within one level of each
    row_arrays: tuple[Array, Array, Array]  # each row's events, trials and baseline
    has_row_covariates: bool  # whether `covariates` has a row for each row, not for each unit

    def build_rows(self) -> Rows:
        matrix = self.covariates.matrix
        design = np.insert(matrix if self.has_row_covariates else matrix[self.unit_of_row], 0, 1, 1)
        return Rows(Units(*self.row_arrays, design, self.units.family), self.unit_of_row)

    def add_size_term(self) -> RatesData:
        """The same data with the covariate log(trials), which does not adjust the comparisons."""
        table = pd.DataFrame({"log(size)": compute_log_trials(self.units.trials)})
        covariates = build_covariates(table, ["log(size)"])
        units = replace(self.units, design=np.insert(covariates.matrix, 0, 1, axis=1))
        return replace(self, units=units, covariates=covariates)

    def get_unit_levels(self) -> Index:
        """Each unit's level in each cluster column, as (column, unit)."""
        first_rows = find_first_rows(self.unit_of_row)
        levels = [cluster.index[first_rows] for cluster in self.clusters]
        return np.array(levels, dtype=np.intp).reshape(-1, len(first_rows))


def prepare_data(table: pd.DataFrame, options: RatesOptions) -> RatesData:
    family = _select_family(options)
    validate_rank_options(options.top, options.threshold, family)
    rows, notes = drop_incomplete_rows(table, options)
    row_events, row_trials = parse_counts(rows, options.events, options.denominator, family)
    clusters = build_clusters(rows, options.cluster)
    unit_of_row, labels, unit_notes = _factorize_units(rows, options.unit, clusters)
    events, trials = sum_by_unit(unit_of_row, row_events), sum_by_unit(unit_of_row, row_trials)
    if limited := options.events if family.is_poisson else options.trials:
        too_many = ((events if family.is_poisson else trials) > MAX_TRIALS)[unit_of_row]
        problem = (
            f"takes its unit past {MAX_TRIALS:.0e} {'events' if family.is_poisson else 'trials'}"
        )
        columns.reject_rows(rows, limited, too_many, problem, "Use a shorter period")
    if not trials.any():
        raise InputError(
            f"Column {options.denominator!r} is 0 in every row: there is nothing to fit."
        )

    baseline, row_baseline = np.zeros(len(labels)), np.broadcast_to(0.0, len(rows))
    if options.expected is not None:
        expected = parse_expected_rates(rows, options.expected, family)
        baseline = family.apply_link(_average_by_unit(unit_of_row, expected, row_trials))
        row_baseline = family.apply_link(expected)
    covariates = _build_covariates(rows, unit_of_row, trials, options)
    matrix = covariates.matrix
    if has_row_covariates := len(matrix) > len(labels):
        matrix = np.column_stack([_average_by_unit(unit_of_row, x, row_trials) for x in matrix.T])
    data = RatesData(
        labels,
        Units(events, trials, baseline, np.insert(matrix, 0, 1, axis=1), family),
        covariates,
        is_adjusted=bool(covariates.terms) or options.expected is not None,
        rows=rows,
        unit_of_row=unit_of_row,
        notes=notes + unit_notes,
        clusters=clusters,
        row_arrays=(row_events, row_trials, row_baseline),
        has_row_covariates=has_row_covariates,
    )
    _validate_later_columns(data, options)
    return data


def parse_counts(
    rows: pd.DataFrame, events: str, denominator: str | None, family: RateFamily
) -> tuple[Array, Array]:
    """Each row's events, and its trials or exposure."""
    if denominator is None or not family.is_poisson:
        return columns.parse_events_and_trials(rows, events, denominator)
    counts, exposure = columns.parse_counts(rows, events), _parse_exposure(rows, denominator)
    is_impossible = (counts > 0) & (exposure == 0)
    problem = f"is not 0, although {denominator!r} is"
    columns.reject_rows(rows, events, is_impossible, problem, "Correct the row, or leave it out")
    return counts, exposure


def drop_incomplete_rows(
    table: pd.DataFrame, options: RatesOptions
) -> tuple[pd.DataFrame, list[Note]]:
    """The rows that can be fitted. A row's later data may be missing."""
    required = (options.events, options.denominator, options.expected, *options.covariates)
    names = [name for name in required if name is not None]
    return columns.drop_missing_rows(table, names, options.list_columns("label"))


def validate_rank_options(top: object, threshold: object, family: RateFamily) -> None:
    if top is not None and not (isinstance(top, int | np.integer) and top >= 1):
        raise InputError(f"top must be an integer of at least 1, got {top!r}.")
    if threshold is None or (
        isinstance(threshold, Real) and 0 < float(threshold) < family.max_rate
    ):
        return
    valid = "above 0" if family.is_poisson else "between 0 and 1, such as 0.05 for 5%"
    raise InputError(f"threshold must be a rate {valid}, got {threshold!r}.")


def parse_expected_rates(rows: pd.DataFrame, column: str, family: RateFamily) -> Array:
    values = columns.parse_numbers(rows, column)
    problem, remedy = (
        ("is not above 0", "Give the expected events for each unit of exposure")
        if family.is_poisson
        else (
            "is not between 0 and 1",
            "Give a proportion, not a percentage; name a column of counts as expected_count",
        )
    )
    columns.reject_rows(rows, column, ~((values > 0) & (values < family.max_rate)), problem, remedy)
    return values


def parse_later_rates(data: RatesData, column: str) -> Array:
    """Each unit's later rate, NaN where unknown. A unit's rows are weighted by their trials."""
    values, family = columns.parse_numbers(data.rows, column), data.units.family
    problem = "is negative" if family.is_poisson else "is not from 0 to 1"
    remedy = "Give a rate; for later counts use later_events and later_trials"
    is_invalid = (values < 0) | (values > family.max_rate)
    columns.reject_rows(data.rows, column, is_invalid, problem, remedy)
    return _average_by_unit(data.unit_of_row, values, data.row_arrays[1])


def parse_later_counts(data: RatesData, events: str | None, trials: str | None) -> Units:
    """The units with their later events and trials, both zero where either is missing."""
    if events is None or trials is None:
        raise InputError("later_events and later_trials go together. Give both.")
    counts = parse_counts(data.rows, events, trials, data.units.family)
    is_known = ~np.isnan(sum(counts))
    y, n = (sum_by_unit(data.unit_of_row, np.where(is_known, values, 0)) for values in counts)
    return replace(data.units, events=y, trials=n)


def parse_future_trials(table: pd.DataFrame, trials: float | str, family: RateFamily) -> Array:
    """The trials or the exposure of each row, given as one number or as a column."""
    if isinstance(trials, str):
        values = (_parse_exposure if family.is_poisson else columns.parse_counts)(table, trials)
        problem = f"is not a count up to {MAX_TRIALS:.0e}"
        columns.reject_rows(table, trials, ~(values <= MAX_TRIALS), problem, "Enter 0 for none")
        return values
    if (
        not isinstance(trials, int | float | np.number)
        or (trials % 1 and not family.is_poisson)
        or not 0 <= trials <= MAX_TRIALS
    ):
        raise InputError(
            f"Future trials must be a column or a {'' if family.is_poisson else 'whole '}number "
            f"from 0 to {MAX_TRIALS:.0e}, got {trials!r}."
        )
    return np.broadcast_to(float(trials), len(table))


def compute_log_trials(trials: Array) -> Array:
    """A unit with no trials counts as having one."""
    return np.log(np.where(trials > 0, trials, 1))


def sum_by_unit(unit_of_row: Index, values: Array) -> Array:
    return np.asarray(np.bincount(unit_of_row, values), dtype=float)


def find_first_rows(unit_of_row: Index) -> Index:
    """Each unit's first row. Units are numbered in order of appearance."""
    running_max = np.maximum.accumulate(unit_of_row)
    return np.searchsorted(running_max, np.arange(running_max[-1] + 1))


def _average_by_unit(unit_of_row: Index, values: Array, trials: Array) -> Array:
    weights = np.where(np.isnan(values), 0, trials + 1e-12)  # rows with no trials count equally
    total = sum_by_unit(unit_of_row, np.nan_to_num(values) * weights)
    with np.errstate(invalid="ignore"):
        return total / sum_by_unit(unit_of_row, weights)


def _select_family(options: RatesOptions) -> RateFamily:
    given = [name for name in ("trials", "exposure", "expected_count") if getattr(options, name)]
    if len(given) > 1:
        raise InputError(f"{format_list(given)} are alternatives. Give one of them.")
    if options.expected_count and options.expected:
        raise InputError("expected_count already holds the expected rate. Leave out expected.")
    if options.events == options.denominator:
        raise InputError(f"events and {given[0]} both name {options.events!r}. Name two columns.")
    return BinomialKernel if options.denominator_name == "trials" else PoissonKernel


def _parse_exposure(rows: pd.DataFrame, column: str) -> Array:
    values = columns.parse_numbers(rows, column)
    columns.reject_rows(rows, column, values < 0, "is negative", "Give 0 or more")
    return values


def _factorize_units(
    rows: pd.DataFrame, column: str | None, clusters: list[Cluster]
) -> tuple[Index, list[str], list[Note]]:
    """A label that occurs at several levels of a cluster column names a different unit in each."""
    unit_of_row, labels = (
        columns.factorize_labels(rows, column) if column else (np.arange(len(rows)), rows.index)
    )
    labels, notes = list(map(str, labels)), []
    for cluster in reversed(clusters):
        if not is_nested(unit_of_row, cluster.index):
            unit_of_row, pairs = pd.factorize(cluster.index * len(labels) + unit_of_row)
            levels, indexes = np.divmod(pairs, len(labels))
            labels = [
                f"{cluster.labels[i]}/{labels[j]}" for i, j in zip(levels, indexes, strict=True)
            ]
            text = (
                f"Labels of {column!r} repeat between levels of {cluster.column!r}, and were read "
                f"as different units, such as {labels[0]}. If they are the same units, name "
                f"{cluster.column!r} in covariates instead of cluster."
            )
            notes.append(Note("units_within_clusters", text))
    if len(labels) > MAX_UNITS:
        raise InputError(
            f"There are {len(labels):,} units, and the limit is {MAX_UNITS:,}. "
            "Fit them in groups, with by."
        )
    return unit_of_row, labels, notes


def _build_covariates(
    rows: pd.DataFrame, unit_of_row: Index, trials: Array, options: RatesOptions
) -> Covariates:
    """With a row for each unit, unless some covariate varies within a unit."""
    names = list(dict.fromkeys(options.covariates))
    first_rows = find_first_rows(unit_of_row)

    def varies_within_units(name: str) -> bool:
        if is_nested(unit_of_row, columns.factorize_labels(rows, name)[0]):
            return False
        # Numbers whose text differs, such as 1.5 and 1.50, may still be equal.
        matrix = build_covariates(rows, [name]).matrix
        return bool(np.any(matrix != matrix[first_rows][unit_of_row]))

    if len(first_rows) < len(rows) and any(map(varies_within_units, names)):
        frame, trials = rows, trials[unit_of_row]
    else:
        frame = rows.iloc[first_rows]
    if options.log_trials:
        frame = frame.assign(**{options.log_trials_term: compute_log_trials(trials)})
        names = list(dict.fromkeys([*names, options.log_trials_term]))
    covariates = build_covariates(frame, names)
    if len(covariates.terms) > MAX_TERMS:
        raise InputError(
            f"The covariates make {len(covariates.terms)} terms, and the limit is {MAX_TERMS}. "
            "Merge some levels, or leave a covariate out."
        )
    return covariates


def _validate_later_columns(data: RatesData, options: RatesOptions) -> None:
    """Raise, before sampling, the errors that the call's tables would raise afterwards."""
    if options.truth is not None:
        find_scorable_units(data.units, parse_later_rates(data, options.truth))
    if (options.later_events, options.later_trials) != (None, None):
        later = parse_later_counts(data, options.later_events, options.later_trials)
        find_scorable_units(data.units, later.raw_rates)
    if options.future is not None:
        parse_future_trials(data.rows, options.future, data.units.family)
