"""The figures of counts over time."""

import math
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.dose.estimates import create_grid, get_curves, summarize_response
from pywrap.analyses.dose.model import DoseResult
from pywrap.core import theme
from pywrap.core.formatting import format_list, format_percent
from pywrap.core.theme import escape_label, escape_labels, p9


def plot_time_curves(fit: DoseResult, lethal_times: pd.DataFrame, max_panels: int) -> p9.ggplot:
    """The cumulative proportion with the event at each dose, and the LTp."""
    data, curves = fit.data, get_curves(fit).thin_draws(1000)
    totals = data.batches.sum_counts("time")
    points = pd.DataFrame(
        {
            "group": [data.groups[curve] or "" for curve in totals.curve],
            "dose": totals.dose,
            "time": totals.time,
            "survival": 1 - totals.events / totals.trials,
        }
    )
    points["proportion"] = 1 - points.groupby(["group", "dose"])["survival"].cumprod()
    times = np.linspace(0, data.times[-1], 81)[1:]
    pairs = data.batches.sum_counts()
    bands = pd.concat(
        summarize_response(
            curves,
            create_grid(curves, curve, np.full(len(times), dose), time=times),
            fit.options.level,
        )
        for curve, dose in zip(pairs.curve, pairs.dose, strict=True)
        if curve < max_panels
    )
    markers = lethal_times[lethal_times["bound"].isna()]
    curve = [data.groups.index(group) if data.groups[0] else 0 for group in markers["group"]]
    background = np.median(curves.background, axis=0)[curve]
    survival = (1 - background) ** (markers["median"] / data.times[-1]) * (1 - markers["p"])
    markers = markers.assign(height=1 - survival, upper=markers["upper"].clip(upper=times[-1]))
    doses = [f"{dose:g}" for dose in np.unique(totals.dose)]
    bands, points, markers = (
        _label_rows(fit, table, max_panels, doses) for table in (bands, points, markers)
    )
    proportions = (markers if len(markers) else lethal_times)["p"].unique()
    names = format_list(f"LT{100 * p:g}" for p in proportions)
    caption = f"Bands: {format_percent(fit.options.level)}. Points: Kaplan-Meier estimates. "
    caption += f"Diamonds: {names}." if len(markers) else f"The times do not bracket the {names}."
    plot = (
        p9.ggplot(bands, p9.aes("time", colour="dose", fill="dose"))
        + p9.geom_ribbon(p9.aes(ymin="lower", ymax="upper"), alpha=0.2, colour="none")
        + p9.geom_line(p9.aes(y="mean"), size=0.8)
        + p9.geom_point(p9.aes(y="proportion"), points, size=2, alpha=0.7, stroke=0)
        + [*theme.create_colour_scales(len(doses))]
    )
    if len(markers):
        interval = p9.aes(x="lower", xend="upper", y="height", yend="height")
        median = p9.aes(x="median", y="height")
        plot += p9.geom_segment(interval, markers, colour=theme.BLACK, size=0.8)
        plot += p9.geom_point(
            median, markers, shape="D", size=2.5, colour=theme.BLACK, show_legend=False
        )
    title, y_label = (
        escape_label(data.axis.dose_name),
        f"Proportion {escape_label(data.event_name)}",
    )
    plot += p9.labs(y=y_label, colour=title, fill=title, caption=caption)
    if not data.has_dose:
        plot += p9.guides(color="none", fill="none")
    return plot + _build_layout(fit, "group", min(data.curve_count, max_panels))


def plot_time_check(fit: DoseResult, table: pd.DataFrame, max_panels: int) -> p9.ggplot:
    """`table` is the predictive check as proportions. Each curve and dose has a panel."""
    labels = table["group"].fillna("")
    if fit.data.has_dose:
        labels = labels + [f" {fit.data.axis.dose_name} {dose:g}" for dose in table["dose"]]
    labels = pd.Series(escape_labels(labels))
    panels = labels.unique()[:max_panels]
    table = table[labels.isin(panels)]
    table = table.assign(panel=pd.Categorical(labels[table.index], panels))
    caption = f"Points: observed. Bars: {format_percent(fit.options.level)} of replicated assays."
    return (
        p9.ggplot(table, p9.aes("time"))
        + p9.geom_linerange(p9.aes(ymin="lower", ymax="upper"), colour=theme.SKY, size=2)
        + p9.geom_point(p9.aes(y="events"), size=2)
        + p9.labs(y="Proportion of those at risk in each interval", caption=caption)
        + _build_layout(fit, "panel", len(panels))
    )


def _label_rows(
    fit: DoseResult, table: pd.DataFrame, max_panels: int, doses: list[str]
) -> pd.DataFrame:
    """The rows of the drawn curves, with `group` and `dose` as ordered categories."""
    groups = [group or "" for group in fit.data.groups[:max_panels]]
    table = table[table["group"].fillna("").isin(groups)]
    return table.assign(
        group=pd.Categorical(escape_labels(table["group"].fillna("")), escape_labels(groups)),
        dose=pd.Categorical([f"{dose:g}" for dose in table["dose"].fillna(0)], doses),
    ).reset_index(drop=True)


def _build_layout(fit: DoseResult, facet: str, panel_count: int) -> list[Any]:
    column_count = min(panel_count, 2 if panel_count <= 4 else 4)
    return [
        p9.expand_limits(x=(0, 0), y=(0, 1)),
        p9.labs(x=escape_label(fit.data.time_name)),
        *([p9.facet_wrap(facet, ncol=column_count)] if panel_count > 1 else []),
        theme.create_theme(height=max(4.2, 1 + 1.9 * math.ceil(panel_count / column_count))),
    ]
