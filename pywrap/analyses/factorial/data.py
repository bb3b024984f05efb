"""From a table to a validated experiment: its design, its cells and its outcome."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pywrap.analyses.factorial.design import Design
from pywrap.analyses.factorial.levels import encode_factors, parse_levels
from pywrap.analyses.factorial.options import FactorialOptions
from pywrap.components.clusters import Cluster, build_clusters
from pywrap.components.design import Covariates, build_covariates
from pywrap.core.arrays import Array, Index
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list
from pywrap.core.notes import Note
from pywrap.inputs import columns
from pywrap.inputs.cells import parse_plain_numbers

AUDIT_ONLY_MESSAGE = "This is an audit of the design alone. Name a response to get that."


@dataclass(frozen=True)
class Outcome:
    """The response column."""

    name: str
    values: Array  # each row's measurement or event count
    trials: Array | None = None  # None for a measurement
    event_label: str | None = None  # the value that is an event, if rows are single trials
    exposure: Array | None = None


@dataclass(frozen=True)
class InferredCluster:
    """A column that the call does not name. A saved fit holds its grouping, but not its labels."""

    column: str
    index: tuple[int, ...]  # each fitted row's level, in order of appearance

    def build_cluster(self) -> Cluster:
        labels = [f"#{level + 1}" for level in range(max(self.index) + 1)]
        return Cluster(self.column, np.array(self.index, dtype=np.intp), labels)


@dataclass(frozen=True)
class Adjustments:
    """How `resolve_spec` chose to depart from the call. It is part of the Spec."""

    block_is_cluster: bool = False  # a factor never varies within the blocks
    outlier_rows: tuple[int, ...] = ()  # left out; indexes among the complete rows
    inferred_clusters: tuple[InferredCluster, ...] = ()
    variance_factor: int | None = None  # the index of the factor whose levels each have a sigma


NO_ADJUSTMENTS = Adjustments()


@dataclass(frozen=True)
class FactorialData:
    """An experiment. A cell is the rows that share a run, a block, clusters and covariates."""

    design: Design
    optional_outcome: Outcome | None  # None in an audit
    run_index: Index  # of each row
    block_index: Index  # of each row
    cell_index: Index  # of each row
    cell_row: Index  # one row of each cell
    block_labels: list[str]  # empty without blocks
    covariates: Covariates
    clusters: list[Cluster]  # outermost first
    notes: list[Note]
    table: pd.DataFrame  # the rows that are fitted
    source: pd.DataFrame  # as given to `prepare_data`, like the next two
    options: FactorialOptions
    adjustments: Adjustments

    def apply_adjustments(self, adjustments: Adjustments) -> FactorialData:
        """The same experiment under `adjustments`."""
        if adjustments == self.adjustments:
            return self
        return prepare_data(self.source, self.options, adjustments)

    @property
    def outcome(self) -> Outcome:
        if self.optional_outcome is None:
            raise InputError(AUDIT_ONLY_MESSAGE)
        return self.optional_outcome

    @property
    def is_binary(self) -> bool:
        """Whether the outcome counts events in trials."""
        return self.optional_outcome is not None and self.outcome.trials is not None

    @property
    def trials(self) -> Array:
        """Each row's trials; 1 for a measurement."""
        trials = self.outcome.trials if self.is_binary else None
        return np.broadcast_to(1.0, self.row_count) if trials is None else trials

    @property
    def row_sizes(self) -> Array:
        """Each row's trials or exposure; 1 if it has neither."""
        return self.trials if self.outcome.exposure is None else self.outcome.exposure

    @property
    def row_count(self) -> int:
        return len(self.run_index)

    @cached_property
    def cell_run(self) -> Index:
        return self.run_index[self.cell_row]

    @cached_property
    def sigma_index(self) -> Index:
        """Each run's index into sigma: the level of the variance factor, or 0 if there is none."""
        if (j := self.adjustments.variance_factor) is None:
            return np.zeros(len(self.design.runs), dtype=np.intp)
        return self.design.index_levels(j)

    @cached_property
    def cell_sizes(self) -> Array:
        """The rows in each cell, or the trials if the outcome has them."""
        return np.bincount(self.cell_index, self.trials if self.is_binary else None).astype(float)

    @cached_property
    def cell_totals(self) -> Array:
        """The sum of the outcome in each cell."""
        return np.bincount(self.cell_index, self.outcome.values).astype(float)


def prepare_data(
    source: pd.DataFrame, options: FactorialOptions, adjustments: Adjustments = NO_ADJUSTMENTS
) -> FactorialData:
    """Validate the named columns, and find the design's runs and cells."""
    labels = options.list_columns("label")
    others = [name for name in options.list_columns() if name not in labels]
    table, notes = columns.drop_missing_rows(source, others, labels)
    if options.response is not None and options.trials is not None:
        table, trial_notes = _drop_rows_without_trials(table, options.response, options.trials)
        notes += trial_notes
    if outliers := sorted(adjustments.outlier_rows):
        text = (
            f"Left out {describe_values(table, str(options.response), outliers)}, as a gross "
            "outlier beside the other rows. Check the record for a typing error. To keep it, set "
            'family to "normal", or to "student_t", which gives it little weight.'
        )
        notes.append(Note("outlier", text))
        table = table.iloc[np.delete(np.arange(len(table)), outliers)]
    factors, signs, spelling_notes = encode_factors(table, options.factors, options.numeric or ())

    run_index, run_row = group_rows(signs.T)
    order = np.lexsort(signs[run_row].T[::-1])
    run_index = np.argsort(order)[run_index]
    design = Design(factors, signs[run_row[order]], np.bincount(run_index).astype(float))

    block_index, block_labels = np.zeros(len(table), dtype=np.intp), list[str]()
    # Inner labels may repeat between blocks, as they may between clusters.
    outer = [] if options.block is None else [options.block]
    clusters = build_clusters(table, [*outer, *options.cluster_columns])
    if outer and not adjustments.block_is_cluster:
        blocks = clusters.pop(0)
        block_index, block_labels = blocks.index, blocks.labels
    clusters += [cluster.build_cluster() for cluster in adjustments.inferred_clusters]
    clusters.sort(key=lambda cluster: cluster.level_count)
    covariates = build_covariates(table, options.covariates or ())
    keys = [run_index, *([block_index] if block_labels else []), *covariates.matrix.T]
    return FactorialData(
        design,
        _parse_outcome(table, options.response, options) if options.response else None,
        run_index,
        block_index,
        *group_rows([*keys, *(cluster.index for cluster in clusters)]),
        block_labels,
        covariates,
        clusters,
        notes + spelling_notes,
        table,
        source,
        options,
        adjustments,
    )


def describe_values(table: pd.DataFrame, column: str, indices: Sequence[int]) -> str:
    """For example "row 11, where 'y' is 499"."""
    values = format_list(f"{x:g}" for x in columns.parse_numbers(table, column)[list(indices)])
    return f"{columns.describe_rows(table, indices)}, where {column!r} is {values}"


def group_rows(keys: Iterable[NDArray[Any]]) -> tuple[Index, Index]:
    """Number the distinct combinations of `keys`: each row's group, and one row of each group."""
    combined, combined_size = np.zeros(1, dtype=np.int64), 1
    for key in keys:
        if key.dtype == np.int8:  # signs need no hash table
            codes, size = key + 1, 3
        else:
            codes, distinct = pd.factorize(key)
            size = len(distinct)
        if combined_size * size >= 2**62:
            combined, distinct = pd.factorize(combined)
            combined_size = len(distinct)
        combined, combined_size = combined * size + codes, combined_size * size
    group_index, distinct = pd.factorize(combined)
    group_row = np.empty(len(distinct), dtype=np.intp)
    group_row[group_index] = np.arange(len(group_index))
    return group_index, group_row


def _drop_rows_without_trials(
    table: pd.DataFrame, events: str, trials: str
) -> tuple[pd.DataFrame, list[Note]]:
    is_empty = columns.parse_events_and_trials(table, events, trials)[1] == 0
    if not is_empty.any():
        return table, []
    if is_empty.all():
        raise InputError(f"Column {trials!r} is 0 in every row. Name the column of trials.")
    text = f"Left out {columns.describe_rows(table, np.flatnonzero(is_empty))}, with no trials."
    return table[~is_empty], [Note("no_trials", text)]


def _parse_outcome(table: pd.DataFrame, response: str, options: FactorialOptions) -> Outcome:
    if options.trials is not None:
        return Outcome(response, *columns.parse_events_and_trials(table, response, options.trials))
    if options.declares_counts:
        exposure = None
        if options.exposure is not None:
            exposure = columns.parse_numbers(table, options.exposure)
            remedy = "Correct it, or drop the row"
            columns.reject_rows(table, options.exposure, exposure <= 0, "is not positive", remedy)
        return Outcome(response, columns.parse_counts(table, response), exposure=exposure)
    is_auto = options.family == "auto"
    single_trials = np.broadcast_to(1.0, len(table))
    if is_auto and not pd.api.types.is_numeric_dtype(columns.find_column(table, response)):
        codes, levels, _ = parse_levels(table, response)
        if len(levels) == 2 and np.isnan(parse_plain_numbers(pd.Series(levels, dtype="str"))).all():
            return Outcome(response, codes.astype(float), single_trials, str(levels[1]))
    values = columns.parse_numbers(table, response)
    if options.family == "lognormal":
        remedy = 'family="lognormal" needs positive values: choose another family'
        columns.reject_rows(table, response, values <= 0, "is not positive", remedy)
    if is_auto and ((values == 0) | (values == 1)).all():
        return Outcome(response, values, single_trials, "1")
    if np.ptp(values) == 0:
        raise InputError(
            f"Column {response!r} is {values[0]:g} in every row, so there is nothing to explain. "
            "Name another response."
        )
    return Outcome(response, values)
