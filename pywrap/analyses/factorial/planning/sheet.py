"""The run sheet as a table, and as a file."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pywrap.analyses.factorial.planning.factors import PlannedFactor
from pywrap.analyses.factorial.planning.layout import Layout
from pywrap.analyses.factorial.planning.options import DesignOptions
from pywrap.core.errors import InputError
from pywrap.core.files import write_atomically
from pywrap.reporting.exports import format_csv


def build_sheet(
    factors: Sequence[PlannedFactor], layout: Layout, options: DesignOptions
) -> pd.DataFrame:
    """The rows in run order: block by block, and shuffled within each block."""
    numbers = np.arange(len(layout.coded)) + 1
    table = pd.DataFrame(
        {
            "standard_order": numbers,
            **({"block": layout.block_index + 1} if options.blocks > 1 else {}),
            **{f.name: f.decode_values(x) for f, x in zip(factors, layout.coded.T, strict=True)},
            options.response: np.nan,
        }
    )
    if options.randomise:
        keys = np.random.default_rng(options.seed).random(len(table))
        table = table.take(np.lexsort((keys, layout.block_index))).reset_index(drop=True)
    table.insert(0, "run", numbers)
    return table


def write_sheet(table: pd.DataFrame, path: Path, *, overwrite: bool) -> None:
    """An earlier run sheet is protected like any other file, since it may hold results."""
    formatter = {".csv": format_csv, ".xlsx": _format_workbook}.get(path.suffix.lower())
    if formatter is None or path.is_dir():
        raise InputError(f"The run sheet's path must name a .csv or .xlsx file, got {path}.")
    if path.exists(follow_symlinks=False) and not overwrite:
        raise InputError(
            f"{path} exists. Choose another path, or replace it with overwrite=True (--overwrite)."
        )
    write_atomically(path, formatter(table))


def _format_workbook(table: pd.DataFrame) -> bytes:
    stream = io.BytesIO()
    with pd.ExcelWriter(stream, engine="openpyxl") as writer:
        table.to_excel(writer, sheet_name="runs", index=False, freeze_panes=(1, 0))
        for row in writer.sheets["runs"].iter_rows():
            for cell in row:
                if cell.value == "":
                    cell.value = None
                elif isinstance(cell.value, str):
                    cell.data_type = "s"  # openpyxl would store "=1+1" as a formula
    return stream.getvalue()
