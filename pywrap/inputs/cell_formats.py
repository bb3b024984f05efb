"""Read what calamine omits from a workbook: percent formats, formulas, and ODS merges."""

import io
import re
import warnings
import zipfile
from dataclasses import dataclass, field
from xml.etree import ElementTree

type Cell = tuple[int, int]  # row and column, from 0

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
# Quoted text, escaped characters, padding and conditions: a "%" in these does not scale.
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')


@dataclass
class CellFormats:
    """The cells of one sheet that do not show their stored value."""

    percentages: list[Cell] = field(default_factory=list)
    formulas: list[Cell] = field(default_factory=list)
    errors: dict[Cell, str] = field(default_factory=dict)
    merged_ranges: list[tuple[Cell, Cell]] = field(default_factory=list)
    needs_recalculation: bool = False  # the writer stored no results, or zeros in their stead


def read_cell_formats(content: bytes, sheet_name: str) -> CellFormats | None:
    """Return the formats of a sheet in .xlsx or .ods, or None for .xls and .xlsb."""
    if not content.startswith(b"PK"):
        return None
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "content.xml" in archive.namelist():
            return _read_ods_formats(archive.read("content.xml"), sheet_name)
        if "xl/workbook.xml" not in archive.namelist():
            return None
        # openpyxl is much slower than calamine, so it runs only if it can find something.
        has_formats = any(
            re.search(pattern, archive.read(name))
            for prefix, pattern in [
                ("xl/styles", rb'numFmtId="(9|10)"|%'),
                ("xl/worksheets/", rb"[<:]f[ >/]"),
            ]
            for name in archive.namelist()
            if name.startswith(prefix)
        )
        flag = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    formats = _read_xlsx_formats(content, sheet_name) if has_formats else CellFormats()
    formats.needs_recalculation = flag is not None
    return formats


def _read_xlsx_formats(content: bytes, sheet_name: str) -> CellFormats:
    import openpyxl

    formats = CellFormats()
    # openpyxl warns of each feature that it could not write back.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[sheet_name]
        sheet.reset_dimensions()  # some writers store wrong ones
        for row, cells in enumerate(sheet.iter_rows()):
            for column, cell in enumerate(cells):
                if cell.value is None:
                    continue
                if cell.data_type == "f":
                    formats.formulas.append((row, column))
                if "%" in _FORMAT_LITERAL.sub("", cell.number_format):
                    formats.percentages.append((row, column))
    return formats


def _read_ods_formats(document: bytes, sheet_name: str) -> CellFormats:
    formats = CellFormats()
    sheets = ElementTree.fromstring(document).iter(f"{_TABLE}table")
    sheet = next(each for each in sheets if each.get(f"{_TABLE}name") == sheet_name)
    row = 0
    for row_element in sheet.iter(f"{_TABLE}table-row"):
        rows = range(row, row := row + _get_count(row_element, "rows-repeated"))
        column = 0
        for element in row_element:
            columns = range(column, column := column + _get_count(element, "columns-repeated"))
            value_type = element.get(f"{_OFFICE}value-type")
            has_formula = f"{_TABLE}formula" in element.attrib
            if value_type is None and not has_formula:
                continue
            cells = [(each_row, each_column) for each_row in rows for each_column in columns]
            if value_type == "percentage":
                formats.percentages += cells
            if element.get(f"{_CALC}value-type") == "error":
                formats.errors |= dict.fromkeys(cells, "".join(element.itertext()).strip())
            elif value_type is None and len(element) == 0:
                formats.formulas += cells
            if (height := _get_count(element, "rows-spanned")) > 1:
                formats.merged_ranges += [(cell, (cell[0] + height - 1, cell[1])) for cell in cells]
    return formats


def _get_count(element: ElementTree.Element, attribute: str) -> int:
    return int(element.get(f"{_TABLE}number-{attribute}", 1))
