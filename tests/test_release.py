"""What each release gave for every documented variant still holds. See variants/record.py."""

import json
import re
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pywrap
from pywrap.core.draws import extract_posterior, stack_scalars
from pywrap.engine.diagnostics import compute_convergence
from tests.variants.record import FIXTURE_DIRECTORY, describe_fit, run_command

RECORDS = sorted(FIXTURE_DIRECTORY.glob("format-*/*-*.json"))
SAVED_FITS = sorted(FIXTURE_DIRECTORY.glob("format-*/*.nc"))
# Of a few thousand comparisons of quantiles, all pass with probability 0.99 at this limit.
MAX_STANDARD_ERRORS = stats.norm.isf(0.01 / 2 / 3000)


def name_fixture(path):
    return f"{path.parent.name}/{path.stem}"


def build_frame(record):
    return pd.DataFrame(record["data"], columns=record["columns"])


def assert_tables_equal(actual, expected):
    """Numbers are equal. Text may be reworded in a column of sentences, but nowhere else."""
    actual, expected = build_frame(actual), build_frame(expected)
    is_prose = [
        any(isinstance(cell, str) and len(cell.split()) > 3 for cell in column)
        for _, column in expected.items()
    ]
    assert set(expected) <= set(actual)
    names = expected.columns[~np.array(is_prose, dtype=bool)]
    if "unreliable" in names:  # 0.1.0 wrongly left out the observations whose Pareto k is NaN
        assert (actual["unreliable"] >= expected["unreliable"]).all()
        names = names.drop("unreliable")
    pd.testing.assert_frame_equal(actual[names], expected[names], check_dtype=False, rtol=1e-5)


def list_numbers(text):
    return re.findall(r"\d+(?:\.\d+)?", text)


def assert_posteriors_agree(actual, expected):
    """The share of draws below each recorded 10%, 50% and 90% quantile is the same."""
    names, actual_draws = stack_scalars(extract_posterior(actual))
    expected_names, expected_draws = stack_scalars(extract_posterior(expected))
    assert set(expected_names) <= set(names)
    selected = np.unique(np.linspace(0, len(expected_names) - 1, 20).astype(int))
    actual_draws = actual_draws[:, :, [names.index(expected_names[i]) for i in selected]]
    expected_draws = expected_draws[:, :, selected]
    for probability in (0.1, 0.5, 0.9):
        limits = np.quantile(expected_draws, probability, axis=(0, 1), method="inverted_cdf")
        below = [(draws <= limits).astype(float) for draws in (actual_draws, expected_draws)]
        shares = [indicator.mean(axis=(0, 1)) for indicator in below]
        sizes = [np.nan_to_num(compute_convergence(b)[1], nan=b[..., 0].size) for b in below]
        pooled = np.mean(shares, axis=0)
        error = np.sqrt(pooled * (1 - pooled) * (1 / sizes[0] + 1 / sizes[1]))
        differs = np.abs(shares[0] - shares[1]) > MAX_STANDARD_ERRORS * error
        assert not differs.any(), [expected_names[i] for i in selected[differs]]


@pytest.mark.parametrize("path", SAVED_FITS, ids=name_fixture)
def test_load_restores_released_fit(path, forbid_sampling, tmp_path):
    forbid_sampling()
    expected = json.loads(path.with_suffix(".json").read_text())
    fit = pywrap.load(path)
    actual = describe_fit(fit)
    for name, table in expected["tables"].items():
        assert_tables_equal(actual["tables"][name], table)
    assert set(expected["figures"]) <= set(actual["figures"])
    assert actual["note_codes"] == expected["note_codes"]
    for name, text in expected["priors"].items():
        assert list_numbers(actual["priors"][name]) == list_numbers(text), name
    assert describe_fit(pywrap.load(fit.save(tmp_path / "fit.nc"))) == actual


@pytest.mark.parametrize("path", RECORDS, ids=name_fixture)
def test_variant_gives_released_result(path, monkeypatch):
    analysis, name = path.stem.split("-", 1)
    module = import_module(f"tests.variants.{analysis}")
    expected = json.loads(path.read_text())
    fits, fit_function = [], getattr(pywrap, f"fit_{analysis}")

    def record_fit(*arguments, **keywords):
        fits.append(fit_function(*arguments, **keywords))
        return fits[0]

    monkeypatch.setattr(pywrap, f"fit_{analysis}", record_fit)
    status, document = run_command(analysis, *module.VARIANTS[name])
    assert status == expected["exit_status"]
    assert list(document or []) == expected["json_keys"]
    if status != 0:
        return
    assert set(expected["json_tables"]) <= document["tables"].keys()
    assert [note["code"] for note in document["notes"]] == expected["note_codes"]
    for key, table in fits[0].tables().items():
        assert set(expected["tables"].get(key, {}).get("columns", [])) <= set(table), key
        if key in module.EXACT_TABLES:
            actual = json.loads(table.to_json(orient="split", index=False, double_precision=15))
            assert_tables_equal(actual, expected["tables"][key])
    if fits[0].diagnostics:
        assert_posteriors_agree(fits[0].draws, pywrap.load(path.with_suffix(".nc")).draws)


def list_unreleased_variants():
    recorded = {path.stem for path in RECORDS}
    modules = {name: import_module(f"tests.variants.{name}") for name in pywrap.ANALYSES}
    names = (f"{analysis}-{name}" for analysis, m in modules.items() for name in m.VARIANTS)
    return [name for name in names if name not in recorded]


@pytest.mark.parametrize("variant", list_unreleased_variants())
def test_unreleased_variant_runs_through_command(variant):
    analysis, name = variant.split("-", 1)
    table, keywords = import_module(f"tests.variants.{analysis}").VARIANTS[name]
    status, document = run_command(analysis, table, keywords)
    if name.endswith("refused"):
        assert status == 2
    else:
        assert status == 0
        assert document["answer"]
        assert document["tables"]["parameters"]
