"""A fit in 80 columns: the answer first, then tables, notes, the model and its priors."""

import textwrap
import unicodedata
from collections.abc import Sequence

import pandas as pd

from pywrap.reporting.cells import format_cells, is_numeric
from pywrap.reporting.document import Document

LINE_WIDTH = 80
MAX_ROWS = 20
MAX_CELL_WIDTH = 36


def format_document(document: Document) -> str:
    failure = "The sampler's checks failed, so nothing that rests on its draws is shown."
    blocks = [wrap_text(line) for line in [*[failure] * document.has_failed, *document.answer]]
    for key, table in document.select_printed_tables().items():
        blocks.append(f"{wrap_text(document.outputs.tables[key].caption)}\n{format_table(table)}")
    suffix = "" if document.model_group is None else f", as for {document.model_group}"
    priors = [f"{name}: {prior}" for name, prior in document.priors.items()]
    lists: dict[str, Sequence[object]] = {
        "Not fitted": document.failures[:MAX_ROWS],
        "Notes": document.notes,
        f"Model{suffix}": document.model,
        f"Priors{suffix}": priors,
    }
    for heading, items in lists.items():
        if items:
            blocks.append(
                "\n".join([wrap_text(heading), *(wrap_text(str(i), "- ") for i in items)])
            )
    if document.diagnostics is not None:
        blocks.append(wrap_text(f"Sampler checks {document.diagnostics} Seed {document.seed}."))
    return "\n\n".join(blocks)


def wrap_text(text: str, bullet: str = "") -> str:
    text = _replace_control_characters(text)
    # textwrap counts characters, and Chinese ones take two columns.
    for width in range(LINE_WIDTH, LINE_WIDTH // 2 - 1, -4):
        lines = textwrap.wrap(
            text,
            width,
            initial_indent=bullet,
            subsequent_indent=" " * len(bullet),
            break_on_hyphens=False,
        )
        if all(_measure_width(line) <= LINE_WIDTH for line in lines):
            break
    return "\n".join(lines)


def format_table(table: pd.DataFrame) -> str:
    """The first rows, without empty columns. Columns that do not fit continue underneath."""
    columns = []
    for name, cells in format_cells(table[:MAX_ROWS]).items():
        if any(cells):
            cells = [_truncate_cell(_replace_control_characters(cell)) for cell in (name, *cells)]
            width = max(map(_measure_width, cells))
            pads = [" " * (width - _measure_width(cell)) for cell in cells]
            right = is_numeric(table[name])
            columns.append([p + c if right else c + p for c, p in zip(cells, pads, strict=True)])
    blocks = columns[:1]
    for column in columns[1:]:
        if _measure_width(blocks[-1][0]) + 2 + _measure_width(column[0]) > LINE_WIDTH:
            blocks.append(columns[0])
        blocks[-1] = [f"{left}  {cell}" for left, cell in zip(blocks[-1], column, strict=True)]
    text = "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks)
    omitted_count = len(table) - MAX_ROWS
    return text + (
        f"\n... and {omitted_count:,} more rows (--out and --json give all)" * (omitted_count > 0)
    )


def _replace_control_characters(text: str) -> str:
    """A label's control characters would otherwise be commands to the terminal."""
    return "".join(" " if unicodedata.category(c) == "Cc" else c for c in text)


def _measure_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _truncate_cell(cell: str) -> str:
    if _measure_width(cell) <= MAX_CELL_WIDTH:
        return cell
    cell = cell[:MAX_CELL_WIDTH]
    while _measure_width(cell) > MAX_CELL_WIDTH - 3:
        cell = cell[:-1]
    return cell + "..."
