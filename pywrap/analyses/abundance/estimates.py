"""Quantities derived from a fit's draws."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from pywrap.analyses.abundance.model import standardize_draws
from pywrap.analyses.abundance.numerics import checks, screen
from pywrap.analyses.abundance.numerics.counts import integrate_detection
from pywrap.analyses.abundance.numerics.likelihood import (
    RandomStreams,
    compute_site_log_likelihoods,
    iterate_chunks,
)
from pywrap.analyses.abundance.numerics.occupancy import project_occupancy
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.analyses.abundance.numerics.survey import Survey
from pywrap.analyses.abundance.spec import AbundanceResult, build_survey
from pywrap.core.arrays import Array
from pywrap.core.draws import Pointwise, Posterior, Variable
from pywrap.core.outputs import memoize
from pywrap.stats.removal import CHI_SQUARE_95

_MIN_MIXTURE_BANDS = 3  # the hazard-rate function's limit fits any two bands exactly
_BLOCK_SIZE = 500  # sites whose draws are in memory together


@memoize
def get_survey(fit: AbundanceResult) -> Survey:
    return build_survey(fit.data, fit.spec)


@memoize
def get_parameters(fit: AbundanceResult) -> Parameters:
    """The draws with the chains concatenated, and slopes on the standardised covariates."""
    return standardize_draws(fit.posterior, fit.data, fit.spec)


def create_streams(fit: AbundanceResult, purpose: str) -> RandomStreams:
    return RandomStreams(fit.create_rng(purpose), is_partitioned=fit.spec.is_large)


def select_draws(fit: AbundanceResult) -> Posterior:
    """The parameters, with the expected count and, given areas, the density."""
    state, parameters = fit.data.survey_type.state, get_parameters(fit)
    intercept = fit.posterior[state].values
    if "detection" in parameters:
        detection = parameters["detection"]
    else:
        detection = compute_detection(fit, np.zeros((1, get_survey(fit).w.shape[1])))
    variables = {
        state: fit.posterior[state],
        "detection": Variable(detection.reshape(intercept.shape)),
    }
    if state == "abundance":
        suitability = 1.0 if fit.spec.family == "auto" else parameters.suitability
        expected_count = suitability * parameters["abundance"] * detection
        variables["expected_count"] = Variable(expected_count.reshape(intercept.shape))
    if fit.options.area or fit.options.breaks:
        variables["density"] = Variable(intercept / fit.data.typical_area)
    return {**variables, **fit.posterior}


def compute_detection(fit: AbundanceResult, w: Array) -> Array:
    """The probability of detection for rows of covariates; over all bands for distance sampling."""
    parameters, protocol = get_parameters(fit), fit.data.survey.protocol
    link = parameters.compute_detection_link(w)
    if not protocol.breaks:
        return np.asarray(expit(link) / (1 + parameters.site_variance))
    breaks, scale = np.array(protocol.breaks)[:, None, None], np.exp(link)
    return np.asarray(
        integrate_detection(protocol, breaks[:-1], breaks[1:], scale, parameters).sum(axis=0)
    )


def iterate_mean_states(survey: Survey, parameters: Parameters, sites: slice) -> Iterator[Array]:
    """Occupancy, or expected abundance on unit area, for blocks of `sites`: (draw, site)."""
    indices = np.arange(survey.site_count)[sites]
    for block in np.array_split(indices, 1 + len(indices) // _BLOCK_SIZE):
        link = parameters.compute_state_link(survey.x[block], survey.site_levels[block])
        yield parameters.compute_mean_state(link)


def compute_growth(fit: AbundanceResult) -> Array:
    """Draws of the growth ratio per season. For occupancy, the mean from first season to last."""
    if fit.data.has_trend:
        return np.asarray(np.exp(fit.posterior["trend"].flat))
    survey, parameters, times = get_survey(fit), get_parameters(fit), fit.data.layout.times
    blocks = iterate_mean_states(survey, parameters, slice(None, None, len(times)))
    first = np.asarray(sum(x.sum(axis=1, keepdims=True) for x in blocks)) / len(fit.data.sites)
    last = project_occupancy(parameters, first, len(times))[-1]
    return np.asarray((last / first)[:, 0] ** (1 / np.ptp(times)))


@memoize
def run_check(fit: AbundanceResult) -> checks.PredictiveCheck:
    streams = create_streams(fit, "check")
    return checks.run_predictive_check(get_survey(fit), get_parameters(fit), streams)


@memoize
def compute_bound_statistic(fit: AbundanceResult) -> float:
    """The screen uses no prior, so it omits the allowances that rest largely on theirs."""
    survey, values = get_survey(fit), dict(get_parameters(fit).values)
    if fit.spec.detection_trends:
        columns = fit.data.survey.w.shape[1] + np.arange(len(fit.spec.detection_trends))
        survey = replace(survey, w=np.delete(survey.w, columns, axis=1))
        slopes = np.delete(values.pop("detection_slope"), columns, axis=1)
        values |= {"detection_slope": slopes} if slopes.size else {}
    if fit.spec.key == "mixture" and len(survey.protocol.breaks) - 1 < _MIN_MIXTURE_BANDS:
        del values["hazard_shape"], values["hazard_share"]
    return screen.compute_bound_statistic(survey, Parameters(values))


def is_identified(fit: AbundanceResult) -> bool:
    """Whether the 95% profile likelihood interval for abundance is bounded."""
    return compute_bound_statistic(fit) > CHI_SQUARE_95


def compute_pointwise(fit: AbundanceResult) -> Pointwise:
    """By visited site, because the visits to one site share its N. The observation is their sum."""
    survey, parameters, rng = get_survey(fit), get_parameters(fit), fit.create_rng("replicates")
    replicates = np.empty((len(parameters), survey.site_count))
    for chunk in iterate_chunks(survey, parameters):
        replicates[:, chunk.sites] = chunk.draw_replicates(rng).sum(axis=2)
    # The seasons of one site share its occupancy, so they are one observation.
    span = survey.protocol.linked_season_count
    visited = np.flatnonzero(survey.visit_counts.reshape(-1, span).any(axis=1))

    def select_observations(values: Array) -> Array:
        return np.asarray(values.reshape(*values.shape[:-1], -1, span).sum(axis=-1)[..., visited])

    shape = (*fit.posterior[fit.data.survey_type.state].values.shape, len(visited))
    labels = fit.data.sites if span > 1 else fit.data.unit_labels
    return Pointwise(
        select_observations(survey.total_counts),
        select_observations(compute_site_log_likelihoods(survey, parameters)).reshape(shape),
        select_observations(replicates).reshape(shape),
        labels=[labels[index] for index in visited],
        name="count",
        dimension="site",
    )
