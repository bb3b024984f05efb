import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pywrap.core.errors import InputError
from pywrap.inputs import load_table, read_table
from tests.inputs.simulated_tables import SIMULATORS, count_outcomes
from tests.inputs.tables import CASES, list_codes, load_doses, load_units

NORTH = [("A", 18, 86), ("B", 22, 106), ("C", 52, 210)]
SOUTH = [("D", 46, 199), ("E", 9, 51), ("F", 30, 140)]


def build_frame(rows):
    return pd.DataFrame(rows, columns=["unit", "y", "n"])


def sum_rows(label, rows):
    return (label, sum(row[1] for row in rows), sum(row[2] for row in rows))


def test_load_table_leaves_out_total_with_thousands_separators():
    loaded = load_units(CASES / "file-thousands-and-total.csv", "advert", "clicks", "views")
    assert (len(loaded.frame), loaded.frame["views"].sum()) == (4, 1_045_484)
    assert loaded.notes[0].text == "Left out row 6 ('Total'), which sums the other rows."


def test_load_table_leaves_out_total_before_footnote():
    table = load_units(CASES / "file-total-then-footnote.csv").frame
    assert (len(table), table["n"].sum()) == (4, 601)


@given(
    counts=st.lists(st.tuples(st.integers(0, 50), st.integers(50, 999)), min_size=3, max_size=8),
    index=st.integers(0, 8),
    label=st.sampled_from(
        ["Total", "TOTAL:", "All hospitals", "Grand total", "UK total", "Gesamt"]
    ),
    is_file=st.booleans(),
)
def test_load_table_leaves_out_labelled_total_at_any_index(counts, index, label, is_file):
    rows = [(f"u{number}", *pair) for number, pair in enumerate(counts)]
    frame = build_frame([*rows[:index], sum_rows(label, rows), *rows[index:]])
    loaded = load_units(frame.to_csv(index=False) if is_file else frame)
    assert list(loaded.frame.itertuples(index=False, name=None)) == rows
    assert list_codes(loaded) == ["total_row"]


def test_load_table_finds_total_label_in_index():
    frame = build_frame(NORTH).set_index("unit")
    frame.loc["All"] = frame.sum()
    assert len(load_table(frame, ["y", "n"], count_columns=["y", "n"]).frame) == 3


def test_load_table_finds_total_label_in_dose_column():
    table = load_doses("dose,dead,n\n1,1,20\n2,6,20\nTotal,7,40\n").frame
    assert table["dose"].tolist() == [1, 2]


def test_read_table_warns_of_total_without_named_columns():
    with pytest.warns(UserWarning, match=r"Left out row 4 \('Total'\)"):
        assert read_table(io.StringIO("a,b\nx,1\ny,2\nTotal,3\n"))["b"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*NORTH, sum_rows("England", NORTH)], r"Row 3 \('England'\) holds the sums"),
        ([sum_rows(None, NORTH), *NORTH], "Row 0 holds the sums"),
        ([*NORTH, ("Total", 90, 402)], r"Row 3 \('Total'\) holds the sums"),
        ([*NORTH, sum_rows("North total", NORTH), *SOUTH], r"Row 3 .* sums of adjacent rows"),
        ([*NORTH, sum_rows("North", NORTH), *SOUTH], r"Row 3 .* sums of adjacent rows"),
        ([sum_rows("N", NORTH), *NORTH, sum_rows("S", SOUTH), *SOUTH], "Rows 0 and 4 hold"),
        (
            [
                *NORTH,
                sum_rows("N", NORTH),
                *SOUTH,
                sum_rows("S", SOUTH),
                sum_rows("Total", NORTH + SOUTH),
            ],
            "Rows 3 and 7 hold",
        ),
    ],
)
def test_load_table_rejects_other_rows_of_sums(rows, message):
    with pytest.raises(InputError, match=message):
        load_units(build_frame(rows))


@pytest.mark.parametrize(
    "rows",
    [
        [*NORTH, ("All Saints", 40, 402)],
        [*NORTH[:2], sum_rows("C", NORTH[:2])],
        [("A", 0, 10), ("B", 0, 10), ("C", 0, 10), ("D", 0, 30)],
        [("A", 1, 2), ("B", 0, 1), ("C", 1, 1), ("D", 2, 4)],
    ],
)
def test_load_table_keeps_coincidental_sums(rows):
    loaded = load_units(build_frame(rows))
    assert (len(loaded.frame), loaded.notes) == (len(rows), [])


def test_load_table_rejects_small_subtotals_that_partition_table():
    first, second = [("A", 1, 9), ("B", 2, 8), ("C", 1, 7)], [("D", 3, 9), ("E", 1, 6)]
    rows = [*first, sum_rows("N", first), *second, sum_rows("S", second)]
    for grand_total in ([], [sum_rows("England", first + second)]):
        with pytest.raises(InputError, match="Rows 3 and 6 hold"):
            load_units(build_frame(rows + grand_total))


def test_load_table_notes_total_label_that_sums_nothing():
    loaded = load_units(build_frame([*NORTH, ("Total", 7, 50)]))
    assert (len(loaded.frame), list_codes(loaded)) == (4, ["possible_total"])


def test_load_table_notes_sum_that_has_own_dose():
    loaded = load_doses("dose,dead,n\n1,2,10\n2,5,10\n4,8,10\n8,15,30\n")
    assert (len(loaded.frame), list_codes(loaded)) == (4, ["possible_total"])


def test_load_table_keeps_group_of_totals_fitted_separately():
    rows = [*NORTH, sum_rows("Total", NORTH), *SOUTH, sum_rows("Total", SOUTH)]
    loaded = load_units(build_frame(rows), group_columns=["unit"])
    assert (len(loaded.frame), loaded.notes) == (8, [])


@pytest.mark.parametrize("name", SIMULATORS)
def test_load_table_rarely_rejects_simulated_tables(name):
    outcomes = count_outcomes(name, 150, seed=2)
    assert outcomes["shortened"] == 0
    assert outcomes["refused"] <= 2  # exceeded with probability 0.0005 at a rate of 1 in 1000
