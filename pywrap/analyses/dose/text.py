"""The answer, the model and the priors, as text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.dose import tables
from pywrap.analyses.dose.estimates import get_curves
from pywrap.analyses.dose.model import DoseResult
from pywrap.analyses.dose.spec import AVERAGE
from pywrap.components.clusters import describe_clusters
from pywrap.core.formatting import (
    format_count,
    format_interval,
    format_limits,
    format_list,
    format_number,
    format_percent,
    format_probability,
)
from pywrap.stats.intervals import compute_summary_probabilities

MAX_SENTENCES = 6
_CONCENTRATION = re.compile(
    r"(?i:conc|pp[mb]|(g|mol)[ _/]*(per)?[ _]*m?l(?![a-z]))|(?<![A-Za-z])[munµμ]M(?![A-Za-z])"
)
_SUBLETHAL_EFFECT = re.compile(
    r"(?i)mobil|affected|knock|paraly|tumou?r|abnormal|malform|inhibit|germinat|hatch|settle|emerg"
)
_SLOPE_DESCRIPTIONS = {
    "separate": "its own slope",
    "common": "the one common slope",
    "pooled": "a partially pooled slope ~ normal(slope_mean, slope_sd)",
}


def format_estimate_name(fit: DoseResult, p: float | str = "p") -> str:
    """For example "LD50", "LC90", "EC10" or "LTp", from the names of the columns."""
    data, prefix = fit.data, "EC" if fit.data.is_response else "LT"
    if data.has_dose and not data.is_response:
        prefix = "E" if _SUBLETHAL_EFFECT.search(data.event_name) else "L"
        prefix += "C" if _CONCENTRATION.search(data.axis.dose_name) else "D"
    return prefix + (p if isinstance(p, str) else f"{100 * p:g}")


def write_answer(fit: DoseResult) -> Iterator[str]:
    """A sentence for each estimate and ratio, unless they are many."""
    data = fit.data
    scale = "linear" if data.axis.base is None else "log"
    units = f"Doses are in the units of {data.axis.dose_name}, fitted on the {scale} scale."
    if not data.has_dose:
        units = f"Times are in the units of {data.time_name}."
    elif data.time_name is not None:
        units += f" These are at the last time, {data.time_name} = {data.times[-1]:g}."
    rows = tables.compute_main_table(fit).to_dict("records")
    if len(rows) > MAX_SENTENCES:
        curves, kind = format_count(data.curve_count, "curve"), "lethal times"
        if data.has_dose:
            kind = "effective doses" if format_estimate_name(fit)[0] == "E" else "lethal doses"
        yield f"The table gives the {kind} of {curves}. {units}"
        return
    yield " ".join([*(_describe_estimate(fit, row) for row in rows), units])
    if tables.has_several_curves(fit):
        ratios = tables.compute_potency(fit).to_dict("records")
        yield " ".join(_describe_ratio(fit, row) for row in ratios)
    if fit.spec.has_hormesis:
        shares = (get_curves(fit).hormesis > 0).mean(axis=0)
        parts = [
            format_probability(share) + ("" if group is None else f" for {group}")
            for share, group in zip(shares, data.groups, strict=True)
        ]
        yield f"The probability of hormesis is {format_list(parts)}."


def describe_model(fit: DoseResult) -> Iterator[str]:
    data, spec = fit.data, fit.spec
    terms = ["intercept", *[f"slope * {data.axis.x_name}"] * data.has_dose]
    terms += [f"time_slope * ln({data.time_name})"] * (data.time_name is not None)
    function = "F" if spec.link == AVERAGE else f"inverse {spec.link}"
    formula = f"{function}({' + '.join(terms)})"
    yield from (_describe_response if data.is_response else _describe_events)(fit, formula)
    if spec.link == AVERAGE:
        yield (
            f"F is averaged over the {format_list(link.name for link in spec.links)} links, each "
            "with its median at 0 and scaled to match the logit."
        )
    if data.curve_count > 1:
        slopes = _SLOPE_DESCRIPTIONS[spec.slopes] if data.has_dose else "time_slope"
        yield f"Each curve has its own intercept and {slopes}."
    if spec.has_clusters:
        axis = data.axis.x_name if data.has_dose else f"ln({data.time_name})"
        yield describe_clusters(data.units.terms, f" that shifts the curve along {axis}")
        if data.is_response:
            yield "Each also has one on the control mean, with sd cluster_control_sd."


def _describe_events(fit: DoseResult, formula: str) -> Iterator[str]:
    data, spec, name = fit.data, fit.spec, format_estimate_name(fit)

    def format_probability_of_event(*, is_falling: bool) -> str:
        text = formula
        if spec.plateau_probability:
            text = f"(1 - plateau + plateau * {text})" if is_falling else f"plateau * {text}"
        if any(spec.background_of):
            text = f"{'' if is_falling else 'background + '}(1 - background) * {text}"
        return text

    texts = dict.fromkeys(format_probability_of_event(is_falling=f) for f in sorted(spec.falling))
    yield f"P({data.event_name}) = {'; or, on a falling curve, '.join(texts)}."
    detail = ": subjects in one batch are correlated" if spec.is_overdispersed else ""
    yield f"Counts are {spec.get_family().description}{detail}."
    if spec.dose_error_probability:
        yield (
            f"With prior probability {spec.dose_error_probability:g}, a curve has dose errors: "
            "that correlation holds between all the subjects of a dose."
        )
    if data.time_name is not None:
        hazard = " The background is a constant hazard, given as its total by the last time."
        yield (
            "Times are interval-censored: each count is of the subjects still at risk."
            + hazard * any(spec.background_of)
        )
    if 0 < spec.plateau_probability < 1:
        yield f"The plateau is exactly 1 with prior probability {1 - spec.plateau_probability:g}."
    if spec.has_hormesis:
        yield (
            "With prior probability 0.5, hormesis multiplies the background by "
            "exp(-hormesis * dose / the middle dose)."
        )
    if any(spec.falling):
        yield f"Where events fall with dose, the {name} is the dose that reduces them by p."
    if any(spec.background_of):
        yield f"The {name} is the dose at which the Abbott-corrected response is p."


def _describe_response(fit: DoseResult, formula: str) -> Iterator[str]:
    spec = fit.spec
    scale = "asymptote + (control - asymptote)" if "asymptote" in spec.priors else "control"
    centre = "median" if spec.family == "lognormal" else "mean"
    yield f"The {centre} of {fit.data.event_name} = {scale} * (1 - {formula})."
    detail = ""
    if "proportional_share" in spec.priors:
        detail = (
            f", with sd sigma at a mean of {format_number(spec.y_typical)}. Of that variance, "
            "proportional_share grows with the square of the mean"
        )
    yield f"The response is {spec.get_family().description}{detail}."
    if 0 < spec.plateau_probability < 1:
        yield f"The asymptote is exactly 0 with prior probability {1 - spec.plateau_probability:g}."
    if spec.sigma_floor:
        yield f"As extreme values are tied, the sd is at least {format_number(spec.sigma_floor)}."
    if spec.has_hormesis:
        yield "With prior probability 0.5, the curve is Brain and Cousens's, which has hormesis."
    yield "At the ECp, the curve is p of the way from the control to the asymptote."


def describe_priors(fit: DoseResult) -> dict[str, str]:
    details = {
        "intercept": f", at {'each' if fit.data.curve_count > 1 else 'the'} curve's middle dose",
        "slope": f", per unit of {fit.data.axis.x_name}"
        + ", for the curves' mean slope" * (fit.spec.slopes == "pooled"),
        **dict.fromkeys(("slope_sd", "cluster_control_sd"), ", above 0"),
    }
    return {
        name: f"{prior}{details.get(name, '') if prior.is_proper else ''}"
        for name, prior in fit.spec.priors.items()
    }


def _describe_estimate(fit: DoseResult, row: Mapping[Any, Any]) -> str:
    subject, level = f"The {format_estimate_name(fit, row['p'])}", fit.options.level
    subject += "" if pd.isna(row["group"]) else f" of {row['group']}"
    if pd.isna(side := row["bound"]):
        text = f"{subject} is {format_interval(row['median'], row['lower'], row['upper'], level)}"
        if "new_lower" in row:
            limits = format_limits(row["median"], row["new_lower"], row["new_upper"])[1:]
            column = fit.data.units.terms[0].column
            text += f" for a typical {column}, and {' to '.join(limits)} for a new one"
        if row["upper"] == np.inf and row["prob_not_reached"]:
            probability = format_probability(row["prob_not_reached"])
            text += f"; with probability {probability} it is not reached"
        return f"{text}."
    if row["prob_not_reached"] > 0.5:
        probability = format_probability(row["prob_not_reached"])
        return f"{subject} is not reached, with probability {probability}: the curve levels off."
    probability = format_probability(row[f"prob_{side}"])
    ends = ("highest dose", "lowest dose") if fit.data.has_dose else ("last time", "first time")
    bound = f"{side} {row['bound_dose']:g}, the {ends[side == 'below']}"
    if row[f"prob_{side}"] > 0.5:
        return f"{subject} is {bound}, with probability {probability}."
    return (
        f"{subject} is undetermined: with probability {format_probability(row['prob_outside'])} "
        f"it is outside the tested doses, and with probability {probability} it is {bound}."
    )


def _describe_ratio(fit: DoseResult, row: Mapping[Any, Any]) -> str:
    level = fit.options.level
    probability = f"with probability {format_percent(compute_summary_probabilities(level)[2])}"
    if pd.isna(row["bound"]):
        value = format_interval(row["median"], row["lower"], row["upper"], level)
    elif row["bound"] == "above" and 0 < row["lower"] < np.inf:
        value = f"over {format_number(row['lower'], 2)}, {probability}"
    elif row["bound"] == "below" and 0 < row["upper"] < np.inf:
        value = f"under {format_number(row['upper'], 2)}, {probability}"
    else:
        value = "not known, as the tested doses do not bracket both"
    name = format_estimate_name(fit, row["p"])
    meaning = ""
    if pd.isna(row["bound"]) and fit.data.has_dose and 0 < row["median"] < np.inf:
        ratio = format_number(row["median"], 2)
        meaning = f": {row['group']} needs about {ratio} times the dose for the same effect"
    return f"The {name} ratio of {row['group']} to {row['reference']} is {value}{meaning}."
