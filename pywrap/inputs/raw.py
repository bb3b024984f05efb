"""The cells below a file's header, as text, and the removal of rows that are not data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pywrap.core.arrays import Mask
from pywrap.core.errors import InputError
from pywrap.core.notes import Note
from pywrap.inputs.cells import COMMA_NUMBER, POINT_NUMBER, SPREADSHEET_ERROR, match_pattern
from pywrap.inputs.columns import describe_rows

# A footnote symbol, a code fence, "Source ...", "Key: value", or five or more words.
_FOOTNOTE = r"(?is)[*†‡].*|```|(sources?|notes?)\b.+|[^:]+:\s.+|(\S+\s+){4}.+"


@dataclass(frozen=True)
class RawColumn:
    """A dictionary-encoded column, so that each text is parsed only once."""

    name: str  # "" if the header gives none
    position: int  # in the file, from 0
    codes: NDArray[np.integer[Any]]  # each row's index into `text`
    text: pd.Series[str]
    is_native: Mask  # for each text: a workbook stored it as a number, so a point is decimal

    def match_rows(self, pattern: str) -> Mask:
        """Mark the rows whose text the regular expression matches in full."""
        return np.asarray(match_pattern(self.text, pattern)[self.codes])

    def find_filled(self) -> Mask:
        """Mark the rows whose cell is not empty."""
        return np.asarray((self.text != "").to_numpy(dtype=bool)[self.codes])

    def get_text(self, row: int) -> str:
        """Return the text of the row at a positional index."""
        return str(self.text.iloc[self.codes[row]])

    def select_rows(self, kept: Mask) -> RawColumn:
        """Keep the marked rows, and only the texts that they use."""
        codes = self.codes[kept]
        is_used = np.zeros(len(self.text), dtype=bool)
        is_used[codes] = True
        return replace(
            self,
            codes=(np.cumsum(is_used, dtype=np.int32) - 1)[codes],
            text=self.text[is_used].reset_index(drop=True),
            is_native=self.is_native[is_used],
        )


@dataclass(frozen=True)
class RawTable:
    """The rows below the header, indexed by their row numbers in the file."""

    columns: list[RawColumn]
    index: pd.Index[int]
    header_width: int
    separator: str | None  # None for a workbook
    has_skipped_content: Mask | None = None  # for each row: a column that was not kept has a value

    def select_rows(self, kept: Mask) -> RawTable:
        """Keep the marked rows."""
        if kept.all():
            return self
        columns = [column.select_rows(kept) for column in self.columns]
        return replace(self, columns=columns, index=self.index[kept], has_skipped_content=None)

    def describe_rows(self, rows: Mask) -> str:
        """Name the marked rows, for example "rows 4, 7 and 9"."""
        return describe_rows(pd.DataFrame(index=self.index), np.flatnonzero(rows))


def strip_text(values: Any) -> pd.Series[str]:
    """Convert strings to a series, without surrounding whitespace or no-break spaces."""
    text = pd.Series(values, dtype="str")
    for space in "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}":
        text = text.str.replace(space, " ")
    return text.str.strip()


def extract_data(table: RawTable) -> tuple[RawTable, list[Note]]:
    """Remove blank rows, comments, footnotes and empty unnamed columns, and name the others."""
    columns = [column for column in table.columns if column.name or (column.text != "").any()]
    if not columns:
        return table.select_rows(np.zeros(len(table.index), dtype=bool)), []
    first, *others = columns
    has_others = np.zeros(len(table.index), dtype=bool)
    for column in others:
        has_others |= column.find_filled()
    if table.has_skipped_content is not None:
        has_others |= table.has_skipped_content

    notes = []
    is_content = has_others | first.find_filled()
    is_comment = _find_comments(table, first, has_others)
    if (commented := is_comment & (has_others | (not others))).any():
        text = f"Left out {table.describe_rows(commented)}, commented out with #."
        notes.append(Note("commented_rows", text))
    is_content &= ~is_comment
    is_footnote = _find_footnotes(first, is_content, has_others)
    if is_footnote.any():
        text = f"Left out {table.describe_rows(is_footnote)}: text below the table."
        notes.append(Note("footnote_rows", text))
    table = replace(table, columns=columns).select_rows(is_content & ~is_footnote)

    columns = [column for column in table.columns if column.name or (column.text != "").any()]
    for column in columns:
        if column.position >= table.header_width:
            raise InputError(
                f"Row {table.index[int(column.find_filled().argmax())]} has more cells than the "
                f"header's {table.header_width}. Quote any value that holds the separator, or "
                "give every column a name."
            )
    columns = [
        replace(column, name=column.name or f"column_{number}")
        for number, column in enumerate(columns, start=1)
    ]
    return replace(table, columns=columns), notes


def _find_comments(table: RawTable, first: RawColumn, has_others: Mask) -> Mask:
    """Mark the rows commented out with "#", as distinct from labels such as "#1" or "#python"."""
    text = first.text
    is_marked = text.str.startswith("#").to_numpy(dtype=bool)
    if not is_marked.any():
        return np.zeros_like(has_others)
    is_marked = is_marked & ~match_pattern(text, f"{SPREADSHEET_ERROR}|(?i:#n/a)|###+")
    marked_rows: Mask = is_marked[first.codes]
    if has_others.any() and marked_rows[has_others].all():
        return marked_rows & ~has_others & first.match_rows(r"(?s)#+(\s.*)?")

    # Without its "#", a commented cell is like the rest of its column.
    unmarked, number = text.str.lstrip("#"), f"{POINT_NUMBER}|{COMMA_NUMBER}"
    is_comment = match_pattern(text, r"(?s)#+(\s.*)?")
    is_comment = is_comment | unmarked.isin(text[~is_marked]).to_numpy(dtype=bool)
    if match_pattern(text, number).any():
        is_comment |= match_pattern(unmarked, number)
    comment_rows: Mask = marked_rows & (is_comment[first.codes] | ~has_others)
    ambiguous_rows = marked_rows & ~comment_rows
    if 0 < 2 * ambiguous_rows.sum() < has_others.sum():
        row = int(ambiguous_rows.argmax())
        raise InputError(
            f"Row {table.index[row]} starts with {first.get_text(row)!r}, which may be a comment "
            "or a label. Put a space after the # to leave the row out, or remove the # to fit it."
        )
    return comment_rows


def _find_footnotes(first: RawColumn, is_content: Mask, has_others: Mask) -> Mask:
    """Mark the closing rows that hold only prose, in the first column."""
    is_footnote = np.zeros_like(is_content)
    if has_others[-1:].all():
        return is_footnote
    is_data = is_content & (has_others | ~first.match_rows(_FOOTNOTE))
    if is_data.any():
        end = len(is_data) - int(is_data[::-1].argmax())
        is_footnote[end:] = is_content[end:]
    return is_footnote
