import openpyxl
import pandas as pd
import pytest

from pywrap.core.errors import InputError
from pywrap.inputs import columns, load_table, read_table
from tests.inputs.tables import CASES, build_workbook, list_codes, load_doses, load_units

HEADER = ["dose", "dead", "n"]


def test_read_table_chooses_sheet_by_columns(tmp_path):
    expected = {"Strain": ["Müller", "b"], "Dose": [0.5, 1500], "Dead": [1, 7]}
    with pd.ExcelWriter(path := tmp_path / "assay.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About", index=False)
        pd.DataFrame(expected).to_excel(book, sheet_name="May", index=False, startrow=2, startcol=1)
        pd.DataFrame({"Dead": [3]}).to_excel(book, sheet_name="June", index=False)
        pd.DataFrame().to_excel(book, sheet_name="Empty")
    table = read_table(path, ["dose", "dead"])
    assert table.to_dict("list") == expected
    assert table.index[0] == 4
    assert read_table(path, sheet="june")["Dead"].tolist() == [3]
    with pytest.raises(InputError, match="'May' and 'June'"):
        read_table(path, ["dead"])
    with pytest.raises(InputError, match="no sheet named 'July'"):
        read_table(path, sheet="July")


def test_load_table_prefers_visible_sheet():
    path = CASES / "file-hidden-sheet.xlsx"
    assert load_doses(path, "conc").frame["dead"].tolist() == [1, 4, 11, 16, 19]
    assert read_table(path, sheet="old")["dead"].tolist() == [0, 1, 9]


def test_load_table_notes_hidden_sheet_when_only_it_matches(tmp_path):
    workbook = openpyxl.load_workbook(CASES / "file-hidden-sheet.xlsx")
    workbook["old"]["A1"] = "dose"
    workbook.save(tmp_path / "assay.xlsx")
    assert list_codes(load_doses(tmp_path / "assay.xlsx")) == ["hidden_sheet"]


def test_load_table_fills_merged_labels():
    table = load_units(CASES / "file-merged-labels.xlsx", "ward", "deaths").frame
    sums = table.groupby("ward").sum().T.to_dict("list")
    assert sums == {"North": [18, 60], "South": [15, 60], "East": [12, 60]}


def test_load_table_fills_merged_doses_under_merged_header():
    rows = [["dose", "Animals"], [None, "dead", "n"], [1, 2, 20], [None, 3, 20], [2, 9, 20]]
    loaded = load_doses(build_workbook(rows, merged=["A1:A2", "B1:C1", "A3:A4"]))
    assert loaded.frame["dose"].to_dict() == {3: 1, 4: 1, 5: 2}
    assert list_codes(loaded) == ["merged_cells"]


def test_load_table_does_not_duplicate_row_merged_in_every_column():
    merged = [f"{column}{row}:{column}{row + 1}" for column in "ABC" for row in (1, 3)]
    table = load_doses(
        build_workbook([HEADER, [], [1, 2, 20], [], [2, 9, 20]], merged=merged)
    ).frame
    assert table["dead"].to_dict() == {3: 2, 5: 9}


def test_load_table_rejects_merged_counts():
    with pytest.raises(InputError, match="cells C2:C3 are merged"):
        load_doses(build_workbook([HEADER, [1, 2, 40], [2, 9]], merged=["C2:C3"]))


def test_load_table_reads_percent_format_as_shown():
    loaded = load_doses(CASES / "file-percent-format.xlsx", "conc")
    assert loaded.frame["conc"].tolist() == [1, 2, 4, 8, 16]
    assert "'conc' is in percent: 16% was read as 16" in loaded.notes[0].text


def test_read_table_warns_of_percent_format():
    with pytest.warns(UserWarning, match="'conc' is in percent"):
        assert read_table(CASES / "file-percent-format.xlsx")["conc"].max() == 16


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [
        ("0.0%", 7),
        ("0.00 %;[Red]-0.00 %", 7),
        ('0.00"%"', 0.07),
        ("0.00\\%", 0.07),
        ("0.0_%", 0.07),
    ],
)
def test_load_table_scales_only_true_percent_formats(number_format, expected):
    workbook = build_workbook([HEADER, [0.07, 1, 20]], {"A2": number_format})
    assert load_doses(workbook).frame["dose"].tolist() == [expected]


def test_load_table_keeps_rates_as_proportions_and_labels_as_shown():
    workbook = build_workbook(
        [["unit", "expected", "truth"], [0.05, 0.25, 0.005]],
        dict.fromkeys(["A2", "B2", "C2"], "0%"),
    )
    loaded = load_table(workbook, ["unit", "expected"], labels=["unit"], rate_columns=["expected"])
    assert loaded.frame.iloc[0].tolist() == ["5%", 0.25, 0.005]
    assert loaded.notes == []


def test_load_table_rejects_partly_percent_column():
    with pytest.raises(InputError, match="row 2: '2%' is a percentage, and other numbers"):
        load_doses(build_workbook([HEADER, [0.02, 1, 20], [0.04, 5, 20]], {"A2": "0%"}))


def test_load_table_names_error_cell():
    with pytest.raises(InputError, match="Column 'dead', row 4: cell B4 shows the error #REF!"):
        load_doses(CASES / "file-error-cell.xlsx", "conc")


def test_load_table_accepts_faults_in_unused_columns_and_na_error():
    rows = [[*HEADER, "ratio"], [1, "#N/A", 20, "#DIV/0!"], [2, 4, 20, "=B3/C3"]]
    table = load_doses(build_workbook(rows)).frame
    assert columns.find_missing(table, "dead").tolist() == [True, False]


def test_load_table_names_formula_without_result():
    with pytest.raises(InputError, match="cell C3 holds a formula with no stored result"):
        load_doses(build_workbook([HEADER, [1, 2, 20], [2, 4, "=C2"]]))


def test_load_table_rejects_placeholder_zeros_of_uncalculated_workbook():
    with pytest.raises(InputError, match="cell B2 holds a formula with no stored result"):
        load_doses(CASES / "formulas-uncalculated.xlsx", "conc")


def test_load_table_reads_stored_formula_results():
    table = load_doses(CASES / "formulas-calculated.xlsx", "conc").frame
    assert table["dead"].fillna(-1).tolist() == [1, -1, 0]


def test_load_table_reads_stored_numbers_beside_decimal_comma_text():
    workbook = build_workbook([HEADER, ["0,5", 1, 20], [1.125, 4, 20], ["2,250", 9, "1.200"]])
    assert load_doses(workbook).frame.to_dict("list") == {
        "dose": [0.5, 1.125, 2.25],
        "dead": [1, 4, 9],
        "n": [20, 20, 1200],
    }


def test_load_table_applies_ods_merges_percentages_and_errors():
    path = CASES / "merged-percent-and-error.ods"
    table = load_doses(path, "conc").frame
    assert table["ward"].to_dict() == {4: "North", 5: "North", 6: "South"}
    assert table["conc"].tolist() == [1, 2, 4]
    with pytest.raises(InputError, match="cell E5 shows the error #DIV/0!"):
        load_doses(path, "ratio")


def test_load_table_notes_possible_percent_format_in_xls():
    loaded = load_doses(CASES / "merged-and-percent.xls", "conc")
    assert loaded.frame["ward"].tolist() == ["North", "North", "South"]
    assert list_codes(loaded) == ["unread_formats"]
