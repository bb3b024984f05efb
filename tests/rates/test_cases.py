"""Edge cases, through the command and under default settings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

from tests.rates import quadrature

CASES = Path(__file__).with_name("cases")


@pytest.fixture
def run_case(command):
    """The tables, the notes and the sentences, for a file of unit, events and trials."""

    def run_case(path, *options):
        unit, events, trials = path.read_text().splitlines()[0].split(",")
        named = ("--unit", unit, "--events", events, "--trials", trials)
        result = command("rates", path, *named, *options, "--seed", 1, "--json").json()
        assert result["diagnostics"]["ok"]
        tables = {name: pd.DataFrame(rows) for name, rows in result["tables"].items()}
        notes = {note["code"]: note["text"] for note in result["notes"]}
        return tables, notes, " ".join(result["answer"])

    return run_case


def test_command_gives_upper_bounds_without_events(run_case):
    tables, notes, sentences = run_case(CASES / "rates-all-zero.csv")
    rates = tables["rates"]
    assert "upper bounds" in sentences and "most likely" not in sentences
    assert "spread between units and their ranks cannot be learned" in notes["all_zero"]
    grid = quadrature.tabulate_posterior(
        rates["events"], rates["trials"], np.linspace(-24, 0, 49), np.linspace(0.1, 9.9, 50)
    )
    _, _, sd, limits = quadrature.summarize_unit(0, rates["trials"][0], *grid)
    # A 97.5% point's Monte Carlo error is 0.13 sd at the least effective size that passes.
    assert special.logit(rates["upper"][0]) == approx(limits[2], abs=0.13 * sd)


def test_command_gives_lower_bounds_with_only_events(run_case, tmp_path):
    (path := tmp_path / "full.csv").write_text("unit,y,n\na,5,5\nb,700,700\n")
    _, notes, sentences = run_case(path)
    assert "lower bounds" in sentences and "lower bounds" in notes["all_events"]


def test_command_gives_population_estimate_for_zero_trials(run_case):
    tables, notes, _ = run_case(CASES / "rates-zero-trials.csv")
    empty = tables["rates"].query("trials == 0")
    assert empty["unit"].tolist() == ["p03", "p07"] and "p03 and p07" in notes["zero_trials"]
    assert empty["raw"].isna().all() and empty["shrinkage"].tolist() == approx([1, 1])
    for column in ("mean", "median", "lower", "upper"):
        assert empty[column].tolist() == approx([tables["new_unit"][column][0]] * 2, rel=1e-4)


def test_command_notes_indistinguishable_units(run_case):
    tables, notes, sentences = run_case(CASES / "rates-no-real-spread.csv", "--better", "low")
    assert "cannot be told apart" in notes["indistinguishable"]
    assert "most likely" not in sentences
    assert set(tables["rates"]["rank_lower"]) == {1} and set(tables["rates"]["rank_upper"]) == {10}


def test_command_matches_quadrature_for_millions_of_trials(run_case):
    tables, notes, sentences = run_case(CASES / "rates-tens-of-millions.csv")
    rates = tables["rates"]
    assert not notes and "is d (over 99.9%)" in sentences
    grid = quadrature.tabulate_posterior(
        rates["events"], rates["trials"], np.linspace(-9, 7, 41), np.geomspace(0.3, 10, 25)
    )
    for unit in rates.itertuples():
        mean, rate_sd, sd, limits = quadrature.summarize_unit(unit.events, unit.trials, *grid)
        assert unit.mean == approx(mean, abs=0.005 * rate_sd)
        assert special.logit([unit.median, unit.lower, unit.upper]) == approx(
            limits, abs=0.005 * sd
        )
    # With so many trials the population has no influence.
    unpooled = stats.beta(15_415_000, 31_000_000 - 15_415_000).interval(0.95)
    assert rates.loc[3, ["lower", "upper"]].tolist() == approx(unpooled, abs=1e-7)


def test_command_keeps_labels_as_typed(run_case, tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("id,y,n\n00123,3,40\nNA,9,40\n123,5,40\n1e5,6,40\n00123,1,10\n")
    tables, notes, _ = run_case(path)
    assert tables["rates"]["unit"].tolist() == ["00123", "NA", "123", "1e5"]
    assert tables["rates"]["trials"][0] == 50 and "00123" in notes["repeated_units"]


def test_command_notes_spread_from_prior_for_one_unit(run_case, tmp_path):
    (path := tmp_path / "one.csv").write_text("unit,y,n\na,30,100\n")
    tables, notes, _ = run_case(path)
    assert "spread_from_prior" in notes
    assert tables["rates"]["mean"][0] == approx(0.3, abs=0.005)
