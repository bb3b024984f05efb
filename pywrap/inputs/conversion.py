"""Convert raw columns to a frame of numbers and labels.

A fault in a named column is an error. An unused column with a fault stays text, so that it is
rejected only if something parses it later.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from pywrap.core.arrays import Mask
from pywrap.core.errors import InputError
from pywrap.core.notes import Note
from pywrap.inputs.cells import SPREADSHEET_ERROR, match_pattern, parse_plain_numbers
from pywrap.inputs.columns import reject_rows
from pywrap.inputs.notation import Notation, analyze_notation, interpret_mark, rewrite_numbers
from pywrap.inputs.raw import RawColumn, RawTable
from pywrap.inputs.request import ColumnKind, ColumnRequest

UNCACHED_FORMULA = "#UNCALCULATED!"  # the text of a formula that has no stored result
COMPACT_ROW_COUNT = 1_000_000  # above this, integers are downcast and labels are categorical
_NUMERIC_KINDS = ("dose", "count", "rate")


def convert_table(table: RawTable, request: ColumnRequest) -> tuple[pd.DataFrame, list[Note]]:
    """Give each column its type, and return notes on the interpretations made."""
    header = [column.name for column in table.columns]
    kinds = request.classify_columns(header)
    notations = {}
    for index, (column, kind) in enumerate(zip(table.columns, kinds, strict=True)):
        if kind != "unused":
            _reject_error_cells(table, column)
        if kind in _NUMERIC_KINDS or (kind != "label" and _may_be_numeric(column)):
            notation = analyze_notation(column)
            if kind in _NUMERIC_KINDS or notation.is_word.sum() <= notation.is_number.sum():
                notations[index] = notation
    context = _collect_decimal_marks(notations, kinds, table.separator)

    notes: list[Note] = []
    converted = {}
    for index, (column, kind) in enumerate(zip(table.columns, kinds, strict=True)):
        if index not in notations:
            is_compact = kind in ("label", "unused") and len(table.index) > COMPACT_ROW_COUNT
            converted[index] = _expand_text(table, column, column.text, is_categorical=is_compact)
            continue
        notation = notations.pop(index)
        parsed_kind = "value" if kind == "unused" and request.shows_percent else kind
        try:
            converted[index], added = _convert_numbers(
                table, column, notation, parsed_kind, context
            )
            notes += added if parsed_kind != "unused" else []
        except InputError:
            if kind != "unused":
                raise
            # Without a suffix, "1.234" would later parse as a decimal.
            text = column.text.mask(notation.is_ambiguous["."], column.text + " (ambiguous)")
            converted[index] = _expand_text(table, column, text)
    return pd.DataFrame(converted, table.index, copy=False).set_axis(header, axis=1), notes


def format_cell_reference(position: int, row_number: int) -> str:
    """Name a cell as a spreadsheet does, for example "B4"."""
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(position + 1)}{row_number}"


def _collect_decimal_marks(
    notations: dict[int, Notation], kinds: list[ColumnKind], separator: str | None
) -> set[str]:
    """Collect the marks of the named columns only, since an unused "1,2" may be a list."""
    named = [notation for index, notation in notations.items() if kinds[index] != "unused"]
    if set(kinds) != {"unused"}:
        return {mark for notation in named for mark in notation.decimal_marks}
    # With no column named, any "1,2" makes "1.234" ambiguous, but it takes semicolons as well to
    # resolve "1,234".
    marks = {mark for notation in notations.values() for mark in notation.decimal_marks}
    return marks if separator == ";" or not marks else marks | {"."}


def _may_be_numeric(column: RawColumn) -> bool:
    """A fast test that spares a large column of identifiers the full analysis."""
    return not match_pattern(column.text, r"(?s)[A-Za-z].{4,}").all()


def _reject_error_cells(table: RawTable, column: RawColumn) -> None:
    if (is_error := column.match_rows(SPREADSHEET_ERROR)).any():
        row = int(is_error.argmax())
        number, text = table.index[row], column.get_text(row)
        problem = (
            "holds a formula with no stored result. Recalculate the workbook in a spreadsheet "
            "program, and save it"
            if text == UNCACHED_FORMULA
            else f"shows the error {text}. Correct it, or empty the cell if the value is unknown"
        )
        cell = format_cell_reference(column.position, number)
        raise InputError(f"Column {column.name!r}, row {number}: cell {cell} {problem}.")


def _convert_numbers(
    table: RawTable,
    column: RawColumn,
    notation: Notation,
    kind: ColumnKind,
    context: Collection[str],
) -> tuple[pd.Series[Any], list[Note]]:
    notes, thousands_marks = [], []
    for mark, is_ambiguous in notation.is_ambiguous.items():
        if not is_ambiguous.any():
            continue
        interpretation = interpret_mark(notation, mark, context, table.separator, kind == "count")
        if interpretation == "ambiguous":
            problem = f'is ambiguous: its "{mark}" may mark decimals or thousands'
            remedy = "Write it without a thousands separator, or store it as a number in .xlsx"
            _reject_texts(table, column, is_ambiguous, problem, remedy)
        if interpretation == "thousands":
            thousands_marks.append(mark)
            if kind != "count":
                example = column.text[is_ambiguous].iloc[0]
                text = f"In {column.name!r}, {example} was read as {example.replace(mark, '')}."
                notes.append(Note("thousands_separator", text))
    digits = rewrite_numbers(notation, thousands_marks).where(notation.is_number, column.text)
    values = parse_plain_numbers(digits)

    if notation.is_percent.any():
        if kind in ("rate", "unused"):
            values[notation.is_percent] /= 100
            digits = digits.mask(notation.is_percent, pd.Series(values).astype("str"))
        else:
            notes.append(_check_percentages(table, column, notation, kind, values != 0))

    # The analysis reports a stray word. Digits that a number would lose, as in 00123 or a long
    # serial number, are an identifier.
    if notation.is_word.any() or match_pattern(digits, r"0[0-9]+|[0-9]{16,}").any():
        return _expand_text(table, column, digits), notes
    distinct: pd.Series[Any] = pd.Series(values)
    if match_pattern(digits, r"[+-]?[0-9]{1,15}").all():
        distinct = distinct.astype(int)
        if len(table.index) > COMPACT_ROW_COUNT:
            distinct = pd.to_numeric(distinct, downcast="integer")
    return pd.Series(distinct.to_numpy()[column.codes], table.index, copy=False), notes


def _check_percentages(
    table: RawTable, column: RawColumn, notation: Notation, kind: ColumnKind, is_nonzero: Mask
) -> Note:
    """Reject percentages that cannot be read as shown, or return the note that they were."""
    if kind == "count":
        remedy = "Give the count itself, with the number of trials in another column"
        _reject_texts(table, column, notation.is_percent, "is a percentage, not a count", remedy)
    if (notation.is_number & ~notation.is_percent & is_nonzero).any():
        problem = "is a percentage, and other numbers in the column are not"
        _reject_texts(table, column, notation.is_percent, problem, "Format them all alike")
    example = column.text[notation.is_percent].iloc[-1]
    return Note(
        "percent_column",
        f"Column {column.name!r} is in percent: {example} was read as "
        f"{example.removesuffix('%').strip()}, and results on its scale are in percent too.",
    )


def _reject_texts(
    table: RawTable, column: RawColumn, is_invalid: Mask, problem: str, remedy: str
) -> None:
    frame = _expand_text(table, column, column.text, is_categorical=True).to_frame(column.name)
    reject_rows(frame, column.name, is_invalid[column.codes], problem, remedy)


def _expand_text(
    table: RawTable, column: RawColumn, text: pd.Series[str], *, is_categorical: bool = False
) -> pd.Series[Any]:
    text = text.where(text != "")
    if is_categorical:
        codes, categories = pd.factorize(text)
        categorical = pd.Categorical.from_codes(codes.astype(np.int32)[column.codes], categories)
        return pd.Series(categorical, table.index)
    return pd.Series(text.array.take(column.codes), table.index)
