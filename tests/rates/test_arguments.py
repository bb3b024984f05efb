"""Later data given after the fit, and what a saved fit holds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pywrap
from pywrap import InputError

COUNTS = {"events": "y", "trials": "n", "seed": 1}
PLAYERS = pywrap.example("baseball").set_axis([f"private{index}" for index in range(10)])
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture(scope="module")
def fit():
    return pywrap.fit_rates(PLAYERS, unit="name", **COUNTS)


@pytest.fixture(scope="module")
def loaded(fit, tmp_path_factory):
    return pywrap.load(fit.save(tmp_path_factory.mktemp("saved") / "fit.nc"))


def test_save_omits_unnamed_columns_and_index(loaded):
    assert sorted(loaded.table.columns) == ["n", "name", "y"]
    assert loaded.table.index.tolist() == list(range(10))


def test_save_keeps_index_that_labels_units(tmp_path):
    loaded = pywrap.load(pywrap.fit_rates(PLAYERS, **COUNTS).save(tmp_path / "fit.nc"))
    assert loaded.rates(top=2)["unit"].tolist() == PLAYERS.index.tolist()


def test_loaded_fit_reports_unsaved_column(loaded):
    with pytest.raises(InputError, match=r"'val'.*not saved.*values as truth"):
        loaded.pooling(truth="val")
    with pytest.raises(InputError, match=r"'games'.*not saved.*values as trials"):
        loaded.predict("games")


@pytest.mark.parametrize(
    "truth",
    [
        PLAYERS["val"],
        PLAYERS["val"].tolist(),
        PLAYERS["val"].to_numpy(),
        PLAYERS.set_index("name")["val"].sort_values(),
        PLAYERS.set_index("name")["val"].sort_values().to_dict(),
    ],
    ids=["series", "list", "array", "series by label", "mapping"],
)
def test_pooling_accepts_truth_values(fit, loaded, truth):
    for candidate in (fit, loaded):
        assert_frame_equal(candidate.pooling(truth=truth), fit.pooling(truth="val"))


def test_pooling_and_predict_accept_count_values(fit, loaded):
    actual = loaded.pooling(later_events=PLAYERS["y"].tolist(), later_trials="n")
    assert_frame_equal(actual, fit.pooling(later_events="y", later_trials="n"))
    assert_frame_equal(loaded.predict([100] * 10), fit.predict(100))


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ([0.2, 0.3], "one value for each of the 10 rows"),
        (0.25, "one value for each"),
        (PLAYERS["val"] * 100, "'truth values', row private0: 20.* is not from 0 to 1"),
        (PLAYERS["val"].sort_values(), "another order"),
        ({"nobody": 0.2}, "No unit has both"),
    ],
)
def test_pooling_rejects_invalid_truth_values(fit, truth, message):
    with pytest.raises(InputError, match=message):
        fit.pooling(truth=truth)


def test_pooling_aligns_values_with_repeated_and_incomplete_rows():
    table = pd.DataFrame({"ward": list("xbabc"), "y": [None, 4, 9, 6, 2], "n": 30}, index=[7] * 5)
    table["later"] = [0.9, 0.1, 0.3, 0.2, 0.05]
    fit = pywrap.fit_rates(table, unit="ward", **COUNTS)
    for truth in (table["later"].tolist(), [0.15, 0.3, 0.05], {"a": 0.3, "b": 0.15, "c": 0.05}):
        assert_frame_equal(fit.pooling(truth), fit.pooling("later"))


def test_format_1_fit_scores_its_unnamed_columns():
    scores = pywrap.load(FORMAT_1_DIRECTORY / "rates-explicit.nc").pooling(truth="val")
    assert scores["rmse"][:2].tolist() == pytest.approx([0.02479514, 0.02779054], abs=5e-9)


def test_fit_rates_ignores_unused_columns_of_one_name(tmp_path):
    extra = pd.DataFrame(np.ones((10, 2)), PLAYERS.index, ["note", "note"])
    fit = pywrap.fit_rates(pd.concat([PLAYERS, extra], axis=1), log_trials=True, **COUNTS)
    assert_frame_equal(fit.pooling(PLAYERS["val"].tolist()), fit.pooling("val"))
    assert_frame_equal(pywrap.load(fit.save(tmp_path / "fit.nc")).rates(), fit.rates())
