"""Validation of the counts and resolution of the Spec, without Stan."""

import numpy as np
import pandas as pd
import pytest

import pywrap
from pywrap.analyses.population.data import prepare_data
from pywrap.analyses.population.exact import Hyperparameters
from pywrap.analyses.population.model import resolve_spec
from pywrap.analyses.population.options import PopulationOptions

TWO_COLUMNS = pd.DataFrame({"day": [1], "seen": [4]})


@pytest.fixture(autouse=True)
def forbid_sampling(monkeypatch):
    monkeypatch.setattr(
        "pywrap.workflow.analysis.run_job", lambda *_, **__: pytest.fail("Stan was started")
    )


def create_spec(counts, **keywords):
    options = PopulationOptions.from_keywords(keywords)
    return resolve_spec(prepare_data(pd.DataFrame({"y": counts}), options), options)


@pytest.mark.parametrize(
    ("counts", "keywords", "message"),
    [
        ([], {}, "no rows"),
        ([3, -1], {}, "row 2: -1 is negative"),
        ([3, 2.5], {}, "row 2: 2.5 is not"),
        ([3, "many"], {}, "row 2: 'many' is not"),
        ([None, np.nan], {}, "No row is complete"),
        ([[1, 2], [3]], {}, "one flat list.*nested"),
        ({3, 4}, {}, "one flat list.*a set"),
        ([0, 0, 0], {}, "improper.*expected_count"),
        ([0, 0, 0], {"prior": "vague"}, "improper"),
        ([0, 0, 0], {"prior": {"detection": "beta(5, 5)"}}, "improper"),
        ([2e9], {}, "row 1.*too large"),
        ([1e9] * 1001, {}, r"sum of column 'count' must be at most 1e\+12, got 1.001e\+12"),
        (np.ones(100_001), {}, "100,000 counts, got 100,001"),
        ([3], {"above": -1}, "above must be .* non-negative numbers, got -1"),
        ([3], {"above": "100"}, "above must be .*, got '100'"),
        ([3], {"above": [10, np.nan]}, "above must be .* finite"),
        ([3], {"above": []}, "above must be one or more"),
        ([3], {"prior": {"detection": "normal(0, 1)"}}, "Use one of: beta"),
        ([3], {"prior": {"detection": "beta(0.01, 1)"}}, "between 0.1 and 100000, got 0.01"),
        ([3], {"prior": {"expected_count": "flat"}}, "Use one of: gamma"),
        ([3], {"prior": {"expected_count": "gamma(1e-4, 1e-4)"}}, "shape .* got 0.0001"),
        ([3], {"prior": {"expected_count": "gamma(1, 1e-20)"}}, "prior mean"),
        ([3], {"prior": {"N": "gamma(1, 1)"}}, "no prior named 'N'"),
        (TWO_COLUMNS, {}, "--count.*'day' and 'seen'"),
        (TWO_COLUMNS, {"count": "sen"}, "Did you mean 'seen'"),
    ],
)
def test_fit_population_rejects_invalid_input(counts, keywords, message):
    with pytest.raises(pywrap.InputError, match=message):
        pywrap.fit_population(counts, **keywords)


def test_prepare_data_drops_and_names_missing_counts():
    table = pd.DataFrame({"day": [1, 2, 3], " Count": [4, None, 0]})
    data = prepare_data(table, PopulationOptions())
    assert data.counts.values.tolist() == [4, 0]
    assert "row 1" in data.notes[0].text


@pytest.mark.parametrize(("count", "expected"), [(3, 100), (99, 100), (100, 1000), (4e6, 1e7)])
def test_resolve_spec_puts_default_threshold_above_counts(count, expected):
    assert create_spec([count]).thresholds == (expected,)


def test_resolve_spec_accepts_zero_threshold():
    assert create_spec([3], above=0).thresholds == (0,)


def test_resolve_spec_converts_exponential_prior_to_gamma():
    spec = create_spec([0], prior={"expected_count": "exponential(0.2)"})
    assert spec.prior == Hyperparameters(a=1, b=1, shape=1, rate=0.2)
