"""Recognise the files that pywrap wrote. No other file is replaced or deleted unasked."""

import base64
import codecs
import csv
import hashlib
import html
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pywrap.storage.netcdf import is_saved_fit

REPORT_NAME = "report.html"
FIT_NAME = "fit.nc"
MANIFEST_NAME = ".pywrap-files.json"  # the SHA-256 digests of each file that a run wrote

_REPORT_SIGNATURE = re.compile(
    r"<h2>To repeat it</h2>\s*<pre>pywrap\.fit_[^<]*</pre>\s*<p[^>]*>Seed \d+\.\s*pywrap ([\w.]+),"
)


def is_report(path: Path) -> bool:
    return path.is_file() and bool(_REPORT_SIGNATURE.search(_read_text(path)))


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def find_own_files(directory: Path) -> dict[str, str]:
    """The digest of each file that a run wrote into `directory`, and that no one has edited."""
    paths = {path.name: path for path in directory.glob("*") if path.is_file()}
    manifest = _read_manifest(directory)
    digests = {name: compute_digest(paths[name].read_bytes()) for name in manifest.keys() & paths}
    own = {name: digest for name, digest in digests.items() if digest in manifest[name]}
    # A report and a saved fit identify themselves, and a report of 0.1.0 identifies its files.
    names = [FIT_NAME] if FIT_NAME in paths.keys() - own and is_saved_fit(paths[FIT_NAME]) else []
    if REPORT_NAME in paths.keys() - own:
        page = _read_text(paths[REPORT_NAME])
        if signature := _REPORT_SIGNATURE.search(page):
            names += [REPORT_NAME, *(_match_files(page, paths) if signature[1] == "0.1.0" else [])]
    return own | {name: compute_digest(paths[name].read_bytes()) for name in names}


def _read_manifest(directory: Path) -> dict[str, list[str]]:
    try:
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
        return {name: list(digests) for name, digests in manifest.items()}
    except OSError, ValueError, AttributeError, TypeError:
        return {}


def _match_files(page: str, paths: Mapping[str, Path]) -> Iterator[str]:
    """The figures that a page embeds, and the CSV files whose content it shows."""
    from bs4 import BeautifulSoup

    tables = {
        heading.text: [[cell.text for cell in row(["th", "td"])] for row in table("tr")]
        for heading in BeautifulSoup(page, "html.parser").select("h3 code")
        if (table := heading.find_next("table"))
    }
    for name, path in paths.items():
        if path.suffix == ".svg" and f'{base64.b64encode(path.read_bytes()).decode()}"' in page:
            yield name
            png = paths.get(f"{path.stem}.png")
            if png and b"Matplotlib" in png.read_bytes()[:200]:
                yield png.name
        elif path.suffix == ".csv" and _is_table_of_page(path, tables.get(path.stem), page):
            yield name


def _is_table_of_page(path: Path, shown_rows: list[list[str]] | None, page: str) -> bool:
    # A page omits empty tables, and shows the notes of by= as a list.
    if shown_rows is None and path.stem not in ("failures", "notes", "aliases"):
        return False
    if not path.read_bytes().startswith(codecs.BOM_UTF8):
        return False
    header, *rows = [*csv.reader(io.StringIO(_read_text(path)))] or [[]]
    if shown_rows is None:
        is_notes = header == ["code", "text"] and "<title>" in page and ", by " in page
        return not rows or (is_notes and rows[0][-1][:40] in html.unescape(page))
    shown_header, *shown_body = shown_rows
    names = [name.replace("_", " ") for name in header]
    if not set(shown_header) <= set(names) or len(shown_body) != min(len(rows), 200):
        return False
    return all(
        _is_rounded_form(shown, dict(zip(names, row, strict=False)).get(name, ""))
        for shown_row, row in zip(shown_body, rows, strict=False)
        for name, shown in zip(shown_header, shown_row, strict=True)
    )


def _is_rounded_form(shown: str, exact: str) -> bool:
    """False if both are numbers, and they differ by more than the rounding of `shown`."""
    try:
        difference = abs(float(shown) - float(exact))
    except ValueError:
        return True
    decimals = len(shown.partition(".")[2])
    # Integers may be rounded to tens or hundreds, according to their interval's width.
    trailing_zeros = 0 if decimals else max(2, len(shown) - len(shown.rstrip("0")))
    return "e" in shown or not difference > 10.0 ** (trailing_zeros - decimals)


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
