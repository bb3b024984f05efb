"""The screen for whether the counts separate a site's state from detection."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pywrap.analyses.abundance.numerics.coordinates import TRANSFORMS, Coordinates
from pywrap.analyses.abundance.numerics.likelihood import (
    SURVEY_TYPES,
    compute_total_log_likelihood,
)
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.analyses.abundance.numerics.survey import Survey, collapse_sites
from pywrap.core.arrays import Array

# Detection of 1 in 3,000 approximates the limit at 0; rounding error dominates at smaller values.
MIN_DETECTION = 1 / 3000
_SEARCH_RADIUS = 10.0  # in each coordinate: wide, but short of overflow
_START_DRAW_COUNT = 200


def compute_bound_statistic(survey: Survey, parameters: Parameters) -> float:
    """The likelihood ratio statistic against the limit in which detection is lowest.

    That limit is infinite abundance, or every site occupied. Along the ridge to it the expected
    count is constant. Below 3.84, the profile interval reaches it, whatever the prior.
    `parameters` supplies only the model's terms, the starting point and the scale of the search.
    """
    # With single visits, only the curvature of the logit could separate the two.
    if survey.visit_counts.max() < 2 or not survey.count.any():
        return 0.0
    if "occupancy" in parameters and survey.max_counts[survey.visit_counts > 0].mean() >= 0.5:
        return np.inf  # the detections alone determine occupancy within a factor of 2
    survey, start = _simplify_model(survey, parameters.thin_draws(_START_DRAW_COUNT))
    coordinates = Coordinates(
        collapse_sites(survey), {k: v.shape[1] for k, v in start.values.items()}
    )
    points = coordinates.unconstrain_parameters(start)
    centre, scale = np.median(points, axis=0), points.std(axis=0)
    scale[scale < 1e-9] = 0.1
    limits = centre[:, None] + [-_SEARCH_RADIUS, _SEARCH_RADIUS]

    name, value = "detection", MIN_DETECTION
    if "occupancy" in start:
        name, value = "occupancy", 1 - 1e-9
    elif breaks := survey.protocol.breaks:
        name, value = "detection_scale", max((breaks[1] - breaks[0]) / 20, breaks[0] / 10)
    index, bound = coordinates.slices[name].start, TRANSFORMS[name].unconstrain(np.array(value))
    limits[index, int(name == "occupancy")] = bound
    limits[index].sort()
    maximum = _maximize_likelihood(coordinates, centre, scale, limits)
    limits[index] = bound
    return max(0.0, 2 * (maximum - _maximize_likelihood(coordinates, centre, scale, limits)))


def _simplify_model(survey: Survey, parameters: Parameters) -> tuple[Survey, Parameters]:
    """A model with a closed-form likelihood that is no better identified.

    Variation in detection between visits only adds to the spread among a site's counts, whose
    smallness is the evidence against the limit, so it is omitted. Variation between sites becomes
    dispersion. Random effects become one covariate, at their means. Seasons are unlinked.
    """
    omitted = ("visit_sd", "site_sd", "colonisation", "extinction")
    values = {k: v for k, v in parameters.values.items() if k not in omitted and "cluster" not in k}
    if (dispersion := parameters.detectable_dispersion) is not None:
        values["dispersion"] = dispersion

    def add_effects(design: Array, levels: Any, effect: str, slope: str) -> Array:
        if effect not in parameters:
            return design
        slopes = values.get(slope, np.empty((len(parameters), 0)))
        values[slope] = np.column_stack([slopes, np.ones(len(parameters))])
        return np.column_stack([design, parameters[effect].mean(axis=0)[levels].sum(axis=1)])

    state = SURVEY_TYPES[survey.protocol.kind].state
    survey = replace(
        survey,
        x=add_effects(survey.x, survey.site_levels, "cluster_effect", f"{state}_slope"),
        w=add_effects(survey.w, survey.count_levels, "detection_cluster_effect", "detection_slope"),
        site_levels=survey.site_levels[:, :0],
        count_levels=survey.count_levels[:, :0],
        protocol=replace(survey.protocol, season_count=1),
    )
    return survey, Parameters(values)


def _maximize_likelihood(
    coordinates: Coordinates, centre: Array, scale: Array, limits: Array
) -> float:
    from scipy import optimize

    size, step = len(centre), 1e-3
    stencil = step * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])

    def compute_loss_and_gradient(z: Array) -> tuple[float, Array]:
        parameters, _ = coordinates.constrain_points(centre + scale * (z + stencil))
        loss = -compute_total_log_likelihood(coordinates.survey, parameters)
        return float(loss[0]), (loss[1 : size + 1] - loss[size + 1 :]) / (2 * step)

    bounds = (limits - centre[:, None]) / scale[:, None]
    minimize: Callable[..., Any] = optimize.minimize  # its stub's overloads reject this call
    result = minimize(
        compute_loss_and_gradient,
        np.clip(0, *bounds.T),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"gtol": 0.01, "ftol": 1e-10},
    )
    return -float(result.fun)
