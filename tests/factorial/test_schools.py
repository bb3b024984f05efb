"""The schools case study: on the original files if at hand, else on the simulated table."""

import os
import runpy
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import pywrap
from scripts import simulate_schools
from tests.factorial.designs import build_column, fit_table, get_draws, get_effects, get_real_terms
from tests.monte_carlo import assert_mean

FACTORS = ["QR", "PA", "IT", "SPBP", "ARIS"]
COVARIATES = [f"x{i}" for i in range(1, 13)]
# The course's intervals, which carry the error of 10,000 Metropolis draws.
PROBIT = {
    "QR": (-0.379, -0.034),
    "PA": (0.327, 0.708),
    "SPBP": (0.324, 0.693),
    "PA:IT": (0.203, 0.575),
}
RIDGE = {
    0.01: [-1.3130, -0.4107, 5.3510, 5.9791, 3.4220],
    1: [-1.3071, -0.4087, 5.3275, 5.9523, 3.4061],
    100: [-0.9044, -0.2762, 3.7008, 4.1090, 2.3234],
}


@pytest.fixture(scope="module")
def study(tmp_path_factory, reference):
    directory = [reference("studies")] if os.environ.get("PYWRAP_REFERENCE_DATA") else []
    arguments = ["schools.py", *directory, "--out", tmp_path_factory.mktemp("out")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", list(map(str, arguments)))
        return runpy.run_path(str(Path(__file__).parents[2] / "scripts/schools.py"))


@pytest.fixture
def original(reference, study):
    reference("studies")
    return study


def test_simulated_table_matches_its_script_and_true_effects():
    table = pywrap.example("schools_simulated")
    pd.testing.assert_frame_equal(table, simulate_schools.simulate_schools(), check_dtype=False)
    result = fit_table(table, FACTORS, "grade", covariates=COVARIATES)
    assert get_real_terms(result) == set(simulate_schools.EFFECTS)
    for term, truth in simulate_schools.EFFECTS.items():
        assert get_effects(result).loc[term, "median"] == approx(truth, abs=4 * 0.44)


def test_screen_keeps_published_terms(original):
    assert original["schools"]["improved"].sum() == 105
    assert original["stage_1_terms"] == ["QR", "PA", "SPBP"]
    assert original["stage_2_terms"] == original["final_terms"] == list(PROBIT)


def test_final_probit_matches_published_intervals(original):
    table = original["summarize_coefficients"](original["probit"]).set_index("parameter")
    # A 2.5% point from 700 effective draws, with a posterior sd of 0.095, has an error of 0.01.
    for term, limits in PROBIT.items():
        assert table.loc[term, ["lower", "upper"]].tolist() == approx(limits, abs=0.04)


def test_stan_and_metropolis_agree(study):
    assert study["chains"].diagnostics.ok
    for term, metropolis_draws in study["chains"].values.items():
        stan = get_draws(study["probit"], "coefficient", term=term)
        error = stan.std() / np.sqrt(study["probit"].diagnostics.min_ess_bulk)
        assert_mean(metropolis_draws, stan.mean(), slack=4 * error)


def test_final_probit_matches_published_checks(original):
    assert original["probit"].check_by_arm()["covered"].all()
    pairs = original["correlations"].to_numpy()[np.triu_indices(4, 1)]
    assert max(pairs, key=abs) == approx(-0.0436, abs=5e-5)


@pytest.mark.parametrize("k", RIDGE)
def test_ridge_matches_published_means(original, k):
    ridge = original["ridges"][k]
    actual = [
        get_draws(ridge, "intercept"),
        *(get_draws(ridge, "coefficient", term=t) for t in PROBIT),
    ]
    x = np.column_stack([np.ones(232), original["x"]])
    exact = np.linalg.solve(x.T @ x + k * np.eye(5), x.T @ original["gain"])
    assert exact == approx(RIDGE[k], abs=1e-4)
    for each, expected in zip(actual, exact, strict=True):
        assert_mean(each, expected)


def test_ridge_intervals_use_estimated_sigma(original):
    ridge = original["ridges"][0.01]
    assert get_draws(ridge, "sigma").mean() == approx(10.15, rel=0.015)
    assert get_draws(ridge, "coefficient").std(axis=(0, 1)) == approx(0.67, rel=0.06)
    assert "QR" not in get_real_terms(ridge)


def test_adjusted_model_matches_least_squares(original):
    table, result = original["schools"], original["adjusted"]
    terms = [":".join(term) for size in (1, 2) for term in combinations(FACTORS, size)]
    x = np.column_stack(
        [*(build_column(table, term) for term in terms), table[COVARIATES], [1] * 232]
    )
    beta, rss, *_ = np.linalg.lstsq(x, table["grade"])
    least_squares = dict(zip(terms, 2 * beta, strict=False))
    assert np.sqrt(rss[0] / (232 - 28)) == approx(3.23, abs=0.005)
    assert dict(result.lenth()[["term", "least_squares"]].to_numpy()) == approx(least_squares)
    assert least_squares["QR"] == approx(-0.40, abs=0.005)
    for term, expected in {"PA": 8.23, "SPBP": 10.53, "PA:IT": 6.05}.items():
        assert least_squares[term] == approx(expected, abs=0.005)
        assert get_effects(result).loc[term, "median"] == approx(expected, abs=0.3)
    assert get_real_terms(result) == {"PA", "SPBP", "PA:IT"}
    assert result.conditional_effects("IT", "PA")["median"].tolist() == approx([-6.2, 5.9], abs=0.3)

    imbalance = result.balance().set_index(["covariate", "term"])["difference"].round(2)
    assert imbalance[:2].to_dict() == {("x10", "PA"): -0.30, ("x12", "IT:ARIS"): -0.29}
    mains = imbalance[imbalance.index.isin(FACTORS, level="term")]
    assert mains[1:2].to_dict() == {("x8", "SPBP"): -0.21}


def test_sections_meet_client_requirements(study):
    sections = {title: " ".join(text) for title, text in study["adjusted"].sections().items()}
    expected = {
        "Units": "232 rows",
        "Assumptions": "at random",
        "Estimands": "from low to high",
        "Confounding": "I = +QR:PA:IT:SPBP:ARIS, of resolution V",
        "Balance": "is consistent with randomisation",
        "Method": "One Bayesian model",
        "Checks": "no lack of fit",
        "Conclusion": "IT helps only with PA at 1",
    }
    assert list(sections) == list(expected)
    for title, words in expected.items():
        assert words in sections[title]
    assert "PA:IT = QR:SPBP:ARIS" in sections["Confounding"]
    assert "16 runs of 13 to 16 rows" in sections["Confounding"]
    assert "effects of QR and ARIS are unresolved" in sections["Conclusion"]


def test_study_saves_figures(study):
    assert len(list(study["output_directory"].glob("*.png"))) == 8
