"""Clusters that the call does not name, unequal variances, and the exact draws of alternatives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import pywrap
from pywrap.analyses.factorial.model import build_job
from tests.factorial.designs import fit_table, get_case_path, get_draws, get_notes, resolve_model
from tests.monte_carlo import assert_mean

PUPILS = ["tutor", "app", "bonus"]


def simulate_groups(sizes, sds):
    level = np.repeat(range(len(sizes)), sizes)
    return pd.DataFrame({"A": level, "y": np.random.default_rng(1).normal(0, np.take(sds, level))})


def test_unnamed_cluster_is_fitted_and_saved_without_labels(tmp_path):
    table = pd.read_csv(get_case_path("clustered-pupils"))
    table = table.groupby("school").head(12).copy()
    table["school"] = "secret " + table["school"].astype(str)
    result = fit_table(table, PUPILS, "score", order=1, chains=2)
    named_job = build_job(*resolve_model(table, PUPILS, "score", order=1, cluster=("school",)))
    np.testing.assert_equal(build_job(result.data, result.spec).data, named_job.data)
    assert "'school'" in get_notes(result)["inferred_cluster"]
    path = result.save(tmp_path / "fit.nc")
    assert b"secret" not in path.read_bytes()
    loaded = pywrap.load(path)
    loaded.computed_tables.clear()
    pd.testing.assert_frame_equal(loaded.residuals(), result.residuals())


def test_column_that_numbers_the_settings_is_not_fitted_as_cluster():
    table = pd.read_csv(get_case_path("three-way-heredity"))
    *factors, response = table.columns[-4:]
    table["setting"] = table.groupby(factors).ngroup()
    assert resolve_model(table, factors, response)[1].adjustments.inferred_clusters == ()


def test_unequal_variances_give_each_level_its_own_t_posterior(tmp_path):
    table = simulate_groups([30, 12, 8], [1, 1, 5])
    result = fit_table(table, "A")
    assert "Each level of A has its own sigma." in result.model()
    assert "unequal_variance" in get_notes(result)
    coefficients = get_draws(result, "coefficient")
    basis = result.data.design.factors[0].build_basis(np.arange(3.0), 1)
    means = get_draws(result, "intercept")[..., None] + coefficients @ basis.T
    for level, y in table.groupby("A")["y"]:
        limit = y.mean() + stats.t.ppf(0.9, len(y) - 1) * y.sem()
        assert_mean((means[..., level] < limit).astype(float), 0.9)
        precision = get_draws(result, "sigma", factor_level=f"A {level}") ** -2
        assert_mean(precision * y.var(), 1, slack=0.01)
    standardised = result.residuals().groupby(table["A"])["standardised"].std()
    assert standardised.tolist() == approx([1, 1, 1], abs=0.1)
    assert repr(pywrap.load(result.save(tmp_path / "fit.nc"))) == repr(result)


@pytest.mark.parametrize(
    ("sizes", "p_value"), [([12, 12], 0.01), ([10, 10, 10], 0.2), ([6, 18], 0.2)]
)
def test_variances_are_separated_where_bartlett_test_rejects(sizes, p_value):
    decisions = set()
    for sd in np.geomspace(0.2, 3, 15):
        table = simulate_groups(sizes, [1, sd, 1])
        data, spec = resolve_model(table, "A")
        groups = data.apply_adjustments(spec.adjustments).table.groupby("A")[
            "y"
        ]  # without gross outliers
        is_rejected = stats.bartlett(*(y for _, y in groups)).pvalue < p_value
        assert (spec.adjustments.variance_factor == 0) == is_rejected
        decisions.add(bool(is_rejected))
    assert decisions == {False, True}


@pytest.mark.parametrize(("sds", "keywords"), [([1, 5], {"family": "normal"}), ([0, 1], {})])
def test_variance_is_pooled_if_family_is_named_or_level_is_constant(sds, keywords):
    spec = resolve_model(simulate_groups([20, 20], sds), "A", **keywords)[1]
    assert spec.adjustments.variance_factor is None


@pytest.mark.parametrize(
    "prior", ["default", {"coefficients": "normal(1, 0.3)", "sigma": "exponential(3)"}]
)
def test_exact_draws_match_stan(prior):
    result = fit_table(simulate_groups([5, 4], [1, 1]), "A", prior=prior, family="normal")
    exact = result.fit_alternative("exact", lambda: replace(result.spec, is_alternative=True))
    assert exact.models["exact"].run.program == "exact"
    for name in ("intercept", "coefficient", "sigma"):
        for probability in (0.1, 0.5, 0.9):
            is_below = get_draws(result, name) < np.quantile(get_draws(exact, name), probability)
            error = np.sqrt(probability * (1 - probability) / 4000)
            assert_mean(is_below.astype(float).reshape(4, -1), probability, slack=3 * error)
