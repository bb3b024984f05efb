"""Residual plots, the half-normal plot of effects, and the contour plot of a surface."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pywrap.analyses.factorial import check_tables, tables
from pywrap.analyses.factorial.conclusion import describe_outcome
from pywrap.analyses.factorial.estimates import (
    OUTPUTS,
    compute_optimum,
    has_numeric_factor,
    has_response,
)
from pywrap.analyses.factorial.findings import get_findings
from pywrap.analyses.factorial.model import FactorialResult
from pywrap.analyses.factorial.optimum import locate_optimum
from pywrap.analyses.factorial.surface import get_surface
from pywrap.core.arrays import Array
from pywrap.core.formatting import format_percent
from pywrap.core.theme import BLUE, GREY, VERMILION, create_theme, escape_label, escape_labels, p9
from pywrap.stats.intervals import summarize_draws

MAX_POINTS = 2000
MAX_LABELS = 10
MAX_PANELS = 6
GRID_SIZE = 121
CONTOUR_BAND_COUNT = 12


def _has_informative_residuals(fit: FactorialResult) -> bool:
    """Those of a saturated model are zero, and those of single trials lie on two curves."""
    if not has_response(fit) or fit.data.outcome.event_label is not None:
        return False
    return get_surface(fit).regression.residual_df > 0


@OUTPUTS.register_plot(
    "plot_residuals",
    "Residuals against fitted values, and in the table's order; neither should show a pattern",
    applies=_has_informative_residuals,
)
def plot_residuals(fit: FactorialResult) -> p9.ggplot:
    """Standardised residuals against fitted values, and against run order: that of the table.

    Returns
    -------
    plotnine.ggplot
    """
    table = _thin_points(check_tables.compute_residuals(fit))
    panels = {"Fitted value": table.fitted, "Run order (the table's)": table.order}
    points = pd.concat(table.assign(panel=name, x=x) for name, x in panels.items())
    return (
        p9.ggplot(points, p9.aes("x", "standardised"))
        + p9.geom_hline(yintercept=0, color=GREY)
        + p9.geom_point(color=BLUE, alpha=0.7)
        + p9.facet_wrap("panel", scales="free_x")
        + p9.labs(x="", y="Standardised residual")
        + create_theme(height=3.4)
    )


@OUTPUTS.register_plot(
    "plot_qq", "Residuals against normal quantiles", applies=_has_informative_residuals
)
def plot_qq(fit: FactorialResult) -> p9.ggplot:
    """Standardised residuals against normal quantiles.

    Returns
    -------
    plotnine.ggplot
    """
    values = np.sort(check_tables.compute_residuals(fit).standardised)
    quantiles = ndtri((np.arange(len(values)) + 0.5) / len(values))
    points = _thin_points(pd.DataFrame({"quantile": quantiles, "standardised": values}))
    return (
        p9.ggplot(points, p9.aes("quantile", "standardised"))
        + p9.geom_abline(intercept=0, slope=float(values.std()), color=GREY)
        + p9.geom_point(color=BLUE, alpha=0.7)
        + p9.labs(x="Normal quantile", y="Standardised residual")
        + create_theme(5, 4)
    )


@OUTPUTS.register_plot(
    "plot_half_normal",
    "The effects' sizes against half-normal quantiles; null effects follow the line",
    applies=lambda fit: has_response(fit) and len(fit.data.design.corners) > 4,
)
def plot_half_normal(fit: FactorialResult) -> p9.ggplot:
    """Lenth's effects if there are few residual df, else effects over their posterior sd.

    Returns
    -------
    plotnine.ggplot
    """
    surface = get_surface(fit)
    if tables.allows_screening(fit) and surface.regression.residual_df <= tables.MAX_LENTH_DF:
        lenth = tables.compute_lenth(fit)
        names, sizes, is_labelled = (
            list(lenth.term),
            lenth.least_squares.abs().to_numpy(),
            lenth.active.to_numpy(),
        )
        slope, label = float(lenth.pse.median()), "Absolute least-squares effect"
    else:
        names, draws = surface.regression.effect_names, surface.link_effects
        sizes, is_labelled = (
            np.abs(draws.mean(axis=0)) / draws.std(axis=0),
            get_findings(fit).is_real[: len(names)],
        )
        slope, label = 1.0, "Absolute effect over its posterior sd"
    points = pd.DataFrame({"term": escape_labels(names), "size": sizes, "is_labelled": is_labelled})
    points = points.sort_values("size", ignore_index=True)
    points["quantile"] = ndtri(0.5 + (points.index + 0.5) / (2 * len(points)))
    figure: p9.ggplot = (
        p9.ggplot(points, p9.aes("quantile", "size"))
        + p9.geom_abline(intercept=0, slope=slope, color=GREY)
        + p9.geom_point(color=np.where(points.is_labelled, VERMILION, BLUE))
        + p9.geom_text(
            p9.aes(label="term"),
            points[points.is_labelled][-MAX_LABELS:],
            ha="right",
            nudge_x=-0.04,
            size=8,
        )
        + p9.expand_limits(x=0, y=0)
        + p9.labs(x="Half-normal quantile", y=label)
        + create_theme(5.5, 4)
    )
    return figure


@OUTPUTS.register_plot(
    "plot_surface",
    "The fitted surface, with the optimum and its credible region",
    applies=has_numeric_factor,
)
def plot_surface(fit: FactorialResult) -> p9.ggplot:
    """Contours for each pair of numeric factors, the others at their optimum; a curve for one.

    Returns
    -------
    plotnine.ggplot
    """
    optimum, design, level = locate_optimum(fit), fit.data.design, fit.options.level
    factors, surface = design.numeric_factors, get_surface(fit).thin_draws(200)
    best = optimum.setting.copy()
    best[list(factors)] = np.median(optimum.location, axis=0)
    axes = {
        j: np.linspace(min(design.runs[:, j]), max(design.runs[:, j]), GRID_SIZE) for j in factors
    }
    if len(factors) == 1:
        return _plot_curve(fit, best, *axes.popitem())
    layers: dict[str, list[pd.DataFrame]] = {"grid": [], "runs": [], "best": [], "region": []}
    for i, j in list(combinations(factors, 2))[:MAX_PANELS]:
        grid = np.tile(best, (GRID_SIZE**2, 1))
        grid[:, i], grid[:, j] = (axis.ravel() for axis in np.meshgrid(axes[i], axes[j]))
        location = optimum.location[:, [list(factors).index(i), list(factors).index(j)]]
        coded = (
            grid[:, [i, j]],
            design.runs[:, [i, j]],
            best[None, [i, j]],
            _enclose_draws(location, level),
        )
        panel = escape_label(f"{factors[j].name} (vertical) by {factors[i].name}")
        for frames, (x, y) in zip(layers.values(), (points.T for points in coded), strict=True):
            frames.append(
                pd.DataFrame({"x": factors[i].decode(x), "y": factors[j].decode(y), "panel": panel})
            )
        layers["grid"][-1]["mean"] = surface.predict_means(grid).mean(axis=0)
    cells, runs, point, region = (
        pd.concat(frames, ignore_index=True) for frames in layers.values()
    )
    width = np.ptp(cells["mean"]) / CONTOUR_BAND_COUNT
    cells["band"] = (np.floor(cells["mean"] / width) + 0.5) * width
    return (
        p9.ggplot(cells, p9.aes("x", "y"))
        + p9.geom_raster(p9.aes(fill="band"))
        + p9.guides(fill=p9.guide_colorbar(display="rectangles", nbin=2 * CONTOUR_BAND_COUNT))
        + p9.geom_point(data=runs, color="white", fill="black", size=2)
        + p9.geom_polygon(data=region, fill=None, color=VERMILION, size=0.9)
        + p9.geom_point(data=point, color=VERMILION, shape="+", size=3)
        + p9.facet_wrap("panel", ncol=2, scales="free")
        + p9.labs(
            x=f"Dots: runs. Cross and outline: the optimum and its {format_percent(level)} region",
            y="",
            fill=escape_label(describe_outcome(fit)),
        )
        + create_theme(height=1.6 + 3.2 * -(-len(layers["grid"]) // 2))
    )


def _plot_curve(fit: FactorialResult, best: Array, index: int, values: Array) -> p9.ggplot:
    level = fit.options.level
    factor, settings = fit.data.design.numeric_factors[index], np.tile(best, (GRID_SIZE, 1))
    settings[:, index] = values
    curve = pd.DataFrame(summarize_draws(get_surface(fit).predict_means(settings), level))
    optimum = compute_optimum(fit)
    return (
        p9.ggplot(curve.assign(x=factor.decode(values)), p9.aes("x", "median"))
        + p9.geom_ribbon(p9.aes(ymin="lower", ymax="upper"), fill=BLUE, alpha=0.2)
        + p9.geom_line(color=BLUE)
        + p9.geom_vline(xintercept=optimum["median"][0], color=VERMILION)
        + p9.geom_vline(
            xintercept=[optimum.lower[0], optimum.upper[0]], color=VERMILION, linetype="dashed"
        )
        + p9.labs(
            x=escape_label(
                f"{factor.name}, with the optimum and its {format_percent(level)} interval"
            ),
            y=escape_label(describe_outcome(fit)),
        )
        + create_theme()
    )


def _enclose_draws(draws: Array, level: float) -> Array:
    """The convex hull of the `level` share of draws with the smallest Mahalanobis distances."""
    from scipy.spatial import ConvexHull

    deviations = draws - np.median(draws, axis=0)
    distances = np.sum(deviations @ np.linalg.pinv(np.cov(draws.T)) * deviations, axis=1)
    central = draws[distances <= np.quantile(distances, level)]
    # The offsets give the hull an area even if every draw lies on one edge of the ranges.
    points = np.vstack([central, central[:1] + 1e-3 * np.eye(2)])
    return np.asarray(points[ConvexHull(points).vertices])


def _thin_points(table: pd.DataFrame) -> pd.DataFrame:
    """Evenly spaced rows, and those with the most extreme residuals."""
    is_kept = np.arange(len(table)) % -(-len(table) // MAX_POINTS) == 0
    is_kept[np.argsort(-table.standardised.abs().to_numpy())[:100]] = True
    return table.iloc[np.flatnonzero(is_kept)]
