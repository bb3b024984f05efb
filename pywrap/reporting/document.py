"""The content that the terminal, the JSON and the report all present."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from pywrap.core.notes import Note
from pywrap.core.options import Options, list_option_fields
from pywrap.core.outputs import Outputs
from pywrap.engine import Diagnostics, RunRecord

if TYPE_CHECKING:
    from plotnine import ggplot


@dataclass(frozen=True, kw_only=True)
class Document:
    title: str
    outputs: Outputs  # the captions and printed columns of `tables` and `figures`
    tables: Mapping[str, pd.DataFrame]
    answer: Sequence[str]
    notes: Sequence[Note]
    model: Sequence[str]
    priors: Mapping[str, str]
    diagnostics: Diagnostics | None
    seed: int | None
    call: str
    runs: Mapping[str, RunRecord] = field(default_factory=dict)
    figures: Mapping[str, ggplot] = field(default_factory=dict)
    sections: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # With by=: the group that `model` and `priors` describe, and why others were not fitted.
    model_group: str | None = None
    failures: Sequence[str] = ()

    @property
    def has_failed(self) -> bool:
        return self.diagnostics is not None and not self.diagnostics.ok

    def select_printed_tables(self) -> dict[str, pd.DataFrame]:
        """The tables and columns that a terminal or a notebook shows."""
        return {
            key: table[[name for name in names if name in table] or table.columns]
            for key, table in self.tables.items()
            if (names := self.outputs.tables[key].printed_columns) is not None and len(table)
        }


def format_call(analysis_name: str, options: Options, **keywords: Any) -> str:
    """The Python call that repeats a fit, without the arguments that have their defaults."""
    arguments = {
        field.name: value
        for field in list_option_fields(type(options))
        if (value := getattr(options, field.name)) != field.default
    }
    lines = (
        f"    {name}={list(value) if isinstance(value, tuple) else value!r},\n"
        for name, value in (arguments | keywords).items()
    )
    return f"pywrap.fit_{analysis_name}(\n    table,\n{''.join(lines)})"
