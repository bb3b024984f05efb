import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pywrap.core.errors import InputError
from pywrap.inputs import columns, load_table, read_table
from tests.inputs.tables import CASES, list_codes, load_doses, load_units


def format_text(rows, separator):
    csv.writer(stream := io.StringIO(), delimiter=separator).writerows(rows)
    return stream.getvalue()


@given(
    doses=st.lists(st.integers(1, 10**10), min_size=1, max_size=4),
    decimals=st.integers(0, 4),
    trials=st.integers(1, 10**7),
    locale=st.sampled_from(
        [
            (",", ",", "."),
            (",", "", "."),
            ("\t", ",", "."),
            (";", ".", ","),
            (";", "", ","),
            (";", "\N{NARROW NO-BREAK SPACE}", ","),
            (";", "'", "."),
        ]
    ),
    remark=st.sampled_from(["1,2", "1.5", "1,000", "25%", "#REF!", "", "1.234,5"]),
)
def test_load_table_reads_number_correctly_or_rejects_it(doses, decimals, trials, locale, remark):
    separator, thousands, decimal = locale
    marks = str.maketrans({",": thousands, ".": decimal})
    doses = [dose / 10**decimals for dose in doses]
    cells = [[f"{dose:,.{decimals}f}", "0", f"{trials:,}"] for dose in doses]
    rows = [[*(cell.translate(marks) for cell in row), remark] for row in cells]
    try:
        table = load_doses(format_text([["dose", "dead", "n", "remark"], *rows], separator)).frame
    except InputError as error:
        assert "is ambiguous" in str(error)
    else:
        assert table["dose"].tolist() == doses
        assert set(table["n"]) == {trials}


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["1,204", "850"], [1204, 850]),
        (",", ["1,000", "2,000"], [1000, 2000]),
        (",", ["20.000", "30.000"], [20, 30]),
        ("\t", ["1,204", "1,000"], [1204, 1000]),
        (";", ["1.204", "850"], [1204, 850]),
        (";", ["1.000", "850"], [1000, 850]),
        (";", ["20,000", "0,000"], [20, 0]),
        (";", ["1 204", "1 030 500"], [1204, 1030500]),
    ],
)
def test_load_table_reads_thousands_separator_in_counts(separator, cells, expected):
    rows = [["unit", "y", "n"], *(["a", "0", cell] for cell in cells)]
    assert load_units(format_text(rows, separator)).frame["n"].tolist() == expected


def test_load_table_rejects_counts_that_may_have_three_decimals():
    with pytest.raises(InputError, match="'20,000' is ambiguous"):
        load_units("unit;y;n\na;1;20,000\nb;2;30,000\n")


@pytest.mark.parametrize("separator", ",;\t")
def test_load_table_ignores_unused_column_as_evidence_of_decimal_comma(separator):
    rows = csv.reader((CASES / "file-thousands-beside-lists.csv").read_text().splitlines())
    with pytest.raises(InputError, match="Column 'dose', row 4: '1,000' is ambiguous"):
        load_doses(format_text(rows, separator))


@pytest.mark.parametrize("names", [(), ("a", "b")])
def test_read_table_infers_decimal_comma_from_other_column(names):
    assert read_table(io.StringIO("a;b\n0,5;1,234\n1,5;2\n"), names)["b"].tolist() == [1.234, 2]


def test_load_table_infers_thousands_comma_from_own_column():
    loaded = load_doses('dose,dead,n\n0.5,1,20\n"1,500",9,20\n')
    assert loaded.frame["dose"].tolist() == [0.5, 1500]
    assert [note.text for note in loaded.notes] == ["In 'dose', 1,500 was read as 1500."]


def test_load_table_leaves_unnamed_counts_parseable():
    table = load_table(io.StringIO('count\n"1,204"\n850\n'), []).frame
    assert columns.parse_counts(table, "count").tolist() == [1204, 850]


def test_load_table_reads_percent_text_by_column_role():
    text = "dose,expected,truth\n0,25%,7%\n0.5 %,0.5,12.5%\n"
    loaded = load_table(io.StringIO(text), ["dose", "expected"], rate_columns=["expected"])
    expected = {"dose": [0, 0.5], "expected": [0.25, 0.5], "truth": [0.07, 0.125]}
    assert loaded.frame.to_dict("list") == expected
    assert list_codes(loaded) == ["percent_column"]


def test_load_table_rejects_percent_in_counts():
    with pytest.raises(InputError, match="'dead', row 2: '25%' is a percentage, not a count"):
        load_doses("dose,dead,n\n1,25%,40\n2,50%,40\n")


@pytest.mark.parametrize("is_frame", [False, True])
def test_load_table_reads_control_as_zero_dose(is_frame):
    text = "dose;dead;n\nControl;0;20\ncontrol ;1;20\n" + ("0.5" if is_frame else "0,5") + ";3;20\n"
    loaded = load_doses(pd.read_csv(io.StringIO(text), sep=";") if is_frame else text)
    assert loaded.frame["dose"].tolist() == [0, 0, 0.5]
    assert list_codes(loaded) == ["control_label"]


def test_load_table_does_not_read_positive_control_as_zero_dose():
    table = load_doses("dose,dead,n\ncontrol,0,20\npositive control,20,20\n1,3,20\n").frame
    with pytest.raises(InputError, match="row 3: 'positive control' is not a plain number"):
        columns.parse_numbers(table, "dose")


def test_load_table_rejects_control_beside_negative_doses():
    with pytest.raises(InputError, match="row 2: 'control' cannot be dose 0"):
        load_doses("dose,dead,n\ncontrol,0,20\n-1,2,20\n1,13,20\n")
