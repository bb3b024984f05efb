"""What the reader does must reach the fits and the command."""

import pandas as pd
import pytest

import pywrap
from tests.inputs.tables import CASES

NPK = pd.DataFrame(
    {"N": [0, 0, 1, 1] * 2, "P": [0, 1] * 4, "y": [4, 5, 15, 16, 5, 4, 14, 17], "n": 20}
)


@pytest.mark.parametrize(
    ("name", "dose", "expected", "code"),
    [
        ("file-percent-format.xlsx", "conc", 3.85, "percent_column"),
        ("file-commented-row.csv", "dose", 2.83, "commented_rows"),
    ],
)
def test_fit_dose_uses_table_as_shown_and_reports_note(name, dose, expected, code):
    fit = pywrap.fit_dose(CASES / name, dose=dose, events="dead", trials="n", seed=1)
    # The expected values are maximum-likelihood estimates, with standard errors of about 15%.
    assert fit.lethal_dose()["median"].item() == pytest.approx(expected, rel=0.05)
    assert code in [note.code for note in fit.notes]


def test_rates_command_writes_output_despite_duplicate_unused_columns(command, tmp_path):
    path = CASES / "file-duplicate-unused-columns.csv"
    options = ["--unit", "unit", "--events", "y", "--trials", "n", "--seed", 1]
    assert command("rates", path, *options, "--out", tmp_path).status == 0
    assert pd.read_csv(tmp_path / "rates.csv")["trials"].tolist() == [86, 106, 210]


def test_fit_factorial_distinguishes_columns_by_letter_case(tmp_path):
    NPK.to_csv(tmp_path / "npk.csv", index=False)
    call = {"response": "y", "trials": "n", "seed": 1}
    fit = pywrap.fit_factorial(tmp_path / "npk.csv", factors=["N", "P"], terms=["N", "p"], **call)
    renamed = NPK.rename(columns={"N": "M"})
    expected = pywrap.fit_factorial(renamed, factors=["M", "P"], terms=["M", "P"], **call)
    assert fit.effects()["median"].tolist() == expected.effects()["median"].tolist()


def test_fit_rates_groups_by_column_that_differs_only_in_case():
    fits = pywrap.fit_rates(NPK, events="y", trials="n", by="N", workers=1, seed=1)
    assert fits.failures.empty
    assert fits["1"].rates()["events"].tolist() == [15, 16, 14, 17]


def test_population_finds_total_in_default_count_column(command, tmp_path):
    (path := tmp_path / "herd.csv").write_text(
        "day,count\nMon,15\nTue,20\nWed,21\nThu,23\nAll days,79\n"
    )
    result = command("population", path, "--seed", 1, "--json").json()
    assert result["notes"][0]["code"] == "total_row"
    assert result["tables"]["size"][0]["median"] == 50


def test_rates_rejects_total_of_column_with_missing_value(command, tmp_path):
    rows = "A,18,86\nB,22,106\nC,52,210\nD,46,199\nE,NA,12\nAll hospitals,141,613\n"
    (path := tmp_path / "hospitals.csv").write_text("unit,y,n\n" + rows)
    result = command("rates", path, "--unit", "unit", "--events", "y", "--trials", "n")
    assert result.status == 2
    assert "Row 7 ('All hospitals') holds the sums" in result.err
