"""The entry points: load a table from a file, a stream or a data frame."""

import sys
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pywrap.core.errors import InputError
from pywrap.core.notes import Note
from pywrap.inputs.cells import (
    factorize_text,
    is_missing,
    match_column_names,
    match_pattern,
    parse_plain_numbers,
)
from pywrap.inputs.columns import describe_rows, find_column, normalize_names, reject_rows
from pywrap.inputs.conversion import convert_table
from pywrap.inputs.delimited import read_delimited
from pywrap.inputs.frames import convert_frame, read_parquet
from pywrap.inputs.raw import extract_data
from pywrap.inputs.request import MAX_BYTES, ColumnRequest, check_row_count
from pywrap.inputs.totals import find_total_row

if TYPE_CHECKING:
    from narwhals.typing import IntoFrame

type FileSource = str | PathLike[str] | IO[Any]
type TableSource = pd.DataFrame | IntoFrame | Mapping[str, Any] | FileSource

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_CONTROL_LABEL = r"(?i)(negative |untreated )?(controls?|ctrl)|untreated"


@dataclass(frozen=True)
class LoadedTable:
    """A table, and what reading it left out or interpreted.

    Parameters
    ----------
    frame : DataFrame
        The rows of data. It shares no mutable state with the source.
    notes : list of Note
        The rows left out and the interpretations made.
    is_file : bool
        Whether the index holds a file's row numbers. False for a data frame, and for a Parquet
        file that stores a frame's index.
    """

    frame: pd.DataFrame
    notes: list[Note]
    is_file: bool


def load_table(
    source: TableSource,
    columns: Collection[str],
    *,
    labels: Collection[str] = (),
    dose_columns: Collection[str] = (),
    count_columns: Collection[str] = (),
    rate_columns: Collection[str] = (),
    group_columns: Collection[str] = (),
    default_count_column: str | None = None,
    sheet: str | int | None = None,
) -> LoadedTable:
    """Load a table, with the named columns spelled as `columns` spells them.

    Parameters
    ----------
    source : data frame, dict of columns, path or open file
        The table. "-" is standard input.
    columns : collection of str
        Every column that the call names. The others are kept unless the table is large.
    labels : collection of str
        Columns to keep as typed, even if they look like numbers.
    dose_columns : collection of str
        Columns in which "control" is 0.
    count_columns : collection of str
        Columns of integers: "1,204" is 1204, a percentage is an error, and a total sums them.
    rate_columns : collection of str
        Columns of proportions: 25% is 0.25. In other named columns it is 25, with a note.
    group_columns : collection of str
        Columns whose groups are fitted separately, so that one group may sum the others.
    default_count_column : str, optional
        For a call that names no counts: the column that holds them, unless there is only one.
    sheet : str, optional
        The name of a workbook's sheet.

    Returns
    -------
    LoadedTable
    """
    request = ColumnRequest(
        columns,
        labels,
        dose_columns,
        count_columns,
        rate_columns,
        group_columns,
        default_count_column,
    )
    loaded = _load_source(source, request, sheet)
    frame = _rename_columns(loaded.frame, columns)
    frame = frame.iloc[:, request.select_columns(frame.columns, len(frame))]
    if not _is_file_source(source):
        frame = frame.copy()  # copy-on-write does not cover arrays that the user also holds
    notes = list(loaded.notes)
    for column in dose_columns:
        notes += _convert_control_labels(frame, column)
    return LoadedTable(frame, notes, loaded.is_file)


def read_table(
    source: TableSource,
    columns: Collection[str] = (),
    *,
    labels: Collection[str] = (),
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a table as the `fit_` functions do.

    Parameters
    ----------
    source : path, open file or data frame
        Delimited text, a workbook or Parquet; the content decides. "-" is standard input.
    columns : collection of str, optional
        Names that the header holds, which help to locate it. An invalid cell in one of these is
        an error, and a table of over ten million cells is reduced to them.
    labels : collection of str, optional
        Columns to keep as typed, even if they look like numbers.
    sheet : str, optional
        The name of a workbook's sheet, if several hold the columns.

    Returns
    -------
    DataFrame
        Indexed by the row numbers that a spreadsheet shows, or by a Parquet file's stored index.

    Raises
    ------
    InputError
        If the source cannot be read as a table.

    Warns
    -----
    UserWarning
        For each row left out, such as a total, and each column read in percent.
    """
    request = ColumnRequest(normalize_names(columns), normalize_names(labels), shows_percent=True)
    loaded = _load_source(source, request, sheet)
    for note in loaded.notes:
        warnings.warn(note.text, stacklevel=2)
    frame = loaded.frame
    return frame.iloc[:, request.select_columns(frame.columns, len(frame))]


def _is_file_source(source: object) -> bool:
    # A pandas frame may have a column named "read".
    return isinstance(source, str | PathLike) or (
        not isinstance(source, pd.DataFrame | pd.Series) and hasattr(source, "read")
    )


def _load_source(source: Any, request: ColumnRequest, sheet: str | int | None) -> LoadedTable:
    if not _is_file_source(source):
        return _load_frame(convert_frame(source, request), request)
    content = _read_bytes(source)
    if content.startswith(b"PAR1"):
        frame = read_parquet(content, request)
        if frame.index.names != [None] or not frame.index.equals(pd.RangeIndex(len(frame))):
            return _load_frame(frame, request)
        frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
        return replace(_load_frame(frame, request), is_file=True)
    if content.startswith(_WORKBOOK_SIGNATURES):
        from pywrap.inputs.workbook import read_workbook

        raw_table, notes = read_workbook(content, request, None if sheet is None else str(sheet))
    else:
        raw_table, notes = read_delimited(content, request), []
    del content
    raw_table, row_notes = extract_data(raw_table)
    check_row_count(len(raw_table.index))
    frame, column_notes = convert_table(raw_table, request)
    is_total, total_notes = find_total_row(frame, request)
    if is_total.any():  # its label may have made a numeric column text
        del frame
        frame, column_notes = convert_table(raw_table.select_rows(~is_total), request)
    return LoadedTable(frame, [*notes, *row_notes, *total_notes, *column_notes], is_file=True)


def _load_frame(frame: pd.DataFrame, request: ColumnRequest) -> LoadedTable:
    check_row_count(len(frame))
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis([" ".join(map(str, n)).strip() for n in frame.columns], axis=1)
    frame = _expose_index_levels(frame, request.columns)
    is_total, notes = find_total_row(frame, request)
    return LoadedTable(frame[~is_total] if is_total.any() else frame, notes, is_file=False)


def _expose_index_levels(frame: pd.DataFrame, columns: Collection[str]) -> pd.DataFrame:
    """Copy to a column each index level that the call names, as after a `groupby`."""
    for name in columns:
        levels = match_column_names(name, frame.index.names)
        if levels and not match_column_names(name, frame.columns):
            frame = frame.copy(deep=False)
            frame[name] = frame.index.get_level_values(levels[0])
            # pandas rejects a name that is both a column and an index level.
            names = [None if i == levels[0] else n for i, n in enumerate(frame.index.names)]
            frame.index = frame.index.set_names(names)
    return frame


def _read_bytes(source: Any) -> bytes:
    size_error = InputError(
        f"The file is over {MAX_BYTES / 1e9:g} GB. Keep only the columns needed."
    )
    if isinstance(source, str | PathLike) and source != "-":
        try:
            path = Path(source).expanduser()
            if path.stat().st_size > MAX_BYTES:
                raise size_error
            return path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {source}: {error.strerror}. Check the path.") from error
    stream = sys.stdin.buffer if source == "-" else source
    # In blocks, since read(MAX_BYTES) would allocate that much.
    content = bytearray()
    while block := stream.read(2**24):
        content += block.encode() if isinstance(block, str) else block
        if len(content) > MAX_BYTES:
            raise size_error
    return bytes(content)


def _rename_columns(frame: pd.DataFrame, columns: Collection[str]) -> pd.DataFrame:
    """Spell each named column as the call does."""
    spellings: dict[object, str] = {}
    for name in columns:
        original = find_column(frame, name).name
        if (other := spellings.setdefault(original, name)) != name:
            raise InputError(
                f"Column {original!r} is named twice, as {other!r} and {name!r}. Check that "
                "no column is missing; if one is to serve twice, spell it the same both times."
            )
    return frame.set_axis([spellings.get(name, name) for name in frame.columns], axis=1)


def _convert_control_labels(frame: pd.DataFrame, column: str) -> list[Note]:
    """Replace "control" in a column of doses by 0, in place."""
    if pd.api.types.is_numeric_dtype(frame[column]):
        return []
    codes, text = factorize_text(frame[column])
    is_control = match_pattern(text, _CONTROL_LABEL)
    if not is_control.any():
        return []
    text = text.mask(is_control, "0")
    values = parse_plain_numbers(text)
    if (values < 0).any():
        problem = "cannot be dose 0, since the negative doses imply a logarithmic scale"
        reject_rows(frame, column, is_control[codes], problem, "Give the untransformed doses")
    has_words = (np.isnan(values) & ~is_missing(text)).any()
    frame[column] = text.array.take(codes) if has_words else values[codes]
    rows = describe_rows(frame, np.flatnonzero(is_control[codes]))
    return [Note("control_label", f"In {column!r}, the control in {rows} was read as dose 0.")]
