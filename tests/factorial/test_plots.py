"""The data and the labels of each figure."""

import numpy as np
import pytest
from pytest import approx

from pywrap import InputError
from tests.factorial.designs import (
    audit_table,
    build_column,
    build_full,
    fit_table,
    simulate_outcome,
)


@pytest.fixture(scope="module")
def fit():
    table = simulate_outcome(build_full("ABC", 3), {"B": 6, "A:B": 3})
    table["age"] = np.random.default_rng(2).normal(size=24)
    return fit_table(table, "ABC", covariates=["age"], level=0.9, prior="sparse")


def test_figures_lists_every_applicable_plot(fit):
    expected = ["interactions", "aliases", "balance", "check", "check_by_arm"]
    expected = [*expected, "residuals", "qq", "half_normal"]
    assert list(fit.figures()) == ["plot", *(f"plot_{name}" for name in expected)]


def test_plot_shows_effects_largest_first(fit):
    figure, expected = fit.plot(), fit.effects().set_index("term")
    columns = ["median", "lower", "upper"]
    assert figure.data[columns].to_numpy() == approx(expected.loc[figure.data.term, columns].values)
    assert set(figure.data.query("interval == 'excludes 0'").term) == {"B", "A:B"}
    assert (figure.labels.x, figure.labels.color) == ("Effect on y, high minus low", "90% interval")
    labels = [label.get_text() for label in figure.draw().axes[0].get_yticklabels()]
    assert labels[-2:] == ["A:B", "B"]


def test_plot_interactions_shows_cell_means(fit):
    figure = fit.plot_interactions()
    assert set(figure.data.panel) == {"A (-1, 1) by B"}
    # Each mean has a standard error of 1 / sqrt(6), and the prior shrinks it by less than two.
    expected = fit.table.groupby(["A", "B"]).y.mean().to_numpy()
    assert figure.data["median"].to_numpy() == approx(expected, abs=2 / np.sqrt(6))
    assert figure.data.line.tolist() == ["0", "1"] * 2
    assert figure.labels.y == "y"


def test_plot_of_audit_shows_signed_aliases():
    table = build_full("ABC").assign(D=lambda t: -build_column(t, "A:B:C"))
    correlation = audit_table(table, "ABCD").plot().data.set_index(["row", "column"]).correlation
    assert [correlation["A:B", term] for term in ("A:B", "C:D", "A:C")] == approx([1, -1, 0])


def test_plot_balance_shows_each_difference(fit):
    figure = fit.plot_balance()
    assert figure.data.difference.tolist() == fit.balance().difference.tolist()
    assert "90% of re-randomisations" in figure.labels.x


def test_plot_check_shows_observed_run_means(fit):
    figure = fit.plot_check()
    assert figure.data.observed.tolist() == approx(fit.table.groupby(list("ABC")).y.mean().array)
    assert figure.data.run.iloc[1] == "\N{MINUS SIGN}\N{MINUS SIGN}+"
    assert figure.labels.x == "y: observed, and 90% of replicates"


def test_plot_check_by_arm_shows_residual_intervals(fit):
    figure = fit.plot_check_by_arm()
    assert figure.data.lower.tolist() == fit.check_by_arm().lower.tolist()
    assert figure.data.arm.tolist()[:2] == ["low arm", "high arm"]
    assert figure.labels.x == "Mean of observed minus replicated, with 90% interval"


@pytest.mark.parametrize(
    ("method", "message"), [("plot_interactions", "two factors"), ("plot_balance", "covariates")]
)
def test_plot_rejects_inapplicable_design(method, message):
    with pytest.raises(InputError, match=message):
        getattr(audit_table(build_full("A", 2), "A"), method)()
