"""From a table to units, and the input that is rejected. No Stan."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit

import pywrap
from pywrap import InputError
from pywrap.analyses.rates.data import prepare_data
from pywrap.analyses.rates.model import resolve_spec
from pywrap.analyses.rates.options import RatesOptions
from tests.rates.samples import build_units

WARDS = pd.DataFrame({"ward": list("abca"), "y": [1, 2, 3, 4], "n": [10, 20, 30, 30]})
EXPOSURE = {"trials": None, "exposure": "n"}


def prepare_wards(table, **options):
    return prepare_data(
        table, RatesOptions(**{"events": "y", "trials": "n", "unit": "ward"} | options)
    )


@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 9), st.integers(1, 9)), min_size=1)
)
def test_prepare_data_sums_repeated_labels(rows):
    table = pd.DataFrame(rows, columns=["ward", "y", "others"]).eval("n = y + others")
    data, sums = prepare_wards(table), table.groupby("ward", sort=False).sum()
    assert data.labels == sums.index.tolist()
    assert data.units.events.tolist() == sums["y"].tolist()
    assert data.units.trials.tolist() == sums["n"].tolist()


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 4), min_size=1))
def test_deduplicate_reconstructs_all_units(rows):
    values = np.array(rows, float)
    units = build_units(*values.T)
    distinct, inverse = units.deduplicate_units()
    assert len(distinct) == len(set(rows))
    for name in ("events", "trials", "baseline", "design"):
        assert np.array_equal(getattr(distinct[inverse], name), getattr(units, name))


def test_prepare_data_counts_rows_without_trials():
    units = prepare_wards(WARDS.assign(y=["yes", "no", "yes", "yes"]), trials=None).units
    assert (units.events.tolist(), units.trials.tolist()) == ([2, 0, 1], [2, 1, 1])


def test_prepare_data_drops_and_names_incomplete_rows():
    data = prepare_wards(WARDS.assign(y=[1, None, 3, 4]))
    assert data.labels == ["a", "c"]
    assert "'y' in row 1" in data.notes[0].text


def test_prepare_data_weights_expected_rates_by_trials():
    units = prepare_wards(WARDS.assign(risk=[0.1, 0.2, 0.3, 0.5]), expected="risk").units
    assert expit(units.baseline) == approx([0.4, 0.2, 0.3])


def test_prepare_data_separates_units_whose_label_repeats_between_clusters():
    data = prepare_wards(WARDS.assign(hospital=list("NNSS")), cluster=("hospital",))
    assert data.labels == ["N/a", "N/b", "S/c", "S/a"]
    assert [note.code for note in data.notes] == ["units_within_clusters"]


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({}, {}, True),
        ({}, EXPOSURE, True),
        ({}, {"overdispersion": False}, False),
        ({"ward": list("abcd")}, {}, False),
        ({"y": [0, 1, 1, 1]}, {"trials": None}, False),
    ],
)
def test_resolve_spec_adds_row_effect_when_rows_of_several_trials_repeat(
    columns, options, expected
):
    options = RatesOptions(**{"events": "y", "trials": "n", "unit": "ward"} | options)
    spec = resolve_spec(prepare_data(WARDS.assign(**columns), options), options)
    assert spec.has_row_effect == spec.is_multilevel == expected


@pytest.mark.parametrize(
    ("count", "options", "share"),
    [
        (40, {}, 0.075),
        (400, {}, 0.0075),
        (4, {}, 0),
        (4, {"population": "robust"}, 0.075),
        (40, {"population": "normal"}, 0),
        (40, {"prior": "vague"}, 0),
    ],
)
def test_resolve_spec_sets_outlier_share(count, options, share):
    options = RatesOptions(events="y", trials="n", **options)
    data = prepare_data(pd.DataFrame({"y": [1] * count, "n": 9}), options)
    assert resolve_spec(data, options).outlier_share == share


def test_prepare_data_standardizes_covariates_over_units():
    beds = np.array([1.0, 2, 6])
    for column in (beds, 1e6 * beds + 7):
        design = prepare_wards(
            WARDS.assign(beds=column[[0, 1, 2, 0]]), covariates=("beds",)
        ).units.design
        assert design[:, 1] == approx((beds - 3) / beds.std())
    logs = np.log([40, 20, 30])
    design = prepare_wards(WARDS, log_trials=True).units.design
    assert design[:, 1] == approx((logs - logs.mean()) / logs.std())


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"events": "deaths"}, "no column named 'deaths'"),
        ({}, {"events": "n"}, "both name 'n'"),
        ({}, {"trials": None}, "row 1: 2 is not 0 or 1"),
        ({"y": [1, 21, 3, 4]}, {}, "'y', row 1: 21 is more than"),
        ({"y": [1, -2, 3, 4]}, {}, "'y', row 1: -2 is negative"),
        ({"y": [1, 2.5, 3, 4]}, {}, "'y', row 1: 2.5 is not a whole number"),
        ({"y": [1, "<5", 3, 4]}, {}, "'y', row 1: '<5' is not a plain number"),
        ({"y": 0, "n": 0}, {}, "nothing to fit"),
        ({"n": [6e11, 20, 30, 6e11]}, {}, "'n', row 0: .* past 1e"),
        ({}, {"better": "up"}, "'high', 'low'"),
        ({}, {"top": 0}, "top must be"),
        ({}, {"threshold": 5}, "0.05 for 5%"),
        ({}, {"future": -1}, "Future trials must be"),
        ({"e": [0.1, 12, 0.3, 0.1]}, {"expected": "e"}, "'e', row 1: 12.0 is not between"),
        ({}, {"exposure": "n"}, "trials and exposure are alternatives"),
        ({"n": [1, 0, 2, 3]}, EXPOSURE, "'y', row 1: 2 is not 0, although 'n' is"),
        ({"n": [1, -2, 2, 3]}, EXPOSURE, "'n', row 1: -2 is negative"),
        ({}, EXPOSURE | {"threshold": 0}, "threshold must be a rate above 0"),
        ({}, {"trials": None, "expected_count": "n", "expected": "n"}, "Leave out expected"),
        ({}, {"cluster": "ward"}, "holds one unit"),
        ({"c": "x"}, {"cluster": "c"}, "at least 2 levels"),
        ({}, {"prior": {"row_sd": "flat"}}, "prior for row_sd cannot be"),
        ({}, {"population": "wide"}, "'robust', 'normal'"),
        ({"x": 1}, {"covariates": "x"}, "never varies"),
        ({"t": [0.1, 26, 0.3, 0.1]}, {"truth": "t"}, "'t', row 1: 26.0 is not from 0 to 1"),
        ({"t": np.nan}, {"truth": "t"}, "No unit has both"),
        ({}, {"later_events": "y"}, "go together"),
        ({}, {"prior": {"mu": "exponential(1)"}}, "prior for mu cannot be"),
        ({"y": 0}, {"prior": "vague"}, "improper: a flat prior on mu"),
        ({"y": [0, 2, 0, 0]}, {"prior": {"tau": "flat"}}, "improper: so vague a prior on tau"),
        (
            {"y": [1, 0, 3, 4], "x": list("pqpp")},
            {"covariates": "x", "prior": {"mu": "flat", "beta": "flat"}},
            "improper: a flat prior on beta",
        ),
    ],
)
def test_fit_rates_rejects_invalid_input_before_sampling(
    columns, options, message, forbid_sampling
):
    forbid_sampling()
    arguments = {"events": "y", "trials": "n", "unit": "ward"} | options
    with pytest.raises(InputError, match=message):
        pywrap.fit_rates(WARDS.assign(**columns), **arguments)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (500_001, {}, "limit is 500,000"),
        (20_001, {"explicit": True}, "limit is 20,000"),
        (20_001, {"unit": "kind", "explicit": True}, "20,001 rows.*overdispersion=False"),
        (102, {"covariates": ("kind",)}, "101 terms"),
    ],
)
def test_fit_rates_enforces_size_limits(count, options, message, forbid_sampling):
    forbid_sampling()
    kind = pd.Categorical(np.arange(count) % 102)
    with pytest.raises(InputError, match=message):
        pywrap.fit_rates(
            pd.DataFrame({"y": 1, "n": 5, "kind": kind}), events="y", trials="n", **options
        )
