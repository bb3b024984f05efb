"""The data and labels of the population figures."""

import numpy as np
import pytest
from matplotlib.path import Path as Polygon

import pywrap
from tests.monte_carlo import assert_mean


def test_plot_shades_tail_probability(impala):
    plot = impala.plot(above=100)
    tail = plot.data.query("above")
    area = np.trapezoid(tail["height"], np.log10(tail["N"]))
    beyond_axis = impala.exceedance(tail["N"].max())["probability"].item()
    assert area + beyond_axis == pytest.approx(0.3326, abs=0.005)
    assert plot.labels.title == "P(N > 100) is 33%"
    assert plot.labels.y == "Probability per tenfold increase in N"


def test_plot_joint_contours_contain_their_level_of_draws(impala):
    draws = np.log(np.stack([impala.posterior[x].values for x in ("N", "detection")], axis=-1))
    plot = impala.plot_joint()
    assert plot.data["level"].unique().tolist() == ["50%", "80%", "95%"]
    assert plot.labels.y == "Detection probability"
    for level, line in plot.data.groupby("level"):
        polygon = Polygon(np.log(line[["N", "detection"]]))
        is_inside = polygon.contains_points(draws.reshape(-1, 2)).reshape(draws.shape[:2])
        assert_mean(is_inside, float(level.rstrip("%")) / 100, slack=0.01)


def test_plot_joint_shows_given_draws(impala):
    draws = impala.draws.isel(chain=[0], draw=slice(20))
    size = draws["posterior"]["N"].to_numpy().ravel()
    points = impala.plot_joint(draws).layers[0].geom.data
    assert len(points) > 15
    assert points["N"].tolist() == size[points.index].tolist()


def test_plot_joint_rejects_draws_without_detection(impala):
    draws = impala.draws.copy()
    del draws["posterior"]["detection"]
    with pytest.raises(pywrap.InputError, match="draws must have 'N' and 'detection'"):
        impala.plot_joint(draws)


def test_plot_sensitivity_shows_sensitivity_table(impala):
    plot, table = impala.plot_sensitivity(), impala.sensitivity()
    columns = ["median", "lower", "upper"]
    assert plot.data[columns].to_numpy().tolist() == table[columns].to_numpy().tolist()
    assert plot.data.query("in_force")["prior"].tolist() == ["beta(1, 1)"]
    assert plot.labels.title == "Median and 95% interval"


@pytest.mark.parametrize(
    ("counts", "prior", "shift", "y_label"),
    [
        ([7] * 20, "default", 0, "Probability"),
        ([0, 0], {"detection": "beta(5, 5)", "expected_count": "gamma(1, 1)"}, 1, "Probability"),
        ([1e6, 9e6], "default", 0, "Probability per tenfold increase in N"),
    ],
)
def test_figures_show_extreme_posteriors(counts, prior, shift, y_label):
    fit = pywrap.fit_population(counts, prior=prior, seed=1)
    figures = fit.figures()
    assert list(figures) == ["plot", "plot_joint", "plot_sensitivity"]
    frame = figures["plot"].data
    scale = 1 if y_label == "Probability" else frame["N"] * np.log(10)
    expected = fit.marginal(frame["N"] - shift)["probability"] * scale
    assert frame["height"].tolist() == pytest.approx(expected.tolist())
    assert figures["plot"].labels.y == y_label
    x_label = f"Population size N{' + 1' * shift} (log scale)"
    for figure in figures.values():
        assert x_label in [text.get_text() for text in figure.draw().texts]
