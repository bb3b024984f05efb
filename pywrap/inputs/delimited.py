"""Read delimited text into raw columns, in chunks, so that memory follows the columns kept."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from pywrap.core.errors import InputError
from pywrap.inputs.layout import (
    SEARCHED_ROW_COUNT,
    WHITESPACE,
    Grid,
    Layout,
    compute_modal_width,
    find_layout,
)
from pywrap.inputs.raw import RawColumn, RawTable, strip_text
from pywrap.inputs.request import MAX_ROWS, ColumnRequest, check_row_count

SEPARATORS = ("\t", ";", ",", "|", WHITESPACE)  # the earlier wins a tie
CHUNK_CELL_COUNT = 2_000_000
_MAX_RECORD_LINES = 20  # in the search for the header


def read_delimited(content: bytes, request: ColumnRequest) -> RawTable:
    """Find the separator and the header, and read the rows below it."""
    if not content.removeprefix(codecs.BOM_UTF8):
        check_row_count(0)
    line_count = content.count(b"\n") or content.count(b"\r")
    if line_count > MAX_ROWS + SEARCHED_ROW_COUNT:
        check_row_count(line_count - 1)
    stream = _open_text(content)
    lines = list(islice(stream, SEARCHED_ROW_COUNT))
    records = {separator: list(_split_records(lines, separator)) for separator in SEPARATORS}
    grids = {separator: [cells for cells, _ in each] for separator, each in records.items()}
    layout = find_layout(grids, request.columns)
    first_rows = grids[layout.key][layout.first_row :]
    header = _align_header(layout, first_rows)
    stream.seek(0)
    for _ in range(sum(length for _, length in records[layout.key][: layout.first_row])):
        stream.readline()

    # One spare column, since pandas truncates a long row at the start of a chunk with no error.
    width = max([len(header), *map(len, first_rows)]) + 1
    names = [*header, *[""] * (width - len(header))]
    # The first column marks comments and totals, and a cell beyond the header is an error.
    kept = {0, *request.select_columns(header, line_count), *range(len(header), width)}
    codes = {position: [np.empty(0, dtype=np.int32)] for position in sorted(kept)}
    texts = {position: [strip_text([])] for position in codes}
    has_skipped_content = [np.empty(0, dtype=bool)]
    for chunk in _read_chunks(stream, layout, width, kept):
        for position in kept:
            chunk_codes, distinct = pd.factorize(chunk[position].to_numpy())
            offset = sum(map(len, texts[position]))
            codes[position].append((chunk_codes + offset).astype(np.int32))
            texts[position].append(strip_text(distinct))
        skipped = chunk.drop(columns=list(kept)).to_numpy(dtype="S1")
        has_skipped_content.append((skipped != b"").any(axis=1))

    columns = []
    for position in sorted(kept):
        text = pd.concat(texts.pop(position), ignore_index=True)
        is_native = np.zeros(len(text), dtype=bool)
        column_codes = np.concatenate(codes.pop(position))
        columns.append(RawColumn(names[position], position, column_codes, text, is_native))
    index = pd.RangeIndex(len(columns[0].codes)) + layout.first_row + 1
    return RawTable(columns, index, len(header), layout.key, np.concatenate(has_skipped_content))


def _open_text(content: bytes) -> io.TextIOWrapper:
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    if decoded.unicode_markup is None or "\0" in decoded.unicode_markup:
        raise InputError("The file is not text that can be read. Save it as CSV UTF-8 or .xlsx.")
    # A stream over the bytes, since a StringIO takes four bytes per character.
    encoding = decoded.original_encoding or "utf-8"
    return io.TextIOWrapper(io.BytesIO(decoded.markup), encoding, errors="replace")


def _split_records(lines: Sequence[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Yield each record's cells and its number of lines."""
    lines = [line[: csv.field_size_limit() - 1].rstrip("\n") for line in lines]
    if separator == WHITESPACE:
        lines = [line.replace("\t", " ").strip() for line in lines]
    start = 0
    while start < len(lines):
        following = (line + "\n" for line in lines[start : start + _MAX_RECORD_LINES])
        reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells, length = next(reader), reader.line_num
        except csv.Error:  # an unbalanced quotation mark, as in a title, affects only its line
            reader = csv.reader([lines[start]], delimiter=separator, skipinitialspace=True)
            cells, length = next(reader), 1
        yield [cell.strip() for cell in cells], length
        start += length


def _align_header(layout: Layout, first_rows: Grid) -> list[str]:
    """Correct a header that has one cell more or fewer than the rows, as NumPy and R write it."""
    header, width = layout.header, compute_modal_width(first_rows)
    if layout.key == WHITESPACE and header[:1] == ["#"] and len(header) == width + 1:
        return header[1:]
    rows = [cells for cells in first_rows if any(cells)]
    has_row_numbers = all(cells[0] == str(number) for number, cells in enumerate(rows, start=1))
    if len(header) == width - 1 and has_row_numbers and any(any(row[width - 1 :]) for row in rows):
        return ["", *header]
    return header


def _read_chunks(
    stream: io.TextIOWrapper, layout: Layout, width: int, kept: set[int]
) -> Iterator[pd.DataFrame]:
    try:
        # `usecols` would disable the check for rows with too many cells. One byte of a skipped
        # cell shows whether it is empty.
        yield from pd.read_csv(
            stream,
            sep=r"\s+" if layout.key == WHITESPACE else layout.key,
            names=range(width),
            index_col=False,
            dtype={position: "O" if position in kept else "S1" for position in range(width)},
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=max(1, CHUNK_CELL_COUNT // width),
        )
    except pd.errors.ParserError as error:
        # pandas counts "lines" from 1 and "rows" from 0, both from where it started reading.
        cause = re.sub(
            r"(?:Expected \d+ fields )?(in line|at row) (\d+)(?:, saw \d+)?",
            lambda match: (
                f"too many cells in row {int(match[2]) + layout.first_row}"
                if match[1] == "in line"
                else f"at row {int(match[2]) + layout.first_row + 1}"
            ),
            str(error).rpartition("error: ")[2].strip(),
        )
        raise InputError(
            f"Cannot split the file into columns: {cause}. Look there for a stray separator or "
            "an unclosed quotation mark."
        ) from error
