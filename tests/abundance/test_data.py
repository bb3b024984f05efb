"""From tables to surveys. No Stan."""

import numpy as np
import pandas as pd
import pytest

from pywrap import InputError, read_table
from pywrap.analyses.abundance.spec import MAX_SITES
from tests.abundance.reference import LONG, get_case_path, prepare_model

VISITS = ("y1", "y2")


def prepare_data(table, **keywords):
    return prepare_model(table, **keywords)[0]


def build_wide_table(**changes):
    table = {
        "site": ["a", "b", "c"],
        "y1": [3, 0, None],
        "y2": [1, 2, 5],
        "wind1": [1, 2, None],
        "wind2": [4, 3, 6],
        "soil": ["clay", "sand", "clay"],
        "area": [1, 2, 4],
    }
    return pd.DataFrame(table | changes)


def test_prepare_data_gives_same_survey_for_wide_and_long_tables():
    shared = {"site": "site", "abundance": "soil", "area": "area"}
    long = (
        pd.wide_to_long(build_wide_table(), ["y", "wind"], i="site", j="visit")
        .sort_index()
        .reset_index()
    )
    first = prepare_data(
        build_wide_table(), count=VISITS, detection=("wind1", "wind2", "soil"), **shared
    )
    second = prepare_data(long, count="y", detection=("wind", "soil"), **shared)
    assert (
        first.detection_covariates.terms
        == second.detection_covariates.terms
        == ["wind", "soil[sand]"]
    )
    for name in ("site", "count", "x", "w", "area"):
        np.testing.assert_allclose(getattr(first.survey, name), getattr(second.survey, name))
    assert first.survey.count.tolist() == [3, 1, 0, 2, 5]
    assert first.typical_area == pytest.approx(2)


def test_prepare_data_groups_detection_columns_by_word_suffix():
    names = {"y1": "n_may", "y2": "n_june", "wind1": "wind_may", "wind2": "wind_june"}
    table = build_wide_table().rename(columns=names)
    data = prepare_data(table, count=("n_may", "n_june"), detection=("wind_may", "wind_june"))
    assert data.detection_covariates.terms == ["wind"]
    assert data.sites == ["0", "1", "2"]


def test_prepare_data_rejects_site_covariate_that_varies_within_site():
    table = read_table(get_case_path("site-covariate-varies"))
    with pytest.raises(InputError, match=r"'canopy'.*oak2.*0.35 and 0.53.*Left out.*'wind'.*oak3"):
        prepare_data(table, **LONG, abundance="canopy", detection="wind")


def test_prepare_data_omits_and_reports_visit_without_detection_covariate():
    data = prepare_data(
        read_table(get_case_path("site-covariate-varies")), **LONG, detection="wind"
    )
    assert data.survey.visit_counts.tolist() == [2, 2, 1, 2]
    (note,) = data.notes
    assert note.code == "missing_covariate"
    assert "'wind': row 6 (at oak3)" in note.text


def test_prepare_data_fills_site_covariate_and_omits_site_without_one():
    table = pd.DataFrame(
        {"site": list("aabbcc"), "count": range(6), "x": [None, 1, None, None, 3, 3]}
    )
    data = prepare_data(table, **LONG, abundance="x")
    assert data.sites == ["a", "c"]
    assert data.survey.site.tolist() == [0, 0, 1, 1]
    assert data.survey.x.ravel().tolist() == [-1, 1]
    assert "from the total: b" in data.notes[0].text


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"y2": [1, -2, 5]}, {}, "'y2', row 1: -2 is negative"),
        ({"y2": [1, 2.5, 5]}, {}, "not a whole number"),
        ({"y2": [1, "many", 5]}, {}, "not a plain number"),
        ({"y2": [1, 2e6, 5]}, {}, "may reach 1,000,000"),
        ({"y1": [None] * 3, "y2": [None] * 3}, {}, "No count is left"),
        ({"site": list("aba")}, {}, "row 2: 'a' has an earlier row"),
        ({"area": [1, 0, 2]}, {"area": "area"}, "'area', row 1: 0 is not above zero"),
        ({"area": [1, 1, 1]}, {"abundance": "area"}, "never varies"),
        ({}, {"count": ("y1", "y1")}, "named twice"),
        ({}, {"count": "y1", "site": None}, "Name the column of sites"),
        (
            {"y3": [0, 0, 0]},
            {"count": (*VISITS, "y3"), "detection": ("wind1", "wind2")},
            "3 visits",
        ),
        ({}, {"family": "gamma"}, "family must be one of"),
        ({}, {"prior": {"abundance": "flat"}}, "cannot be 'flat'"),
    ],
)
def test_prepare_model_rejects_invalid_input(changes, options, message):
    with pytest.raises(InputError, match=message):
        prepare_data(build_wide_table(**changes), **{"site": "site", "count": VISITS} | options)


def test_resolve_spec_rejects_too_many_sites():
    table = pd.DataFrame({"y1": np.ones(MAX_SITES + 1), "y2": 1})
    with pytest.raises(InputError, match="200,001 sites, and the limit is 200,000"):
        prepare_data(table, count=VISITS)
