"""Strict JSON, and CSV that is safe to open in a spreadsheet."""

import json
import math
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from pywrap.reporting.document import Document


def format_csv(table: pd.DataFrame) -> bytes:
    """UTF-8, with the byte-order mark by which Excel detects it."""
    escaped = table.rename(columns=_escape_csv_formula)
    for name, column in escaped.items():
        if not pd.api.types.is_numeric_dtype(column):
            escaped[name] = column.map(_escape_csv_formula)
    return escaped.to_csv(index=False).encode("utf-8-sig")


def format_json(document: Document, **further_keys: Any) -> str:
    diagnostics = document.diagnostics
    content = {
        "tables": {key: table.to_dict("records") for key, table in document.tables.items()},
        "diagnostics": {"ok": not document.has_failed}
        | (asdict(diagnostics) if diagnostics else {}),
        "notes": [asdict(note) for note in document.notes],
        "answer": document.answer,
        **further_keys,
        "seed": document.seed,
    }
    return format_strict_json(content)


def format_strict_json(content: Any) -> str:
    """JSON in which a missing or infinite value is null."""
    return json.dumps(_replace_non_finite(content), allow_nan=False, default=str)


def _escape_csv_formula(cell: Any) -> Any:
    """A spreadsheet would evaluate text such as "=1+1". A leading apostrophe keeps it text."""
    if not isinstance(cell, str) or not cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell
    is_number = cell[1:].replace(".", "", 1).isdigit() and cell[0] in "+-"
    # A lone sign is the usual label of a factor's level, and is no formula.
    return cell if is_number or cell in ("+", "-") else f"'{cell}"


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if value is pd.NA else value
