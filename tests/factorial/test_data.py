"""Levels, outcomes, limits and refusals. Nothing here needs Stan."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pywrap import InputError
from pywrap.analyses.factorial.data import group_rows
from pywrap.analyses.factorial.levels import encode_factors
from tests.factorial.designs import audit_table, build_full, fit_table, get_notes, resolve_model

TABLE = build_full("AB", 2).assign(y=[1.0, 2, 4, 3, 2, 2, 5, 7], n=10)


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (0, 1),
        (-1.5, 2.25),
        ("9", "10"),
        (False, True),
        ("low", "high"),
        ("-", "+"),
        ("No", "Yes"),
        ("placebo", "drug"),
        ("90 C", "160 C"),
        ("brass", "steel"),
    ],
)
def test_encode_factors_ignores_row_order(low, high):
    for values, expected in [([low, high], [-1, 1]), ([high, low], [1, -1])]:
        assert encode_factors(pd.DataFrame({"A": values}), ["A"])[1].ravel().tolist() == expected


def test_encode_factors_follows_ordered_category():
    metal = pd.Categorical(["brass", "steel"], ["steel", "brass"], ordered=True)
    assert encode_factors(pd.DataFrame({"A": metal}), ["A"])[0][0].low == "steel"


def test_prepare_data_reads_two_words_as_binary_outcome():
    table = TABLE.assign(y=["pass", "fail"] * 4)
    outcome = resolve_model(table, "AB")[0].outcome
    assert (outcome.event_label, outcome.values.tolist()) == ("pass", [1, 0] * 4)


def test_prepare_data_drops_and_names_incomplete_rows():
    table = TABLE.assign(A=TABLE["A"].where(TABLE.index != 5))
    assert "'A' in row 5" in get_notes(audit_table(table, "AB"))["missing_rows"]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"A": 1}, {}, "Column 'A' is 1 in every row"),
        ({"A": [-1, -1, 1, 1, -1, 0, 1, 1]}, {}, "Column 'A', row 5: 0 is a further level"),
        ({"A": [0, 0, np.inf, np.inf] * 2}, {}, "Column 'A', row 2: inf is not finite"),
        ({"y": 3.0}, {}, "nothing to explain"),
        ({"y": ["1", "2", "<3", "4"] * 2}, {}, "Column 'y', row 2: '<3' is not a plain number"),
        ({"n": 4}, {"trials": "n"}, "Column 'y', row 6: 5.0 is more than"),
        ({}, {"trials": "n", "ridge": 1}, "ridge needs a continuous response"),
        ({}, {"covariates": ["A"]}, "named twice"),
        ({}, {"terms": ["A:C"]}, "Cannot read the term 'A:C'"),
        ({}, {"order": 0}, "order must be"),
        ({}, {"goal": "big"}, "goal must be"),
        ({}, {"threshold": 5}, "threshold must be"),
        ({}, {"cluster": "n"}, "at least 2 levels"),
        ({"n": range(8)}, {"cluster": "n"}, "differs in every row"),
        ({"n": 0}, {"exposure": "n"}, "Column 'n', row 0: 0 is not positive"),
        ({"y": range(8)}, {"family": "lognormal"}, "Column 'y', row 0: 0 is not positive"),
        ({}, {"family": "poisson", "prior": "sparse"}, "needs two-level factors"),
        ({}, {"numeric": "A"}, "a curve needs 3"),
        ({}, {"block": "n"}, "2 to 300 blocks"),
        ({}, {"prior": {"coefficients": "flat"}}, "cannot be 'flat'"),
    ],
)
def test_fit_rejects_invalid_input(changes, options, message):
    with pytest.raises(InputError, match=message):
        fit_table(TABLE.assign(**changes), "AB", **options)


def test_fit_rejects_two_measurements():
    with pytest.raises(InputError, match="Replicate the runs"):
        fit_table(TABLE[1:3], "A")


@pytest.mark.parametrize(("order", "message"), [(2, "limits are 600 columns"), (5, "50,000 terms")])
def test_audit_rejects_oversized_model(order, message):
    table = pd.DataFrame(np.random.default_rng(1).choice([-1, 1], (64, 40))).add_prefix("f")
    with pytest.raises(InputError, match=message):
        audit_table(table, table.columns, order=order)


@given(st.integers(0, 10_000))
def test_group_rows_matches_numpy_unique(seed):
    rng = np.random.default_rng(seed)
    signs = rng.integers(-1, 2, (5, 60), dtype=np.int8)[rng.integers(5, size=30)]  # 3^60 > 2^63
    keys = np.column_stack([signs, rng.integers(2, size=30) / 3])
    group, example = group_rows([*signs.T, keys[:, -1]])
    assert len(example) == len(np.unique(keys, axis=0))
    assert (keys[example[group]] == keys).all()
