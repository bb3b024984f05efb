"""Find the header row, and the separator or sheet, among a file's first rows."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pywrap.inputs.cells import COMMA_NUMBER, MISSING_MARKERS, POINT_NUMBER, fold_text

SEARCHED_ROW_COUNT = 200
WHITESPACE = " "  # the key of the grid that is split at runs of spaces and tabs
# "<5" and "12*" are invalid data, not column names.
_NUMERIC_CELL = re.compile(rf"[<>~]?=? ?({POINT_NUMBER}|{COMMA_NUMBER}|[0-9][0-9,.]+)\W?")

type Grid = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Layout:
    """The location of a table."""

    key: str  # of the chosen grid: a separator, or a sheet's name
    first_row: int  # of the data, from 0
    header: list[str]
    match_count: int  # the number of requested columns in the header


def find_layout(grids: Mapping[str, Grid], columns: Collection[str]) -> Layout:
    """Choose the row with the most of `columns`; failing that, the first of the table's width.

    The earlier grid wins a tie.
    """
    return _find_by_names(grids, set(map(fold_text, columns))) or _find_by_shape(grids)


def compute_modal_width(rows: Grid) -> int:
    """Return the most frequent number of cells in a row, ignoring blank rows and comments."""
    widths = Counter(len(cells) for cells in rows if _is_content(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _find_by_names(grids: Mapping[str, Grid], names: set[str]) -> Layout | None:
    best, best_score = None, (0, False, False)
    for key, grid in grids.items():
        for row, cells in enumerate(grid):
            if match_count := len(names & set(map(fold_text, cells))):
                # A title may contain a column's name too, but differs in width from the data.
                is_aligned = len(cells) == compute_modal_width(grid[row + 1 :])
                score = (match_count, is_aligned, not _is_comment(cells))
                if score > best_score and (is_aligned or key != WHITESPACE or match_count > 1):
                    best, best_score = Layout(key, row + 1, _join_lines(cells), match_count), score
    return best


def _find_by_shape(grids: Mapping[str, Grid]) -> Layout:
    key = max(grids, key=lambda key: _score_regularity(grids[key]))
    rows = [(row, cells) for row, cells in enumerate(grids[key]) if _is_content(cells)]
    if not rows:
        return Layout(key, 0, [], 0)
    filled_count = Counter(_count_filled(cells) for _, cells in rows).most_common(1)[0][0]
    width = compute_modal_width([cells for _, cells in rows])
    blank_rows = {row for row, cells in enumerate(grids[key]) if not any(cells)}
    # An index column has no name, so the header may be one cell short. So may a title with a
    # separator in it, but a blank line follows that.
    min_filled_count = max(min(filled_count, 2), filled_count - 1)
    row, cells = next(
        (row, cells)
        for row, cells in rows
        if _count_filled(cells) >= min_filled_count
        and (key != WHITESPACE or len(cells) in (width, width - 1))
        and not (_count_filled(cells) < filled_count and cells[0] and row + 1 in blank_rows)
    )
    if width == 1:
        # With one column, only a blank line distinguishes a title from the header.
        for (previous_row, _), (next_row, next_cells) in pairwise(rows):
            if _is_data(cells) or _is_data(next_cells):
                break
            if next_row > previous_row + 1:
                row, cells = next_row, next_cells
    if _is_data(cells):
        return Layout(key, row, [""] * len(cells), 0)
    return Layout(key, row + 1, _join_lines(cells), 0)


def _score_regularity(grid: Grid) -> float:
    rows = [cells for cells in grid if _is_content(cells)]
    width = compute_modal_width(rows)
    share = sum(len(cells) == width for cells in rows) / len(rows) if width > 1 else 0
    return min(share, 0.8) if share > 0.5 else 0  # titles keep the right separator's share under 1


def _join_lines(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"\s*[\r\n]\s*", " ", cell) for cell in cells]


def _count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _is_comment(cells: Sequence[str]) -> bool:
    """Recognise a comment, a code fence, or Excel's "sep=;" line, but not a label such as "#1"."""
    if re.fullmatch(r"#\w*", cells[0]) and len(cells) > 1:
        return False
    return cells[0].startswith(("#", "sep=", "```"))


def _is_content(cells: Sequence[str]) -> bool:
    return any(cells) and not _is_comment(cells)


def _is_data(cells: Sequence[str]) -> bool:
    return all(cell.lower() in MISSING_MARKERS or _NUMERIC_CELL.fullmatch(cell) for cell in cells)
