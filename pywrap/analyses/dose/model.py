"""The Stan job of an assay, and the labelling of its draws."""

from typing import Any

import numpy as np

from pywrap.analyses.dose.curves import Curves
from pywrap.analyses.dose.data import DoseData
from pywrap.analyses.dose.options import SLOPE_CODES, DoseOptions
from pywrap.analyses.dose.sampling.jobs import build_quantal_job, build_response_job
from pywrap.analyses.dose.sampling.laplace import approximate_posterior, build_sampler_settings
from pywrap.analyses.dose.spec import AVERAGE, DoseSpec
from pywrap.components.clusters import label_cluster_sd
from pywrap.components.links import LINKS
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array
from pywrap.core.draws import Posterior, Variable
from pywrap.core.formatting import format_list
from pywrap.engine import Job, Run
from pywrap.workflow.fit import Fit

type DoseResult = Fit[DoseOptions, DoseData, DoseSpec]

_PLAIN_PRIORS = ("intercept", "slope", "slope_sd", "background", "correlation")
_BY_CURVE = ("intercept", "slope", "time_slope", "plateau", "asymptote", "hormesis", "ld50")
_PARAMETERS = (
    *("intercept", "slope", "slope_mean", "slope_sd", "time_slope", "background", "control"),
    *("plateau", "asymptote", "hormesis", "correlation", "sigma", "proportional_share"),
    *("dispersion", "cluster_sd", "cluster_control_sd", "shift", "control_shift"),
)


def build_job(data: DoseData, spec: DoseSpec) -> Job:
    """The job of the simplest program that fits the model."""
    if data.is_response:
        return build_response_job(data, spec)
    return _build_plain_job(data, spec) if spec.is_plain else build_quantal_job(data, spec)


def label_draws(run: Run, data: DoseData, spec: DoseSpec) -> Posterior:
    """The parameters under the user's labels, and the LD50 in dose units."""
    fixed = {"slope", "plateau", "asymptote"} - spec.priors.keys()
    values = {
        name: run.values[name]
        for name in _PARAMETERS
        if name in run.values and name not in fixed and run.values[name].size
    }
    if spec.slopes == "common" and data.has_dose and not spec.has_hormesis:
        values["slope"] = values["slope"][..., :1]
    if spec.link == AVERAGE:
        values["link"] = run.values["link"][..., None] - 1
    if spec.is_plain:
        values["ld50"] = data.axis.convert_to_dose(run.values["ld50"])
    elif not data.is_response and data.time_name is None:
        values["ld50"] = _compute_ld50(values, data, spec)
    coords: dict[str, Any] = {}
    if data.groups != [None]:
        coords = {name: {"group": data.groups} for name in _BY_CURVE}
        if "slope" in values and values["slope"].shape[-1] < data.curve_count:
            del coords["slope"]
    if data.curve_count > 1:
        groups, sources = np.array(data.groups), range(1, max(spec.background_of) + 1)
        labels = [format_list(groups[spec.background_index == source]) for source in sources]
        coords["background"] = coords["control"] = {"controls": labels}
    if spec.has_clusters:
        terms = label_cluster_sd(values["cluster_sd"], data.units.terms)["cluster_sd"].coords
        coords["cluster_sd"] = coords["cluster_control_sd"] = terms
        coords["shift"] = coords["control_shift"] = {"unit": data.units.labels}
    return {
        name: Variable(draws, coords[name]) if name in coords else Variable(draws[..., 0])
        for name, draws in values.items()
    }


def build_curves(data: DoseData, spec: DoseSpec, values: dict[str, Array]) -> Curves:
    """The curves of draws shaped (chain, draw, ...), with the chains concatenated."""
    draws = {name: x.reshape(x.shape[0] * x.shape[1], -1) for name, x in values.items()}
    return Curves.from_parameters(data, spec, draws)


def _compute_ld50(values: dict[str, Array], data: DoseData, spec: DoseSpec) -> Array:
    curves = build_curves(data, spec, values)
    x = np.column_stack([curves.solve_for_x(k, 0.5, "control") for k in range(data.curve_count)])
    return data.axis.convert_to_dose(x).reshape(values["intercept"].shape)


def _build_plain_job(data: DoseData, spec: DoseSpec) -> Job:
    """The inputs of logistic.stan, with sufficient statistics in place of the batches."""
    batches, weight = spec.merge_equal_batches(data.batches)
    approximation = approximate_posterior(data, spec)
    stan_data: dict[str, Any] = {
        "N": len(batches),
        "G": data.curve_count,
        "curve": batches.curve + 1,
        "dose": batches.x,
        "control": batches.control.astype(int),
        "trials": batches.trials,
        "events": batches.events,
        "weight": weight,
        "log_dose": 0,  # x is already a logarithm, to the user's base
        "link": LINKS[spec.link].stan_code,
        "slopes": SLOPE_CODES[spec.slopes],
        "overdispersed": spec.get_family().stan_code,
        "B": max(spec.background_of),
        "background_of": spec.background_index,
        "falling": spec.falling_mask.astype(int),
        "centre": np.array(spec.centre),
        "pivot": approximation.pivot,
        "slope_approximation": approximation.slopes if spec.slopes == "pooled" else [],
        "prior_only": 0,
        "pointwise": 0,
    }
    for name in _PLAIN_PRIORS:
        stan_data[f"prior_{name}"] = spec.priors.get(name, Prior("flat")).encode_for_stan()
    settings = build_sampler_settings(data, spec, batches, approximation)
    return Job("logistic", stan_data, settings, variables=(*_PLAIN_PRIORS, "slope_mean", "ld50"))
