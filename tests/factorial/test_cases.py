"""Edge cases, under default settings. The expected values are least-squares fits."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from pywrap import InputError
from tests.factorial.designs import (
    fit_table,
    get_case_path,
    get_draws,
    get_effects,
    get_notes,
    get_real_terms,
)

SCHOOL = ["tutor", "texts", "voucher"]


def test_effects_are_invariant_to_coding():
    codings = [("pm", "pm"), ("01", "01"), ("c", "min"), ("label", "label")]
    first, *others = (
        fit_table(get_case_path("coding-invariance"), [f"heat_{a}", f"soak_{b}"], "yield").effects()
        for a, b in codings
    )
    assert first["median"].tolist() == approx([4, 12, 6], abs=0.05)
    for other in others:
        assert other["median"].tolist() == first["median"].tolist()


def test_effects_give_one_signed_estimate_per_alias_chain():
    factors = ["glue", "clamp", "primer", "sanding"]
    result = fit_table(get_case_path("aliased-negative-generator"), factors, "strength")
    table = get_effects(result)
    assert "primer:sanding" not in table.index
    assert table.loc["glue:clamp", "aliases"] == "-primer:sanding"
    assert table.loc["glue:clamp", "median"] == approx(2 * 1.9875, rel=0.01)
    assert "cannot say which" in result.conclusion()[1]
    # The two readings of the chain agree on the runs that were made, and only there.
    settings = result.settings()
    width = (settings["upper"] - settings["lower"]).groupby(settings["extrapolated"])
    assert width.min()[True] > 3 > width.max()[False]


def test_fit_extrapolates_missing_cell_whatever_the_level_order():
    table = pd.read_csv(get_case_path("no-all-control-cell"))
    result = fit_table(table, SCHOOL, "score")
    assert "rank 7 of 8" in get_notes(result)["empty_cells"]
    assert result.effects()["estimable"].all()
    assert result.settings().query("extrapolated")[SCHOOL].to_numpy().tolist() == [[0, 0, 0]]

    flipped = fit_table(table[::-1].assign(tutor=1 - table["tutor"]), SCHOOL, "score")
    signs = [-1 if "tutor" in term else 1 for term in result.effects()["term"]]
    expected = get_draws(result, "coefficient") * signs
    # Each mean rests on over 400 effective draws.
    error = expected.std(axis=(0, 1)) * np.sqrt(2 / 400)
    gap = get_draws(flipped, "coefficient").mean(axis=(0, 1)) - expected.mean(axis=(0, 1))
    assert (np.abs(gap) < 4 * error).all()

    every = fit_table(table, SCHOOL, "score", order=3)
    assert not every.effects()["estimable"].any()
    assert "not_estimable" in get_notes(every)


def test_fit_merges_spellings_and_rejects_third_level():
    result = fit_table(get_case_path("level-typo"), ["diet", "housing"], "gain")
    assert result.cells()["rows"].tolist() == [2] * 4
    assert "'Rich'" in get_notes(result)["level_spellings"]
    table = pd.read_csv(get_case_path("level-typo"))
    table.loc[[0, 4], "diet"] = "plein"
    with pytest.raises(InputError, match=r"'diet', row \d: .*'plein'.*one letter.*row \d"):
        fit_table(table, ["diet", "housing"], "gain")


def test_curvature_matches_least_squares():
    result = fit_table(get_case_path("centre-points"), ["rpm", "feed", "depth"], "finish")
    assert result.cells().query("kind == 'centre'")["rows"].tolist() == [4]
    assert result.curvature()["median"][0] == approx(6.26, rel=0.01)
    assert any("curved" in sentence for sentence in result.conclusion())


def test_effects_are_finite_under_separation(command):
    arguments = "--response passed --trials tested --factors flux,preheat,mask --seed 1 --json"
    actual = command("factorial", get_case_path("separation"), *arguments.split()).json()
    flux = actual["tables"]["effects"][0]
    assert flux["scale"] == "risk difference"
    assert 0.3 < flux["lower"] < 1 - 33 / 80 < flux["upper"] < 0.8
    assert (
        "for flux rests on the prior"
        in {n["code"]: n["text"] for n in actual["notes"]}["separation"]
    )
    activity = [row["probability"] for row in actual["tables"]["activity"]]
    assert activity[0] > 0.99 > 0.5 > activity[-1]


def test_fit_finds_three_way_effect_without_heredity():
    factors = ["light", "water", "feed"]
    result = fit_table(get_case_path("three-way-heredity"), factors, "mass", order=3)
    assert get_real_terms(result) == {"light", "light:water:feed"}
    assert get_effects(result).loc["light:water:feed", "median"] == approx(5.53, rel=0.01)

    lower = fit_table(get_case_path("three-way-heredity"), factors, "mass")
    assert "lack_of_fit" in get_notes(lower).keys() - get_notes(result).keys()
    assert lower.compare_orders()["order"][0] == "3"
