"""Read a workbook's cells as the sheet shows them."""

import datetime
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list
from pywrap.core.notes import Note
from pywrap.inputs.cell_formats import Cell, CellFormats, read_cell_formats
from pywrap.inputs.cells import fold_text
from pywrap.inputs.conversion import UNCACHED_FORMULA, format_cell_reference
from pywrap.inputs.layout import SEARCHED_ROW_COUNT, Layout, find_layout
from pywrap.inputs.raw import RawColumn, RawTable, strip_text
from pywrap.inputs.request import ColumnKind, ColumnRequest, check_row_count

type Values = NDArray[np.object_]  # rows by columns, from cell A1; None where empty


@dataclass(frozen=True)
class _Sheet:
    name: str
    is_visible: bool
    values: Values
    merged_ranges: list[tuple[Cell, Cell]]


class _Percentage(float):
    """A stored number that the sheet shows multiplied by 100."""


def read_workbook(
    content: bytes, request: ColumnRequest, sheet_name: str | None
) -> tuple[RawTable, list[Note]]:
    """Choose the sheet, find its header, and read the rows below it."""
    try:
        sheet = _choose_sheet(_read_sheets(content, sheet_name), request)
        formats = read_cell_formats(content, sheet.name)
    except InputError:
        raise
    except (CalamineError, KeyError, TypeError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot read the workbook ({error}). Save it again as .xlsx.") from error
    values = _apply_formats(sheet.values, formats) if formats else sheet.values
    merged_ranges = sheet.merged_ranges + (formats.merged_ranges if formats else [])
    layout = _find_sheet_layout(_Sheet(sheet.name, True, values, merged_ranges), request)
    check_row_count(len(values) - layout.first_row)
    kinds = request.classify_columns(layout.header)

    notes = _fill_merged_cells(values, merged_ranges, layout, kinds)
    if not sheet.is_visible and sheet_name is None:
        notes.append(Note("hidden_sheet", f"The table is on the hidden sheet {sheet.name!r}."))
    rows = values[layout.first_row :]
    if formats is None:
        notes += _note_unread_formats(rows, layout.header, kinds)
    columns = [
        _encode_column(name, position, rows[:, position])
        for position, name in enumerate(layout.header)
    ]
    index = pd.RangeIndex(layout.first_row + 1, len(values) + 1)
    return RawTable(columns, index, len(layout.header), separator=None), notes


def _read_sheets(content: bytes, sheet_name: str | None) -> list[_Sheet]:
    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        candidates = [m for m in workbook.sheets_metadata if m.typ == SheetTypeEnum.WorkSheet]
        sheets = []
        for metadata in candidates:
            if sheet_name is not None and fold_text(metadata.name) != fold_text(sheet_name):
                continue
            try:
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
                merged_ranges = sheet.merged_cell_ranges
            except MergedCellsNotSupported:  # read_cell_formats finds those of .ods
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                merged_ranges = []
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
            is_visible = metadata.visible == SheetVisibleEnum.Visible
            values = np.array(rows or [[None]], dtype=object)
            sheets.append(_Sheet(metadata.name, is_visible, values, merged_ranges))
    if not sheets:
        names = format_list((metadata.name for metadata in candidates), 30)
        raise InputError(f"There is no sheet named {sheet_name!r}. The sheets are {names}.")
    return sheets


def _choose_sheet(sheets: list[_Sheet], request: ColumnRequest) -> _Sheet:
    layouts = [_find_sheet_layout(sheet, request) for sheet in sheets]
    scores = [
        (layout.match_count, bool(layout.header), sheet.is_visible)
        for sheet, layout in zip(sheets, layouts, strict=True)
    ]
    best = [sheet for sheet, score in zip(sheets, scores, strict=True) if score == max(scores)]
    if len(best) > 1 and max(scores)[1]:
        raise InputError(
            f"The table could be on sheet {format_list(repr(sheet.name) for sheet in best)}. "
            "Choose one with sheet= or --sheet."
        )
    return best[0]


def _find_sheet_layout(sheet: _Sheet, request: ColumnRequest) -> Layout:
    head = sheet.values[:SEARCHED_ROW_COUNT].copy()
    # In a header of two rows, a name may be merged across both.
    for (top, left), (bottom, _) in sheet.merged_ranges:
        if top < head.shape[0] and left < head.shape[1]:
            head[top : bottom + 1, left] = head[top, left]
    grid = [[_format_value(value).strip() for value in row] for row in head]
    return find_layout({sheet.name: grid}, request.columns)


def _apply_formats(values: Values, formats: CellFormats) -> Values:
    """Mark percentages, errors and uncalculated formulas, extending the grid if necessary."""
    last_cell = (values.shape[0] - 1, values.shape[1] - 1)
    shape = np.max([last_cell, *formats.formulas, *formats.errors], axis=0) + 1
    shown = np.full(shape, None, dtype=object)
    shown[: values.shape[0], : values.shape[1]] = values
    # XlsxWriter stores 0 as the result of every formula.
    has_no_results = formats.needs_recalculation and all(
        shown[cell] in (0, None) for cell in formats.formulas
    )
    for cell in formats.formulas:
        if has_no_results or shown[cell] is None:
            shown[cell] = UNCACHED_FORMULA
    for cell, text in formats.errors.items():
        shown[cell] = None if text == "#N/A" else text
    for cell in formats.percentages:
        if cell[0] < shape[0] and cell[1] < shape[1] and type(shown[cell]) in (int, float):
            shown[cell] = _Percentage(shown[cell])
    return shown


def _fill_merged_cells(
    values: Values, merged_ranges: list[tuple[Cell, Cell]], layout: Layout, kinds: list[ColumnKind]
) -> list[Note]:
    """Copy each merged value, in place, to the other rows of its range that have content."""
    if not merged_ranges:
        return []
    has_content = np.asarray(pd.notna(values).any(axis=1))
    names = {}
    for (top, left), (bottom, _) in merged_ranges:
        rows = top + 1 + np.flatnonzero(has_content[top + 1 : bottom + 1])
        if top < layout.first_row or left >= len(kinds) or not len(rows):
            continue
        if kinds[left] == "count" and values[top, left] is not None:
            cells = ":".join(format_cell_reference(left, row + 1) for row in (top, bottom))
            raise InputError(
                f"Column {layout.header[left]!r}, row {top + 1}: cells {cells} are merged, so the "
                "count may be each row's or their sum. Unmerge them, and give each row its count."
            )
        values[rows, left] = values[top, left]
        if kinds[left] not in ("label", "unused"):
            names[left] = repr(layout.header[left])
    text = f"In {format_list(names.values())}, a merged cell's value was used in each of its rows."
    return [Note("merged_cells", text)] if names else []


def _note_unread_formats(rows: Values, header: list[str], kinds: list[ColumnKind]) -> list[Note]:
    """Name the columns of an .xls or .xlsb sheet whose values could be percentages."""
    names = []
    for name, kind, column in zip(header, kinds, rows.T, strict=True):
        numbers = np.array([value for value in column if type(value) in (int, float)])
        if kind in ("dose", "value") and (numbers % 1).any() and np.abs(numbers).max() <= 1:
            names.append(repr(name))
    text = (
        f"Number formats are not read from .xls or .xlsb. If the sheet shows {format_list(names)} "
        "in percent, 25% was read as 0.25; save it as .xlsx to read it as shown."
    )
    return [Note("unread_formats", text)] if names else []


def _encode_column(name: str, position: int, values: Values) -> RawColumn:
    distinct: dict[tuple[str, bool], int] = {}
    keys = ((_format_value(value), isinstance(value, int | float)) for value in values)
    codes = np.array([distinct.setdefault(key, len(distinct)) for key in keys], dtype=np.int32)
    text, is_native = zip(*distinct, strict=True)
    return RawColumn(name, position, codes, strip_text(text), np.array(is_native))


def _format_value(value: Any) -> str:
    match value:
        case None:
            return ""
        case _Percentage():
            return f"{100 * value:.15g}%"
        case float() if value.is_integer():
            return str(int(value))
        case CellError():
            return "" if value.value == "#N/A" else value.value
        case datetime.datetime() if value.time() == datetime.time():
            return str(value.date())
    return str(value)
