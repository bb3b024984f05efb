"""Shrinkage, caterpillar and funnel plots, for ten units or tens of thousands."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.rates.forecasts import compute_pooling_path
from pywrap.analyses.rates.model import RatesResult, get_population, get_unit_posterior
from pywrap.analyses.rates.numerics.funnel import (
    compute_funnel_limits,
    draw_average_thetas,
    find_extreme_units,
)
from pywrap.analyses.rates.numerics.summaries import name_ratio_columns
from pywrap.analyses.rates.tables import (
    MAX_PRINTED_UNITS,
    MIN_PROB_OUTLIER,
    OUTPUTS,
    compute_rates,
)
from pywrap.analyses.rates.text import choose_rate_scale, get_rate_noun
from pywrap.core import theme
from pywrap.core.arrays import Array
from pywrap.core.formatting import format_percent
from pywrap.core.theme import p9
from pywrap.stats.intervals import SUMMARY_COLUMNS, compute_summary_probabilities

MAX_LABELS = 40  # units that a figure can label
MAX_FUNNEL_LABELS = 15
MAX_LINES = 300  # units that can each have a line
MAX_POINTS = 20_000  # units that can each have a point
OUTER_LEVEL = 0.998  # the customary outer limits of a funnel


@OUTPUTS.register_plot("plot", "Raw rates joined to shrunk ones")
def plot_shrinkage(fit: RatesResult) -> p9.ggplot:
    """Plot the raw rates joined to the shrunk ones.

    Returns
    -------
    ggplot
    """
    table, typical = compute_rates(fit).dropna(subset="raw"), _compute_typical_rate(fit)
    title = "Shrinkage"
    if len(table) > MAX_LINES:
        title += f": {MAX_LINES} of {len(table):,} units, evenly spaced by raw rate"
        table = _subsample_rows(table.sort_values("raw"), MAX_LINES)
    is_labelled = len(table) <= MAX_LABELS
    alpha = 1 if is_labelled else 0.3
    figure = (
        p9.ggplot(table)
        + p9.annotate(
            "segment", x=typical, xend=typical, y=-0.05, yend=1, linetype="dashed", color=theme.GREY
        )
        + p9.geom_segment(
            p9.aes(x="raw", xend="mean"), y=1, yend=0, color=theme.GREY, size=0.4, alpha=alpha
        )
        + p9.geom_point(p9.aes(x="raw"), y=1, color=theme.VERMILION, alpha=alpha)
        + p9.geom_point(p9.aes(x="mean"), y=0, color=theme.BLUE, alpha=alpha)
        + p9.scale_y_continuous(
            breaks=[0, 1], labels=["shrunk", "raw"], limits=(-0.05, 1.9 if is_labelled else 1.05)
        )
        + p9.scale_x_continuous(labels=_create_rate_formatter(fit))
        + p9.labs(x=f"{_name_rate_axis(fit)} (dashed: the typical unit)", y="", title=title)
        + theme.create_theme()
    )
    if not is_labelled:
        return figure
    table = table.sort_values("raw")
    span = np.ptp([*table["raw"], *table["mean"], typical])
    names = table.assign(
        label_x=_separate_positions(table["raw"].to_numpy(), span / MAX_LABELS),
        name=_format_labels(table),
    )
    return (
        figure
        + p9.geom_segment(
            p9.aes(x="raw", xend="label_x"), names, y=1.03, yend=1.1, color=theme.GREY, size=0.2
        )
        + p9.geom_text(
            p9.aes(x="label_x", label="name"), names, y=1.12, angle=90, va="bottom", size=8
        )
    )


@OUTPUTS.register_plot("plot_caterpillar", "Each unit's interval, the best first")
def plot_caterpillar(fit: RatesResult) -> p9.ggplot:
    """Plot each unit's interval, in order of mean rank.

    Returns
    -------
    ggplot
    """
    table = compute_rates(fit).sort_values("rank_mean")
    count = len(table)
    table["position"] = np.arange(1, count + 1)
    title = f"Medians and {format_percent(fit.options.level)} intervals"
    if count > MAX_LINES:
        title += f": {MAX_LINES} of {count:,} units, evenly spaced"
        table = _subsample_rows(table, MAX_LINES)
    family = fit.data.units.family
    ratio = f"{family.ratio_name.replace('_', ' ').capitalize()} against the expected rate"
    middle, low, high = name_ratio_columns(family) if fit.data.is_adjusted else SUMMARY_COLUMNS
    is_labelled = count <= MAX_LABELS
    figure = (
        p9.ggplot(table, p9.aes(x=middle, y="position"))
        + p9.geom_segment(
            p9.aes(x=low, xend=high, yend="position"),
            color=theme.SKY,
            size=1 if is_labelled else 0.4,
        )
        + p9.geom_vline(
            xintercept=1 if fit.data.is_adjusted else _compute_typical_rate(fit),
            linetype="dashed",
            color=theme.GREY,
        )
        + p9.geom_point(color=theme.BLUE, size=2 if is_labelled else 0.5)
        + p9.labs(
            x=ratio if fit.data.is_adjusted else _name_rate_axis(fit),
            y="" if is_labelled else "Units, the best first",
            title=title,
        )
        + theme.create_theme(height=max(3, 1.2 + 0.2 * count) if is_labelled else 6)
    )
    if fit.data.is_adjusted:
        figure += p9.scale_x_log10(labels=_format_breaks)
    else:
        figure += p9.scale_x_continuous(labels=_create_rate_formatter(fit))
    if is_labelled:
        return figure + p9.scale_y_reverse(
            breaks=table["position"].tolist(), labels=_format_labels(table)
        )
    return figure + p9.scale_y_reverse()


@OUTPUTS.register_plot(
    "plot_funnel", "Raw rates by size, within the limits that the fitted population predicts"
)
def plot_funnel(fit: RatesResult) -> p9.ggplot:
    """Plot the raw rates against trials, within the limits that the fitted population predicts.

    Outliers, and the units outside the outer limits, are named.

    Returns
    -------
    ggplot
    """
    table, bands, typical = _tabulate_funnel(fit)
    options, is_outside = fit.options, table["is_outside"]
    is_ratio = fit.data.is_adjusted or options.expected_count is not None
    outside, inside = (
        table[is_outside],
        _subsample_rows(table[~is_outside].sort_values("x"), MAX_POINTS),
    )
    top = max(
        table["y"].max(), table["highest"].median()
    )  # the smallest units' limits are too wide
    levels = f"{format_percent(options.level)} and {format_percent(OUTER_LEVEL)}"
    size = 2 if len(table) <= MAX_LINES else 0.8
    figure = (
        p9.ggplot(bands, p9.aes(x="x"))
        + p9.geom_ribbon(p9.aes(ymin="lowest", ymax="highest"), fill=theme.SKY, alpha=0.2)
        + p9.geom_ribbon(p9.aes(ymin="low", ymax="high"), fill=theme.SKY, alpha=0.35)
        + p9.geom_point(
            p9.aes(y="y"),
            inside,
            size=size,
            stroke=0,
            alpha=float(np.clip(1500 / len(table), 0.2, 1)),
        )
        + p9.geom_point(p9.aes(y="y"), outside, size=1.3 * size, stroke=0, color=theme.VERMILION)
        + p9.geom_hline(yintercept=typical, linetype="dashed", color=theme.GREY)
        + p9.scale_x_log10(labels=_format_breaks)
        + p9.scale_y_continuous(labels=_format_breaks if is_ratio else _create_rate_formatter(fit))
        + p9.coord_cartesian(ylim=(min(table["y"].min(), bands["lowest"].min()), top))
        + p9.labs(
            x="Expected events" if is_ratio else options.denominator_name.capitalize(),
            y="Observed / expected events" if is_ratio else f"Raw rate{choose_rate_scale(fit)[1]}",
            title=f"Funnel: {levels} limits of the fitted population",
        )
        + theme.create_theme()
    )
    if outside.empty:
        return figure
    if len(outside) > MAX_FUNNEL_LABELS:
        named = f"Of {len(outside):,} units marked, the {MAX_FUNNEL_LABELS} furthest out are named"
        figure += p9.labs(caption=named)
    names = outside.nlargest(MAX_FUNNEL_LABELS, "distance").sort_values("y")
    # The names form a column to the right of the limits, each joined to its point.
    x_range, gap = bands["x"].max() / bands["x"].min(), (top - bands["lowest"].min()) / 24
    heights = _separate_positions(names["y"].to_numpy(), gap)
    heights += max(0, bands["lowest"].min() - heights[0]) - max(0, heights[-1] - top)
    names = names.assign(
        name=_format_labels(names), label_x=bands["x"].max() * x_range**0.02, label_y=heights
    )
    margin = x_range ** (0.03 + 0.016 * names["name"].str.len().max())
    figure += p9.expand_limits(x=[bands["x"].max() * margin])
    return (
        figure
        + p9.geom_segment(
            p9.aes(y="y", xend="label_x", yend="label_y"), names, color=theme.GREY, size=0.2
        )
        + p9.geom_text(p9.aes("label_x", "label_y", label="name"), names, size=8, ha="left")
    )


@OUTPUTS.register_plot(
    "plot_pooling_path",
    "The estimates as tau grows, from complete pooling to none",
    applies=lambda fit: (
        1 < len(fit.data.units) <= MAX_PRINTED_UNITS
        and not (fit.data.is_adjusted or fit.data.clusters or fit.spec.has_row_variation)
    ),
)
def plot_pooling_path(fit: RatesResult) -> p9.ggplot:
    """Plot the estimates against tau, from complete pooling to none.

    Returns
    -------
    ggplot
    """
    path = compute_pooling_path(fit)
    last = path[path["tau"] == path["tau"].max()].sort_values("mean")
    low, high = np.quantile(get_population(fit).tau, [0.25, 0.75])
    figure = (
        p9.ggplot(path, p9.aes("tau", "mean"))
        + p9.geom_vline(xintercept=[low, high], linetype="dashed", color=theme.GREY)
        + p9.geom_line(
            p9.aes(group="unit"), color=theme.BLUE, alpha=1 if len(last) <= MAX_LABELS else 0.2
        )
        + p9.scale_x_log10(labels=_format_breaks, expand=(0.02, 0, 0.25, 0))
        + p9.scale_y_continuous(labels=_create_rate_formatter(fit))
        + p9.labs(
            x="tau, held fixed (dashed: its posterior quartiles)",
            y=f"Posterior mean {_name_rate_axis(fit).lower()}",
            title="From complete pooling to none",
        )
        + theme.create_theme()
    )
    if len(last) > MAX_LABELS:
        return figure
    heights = _separate_positions(last["mean"].to_numpy(), np.ptp(path["mean"]) / 28)
    names = last.assign(mean=heights, name=_format_labels(last))
    return figure + p9.geom_text(p9.aes(label="name"), names, ha="left", size=8, nudge_x=0.04)


def _tabulate_funnel(fit: RatesResult) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """The units' points, the limits, and the typical unit's height."""
    model, family, rng = get_unit_posterior(fit), fit.data.units.family, fit.create_rng("funnel")
    table, typical = compute_rates(fit).dropna(subset="raw"), _compute_typical_rate(fit)
    # An adjusted unit is plotted as the average unit would be with the same expected events.
    relative = table["expected"] / typical if fit.data.is_adjusted else 1
    min_size = 0 if family.is_poisson else 1
    sizes = np.maximum(table[fit.options.denominator_name] * relative, min_size)
    trials = np.geomspace(max(sizes.min() / 1.2, min_size), sizes.max() * 1.2, 40)
    levels = (fit.options.level, OUTER_LEVEL)
    tails = np.ravel([compute_summary_probabilities(level)[1:] for level in levels])
    limits = compute_funnel_limits(family, trials, draw_average_thetas(model, rng), tails)
    scale = typical if fit.data.is_adjusted else 1
    bands = pd.DataFrame(limits.T / scale, columns=["low", "high", "lowest", "highest"])
    bands["x"] = trials * scale
    y = table["raw"] / relative / scale
    lowest, highest = (
        np.interp(np.log(sizes), np.log(trials), bands[end]) for end in ("lowest", "highest")
    )
    distance = np.maximum(lowest - y, y - highest) / (highest - lowest)
    is_outside = distance > 1e-9
    if (fit.data.is_adjusted or fit.spec.has_row_variation) and is_outside.any():
        # The limits are the average unit's, so a unit is marked only if its own limits agree.
        candidates = table.index[is_outside].to_numpy()
        is_outside[candidates] = find_extreme_units(model.select_units(candidates), tails[2], rng)
    is_outside |= table["prob_outlier"] > MIN_PROB_OUTLIER
    points = {"x": sizes * scale, "y": y, "highest": highest, "distance": distance}
    return table.assign(**points, is_outside=is_outside), bands, typical / scale


def _compute_typical_rate(fit: RatesResult) -> float:
    return float(np.median(get_unit_posterior(fit).compute_average_rates()))


def _name_rate_axis(fit: RatesResult) -> str:
    return get_rate_noun(fit).capitalize() + choose_rate_scale(fit)[1]


def _create_rate_formatter(fit: RatesResult) -> Callable[[Any], list[str]]:
    multiplier = choose_rate_scale(fit)[0]
    return lambda breaks: _format_breaks(multiplier * np.asarray(breaks))


def _subsample_rows(table: pd.DataFrame, max_count: int) -> pd.DataFrame:
    return table.iloc[np.linspace(0, len(table) - 1, min(max_count, len(table))).astype(int)]


def _format_labels(table: pd.DataFrame) -> list[str]:
    return theme.escape_labels(
        name if len(name) <= 22 else f"{name[:20]}..." for name in table["unit"]
    )


def _separate_positions(positions: Array, gap: float) -> Array:
    """Ascending positions, moved until they are at least `gap` apart."""
    steps = gap * np.arange(len(positions))
    offsets = positions - steps
    rightwards, leftwards = (
        np.maximum.accumulate(offsets),
        np.minimum.accumulate(offsets[::-1])[::-1],
    )
    return np.asarray((rightwards + leftwards) / 2 + steps)


def _format_breaks(breaks: Any) -> list[str]:
    return [f"{value:,.0f}" if value >= 1000 else f"{value:g}" for value in breaks]
