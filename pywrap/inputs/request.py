"""What a call asks of a table, and the limits on its size."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from pywrap.core.errors import InputError
from pywrap.inputs.cells import match_column_names

MAX_BYTES = 2_000_000_000
MAX_ROWS = 20_000_000
LARGE_CELL_COUNT = 10_000_000  # above this, the columns that a call does not name are dropped

# A "value" is any other named column: a measurement, a factor or a covariate.
type ColumnKind = Literal["label", "dose", "count", "rate", "value", "unused"]


@dataclass(frozen=True)
class ColumnRequest:
    """The columns that a call names. Each of the other collections is a subset of `columns`."""

    columns: Collection[str] = ()
    labels: Collection[str] = ()
    doses: Collection[str] = ()
    counts: Collection[str] = ()
    rates: Collection[str] = ()
    groups: Collection[str] = ()
    default_count: str | None = None  # this column, or else the only unused one, holds counts
    shows_percent: bool = False  # whether an unused column's 25% is 25 rather than 0.25

    def classify_columns(self, header: Collection[object]) -> list[ColumnKind]:
        """Return the kind of each column. One named in several roles takes the last listed here."""
        roles: dict[ColumnKind, Collection[str]] = {
            "value": self.columns,
            "label": self.labels,
            "rate": self.rates,
            "dose": self.doses,
            "count": self.counts,
        }
        kinds: list[ColumnKind] = ["unused"] * len(header)
        for kind, names in roles.items():
            for name in names:
                for index in match_column_names(name, header):
                    kinds[index] = kind
        if self.default_count is not None:
            unused = [index for index, kind in enumerate(kinds) if kind == "unused"]
            named = match_column_names(self.default_count, header)
            for index in unused if len(unused) == 1 else named:
                kinds[index] = "count"
        return kinds

    def select_columns(self, header: Collection[object], row_count: int) -> list[int]:
        """Return the indices of the columns to keep: all of them, unless the table is large."""
        kinds = self.classify_columns(header)
        # A missing or unknown name is reported with the whole header.
        keeps_all = (
            row_count * len(header) <= LARGE_CELL_COUNT
            or set(kinds) <= {"label", "unused"}
            or not all(match_column_names(name, header) for name in self.columns)
        )
        return [index for index, kind in enumerate(kinds) if keeps_all or kind != "unused"]


def check_row_count(row_count: int) -> None:
    """Raise InputError unless `row_count` is between 1 and `MAX_ROWS`."""
    if row_count == 0:
        raise InputError("The table has no rows of data. Give a header and at least one row.")
    if row_count > MAX_ROWS:
        raise InputError(
            f"The table has {row_count:,} rows, and the limit is {MAX_ROWS:,}. "
            "Add up rows that share their settings into events and trials."
        )
