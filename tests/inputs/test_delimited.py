import io
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pywrap.core.errors import InputError
from pywrap.inputs import columns, delimited, load_table, read_table, request
from tests.inputs.tables import CASES, list_codes, load_doses, load_units

ROWS = [["Strain", "Dose", "Dead"], ["Müller", "0.5", "1"], ["b", "1.25", "7"], ["c", "1500", "12"]]
CLEAN = {"Strain": ["Müller", "b", "c"], "Dose": [0.5, 1.25, 1500], "Dead": [1, 7, 12]}


def read_text(text, names=(), **keywords):
    return read_table(io.StringIO(text), names, **keywords)


@given(
    separator=st.sampled_from([",", ";", "\t", " ", "   ", " , ", "|"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    preamble=st.sampled_from(
        [[], ["Assay of 3 May, by dose", ""], ["# dose in mg", "# dead: of 20"]]
    ),
    decimal=st.sampled_from(".,"),
    has_blank_rows=st.booleans(),
    names=st.sampled_from([(), ("dose",), (" DOSE", "dead")]),
)
def test_read_table_is_invariant_to_dialect_and_encoding(
    separator, ending, encoding, preamble, decimal, has_blank_rows, names
):
    decimal = "." if "," in separator else decimal
    lines = [separator.join(row).replace(".", decimal) for row in ROWS]
    if has_blank_rows:
        lines = [lines[0], "", lines[1], separator * 2, *lines[2:], ""]
    content = ending.join([*preamble, *lines]).encode(encoding)
    assert read_table(io.BytesIO(content), names).to_dict("list") == CLEAN


@pytest.mark.parametrize("label", ["°C", "€5", "é", "ÄÖÜ"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_read_table_decodes_short_accented_labels(label, encoding):
    content = ("unit,y\n" + f"{label},1\n" * 5).encode(encoding)
    assert set(read_table(io.BytesIO(content))["unit"]) == {label}


def test_read_table_skips_excel_separator_line():
    assert read_text("sep=,\ncount\n15\n20\n").to_dict("list") == {"count": [15, 20]}


def test_read_table_indexes_by_file_row_number():
    table = read_text("Title\n\ndose,dead\n1,2\n\n3,x\n", ["dead"])
    with pytest.raises(InputError, match="Column 'dead', row 6: 'x' is not a plain number"):
        columns.parse_counts(table, "dead")


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ('a,n\nx,12\ny,"1,234"\n', "1,234"),
        ("a;n\nx;12\ny;1,234\n", "1,234"),
        ("a;n\nx;12\ny;1.234\n", "1.234"),
        ("a\tn\n0,5\t12\n1,5\t1.234\n", "1.234"),
        ("a,n\nx,12\ny,<0.5\n", "<0.5"),
        ("a;n\nx;1,5\ny;<0,5\n", "<0,5"),
        ("a,n\nx,12\ny,Too Few to Report\n", "Too Few to Report"),
        ("a,n\nx,12\ny,45%\n", "45%"),
    ],
)
@pytest.mark.parametrize("names", [(), ("a", "n")])
def test_read_table_names_ambiguous_or_invalid_number(text, cell, names):
    with pytest.raises(InputError, match=f"Column 'n', row 3: '{cell}[' ]"):
        columns.parse_numbers(read_text(text, names), "n")


def test_read_table_preserves_label_text():
    table = read_text("zip,state,lot,n\n00123,NA,1.10,NA\n20000,NY,1.1,4\n", labels=["lot"])
    assert table.iloc[0].tolist()[:3] == ["00123", "NA", "1.10"]
    assert columns.find_missing(table, "n").tolist() == [True, False]
    assert not columns.find_missing(table, "state", label=True).any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n1,5,2\n3,4\n", "Row 3 has more cells"),
        ("a,b\n" + "1,2\n" * 300 + "1,5,2\n", "Row 302 has more cells"),
        ("a,b\n" + "1,2\n" * 300 + "1,5,2,7\n", "too many cells in row 302"),
        ('a,b\n1,2\n"3,4\n5,6\n', "row 3.*unclosed"),
        ("a,b\n\0\1\2\n", "not text"),
    ],
)
def test_read_table_rejects_malformed_text(text, message):
    with pytest.raises(InputError, match=message):
        read_text(text, ["a", "b"])


def test_read_table_keeps_first_value_of_headerless_column():
    assert read_text("\n15\n\n20\n21\n").to_dict("list") == {"column_1": [15, 20, 21]}


def test_read_table_aligns_header_with_r_row_names():
    assert read_text('"a" "b"\n"1" 5 6\n"2" 7 8\n', ["a", "b"])["a"].tolist() == [5, 7]


@pytest.mark.parametrize("content", [b"PAR1 cut short", b"PK\x03\x04 cut short"])
def test_read_table_rejects_truncated_binary_file(content):
    with pytest.raises(InputError, match="Save it again"):
        read_table(io.BytesIO(content))


@pytest.mark.parametrize(
    ("name", "shape", "column", "first"),
    [
        ("as_saved/baseball-hits-2006.csv", (308, 2), "K", 558),
        ("as_saved/waterbuck_with_header.txt", (5, 1), "waterbuck", 53),
        ("as_saved/orobanche.txt", (21, 5), "variety", "O.a75"),
        ("as_saved/efron-morris-75-data.tsv", (18, 10), "At-Bats", 45),
        ("as_saved/KidneyCancerClean.csv", (3110, 22), "pop", 61921),
        ("studies/beehive.csv", (20, 2), "dose", 1.06),
        ("studies/lad.csv", (10, 4), "name", "Austin Barnes"),
        ("studies/impala.txt", (5, 1), "column_1", 15),
        ("studies/waterbuck.txt", (5, 1), "column_1", 53),
        ("studies/ny_doe_covariates.csv", (232, 13), "x1", 588),
        ("studies/ny_doe_cumulative_grades.csv", (232, 1), "grade", 50),
        ("studies/ny_doe_treatment_assignments.csv", (232, 5), "ARIS", -1),
    ],
)
def test_read_table_reads_published_files(reference, name, shape, column, first):
    table = read_table(reference(name))
    assert (table.shape, table[column].iloc[0]) == (shape, first)
    assert table.equals(read_table(reference(name), [column]))


def test_read_table_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a,b\n1,2\n")))
    assert read_table("-").to_dict("list") == {"a": [1], "b": [2]}


def test_read_table_enforces_row_limit(monkeypatch):
    monkeypatch.setattr(request, "MAX_ROWS", 10)
    with pytest.raises(InputError, match="the limit is 10"):
        read_text("a\n" + "1\n" * 11)


def test_read_table_aligns_header_written_by_numpy():
    table = read_text("# dose dead n\n1 2 20\n3 4 20\n", ["dose", "dead"])
    assert table.to_dict("list") == {"dose": [1, 3], "dead": [2, 4], "n": [20, 20]}


def test_load_table_matches_header_with_line_break():
    table = load_doses(CASES / "file-wrapped-header.csv", "conc (mg/L)").frame
    assert table["conc (mg/L)"].to_dict() == {2: 1, 3: 2, 4: 4, 5: 8, 6: 16}


def test_load_table_confines_unbalanced_quote_to_title():
    table = load_doses('"Assay 3\n"dose","dead","n"\n1,2,20\n').frame
    assert table.to_dict("index") == {3: {"dose": 1, "dead": 2, "n": 20}}


def test_load_table_ignores_duplicate_unused_columns():
    assert load_units(CASES / "file-duplicate-unused-columns.csv").frame["n"].sum() == 402


def test_load_table_leaves_out_commented_row_with_note():
    loaded = load_doses(CASES / "file-commented-row.csv")
    assert loaded.frame["dose"].tolist() == [1, 2, 4, 8]
    assert [note.text for note in loaded.notes] == ["Left out row 4, commented out with #."]


@pytest.mark.parametrize(
    ("first_cells", "expected_rows"),
    [
        (["a", "#a", "b", "c"], [2, 4, 5]),
        (["1", "#2", "3", "4"], [2, 4, 5]),
        (["# a", "# b", "# c", "d"], [5]),
        (["#1", "#2", "#3", "#4"], [2, 3, 4, 5]),
        (["#1", "#2", "#3", "spare"], [2, 3, 4, 5]),
        (["# 1", "# 2", "# 3", "# 4"], [2, 3, 4, 5]),
        (["a", "#N/A", "b", "c"], [2, 3, 4, 5]),
    ],
)
def test_load_table_distinguishes_comments_from_labels(first_cells, expected_rows):
    loaded = load_units("unit,y,n\n" + "".join(f"{cell},1,20\n" for cell in first_cells))
    assert loaded.frame.index.tolist() == expected_rows
    assert list_codes(loaded) == ["commented_rows"] * (len(expected_rows) < 4)


def test_load_table_rejects_row_that_may_be_comment_or_label():
    with pytest.raises(InputError, match="Row 3 starts with '#B'"):
        load_units("unit,y,n\nA,1,20\n#B,2,20\nC,3,20\nD,4,20\n")


def test_load_table_leaves_out_footnote_but_not_incomplete_row():
    loaded = load_doses("dose,dead,n\n1,2,20\n2,,\n\n* counted at 48 h\nSource: lab book,,\n")
    assert loaded.frame["dose"].tolist() == [1, 2]
    assert list_codes(loaded) == ["footnote_rows"]
    assert len(load_units("unit,y,n\nA,1,20\nSt Mary,,\n").frame) == 2


def test_load_table_rejects_error_text_only_in_named_column():
    assert len(load_units("unit,y,n,ratio\nA,0,0,#DIV/0!\nB,1,2,0.5\n").frame) == 2
    with pytest.raises(InputError, match="cell A3 shows the error #REF!"):
        load_units("unit,y,n\nA,0,5\n#REF!,1,2\n")


def test_load_table_reads_only_named_columns_of_large_file(monkeypatch):
    rng = np.random.default_rng(1)
    expected = pd.DataFrame({"unit": rng.choice(["007", "b", "c"], 500), "y": 1, "n": 300})
    expected["y"] = rng.integers(0, 200, 500)
    text = expected.assign(id=range(500), remark="é")[["id", "unit", "remark", "y", "n"]].to_csv(
        index=False
    )
    monkeypatch.setattr(request, "LARGE_CELL_COUNT", 1000)
    monkeypatch.setattr(delimited, "CHUNK_CELL_COUNT", 100)
    monkeypatch.setattr("pywrap.inputs.conversion.COMPACT_ROW_COUNT", 100)
    table = load_units(text + "# 9,b,,1,2\n,,late,,\n").frame
    assert table.iloc[:-1].to_dict("list") == expected.to_dict("list")
    assert table.index[-1] == 503
    assert load_units(text).frame.dtypes.astype(str).tolist() == ["category", "int16", "int16"]
    with pytest.raises(InputError, match="Did you mean 'remark'"):
        load_table(io.StringIO(text), ["y", "remarks"])


@pytest.mark.parametrize("row_count", range(200, 206))
@pytest.mark.parametrize("long_row", ["1,5,2", "1,5,2,7"])
def test_read_table_rejects_long_row_at_any_chunk_offset(monkeypatch, row_count, long_row):
    monkeypatch.setattr(delimited, "CHUNK_CELL_COUNT", 15)
    with pytest.raises(InputError, match=f"[Rr]ow {row_count + 2}"):
        read_text("a,b\n" + "1,2\n" * row_count + long_row + "\n1,2\n")
