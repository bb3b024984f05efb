"""The data and labels of the dose-response figures."""

import numpy as np
import pytest
from pytest import approx

from pywrap import InputError
from pywrap.reporting.figures import render_plot
from tests.dose.assays import STRAINS, fit_assay, get_draws


@pytest.fixture(scope="module")
def fit():
    return fit_assay(STRAINS.replace("field", "$x_1$"), group="strain", slopes="common")


def get_layer_data(plot, aesthetic, column):
    return next(layer.geom.data for layer in plot.layers if layer.mapping.get(aesthetic) == column)


def test_plot_shows_observed_proportions_with_controls_on_left(fit):
    points = get_layer_data(fit.plot(), "size", "trials")
    assert points["proportion"].tolist() == approx((STRAINS["y"] / 20).tolist())
    is_control = STRAINS["dose"] == 0
    assert points["dose"][~is_control].tolist() == STRAINS["dose"][~is_control].tolist()
    assert points["dose"][is_control].between(0, 1, inclusive="neither").all()


def test_plot_shows_curve_and_marks_lethal_dose_above_background(fit):
    plot = fit.plot(p=0.75, doses=(2, 50))
    band = plot.data[plot.data["group"] == "lab"]
    assert band["dose"].iloc[[0, -1]].tolist() == approx([2, 50])
    columns = ["mean", "lower", "upper", "lower_50", "upper_50"]
    expected = fit.curve(band["dose"]).query("group == 'lab'")
    assert band[columns].to_numpy() == approx(expected[columns].to_numpy())
    markers = get_layer_data(plot, "x", "median")
    assert markers["median"].tolist() == fit.lethal_dose(0.75)["median"].tolist()
    background = np.median(get_draws(fit, "background"), axis=(0, 1))
    assert markers["height"].to_numpy() == approx(background + 0.75 * (1 - background))
    assert "LD75" in plot.labels.caption


def test_plot_check_shows_predictive_table_as_proportions(fit):
    columns = ["events", "lower", "upper"]
    expected = fit.predictive_check()[columns].to_numpy() / 20
    assert fit.plot_check().data[columns].to_numpy() == approx(expected)


@pytest.mark.parametrize("name", ["plot", "plot_check"])
def test_plot_labels_axes_controls_and_groups(fit, name):
    svg = render_plot(getattr(fit, name)(), png=False).svg.decode()
    for label in (">0</text>", "$x_1$", "dose (log scale)", "Proportion"):
        assert label in svg


@pytest.mark.parametrize("doses", [(0, 5), (1, 2, 3), (-1, 2), "low"])
def test_plot_rejects_invalid_dose_limits(fit, doses):
    with pytest.raises(InputError, match="doses must be"):
        fit.plot(doses=doses)
