"""Build small tables in each format, and load them as an analysis would."""

import io
from pathlib import Path

import openpyxl

from pywrap.inputs import load_table

CASES = Path(__file__).parent / "cases"


def load_units(source, label="unit", events="y", trials="n", **keywords):
    """Load a table of labels, events and trials. A string is the file's text."""
    source = io.StringIO(source) if isinstance(source, str) else source
    counts = [events, trials]
    return load_table(source, [label, *counts], labels=[label], count_columns=counts, **keywords)


def load_doses(source, dose="dose"):
    """Load a table of doses, with the counts "dead" and "n". A string is the file's text."""
    source = io.StringIO(source) if isinstance(source, str) else source
    counts = ["dead", "n"]
    return load_table(source, [dose, *counts], dose_columns=[dose], count_columns=counts)


def list_codes(loaded):
    return [note.code for note in loaded.notes]


def build_workbook(rows, formats=None, merged=()):
    """Return an .xlsx stream. `formats` maps a cell, such as "A2", to its number format."""
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell, number_format in (formats or {}).items():
        workbook.active[cell].number_format = number_format
    for cells in merged:
        workbook.active.merge_cells(cells)
    workbook.save(stream := io.BytesIO())
    stream.seek(0)
    return stream
