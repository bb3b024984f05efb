"""Difficult assays, through the command and under default settings."""

import numpy as np
import pytest
from pytest import approx

from tests.dose.assays import CASE_DIRECTORY


@pytest.fixture
def run_case(command):
    def run_case(case, options):
        return command("dose", CASE_DIRECTORY / f"dose-{case}.csv", *options.split(), "--seed", 1)

    return run_case


@pytest.fixture
def fit_case(run_case):
    def fit_case(case, options):
        result = run_case(case, f"{options} --json").json()
        assert result["diagnostics"]["ok"]
        return result["tables"], {note["code"]: note["text"] for note in result["notes"]}

    return fit_case


def test_control_mortality_is_corrected_and_noted(fit_case):
    tables, notes = fit_case(
        "control-mortality", "--dose dose_ng_bee --events dead --survivors alive"
    )
    classical = tables["classical"][0]
    assert tables["lethal_dose"][0]["median"] == approx(111, abs=classical["se"] / 2)
    assert "17%" in notes["control_mortality"]


def test_separated_isolates_share_a_slope(fit_case):
    options = "--dose log10_cfu --logged 10 --events died --trials animals --group isolate"
    for row in fit_case("many-isolates-separation", options)[0]["lethal_dose"]:
        assert 1e4 < row["lower"] < row["median"] < row["upper"] < 1e8
    tables, notes = fit_case(
        "many-isolates-separation", f"{options} --link logit --no-overdispersion"
    )
    assert len(tables["lethal_dose"]) == 5
    for row in tables["lethal_dose"]:
        assert 1e4 < row["lower"] < row["median"] < row["upper"] < 10 * row["lower"]
    assert "alder, birch, elm and fir are" in notes["separation"]


def test_ld50_above_tested_range_is_bound(fit_case, run_case):
    options = "--dose effluent_pct --events dead --trials exposed"
    row = fit_case("ld50-above-range", options)[0]["lethal_dose"][0]
    assert (row["bound"], row["bound_dose"]) == ("above", 100)
    assert row["median"] is row["upper"] is None
    assert row["prob_outside"] > 0.99
    assert run_case("ld50-above-range", options).out.startswith(
        "The LD50 is above 100, the highest dose"
    )


def test_fieller_limits_are_unbounded_for_weak_slope(fit_case):
    tables, notes = fit_case("fieller-unbounded", "--dose dose --events dead --trials n")
    row = tables["classical"][0]
    assert row["g"] == approx(1.64, abs=0.005)
    assert (row["limits"], row["lower"], row["upper"]) == ("unbounded", None, None)
    assert "slope_sign_uncertain" in notes


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("overdispersed-tanks", "--dose measured_mg_l --survivors surviving --trials stocked"),
        ("heterogeneous-runs", "--dose dose --events dead --trials n --replicate run --no-cluster"),
    ],
)
def test_heterogeneity_widens_the_interval(fit_case, case, options):
    tables, notes = fit_case(case, options)
    row, classical = tables["lethal_dose"][0], tables["classical"][0]
    assert classical["heterogeneity"] == approx(3.5, abs=0.1)
    # Fieller's model. With 4,000 draws a width has a Monte Carlo error of 4%, so this takes more.
    switches = "--link logit --no-plateau --iter-sampling 10000"
    logit_row = fit_case(case, f"{options} {switches}")[0]["lethal_dose"][0]
    width, logit_width, fieller = (
        np.log(each["upper"] / each["lower"]) for each in (row, logit_row, classical)
    )
    assert logit_width == approx(fieller, rel=0.25)
    assert 0.75 * fieller < width < 1.3 * logit_width  # the most that the default may add
    assert width > 1.7 * 3.92 * classical["se"] / classical["estimate"]
    assert "overdispersion" in notes
    assert ("replicate_shift" in notes) == (case == "heterogeneous-runs")


@pytest.mark.parametrize(("scale", "ld50"), [("log", 3.60), ("linear", 4.15)])
def test_output_names_dose_scale(fit_case, run_case, scale, ld50):
    options = f"--dose dose --events killed --trials tested --scale {scale} --link logit"
    options += " --no-plateau --no-background --no-overdispersion"
    tables = fit_case("log-scale-ambiguity", options)[0]
    assert tables["classical"][0]["estimate"] == approx(ld50, abs=0.006)
    assert tables["lethal_dose"][0]["median"] == approx(ld50, abs=tables["classical"][0]["se"] / 4)
    assert f"on the {scale} scale" in " ".join(run_case("log-scale-ambiguity", options).out.split())


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("percent-no-denominator", ["--dose", "log10_residue", "--survivors", "pct_survival"]),
        ("wide-percent-replicates", ["--dose", "Conc", "--events", "% Effect A"]),
        ("wide-percent-replicates", ["--dose", "Conc", "--events", "% Effect Mean"]),
    ],
)
def test_command_rejects_percentages_without_trials(command, case, options):
    result = command("dose", CASE_DIRECTORY / f"dose-{case}.csv", *options)
    assert result.status == 2
    assert "number exposed" in result.err
