"""Reading assays and choosing their model, without Stan."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pywrap import InputError
from pywrap.analyses.dose import data as dose_data
from tests.dose.assays import (
    DEFAULTS,
    PLAIN,
    STRAINS,
    build_assay,
    build_stan_data,
    fit_assay,
    prepare_assay,
    resolve_assay_spec,
    resolve_model,
)


def expand_to_subjects(table):
    rows = table.loc[table.index.repeat(table["n"])]
    return rows.assign(y=rows.groupby(level=0).cumcount() < rows["y"]).reset_index(drop=True)


@given(st.lists(st.integers(0, 12), min_size=2, max_size=7), st.integers(0, 99))
def test_stan_data_is_independent_of_count_layout(events, seed):
    table = build_assay(2.0 ** np.arange(len(events)), events, 12, alive=12 - np.array(events))
    expected = build_stan_data(table)
    shuffled = expand_to_subjects(table).sample(frac=1, random_state=seed)
    np.testing.assert_equal(build_stan_data(shuffled, trials=None), expected)
    np.testing.assert_equal(build_stan_data(table, events=None, survivors="alive"), expected)
    np.testing.assert_equal(build_stan_data(table, survivors="alive", trials=None), expected)
    np.testing.assert_equal(build_stan_data(table, survivors="alive"), expected)


def test_prepare_data_aggregates_single_subjects_by_dose(monkeypatch):
    table = build_assay(
        2.0 ** np.arange(8), [150, 600, 2000, 4500, 8000, 10500, 11900, 12350], 12_500
    )
    monkeypatch.setattr(dose_data, "_BLOCK_ROWS", 30_000)
    stan_data = build_stan_data(expand_to_subjects(table), trials=None)
    assert stan_data["N"] == 8
    np.testing.assert_equal(stan_data, build_stan_data(table))


def test_build_job_weights_repeated_batches():
    stan_data = build_stan_data(
        build_assay([1, 1, 1, 4, 4], [1, 3, 1, 6, 6], 10), overdispersion=True
    )
    assert stan_data["events"].tolist() == [1, 3, 6]
    assert stan_data["weight"].tolist() == [2, 1, 2]


def test_prepare_data_aggregates_single_subjects_by_replicate():
    tanks = build_assay([1, 1, 4, 4], [1, 3, 6, 9], 10, tank=list("abab"))
    data, spec = resolve_model(expand_to_subjects(tanks), trials=None, replicate="tank", **DEFAULTS)
    assert spec.is_overdispersed
    assert data.batches.events.tolist() == [1, 3, 6, 9]


def test_vague_prior_selects_plain_model_with_overdispersion_for_replicates_or_poor_fit():
    vague = DEFAULTS | {"prior": "vague"}
    assert resolve_assay_spec(PLAIN, **vague).is_plain
    assert not resolve_assay_spec(PLAIN, **vague).is_overdispersed
    assert resolve_assay_spec(PLAIN.assign(y=[1, 14, 3, 19, 12]), **vague).is_overdispersed
    assert resolve_assay_spec(pd.concat([PLAIN, PLAIN]), **vague).is_overdispersed


@pytest.mark.parametrize(
    ("dose", "y", "falling"),
    [
        ([1, 2, 4, 8], [18, 12, 6, 1], True),
        ([1, 2, 4, 8], [1, 6, 12, 18], False),
        ([0, 1, 2, 4, 8], [3, 2, 1, 0, 0], False),  # a random decrease under a harmless substance
        ([1, 2, 4, 8], [20, 19, 20, 19], False),  # lethal at every dose
        ([0, 1, 2, 4], [20, 19, 20, 19], True),  # the events must be survivals
    ],
)
def test_resolve_spec_infers_direction(dose, y, falling):
    assert resolve_assay_spec(build_assay(dose, y, 20)).falling == (falling,)


def test_resolve_spec_assigns_backgrounds_from_controls():
    assert resolve_assay_spec(STRAINS, group="strain").background_of == (1, 2)
    assert resolve_assay_spec(STRAINS[1:], group="strain").background_of == (0, 1)
    shared = STRAINS.assign(strain=STRAINS["strain"].where(STRAINS["dose"] > 0, "water"))
    data, spec = resolve_model(shared, group="strain")
    assert data.groups == ["lab", "field"]
    assert spec.background_of == (1, 1)
    assert data.batches.control.sum() == 2
    assert not prepare_assay(STRAINS, group="strain", background=False).batches.control.any()


def test_prepare_data_treats_zero_as_control_only_on_log_scale():
    table = STRAINS[:6]
    assert not prepare_assay(table, logged=2).batches.control.any()
    assert not prepare_assay(table, scale="linear").batches.control.any()
    assert prepare_assay(table, scale="linear", background=True).batches.control.sum() == 1


def test_prepare_data_names_omitted_rows():
    table = build_assay([1, 2, 4, np.nan, 8], [1, 0, 6, 3, 9], [10, 0, 10, 10, 10])
    missing, empty = prepare_assay(table).notes
    assert "row 3" in missing.text
    assert "row 1" in empty.text


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (PLAIN, {"events": None}, "Name the column of events"),
        (PLAIN, {"events": "n"}, "two roles"),
        (PLAIN, {"trials": None}, "'y', row 1.*number exposed"),
        (PLAIN.assign(y=[1, 5, 9, 16, 21]), {}, "'y', row 4.*more than"),
        (PLAIN.assign(alive=19), {"survivors": "alive"}, "'n', row 1.*not the sum"),
        (PLAIN.assign(dose=[-1, 0, 1, 2, 3]), {}, "'dose', row 0.*logged="),
        (PLAIN.assign(dose=1000), {"logged": 10}, "too large for a logarithm"),
        (PLAIN.assign(dose=0), {}, "No subject was given a dose"),
        (PLAIN.assign(dose=[0, 3, 3, 3, 3]), {}, "at least two"),
        (PLAIN.assign(n=10**9), {}, "limits are"),
        (PLAIN, {"p": 50}, "0.9 for the LD90"),
        (PLAIN, {"link": "log"}, "link must be"),
        (PLAIN, {"logged": 10, "scale": "linear"}, "Logged doses"),
        (PLAIN, {"prior": {"slope": "gamma(2, 1)"}}, "prior for slope"),
        (STRAINS, {"group": "strain", "reference": "wild"}, "lab and field"),
        (STRAINS[:8], {"group": "strain", "slopes": "separate"}, "only one dose.*field"),
        (PLAIN.assign(y=[0, 0, 9, 20, 20]), {"prior": "vague"}, "separate.*improper"),
        (PLAIN.assign(y=0), {"prior": "vague"}, "improper"),
        (PLAIN, {"prior": {"slope_sd": "flat"}}, "flat prior on slope_sd"),
        (PLAIN.assign(y=[0, 1, 0, 1, 1], n=1), {"overdispersion": True}, "several subjects"),
        (STRAINS[:6], {"prior": "vague"}, "background.*improper"),
    ],
)
def test_fit_dose_rejects_invalid_input(table, options, message):
    with pytest.raises(InputError, match=message):
        fit_assay(table, **options)


def test_fit_dose_rejects_too_many_curves():
    count = dose_data.MAX_CURVES + 1
    with pytest.raises(InputError, match="by="):
        fit_assay(
            build_assay([1, 2] * count, 1, 5, strain=np.repeat(range(count), 2)), group="strain"
        )


def test_resolve_spec_accepts_flat_prior_with_common_slope():
    table = build_assay([1, 2, 4] * 2, [0, 0, 5, 1, 3, 4], 5, strain=list("aaabbb"))
    assert (
        resolve_assay_spec(table, group="strain", prior="vague", slopes="common").slopes == "common"
    )
    with pytest.raises(InputError, match="outcomes of a:"):
        resolve_assay_spec(table, group="strain", prior="vague")


def test_fit_dose_rejects_word_control_among_logged_doses():
    with pytest.raises(InputError, match="'control' is not a plain number"):
        fit_assay(PLAIN.assign(dose=["control", 1, 2, 3, 4]), logged=2)
