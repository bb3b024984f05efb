import numpy as np
import pytest
from matplotlib.path import Path
from scipy.signal import lfilter

import pywrap
from pywrap.core.draws import Variable, convert_to_tree
from pywrap.mcmc.metropolis import Chains

DRAW_COUNT = 4000


@pytest.fixture(scope="module")
def chains():
    """`a` is autoregressive, `b` is correlated with it, and `size` is lognormal."""
    noise = np.random.default_rng(1).normal(size=(3, 2, DRAW_COUNT))
    a = lfilter([1], [1, -0.6], noise[0])
    values = {"a": a, "b": 5 * a + noise[1], "size": 10 ** noise[2]}
    return Chains(values, np.zeros_like(a), np.ones(2), seed=1)


def list_drawn_text(plot):
    figure = plot.draw()
    return {artist.get_text() for artist in figure.findobj(lambda a: hasattr(a, "get_text"))}


def test_plot_trace_shows_thinned_draws_of_each_chain(chains):
    plot = pywrap.plot_trace(chains, ["b", "size"], log=["size"])
    trace = plot.data.query("parameter == 'log10 size' and chain == 2")
    np.testing.assert_allclose(trace["value"], np.log10(chains.values["size"][1, ::2]))
    assert trace["step"].tolist() == list(range(1, DRAW_COUNT, 2))
    assert {"b", "log10 size", "Draw", "Chain"} <= list_drawn_text(plot)


def test_plot_autocorrelation_shows_sample_autocorrelation(chains):
    plot = pywrap.plot_autocorrelation(chains, "a", lags=3)
    centred = chains.values["a"][0] - chains.values["a"][0].mean()
    expected = [centred[lag:] @ centred[: DRAW_COUNT - lag] for lag in range(4)]
    np.testing.assert_allclose(plot.data.query("chain == 1")["value"], expected / expected[0])
    assert {"a", "Lag", "Autocorrelation"} <= list_drawn_text(plot)


def test_plot_histograms_shows_density_of_central_draws(chains):
    plot = pywrap.plot_histograms(chains)
    bars = plot.data.query("parameter == 'b'")
    limits = np.quantile(chains.values["b"], [0.005, 0.995])
    assert [bars["left"].min(), bars["right"].max()] == pytest.approx(limits)
    assert bars.eval("y * (right - left)").sum() == pytest.approx(0.99)
    assert {"a", "b", "size", "Posterior density"} <= list_drawn_text(plot)


def test_plot_pairs_shows_draws_within_contours_of_stated_mass(chains):
    plot = pywrap.plot_pairs(chains, ["a", "b"])
    points = np.column_stack([chains.values[name].ravel() for name in "ab"])
    assert set(map(tuple, plot.data[["x", "y"]].to_numpy())) <= set(map(tuple, points))
    lines = plot.layers[1].geom.data.groupby("line")
    masses = [Path(line[["x", "y"]].to_numpy()).contains_points(points).mean() for _, line in lines]
    assert masses == pytest.approx([0.95, 0.8, 0.5], abs=0.02)  # a contour cuts the grid's cells
    assert "b (y)\na (x)" in list_drawn_text(plot)


@pytest.mark.parametrize("name", ["trace", "autocorrelation", "histograms", "pairs"])
def test_plots_select_variables_and_elements_of_data_tree(chains, name):
    plot = getattr(pywrap, f"plot_{name}")
    values = np.stack(list(chains.values.values()), axis=2)
    tree = convert_to_tree({"slope": Variable(values, {"month": ["May", "June", "July"]})}, {})
    assert plot(tree, "slope").data.iloc[:, 1:].equals(plot(chains).data.iloc[:, 1:])
    panels = "".join(plot(tree, ["slope[July]", "slope[May]"]).data.iloc[:, 0].unique())
    assert "slope[July]" in panels
    assert "slope[June]" not in panels
    with pytest.raises(pywrap.InputError, match="no quantity 'c'"):
        plot(chains, "c")
