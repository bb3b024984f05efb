"""The arguments of `fit_population` and of `pywrap population`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list
from pywrap.core.options import Option, Options

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class PopulationOptions(Options):
    count: Annotated[
        str | None,
        Option('The column of counts; by default the only column, or "count".', role="count"),
    ] = None
    survey: Annotated[
        str | None,
        Option(
            "What the counts are: repeated counts of the same animals if not given, or the catches "
            "of successive removal passes, in order.",
            choices=("repeated", "removal"),
        ),
    ] = None
    above: Annotated[
        float | Sequence[float] | None,
        Option(
            "The thresholds K of P(N > K); by default 100, or the next power of ten above the "
            "largest count.",
            metavar="K[,K]",
        ),
    ] = None

    @property
    def default_count_column(self) -> str | None:
        return "count" if self.count is None else None

    def select_columns(self, table: pd.DataFrame) -> list[str]:
        """The column of counts: `count` if given, else the only column, else "count"."""
        if self.count is not None:
            return [self.count]
        names = [str(name) for name in table.columns]
        matches = names if len(names) == 1 else [x for x in names if x.strip().lower() == "count"]
        if len(matches) != 1:
            raise InputError(
                "Name the column of counts, with count= or --count. "
                f"The columns are {format_list(map(repr, names), 30) or 'missing'}."
            )
        return matches
