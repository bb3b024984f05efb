"""Trace, autocorrelation, histogram and pairs plots, for the draws of any sampler."""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from contourpy import contour_generator
from scipy.ndimage import gaussian_filter

from pywrap.core import theme
from pywrap.core.arrays import Array
from pywrap.core.draws import extract_posterior, stack_scalars
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list
from pywrap.core.theme import p9
from pywrap.inputs.columns import normalize_names

MAX_PANELS = 36
MAX_POINTS = 2000  # for each chain of a trace, and for each panel of a pairs plot
CONTOUR_MASSES = (0.95, 0.8, 0.5)

type Names = str | Sequence[str] | None


def plot_trace(draws: Any, parameters: Names = None, *, log: Collection[str] = ()) -> p9.ggplot:
    """Plot each chain's trace, thinned to 2,000 points.

    Parameters
    ----------
    draws : Fit, Chains or DataTree
        The draws to plot.
    parameters : str or sequence of str, optional
        Variables, or single elements such as "slope[May]". By default the first 6.
    log : collection of str
        The quantities to show as their log10.

    Returns
    -------
    plotnine.ggplot
    """
    series = _select_series(draws, parameters, log, default_count=6)
    draw_count = next(iter(series.values())).shape[1]
    steps = np.arange(0, draw_count, -(-draw_count // MAX_POINTS))
    frame = _tabulate_chains({name: values[:, steps] for name, values in series.items()}, steps + 1)
    return (
        p9.ggplot(frame, p9.aes("step", "value", color="chain"))
        + p9.geom_line(size=0.25, alpha=0.7)
        + p9.facet_wrap("parameter", ncol=1, scales="free_y")
        + theme.create_colour_scales(frame["chain"].nunique())[0]
        + p9.guides(color=p9.guide_legend(override_aes={"size": 1.5, "alpha": 1}))
        + p9.labs(x="Draw", y="", color="Chain")
        + theme.create_theme(7, max(3, 0.8 + 1.5 * len(series)))
    )


def plot_autocorrelation(
    draws: Any, parameters: Names = None, *, lags: int = 50, log: Collection[str] = ()
) -> p9.ggplot:
    """Plot each chain's autocorrelation.

    Parameters
    ----------
    draws : Fit, Chains or DataTree
        The draws to plot.
    parameters : str or sequence of str, optional
        Variables, or single elements such as "slope[May]". By default the first 9.
    lags : int
        The largest lag.
    log : collection of str
        The quantities to show as their log10.

    Returns
    -------
    plotnine.ggplot
    """
    from arviz_stats.base import array_stats

    if lags < 1:
        raise InputError(f"lags must be at least 1, got {lags}.")
    correlations = {}
    for name, values in _select_series(draws, parameters, log, default_count=9).items():
        covariance = array_stats.autocov(values, axis=1)[:, : lags + 1]
        # A chain that never moved is perfectly correlated with itself.
        correlations[name] = np.divide(
            covariance, covariance[:, :1], out=np.ones_like(covariance), where=covariance[:, :1] > 0
        )
    frame = _tabulate_chains(correlations, np.arange(covariance.shape[1]))
    return (
        p9.ggplot(frame, p9.aes("step", "value", color="chain"))
        + p9.geom_hline(yintercept=0, color=theme.GREY)
        + p9.geom_line()
        + theme.create_colour_scales(frame["chain"].nunique())[0]
        + p9.labs(x="Lag", y="Autocorrelation", color="Chain")
        + _create_facets("parameter", len(correlations), scales="fixed")
    )


def plot_histograms(
    draws: Any, parameters: Names = None, *, log: Collection[str] = ()
) -> p9.ggplot:
    """Plot the central 99% of each marginal posterior, with zero marked.

    Parameters
    ----------
    draws : Fit, Chains or DataTree
        The draws to plot.
    parameters : str or sequence of str, optional
        Variables, or single elements such as "slope[May]". By default the first 16.
    log : collection of str
        The quantities to show as their log10.

    Returns
    -------
    plotnine.ggplot
    """
    series = _select_series(draws, parameters, log, default_count=16)
    bars = []
    for name, values in series.items():
        heights, edges = np.histogram(values, 40, _compute_central_range(values))
        density = heights / values.size / np.diff(edges)
        bars.append(
            pd.DataFrame({"parameter": name, "left": edges[:-1], "right": edges[1:], "y": density})
        )
    return (
        p9.ggplot(_concatenate_panels(bars, "parameter"))
        + p9.geom_rect(p9.aes(xmin="left", xmax="right", ymax="y"), ymin=0, fill=theme.BLUE)
        + p9.geom_vline(xintercept=0, color=theme.VERMILION, linetype="dashed")
        + p9.labs(x="", y="Posterior density")
        + _create_facets("parameter", len(series), scales="free")
    )


def plot_pairs(draws: Any, parameters: Names = None, *, log: Collection[str] = ()) -> p9.ggplot:
    """Plot each pair of quantities, with contours around 50, 80 and 95% of the draws.

    Parameters
    ----------
    draws : Fit, Chains or DataTree
        The draws to plot.
    parameters : str or sequence of str, optional
        Variables, or single elements such as "slope[May]". By default the first 4.
    log : collection of str
        The quantities to show as their log10.

    Returns
    -------
    plotnine.ggplot
    """
    series = _select_series(draws, parameters, log, default_count=4)
    if not 2 <= len(series) <= 9:
        raise InputError(f"A pairs plot needs 2 to 9 quantities, got {len(series)}.")
    points, paths = [], []
    for first, second in combinations(series, 2):
        pair = f"{second} (y)\n{first} (x)"
        x, y = series[first].ravel(), series[second].ravel()
        (left, right), (bottom, top) = _compute_central_range(x), _compute_central_range(y)
        shown = np.flatnonzero((left <= x) & (x <= right) & (bottom <= y) & (y <= top))
        shown = shown[:: -(-len(shown) // MAX_POINTS)]
        points.append(pd.DataFrame({"pair": pair, "x": x[shown], "y": y[shown]}))
        paths += [
            pd.DataFrame({"pair": pair, "x": line[:, 0], "y": line[:, 1], "line": i})
            for i, line in enumerate(_compute_contours(x, y))
        ]
    frame = _concatenate_panels(points, "pair")
    plot = p9.ggplot(frame, p9.aes("x", "y")) + p9.geom_point(
        size=0.7, stroke=0, alpha=0.35, color=theme.BLUE
    )
    if paths:
        lines = pd.concat(paths).astype({"pair": frame["pair"].dtype})
        plot += p9.geom_path(p9.aes(group="line"), lines, color=theme.BLACK)
    return (
        plot + p9.labs(x="", y="") + _create_facets("pair", len(points), scales="free", height=2.6)
    )


def _select_series(
    draws: Any, parameters: Names, log: Collection[str], default_count: int
) -> dict[str, Array]:
    """Draws (chain, draw) by label: those of `parameters`, or else the first `default_count`."""
    names, values = stack_scalars(extract_posterior(getattr(draws, "draws", draws)))
    indices = [] if parameters is not None else list(range(min(default_count, len(names))))
    for requested in normalize_names(parameters):
        matches = [i for i, name in enumerate(names) if requested in (name, name.partition("[")[0])]
        if not matches:
            raise InputError(
                f"There is no quantity {requested!r}. There are {format_list(names, 20)}."
            )
        indices += matches
    if not 1 <= len(indices) <= MAX_PANELS:
        raise InputError(
            f"parameters must select 1 to {MAX_PANELS} quantities, got {len(indices)}."
        )
    series = {}
    for i in indices:
        is_logged = {names[i], names[i].partition("[")[0]} & set(normalize_names(log))
        label = theme.escape_label(f"log10 {names[i]}" if is_logged else names[i])
        series[label] = np.log10(values[:, :, i]) if is_logged else values[:, :, i].astype(float)
    return series


def _tabulate_chains(series: dict[str, Array], steps: Any) -> pd.DataFrame:
    frames = [
        pd.DataFrame({"parameter": name, "chain": chain, "step": steps, "value": path})
        for name, values in series.items()
        for chain, path in enumerate(values, start=1)
    ]
    return _concatenate_panels(frames, "parameter").astype({"chain": "category"})


def _concatenate_panels(frames: list[pd.DataFrame], panel: str) -> pd.DataFrame:
    """One frame, whose panels stay in the order given."""
    frame = pd.concat(frames, ignore_index=True)
    return frame.astype({panel: pd.CategoricalDtype(frame[panel].unique())})


def _create_facets(column: str, count: int, *, scales: Any, height: float = 2.0) -> list[Any]:
    column_count = 2 if count == 4 else min(count, 3)
    size = theme.create_theme(7.5, max(3.6, 0.7 + height * -(-count // column_count)))
    return [p9.facet_wrap(column, ncol=column_count, scales=scales), size]


def _compute_central_range(values: Array) -> tuple[float, float]:
    """The central 99% range, which is robust to the heavy tail of an LD50 or of N."""
    low, high = np.quantile(values[np.isfinite(values)], [0.005, 0.995])
    return (low, high) if high > low else (low - 0.5, high + 0.5)


def _compute_contours(x: Array, y: Array) -> list[Array]:
    """Highest-density contours, smoothed along the draws' own axes so a ridge stays narrow."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    (left, right), (bottom, top) = _compute_central_range(x), _compute_central_range(y)
    clipped_x, clipped_y = x.clip(left, right), y.clip(bottom, top)
    if not clipped_x.var() or not clipped_y.var():
        return []
    shear = np.cov(clipped_x, clipped_y)[0, 1] / clipped_x.var(ddof=1)
    residual = y - shear * x
    ranges = [
        (a - (b - a) / 8, b + (b - a) / 8)
        for a, b in ((left, right), _compute_central_range(residual))
    ]
    heights, *edges = np.histogram2d(x, residual, 80, ranges)
    density = gaussian_filter(heights, 14 * len(x) ** (-1 / 6))
    ordered = np.argsort(-density, axis=None)
    mass = np.cumsum(heights.ravel()[ordered]) / len(x)
    levels = density.ravel()[ordered[np.searchsorted(mass, CONTOUR_MASSES)]]
    x_centres, y_centres = ((edge[1:] + edge[:-1]) / 2 for edge in edges)
    generator = contour_generator(x_centres, y_centres, density.T)
    shearing = np.array([[1, shear], [0, 1]])
    return [np.asarray(line) @ shearing for level in levels for line in generator.lines(level)]
