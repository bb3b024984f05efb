import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pywrap.core.errors import InputError
from pywrap.inputs import columns, load_table, read_table
from tests.inputs.tables import CASES, load_units

COLUMNS = {"unit": [2**53 + 1, 2**53, None], "y": [3, 8, 5], "n": [40, 40, 40]}
LABELS = [str(2**53 + 1), str(2**53), ""]


@pytest.mark.parametrize(
    "convert",
    [
        dict,
        pa.table,
        pl.DataFrame,
        pl.LazyFrame,
        lambda data: pa.table(data).to_reader(),
        lambda data: pl.DataFrame(data).to_dict(),
        lambda data: pd.DataFrame(data, dtype="Int64"),
    ],
)
def test_load_table_accepts_common_frames_without_precision_loss(convert):
    loaded = load_units(convert(COLUMNS))
    assert columns.parse_labels(loaded.frame, "unit").tolist() == LABELS
    assert columns.parse_counts(loaded.frame, "y").tolist() == [3, 8, 5]
    assert not loaded.is_file


@pytest.mark.parametrize("series", [pd.Series([4, 5], name="count"), pl.Series("count", [4, 5])])
def test_load_table_accepts_series(series):
    assert load_table(series, []).frame.to_dict("list") == {"count": [4, 5]}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (3, "got int"),
        ([1, 2], "got list"),
        ({"a": [1], "b": [1, 2]}, "same length"),
        ({}, "no rows"),
    ],
)
def test_load_table_rejects_other_sources(source, message):
    with pytest.raises(InputError, match=message):
        load_table(source, [])


def test_load_table_shares_no_state_with_source():
    values = np.array([[1.0, 2], [3, 4]])
    source = pd.DataFrame(values, columns=["Dose ", "read"], copy=False)
    table = load_table(source, ["dose"]).frame
    values[:] = 0
    assert table.to_dict("list") == {"dose": [1, 3], "read": [2, 4]}
    assert list(source) == ["Dose ", "read"]


def test_load_table_distinguishes_columns_by_letter_case():
    table = load_table(io.StringIO("N,n,Y\n0,20,4\n"), ["N", "n", "y"]).frame
    assert table.to_dict("list") == {"N": [0], "n": [20], "y": [4]}


def test_load_table_rejects_two_spellings_of_one_column():
    with pytest.raises(InputError, match="Column 'n' is named twice, as 'N' and 'n'"):
        load_table({"n": [1]}, ["N", "n"])


def test_load_table_ignores_unused_nested_and_date_columns():
    extra = {"tags": [[1], [2], []], "day": pd.date_range("2020", periods=3)}
    assert load_units(pd.DataFrame(COLUMNS | extra)).frame["y"].tolist() == [3, 8, 5]


def test_load_table_keeps_large_parquet_identifiers_distinct():
    loaded = load_units(CASES / "file-large-ids.parquet", "id")
    expected = [*map(str, range(2**53 + 1, 2**53 + 6)), ""]
    assert columns.parse_labels(loaded.frame, "id").tolist() == expected
    assert loaded.is_file
    assert loaded.frame.index.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "index", [pd.Index(list("abc")), pd.Index(list("abc"), name="ward"), pd.RangeIndex(3, name="k")]
)
def test_read_table_restores_parquet_index(index):
    source = pd.DataFrame({"y": [3, 8, 5]}, index)
    pd.testing.assert_frame_equal(read_table(io.BytesIO(source.to_parquet())), source)
    assert not load_table(io.BytesIO(source.to_parquet()), ["y"]).is_file


@pytest.mark.parametrize("is_parquet", [False, True])
def test_load_table_finds_named_index_level(is_parquet):
    source = pd.DataFrame({"y": [3, 8], "n": 40}, pd.Index(["a", "b"], name="Unit"))
    table = load_units(io.BytesIO(source.to_parquet()) if is_parquet else source).frame
    assert table.groupby("unit")["y"].sum().to_dict() == {"a": 3, "b": 8}
    assert source.index.name == "Unit"
