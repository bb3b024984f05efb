"""The data and the labels of each figure."""

import numpy as np
import pytest
from scipy import special

import pywrap

PLAYERS = pywrap.example("baseball")


@pytest.fixture(scope="module")
def fit():
    return pywrap.fit_rates(PLAYERS, unit="name", events="y", trials="n", seed=1)


def get_texts(axes):
    return [text.get_text() for text in axes.texts]


def test_plot_joins_raw_rates_to_posterior_means(fit):
    figure, rates = fit.plot(), fit.rates()
    axes = figure.draw().axes[0]
    typical, joins = (collection.get_segments() for collection in axes.collections[:2])
    np.testing.assert_allclose(np.array(joins)[..., 0], rates[["raw", "mean"]])
    assert typical[0][0, 0] == pytest.approx(special.expit(fit.parameters()["median"][0]))
    assert get_texts(axes) == rates.sort_values("raw")["unit"].tolist()
    assert [label.get_text() for label in axes.get_yticklabels()] == ["shrunk", "raw"]


def test_plot_caterpillar_shows_intervals_in_rank_order(fit):
    figure, best = fit.plot_caterpillar(), fit.best(10)
    axes = figure.draw().axes[0]
    intervals = np.array(axes.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(intervals, best[["lower", "upper"]])
    assert [label.get_text() for label in axes.get_yticklabels()] == best["unit"].tolist()
    assert (figure.labels.x, figure.labels.title) == ("Rate", "Medians and 95% intervals")


def test_plot_funnel_shows_raw_rates_against_trials(fit):
    figure, rates = fit.plot_funnel(), fit.rates().sort_values("trials")
    points = figure.draw().axes[0].collections[2].get_offsets()
    np.testing.assert_allclose(points, np.column_stack([np.log10(rates["trials"]), rates["raw"]]))
    assert (figure.labels.x, figure.labels.y) == ("Trials", "Raw rate")
    assert np.all(np.diff(figure.data[["lowest", "low", "high", "highest"]]) > 0)


def test_plot_pooling_path_shows_labelled_line_for_each_unit(fit):
    axes, path = fit.plot_pooling_path().draw().axes[0], fit.pooling_path()
    expected = path.pivot(index="unit", columns="tau", values="mean")
    np.testing.assert_allclose([line.get_ydata() for line in axes.lines], expected)
    assert get_texts(axes) == expected.iloc[:, -1].sort_values().index.tolist()
