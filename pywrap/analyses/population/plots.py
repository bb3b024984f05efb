"""The figures of a population fit."""

from __future__ import annotations  # so that inspect.signature needs no deferred import

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import expit

from pywrap.analyses.population.data import parse_sizes
from pywrap.analyses.population.distribution import SizeDistribution
from pywrap.analyses.population.exact import ConditionalDetection
from pywrap.analyses.population.model import PopulationResult
from pywrap.analyses.population.tables import OUTPUTS, compute_sensitivity, get_size_posterior
from pywrap.core.arrays import Array
from pywrap.core.draws import extract_posterior
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_number, format_percent, format_probability
from pywrap.core.theme import BLUE, GREY, PALETTE, VERMILION, create_theme, p9

if TYPE_CHECKING:
    import xarray as xr
    from plotnine import ggplot, scale_x_log10

CONTOUR_LEVELS = (0.5, 0.8, 0.95)
MAX_POINT_COUNT = 2000
MAX_BAR_COUNT = 40  # with more values of N, the posterior is drawn as a curve


@OUTPUTS.register_plot(
    "plot", "The exact posterior of N on a log axis, with the tail above the threshold shaded"
)
def plot_size(fit: PopulationResult, above: float | None = None) -> ggplot:
    """The exact posterior of N, scaled so that areas on the log axis are probabilities.

    Parameters
    ----------
    above : float, optional
        The threshold above which the tail is shaded; by default the call's first.

    Returns
    -------
    plotnine.ggplot
    """
    posterior = get_size_posterior(fit)
    threshold = parse_sizes("above", fit.spec.thresholds if above is None else above)[0]
    sizes, shift = _build_size_grid(posterior, threshold), float(posterior.minimum == 0)
    frame = pd.DataFrame({"N": sizes + shift, "above": sizes > threshold})
    frame["height"] = np.exp(posterior.compute_log_pmf(sizes))
    if is_curve := len(sizes) > MAX_BAR_COUNT:
        frame["height"] *= frame["N"] * np.log(10)
    plot = p9.ggplot(frame, p9.aes("N", "height"))
    if is_curve:
        if frame["above"].sum() > 1:
            plot += p9.geom_area(data=frame[frame["above"]], fill=VERMILION, alpha=0.4)
        plot += p9.geom_line(color=BLUE, size=0.9)
    else:
        plot += p9.geom_segment(p9.aes(xend="N", color="above"), yend=0, size=2, show_legend=False)
        plot += p9.scale_color_manual({False: BLUE, True: VERMILION})
    if sizes[0] <= threshold <= sizes[-1]:
        plot += p9.geom_vline(xintercept=threshold + shift, color=GREY, linetype="dashed")
    probability = format_probability(posterior.compute_survival(np.array([threshold]))[0])
    labels = p9.labs(
        y="Probability per tenfold increase in N" if is_curve else "Probability",
        title=f"P(N > {format_number(threshold)}) is {probability}",
    )
    plot += p9.expand_limits(y=0)
    return plot + _create_size_scale(shift) + labels + create_theme()


@OUTPUTS.register_plot(
    "plot_joint", "Draws of N and detection, on the exact posterior's 50%, 80% and 95% contours"
)
def plot_joint(fit: PopulationResult, draws: xr.DataTree | None = None) -> ggplot:
    """Draws of N and detection, on the exact posterior's 50%, 80% and 95% contours.

    Parameters
    ----------
    draws : xarray.DataTree, optional
        Another sampler's draws, with the variables "N" and "detection". By default Stan's,
        which are omitted if they failed their checks.

    Returns
    -------
    plotnine.ggplot
    """
    posterior = get_size_posterior(fit)
    sizes, shift = _build_size_grid(posterior), float(posterior.minimum == 0)
    plot = p9.ggplot(_compute_contours(fit, sizes, shift), p9.aes("N", "detection"))
    if draws is not None or fit.ok:
        variables = fit.posterior if draws is None else extract_posterior(draws)
        if not {"N", "detection"} <= variables.keys():
            raise InputError(f"draws must have 'N' and 'detection', got {list(variables)}.")
        size, detection = variables["N"].flat, variables["detection"].flat
        points = pd.DataFrame({"N": size + shift, "detection": detection})
        points = points.iloc[:: len(points) // MAX_POINT_COUNT + 1]
        points = points[points["N"] <= sizes[-1] + shift]
        plot += p9.geom_point(data=points, color=GREY, alpha=0.35, size=0.9, stroke=0)
    return (
        plot
        + p9.geom_path(p9.aes(group="path", color="level"), size=0.6)
        + p9.scale_color_manual(PALETTE)
        + _create_size_scale(shift)
        + p9.labs(y="Detection probability", color="Exact\ncontour")
        + create_theme()
    )


@OUTPUTS.register_plot(
    "plot_sensitivity", "The median and interval of N under several priors on detection"
)
def plot_sensitivity(fit: PopulationResult) -> ggplot:
    """The median and interval of N under several priors on detection.

    Returns
    -------
    plotnine.ggplot
    """
    table = compute_sensitivity(fit)
    shift = float((table["lower"] == 0).any())
    frame = table[["median", "lower", "upper"]] + shift
    frame["prior"] = pd.Categorical(table["detection_prior"], table["detection_prior"][::-1])
    frame["in_force"] = frame.index == 0
    title = f"Median and {format_percent(fit.options.level)} interval"
    return (
        p9.ggplot(frame, p9.aes("median", "prior", color="in_force"))
        + p9.geom_segment(p9.aes(x="lower", xend="upper", yend="prior"), size=1)
        + p9.geom_point(size=3)
        + p9.scale_color_manual({True: BLUE, False: GREY}, guide=None)
        + _create_size_scale(shift)
        + p9.labs(y="Prior on detection", title=title)
        + create_theme(height=3)
    )


def _build_size_grid(posterior: SizeDistribution, *thresholds: float) -> Array:
    """Integers that span 99.5% of the posterior, densest where its mass is."""
    quantiles = posterior.compute_quantiles(np.linspace(1e-4, 0.995, 100))
    low = max(quantiles[0] - 1, posterior.minimum)
    high = min(max(quantiles[-1] + 1, low + 3), 1e30)
    log_spaced = np.round(np.geomspace(low + 1, high + 1, 300) - 1)
    sizes = np.concatenate([log_spaced, quantiles, np.floor(thresholds), np.floor(thresholds) + 1])
    return np.unique(np.clip(sizes, low, high))


def _compute_contours(fit: PopulationResult, sizes: Array, shift: float) -> pd.DataFrame:
    """Highest-density contours of (log N, logit detection), on a grid centred on the ridge."""
    from contourpy import contour_generator

    counts = fit.data.counts
    detection = ConditionalDetection(counts, fit.spec.prior, sizes - counts.min_size)
    left, right = detection.offset_limits
    steps = np.linspace(-1, 1, 201)[:, None]
    offset = steps * np.abs(steps) * np.where(steps < 0, -left, right)
    log_conditional = detection.compute_log_kernel(offset) - detection.log_normalizer
    density = np.exp(get_size_posterior(fit).compute_log_pmf(sizes) + log_conditional)
    mass = (density * np.gradient(sizes) * np.gradient(offset, axis=0)).ravel()
    density *= sizes + shift  # the Jacobian of log N
    order = np.argsort(-density.ravel())
    cutoffs = np.interp(CONTOUR_LEVELS, np.cumsum(mass[order]), density.ravel()[order])
    x, y = np.broadcast_arrays(np.log(sizes + shift), np.log(detection.modal_odds) + offset)
    generator = contour_generator(x, y, density, line_type="Separate")
    paths = [
        pd.DataFrame({"N": np.exp(line[:, 0]), "detection": expit(line[:, 1])}).assign(
            level=format_percent(level), path=f"{level} {index}"
        )
        for level, cutoff in zip(CONTOUR_LEVELS, cutoffs, strict=True)
        for index, line in enumerate(map(np.asarray, generator.lines(cutoff)))
    ]
    return pd.concat(paths, ignore_index=True)


def _create_size_scale(shift: float) -> scale_x_log10:
    """The log axis of N + `shift`. The shift is 1 if N may be 0, and otherwise 0."""
    return p9.scale_x_log10(
        name="Population size N + 1 (log scale)" if shift else "Population size N (log scale)",
        labels=lambda values: [f"{value:,.12g}" for value in values],
    )
