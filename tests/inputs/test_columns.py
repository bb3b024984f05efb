import numpy as np
import pandas as pd
import pytest

from pywrap.core.errors import InputError
from pywrap.inputs import columns


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (-1, "negative"),
        (2.5, "not a whole"),
        ("few", "not a plain"),
        ("\N{FULLWIDTH DIGIT FIVE}", "not a plain"),
        (np.inf, "not finite"),
        (11, "more than"),
    ],
)
def test_parse_events_and_trials_names_row_of_invalid_count(value, problem):
    table = pd.DataFrame({"y": [1, value], "n": 10}, index=[7, 8])
    with pytest.raises(InputError, match=f"Column 'y', row 8: .* is {problem}"):
        columns.parse_events_and_trials(table, "y", "n")


def test_find_column_suggests_closest_name():
    table = pd.DataFrame({"Concentration": [1], "dead": [2]})
    assert columns.parse_numbers(table, " concentration") == [1]
    with pytest.raises(InputError, match="Did you mean 'Concentration'"):
        columns.find_column(table, "concentraton")


def test_find_column_rejects_duplicate_names():
    with pytest.raises(InputError, match="2 columns are named 'y'"):
        columns.find_column(pd.DataFrame([[1, 2]], columns=["y", "y"]), "y")


def test_drop_missing_rows_counts_and_names_rows():
    table = pd.DataFrame({"unit": ["NA", "b", None, "d"], "y": pd.array([1, None, 3, 4], "Int64")})
    kept, (note,) = columns.drop_missing_rows(table, ["y"], labels=["unit"])
    assert kept["unit"].tolist() == ["NA", "d"]
    assert note.text == "Left out 2 rows with a missing value: 'y' in row 1; 'unit' in row 2."


def test_find_similar_labels_names_case_and_spacing_variants():
    table = pd.DataFrame({"site": ["Pond 1", "pond  1", "caf\u00e9", "cafe\u0301"], "y": 1})
    assert columns.factorize_labels(table, "site")[0].tolist() == [0, 1, 2, 2]
    (note,) = columns.find_similar_labels(table, ["site", "y"])
    assert "apart: 'Pond 1' / 'pond  1'." in note.text


def test_parse_counts_converts_booleans():
    table = pd.DataFrame({"a": ["Yes", "no ", None], "b": [True, False, True]})
    np.testing.assert_array_equal(columns.parse_counts(table, "a"), [1, 0, np.nan])
    np.testing.assert_array_equal(columns.parse_counts(table, "b"), [1, 0, 1])


def test_parse_counts_accepts_thousands_commas_and_parse_numbers_does_not():
    table = pd.DataFrame({"n": ["850", "1,204", "10,30,500"]})
    assert columns.parse_counts(table, "n").tolist() == [850, 1204, 1030500]
    with pytest.raises(InputError, match="row 1: '1,204' is not a plain number"):
        columns.parse_numbers(table, "n")


def test_parse_labels_rejects_nested_values():
    with pytest.raises(InputError, match="Column 'unit' holds lists"):
        columns.parse_labels(pd.DataFrame({"unit": [[1], [2]]}), "unit")


def test_describe_rows_abbreviates_long_list():
    table = pd.DataFrame(index=range(2, 2000))
    assert columns.describe_rows(table, np.arange(1500)).endswith("20, 21 and 1,480 more")
