"""From a table to validated counts."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.population.exact import Counts
from pywrap.analyses.population.options import PopulationOptions
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.core.notes import Note
from pywrap.inputs.columns import drop_missing_rows, parse_counts, reject_rows

MAX_ROW_COUNT = 100_000
MAX_COUNT = 1_000_000_000  # Stan's integers have 32 bits
MAX_TOTAL = 1e12  # above this, rounding error would affect Stan's log density


@dataclass(frozen=True)
class PopulationData:
    column: str
    row_labels: list[Any]
    counts: Counts
    notes: list[Note]


def prepare_data(table: pd.DataFrame, options: PopulationOptions) -> PopulationData:
    """The counts of the rows that have one."""
    [column] = options.select_columns(table)
    if not 0 < len(table) <= MAX_ROW_COUNT:
        raise InputError(
            f"One population must have 1 to {MAX_ROW_COUNT:,} counts, got {len(table):,}. "
            "Give one row for each count; for several populations, use by=."
        )
    table, notes = drop_missing_rows(table, [column])
    values = parse_counts(table, column)
    remedy = f"A count must be at most {MAX_COUNT:,}"
    reject_rows(table, column, values > MAX_COUNT, "is too large", remedy)
    if values.sum() > MAX_TOTAL:
        raise InputError(
            f"The sum of column {column!r} must be at most {MAX_TOTAL:g}, "
            f"got {values.sum():.4g}. Use fewer rows."
        )
    counts = Counts(values, is_removal=options.survey == "removal")
    return PopulationData(column, table.index.tolist(), counts, notes)


def parse_sizes(parameter: str, sizes: float | Iterable[float]) -> Array:
    """The one or several population sizes that the argument `parameter` gives."""
    values = list(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
    if not values or not all(isinstance(x, Real) and 0 <= float(x) < 1e300 for x in values):
        raise InputError(
            f"{parameter} must be one or more finite, non-negative numbers, got {sizes!r}."
        )
    return np.array(values, dtype=float)
