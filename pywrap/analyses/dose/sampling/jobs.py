"""The jobs of quantal_mixture.stan and response_curve.stan."""

from typing import Any

import numpy as np
from scipy.special import expit

from pywrap.analyses.dose.batches import find_run_starts
from pywrap.analyses.dose.curves import compute_relative_doses
from pywrap.analyses.dose.data import DoseData
from pywrap.analyses.dose.options import RESPONSE_FAMILY_CODES, SLOPE_CODES
from pywrap.analyses.dose.sampling.modes import Modes, find_modes
from pywrap.analyses.dose.sampling.sampler import FastSampler
from pywrap.analyses.dose.sampling.starts import (
    Start,
    build_start_settings,
    find_best_start,
    find_cluster_starts,
    find_shared_start,
    find_slope_starts,
    find_variant_start,
)
from pywrap.analyses.dose.spec import AVERAGE, DoseSpec, get_link_origin
from pywrap.components.clusters import compute_crossing, compute_overlap, stack_level_indexes
from pywrap.components.links import LINKS
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array
from pywrap.engine import Job

_QUANTAL_PRIORS = ("slope_sd", "time_slope", "correlation", "plateau")
_RESPONSE_PRIORS = ("control", "asymptote", "sigma", "proportional_share", "dispersion")
_COMMON_PRIORS = ("intercept", "slope", "hormesis", "cluster_sd")


def build_quantal_job(data: DoseData, spec: DoseSpec) -> Job:
    """The job of a model of events that logistic.stan does not cover."""
    modes, is_timed = find_modes(data, spec), data.time_name is not None
    stan_data = _build_cells(data, spec)
    last_time = np.full(data.curve_count, np.log(data.times[-1]))
    pivot = np.column_stack([spec.centre, last_time]) + modes.pivot_offset
    alignment = _create_alignment(modes)
    pseudoprior = np.ones((data.curve_count, 2))
    starts: dict[str, Start] = {}
    if data.has_dose:
        slope, variance = modes.get_values("slope"), modes.get_variances("slope")
        alignment[..., 1] = _compute_stretch(modes, spec, 0.5 * np.log(slope**2 + variance))
        starts, stan_data["slope_approximation"] = find_slope_starts(
            modes, data, spec, stan_data, pivot
        )
    if is_timed:
        log_slope = modes.get_values("time_slope")
        alignment[..., 2] = np.exp(log_slope - modes.select_best(log_slope))
        starts["free_time_slope"] = find_best_start(modes, "time_slope", np.exp)
    if spec.plateau_probability:
        start = starts["free_plateau"] = find_variant_start(modes, "plateau", expit)
        # The beta distribution whose logit has this mode, and a somewhat larger variance.
        pseudoprior = np.maximum(1 / expit([-start.mode, start.mode]) / (1.5 * start.variance), 1).T
    if spec.has_hormesis:
        starts["free_hormesis"] = find_variant_start(modes, "hormesis", np.exp)
    if any(spec.background_of):
        start, curves = find_best_start(modes, "level"), spec.list_first_curves()
        starts["background"] = Start(start.mode[curves], start.variance[curves], expit)
    if spec.is_overdispersed:
        starts["correlation"] = find_shared_start(modes, "correlation", expit)
    stan_data |= _build_common_inputs(data, spec, modes)
    stan_data |= _encode_priors(spec, _QUANTAL_PRIORS) | {
        "slopes": SLOPE_CODES[spec.slopes] * data.has_dose,
        "background_of": spec.background_index,
        "prior_background": [
            spec.get_level_prior(source + 1).encode_for_stan()
            for source in range(max(spec.background_of))
        ],
        "pivot": pivot,
        "alignment": alignment,
        "plateau_pseudoprior": pseudoprior,
    }
    for name in ("working_response", "working_weight"):
        stan_data[name] = stan_data[name][:, 0]
    cluster_starts, shifts = find_cluster_starts(stan_data, modes)
    starts = cluster_starts | starts | {"standardised_shift": shifts}
    variables = ["slope_mean", "slope_sd", "time_slope", "plateau", "background", "correlation"]
    return _create_job("quantal_mixture", modes, stan_data, starts, variables)


def build_response_job(data: DoseData, spec: DoseSpec) -> Job:
    """The job of a measurement or a count."""
    modes, batches = find_modes(data, spec), data.batches
    y_range, code = np.ptp(batches.events), RESPONSE_FAMILY_CODES[spec.family]
    order, firsts = batches.sort_into_runs("unit", *["events"] * (spec.family == "student_t"))
    y = np.log(batches.events[order]) if spec.family == "lognormal" else batches.events[order]
    sizes, cells = np.diff(firsts, append=len(y)), batches[order[firsts]]
    means = np.add.reduceat(y, firsts) / sizes
    squares = np.add.reduceat((y - np.repeat(means, sizes)) ** 2, firsts)
    count, count_weight = np.unique(
        y[: len(y) * (spec.family == "negative_binomial")], return_counts=True
    )

    alignment, log_slope = _create_alignment(modes), modes.get_values("slope")
    alignment[..., 1] = _compute_stretch(modes, spec, log_slope)
    slope, level = find_best_start(modes, "slope", np.exp), find_best_start(modes, "level")
    curves = spec.list_first_curves()
    if spec.slopes == "common":
        slope = Start([slope.mode.mean()], slope.variance.mean() / data.curve_count, np.exp)
    stan_data = _build_common_inputs(data, spec, modes)
    stan_data["working_response"][:, 1] += level.mode[stan_data["unit_curve"] - 1]
    stan_data["working_response"][:, 1] *= y_range
    stan_data["working_weight"][:, 1] /= y_range**2
    level = Start(level.mode[curves], level.variance[curves] + 0.005 * spec.has_clusters)
    if spec.has_positive_mean:
        positive = np.maximum(level.mode, 1e-3)
        level = Start(np.log(positive), np.minimum(level.variance / positive**2, 1), np.exp)
    cluster_starts, shifts = find_cluster_starts(stan_data, modes)
    control_sd = np.full(stan_data["C"], np.log(y_range * (modes.unit_effect[:, 1].std() + 0.02)))
    starts = {
        "cluster_sd": cluster_starts["cluster_sd"],
        "cluster_control_sd": Start(control_sd, 0.4, np.exp),
        "pivot_intercept": cluster_starts["pivot_intercept"],
        "distinct_slope": slope,
        "scaled_control": level,
    }
    if "asymptote" in spec.priors:
        constrain = np.exp if spec.is_nonnegative else np.asarray
        asymptote = modes.get_values("asymptote")
        start = starts["scaled_asymptote"] = find_variant_start(modes, "asymptote", constrain)
        has_plateau = np.array([[variant.has_plateau] for variant in spec.variants])
        difference = (asymptote - start.mode) * has_plateau
        alignment[..., 2] = np.exp(difference) if spec.is_nonnegative else y_range * difference
    if spec.has_hormesis:
        starts["free_hormesis"] = find_variant_start(modes, "hormesis", np.exp)
    for name, constrain in {
        "sigma": np.exp,
        "proportional_share": expit,
        "dispersion": np.exp,
    }.items():
        if name in spec.priors:
            starts[name] = find_shared_start(modes, name, constrain)
    starts |= {"standardised_shift": shifts, "standardised_control_shift": shifts}
    stan_data |= _encode_priors(spec, (*_RESPONSE_PRIORS, "cluster_control_sd")) | {
        "N": len(cells),
        "curve": cells.curve + 1,
        "unit": cells.unit * spec.has_clusters + 1,
        "x": cells.x,
        "is_control": cells.control.astype(int),
        "cells": np.column_stack([sizes, means, squares]),
        "family": code,
        "M": len(count),
        "count": count,
        "count_weight": count_weight,
        "proportional": int("proportional_share" in spec.priors),
        "is_nonnegative": int(spec.is_nonnegative),
        "sigma_floor": spec.sigma_floor,
        "y_typical": spec.y_typical,
        "log_base": data.axis.log_base,
        "S": len(slope.mode),
        "control_of": spec.background_index,
        "y_scale": y_range,
        "pivot": spec.centre + modes.pivot_offset[:, 0],
        "alignment": alignment,
    }
    variables = [*_RESPONSE_PRIORS, "cluster_control_sd", "control_shift"]
    return _create_job("response_curve", modes, stan_data, starts, variables)


def _build_cells(data: DoseData, spec: DoseSpec) -> dict[str, Any]:
    """The cells and batches of quantal_mixture.stan, with identical batches merged."""
    (batches, weight), cell_fields = spec.merge_equal_batches(data.batches), spec.get_cell_fields()
    keys = [getattr(batches, name) for name in ("curve", "control", "x", *cell_fields)]
    firsts = find_run_starts(np.array(keys))
    cells, is_timed = batches[firsts], data.time_name is not None
    kind = np.where(cells.control, 0, 1 + spec.falling_mask[cells.curve] + 2 * (cells.start > 0))
    return {
        "N": len(cells),
        "M": len(batches),
        "curve": cells.curve + 1,
        "unit": cells.unit * spec.has_clusters + 1,
        "kind": kind,
        "x": np.where(cells.control, np.array(spec.centre)[cells.curve], cells.x),
        "relative_dose": compute_relative_doses(cells, data, spec),
        "timed": int(is_timed),
        "overdispersed": int(spec.is_overdispersed),
        "dose_error_probability": spec.dose_error_probability,
        "start": cells.start if is_timed else [],
        "time": cells.time if is_timed else [],
        "batch_count": np.diff(firsts, append=len(batches)),
        "responses": batches.count_responses(spec.falling_mask),
        "trials": batches.trials,
        "weight": weight,
        "slope_approximation": [],
    }


def _create_alignment(modes: Modes) -> Array:
    """The input `alignment` with the intercepts' offsets, and 1 elsewhere."""
    offset = modes.pivot_intercept - modes.select_best(modes.pivot_intercept)
    return np.stack([offset, np.ones_like(offset), np.ones_like(offset)], axis=-1)


def _compute_stretch(modes: Modes, spec: DoseSpec, log_slope: Array) -> Array:
    """Each component's slope over the best one's. Curves that share a slope share a factor."""
    if spec.slopes == "separate":
        return np.asarray(np.exp(log_slope - modes.select_best(log_slope)))
    by_link = np.array([modes.select_best(log_slope, link) for link in range(len(spec.links))])
    return np.asarray(np.exp((by_link - modes.select_best(log_slope)).mean(axis=1))[:, None, None])


def _build_common_inputs(data: DoseData, spec: DoseSpec, modes: Modes) -> dict[str, Any]:
    """The inputs that both programs have."""
    intercept = modes.select_best(modes.pivot_intercept)
    is_averaged, terms = spec.link == AVERAGE, data.units.terms if spec.has_clusters else []
    unit_curve = data.units.curve if terms else np.zeros(1, np.intp)
    effect, weight = modes.unit_effect[: len(unit_curve)], modes.unit_weight[: len(unit_curve)]
    squares = modes.gradient[unit_curve] ** 2 + 1e-100
    weight = weight * np.column_stack([squares / squares.mean(), np.ones(len(squares))])
    level_counts, levels = [term.level_count for term in terms], stack_level_indexes(terms)
    variances = [1 / modes.select_best(modes.precision)[:, 0, 0]]
    for term in terms:
        pairs = np.unique(term.index * data.curve_count + unit_curve)
        variances.append(modes.gradient**2 / np.bincount(pairs % data.curve_count))
    return _encode_priors(spec, _COMMON_PRIORS) | {
        "G": data.curve_count,
        "B": max(spec.background_of),
        "L": len(spec.links),
        "V": len(spec.variants),
        "has_plateau": [int(variant.has_plateau) for variant in spec.variants],
        "has_hormesis": [int(variant.has_hormesis) for variant in spec.variants],
        "R": len(spec.regimes[0]),
        "regime_probability": spec.regimes[0],
        "variant_probability": spec.regimes[1],
        "links": [link.stan_code for link in spec.links],
        "link_origin": [get_link_origin(LINKS[link.name]) * is_averaged for link in spec.links],
        "link_scale": [link.prior_scale if is_averaged else 1 for link in spec.links],
        "centre": np.array(spec.centre),
        "U": len(unit_curve),
        "C": len(terms),
        "level_count": level_counts,
        "level": levels + 1,
        "unit_curve": unit_curve + 1,
        "intercept_location": intercept,
        "intercept_variance": np.column_stack(variances),
        "working_response": effect + np.outer(intercept[unit_curve], [1, 0]),
        "working_weight": weight,
        "overlap": compute_overlap(levels, weight[:, 0] + 1e-6, level_counts) if terms else [],
        "crossing": compute_crossing(terms),
    }


def _encode_priors(spec: DoseSpec, names: tuple[str, ...]) -> dict[str, Any]:
    return {f"prior_{n}": spec.priors.get(n, Prior("flat")).encode_for_stan() for n in names}


def _create_job(
    program: str,
    modes: Modes,
    stan_data: dict[str, Any],
    starts: dict[str, Start],
    variables: list[str],
) -> Job:
    settings = build_start_settings(starts)
    if np.abs(x := modes.data.treated.x).max() > 1000 * x.std():
        settings["sig_figs"] = 17  # intercept and slope * x nearly cancel
    common = ["link", "intercept", "slope", "hormesis", "cluster_sd", "shift"]
    return Job(program, stan_data, settings, (*common, *variables), FastSampler(modes, settings))
