"""The validation harness, and a short calibration of each analysis."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pywrap
from scripts.doc_blocks import write_block
from scripts.validation import __main__ as validation
from scripts.validation.harness import (
    Report,
    Scenario,
    Study,
    Variant,
    measure_interval,
    tabulate_median,
    tabulate_share,
)
from scripts.validation.runner import read_trials, run_checks

MARKERS = "<!-- generated: {} -->\nstale\n<!-- end generated -->\n"


def summarize_check(check, run_count):
    trials = [check.run_trial(0, index) | {"scenario_index": 0} for index in range(run_count)]
    return check.summarize(pd.DataFrame(trials))


def create_normal_variant(assumed_sd=1, failure_count=0, error=pywrap.ConvergenceError):
    """A conjugate normal model, whose first `failure_count` fits raise `error`."""

    def simulate_observation(rng):
        mean = rng.normal()
        return rng.normal(mean, 1), {"mean": mean}

    def fit_observation(y, seed):
        if seed < failure_count:
            raise error("no answer")
        variance = 1 / (1 + assumed_sd**-2)
        rng = np.random.default_rng(seed)
        return {"mean": rng.normal(variance * y / assumed_sd**2, variance**0.5, 1000)}

    return Variant("wrong-normal", simulate_observation, fit_observation)


def create_coverage_study():
    """Every fourth fit fails, and every other interval holds the truth."""

    def run_trial(rng, seed):
        if seed % 4 == 0:
            raise pywrap.ConvergenceError("no answer")
        return measure_interval("x", 0, seed, truth=0.5) | {"alarm": False, "draw": rng.random()}

    columns = {
        "Coverage": tabulate_share("x_covers"),
        "Alarms": tabulate_share("alarm", if_failed=True),
        "Width": tabulate_median("x_width"),
    }
    return Study("wrong-coverage", [Scenario("plain", run_trial)], columns, run_count=8)


@pytest.mark.parametrize("analysis", pywrap.ANALYSES)
def test_first_variant_has_uniform_ranks_and_no_failures(analysis):
    variant = replace(validation.list_checks(analysis)[0], default=None)
    assert summarize_check(variant, 50).problems == []


def test_variant_fails_only_with_wrong_likelihood():
    assert summarize_check(create_normal_variant(), 500).problems == []
    wrong = create_normal_variant(assumed_sd=0.5)
    assert "not uniform" in summarize_check(wrong, 500).problems[0]
    assert summarize_check(replace(wrong, is_misspecified=True), 500).problems == []
    undetected = replace(create_normal_variant(), is_misspecified=True)
    assert "not detected" in summarize_check(undetected, 500).problems[0]


@pytest.mark.parametrize("error", [pywrap.ConvergenceError, pywrap.InputError, ZeroDivisionError])
@pytest.mark.parametrize(
    ("failure_count", "run_count", "passes"),
    [(49, 50, False), (50, 50, False), (3, 200, False), (2, 200, True)],
)
def test_variant_fails_above_one_percent_of_failed_fits(error, failure_count, run_count, passes):
    summary = summarize_check(create_normal_variant(1, failure_count, error), run_count)
    assert (summary.rows[0]["Failed"], summary.rows[0]["Data sets"]) == (failure_count, run_count)
    assert (not summary.problems) == passes


def test_variant_fails_when_default_call_does_not_converge():
    variant = replace(create_normal_variant(), default=create_normal_variant(failure_count=2).fit)
    assert summarize_check(variant, 50).problems == ["2 of 50 default calls failed, over 1%"]


def test_study_counts_failed_fit_as_miss():
    summary = summarize_check(create_coverage_study(), 8)
    counts = {"Scenario": "plain", "Data sets": 8, "Failed": 2}
    assert summary.rows == [counts | {"Coverage": "75.0%", "Alarms": "25.0%", "Width": "4"}]
    assert summary.problems == ["2 of 8 fits of plain failed, over 1%"]


def test_run_checks_resumes_after_truncated_line(tmp_path):
    study = create_coverage_study()
    run_checks([study], tmp_path, run_count=4)
    path = tmp_path / f"{study.name}.jsonl"
    path.write_text(path.read_text().replace('"x_width": 1.0', '"x_width": -1.0')[:-10])
    run_checks([study], tmp_path, resume=True)
    trials = read_trials(study, tmp_path)
    assert trials["index"].tolist() == list(range(8))
    assert trials.loc[1, "x_width"] == -1  # not run again
    assert trials.loc[7, "draw"] == study.run_trial(0, 7)["draw"]


def test_main_writes_tables_and_reports_problems(tmp_path, monkeypatch, capsys):
    report = Report("wrong-report", lambda: pd.DataFrame({"Score": ["0.5"]}))
    checks = [create_normal_variant(), create_coverage_study(), report]
    monkeypatch.setattr(validation, "list_checks", lambda name: checks)
    page = tmp_path / "page.md"
    page.write_text("".join(MARKERS.format(validation.get_block_name(c)) for c in checks))
    options = ["--out", str(tmp_path), "--docs", str(tmp_path), "--workers", "1", "--write-docs"]
    assert validation.main(["wrong", "--runs", "8", *options]) == 1
    assert "FAILED wrong-coverage: 2 of 8" in capsys.readouterr().err
    text = page.read_text()
    assert "stale" not in text
    assert "| wrong-normal | 8 | 0 |" in text
    assert "| plain | 8 | 2 | 75.0% | 25.0% | 4 |" in text
    assert "| Score |\n|--:|\n| 0.5 |" in text
    assert validation.main(["wrong-absent"]) == 2


def test_write_block_changes_only_named_block(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"before\n{MARKERS.format('a')}between\n{MARKERS.format('b')}")
    assert write_block("a", r"new \1", tmp_path) == [page]
    expected = MARKERS.format("a").replace("stale", "\nnew \\1\n")
    assert page.read_text() == f"before\n{expected}between\n{MARKERS.format('b')}"
    assert write_block("c", "new", tmp_path) == []
