"""The answer, the model and the priors of an abundance fit, as text."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from pywrap.analyses.abundance import estimates, families, sizes, tables
from pywrap.analyses.abundance.spec import AbundanceResult, list_prior_names
from pywrap.components.clusters import describe_clusters
from pywrap.components.families.counts import COUNT_FAMILIES
from pywrap.core.arrays import Array
from pywrap.core.formatting import (
    format_count,
    format_interval,
    format_list,
    format_number,
    format_probability,
)
from pywrap.stats.intervals import summarize_draws

_DISTRIBUTIONS = {
    "poisson": "Poisson(lambda)",
    "negative_binomial": "negative binomial, mean lambda, variance lambda + dispersion * lambda^2",
    "zero_inflated": "0 with probability zero_inflation, otherwise Poisson(lambda)",
    "auto": "zero-inflated negative binomial with mean lambda, which is Poisson where dispersion "
    "and zero_inflation are 0",
}
_KEY_FUNCTIONS = {
    "half_normal": "half-normal: exp(-distance^2 / (2 scale^2))",
    "hazard_rate": "hazard-rate: 1 - exp(-(distance / scale)^-hazard_shape)",
    "mixture": "hazard_share times the hazard-rate function, 1 - exp(-(distance / scale)^"
    "-hazard_shape), plus the rest times the half-normal, exp(-distance^2 / (2 scale^2))",
}
MAX_ANSWER_TERMS = 4  # of each linear predictor
_RATIO_SUBJECTS = {
    "abundance": "Expected abundance is",
    "occupancy": "The odds of occupancy are",
    "detection": "The odds of detection are",
    "scale": "The detection distance is",
}
_SLOPE_UNIT = ", per standard deviation of a number or between levels"
_PRIOR_UNITS = {
    **dict.fromkeys(["abundance_slope", "occupancy_slope", "detection_slope"], _SLOPE_UNIT),
    **dict.fromkeys(["trend", "detection_trend"], ", per standard deviation of the seasons"),
    "capture_trend": ", per pass",
    "round_effect": ", on each orthonormal contrast",
}


def name_model(fit: AbundanceResult) -> str:
    """The word before "model" in a sentence."""
    family = COUNT_FAMILIES.get(fit.spec.family)
    return family.description if family else fit.data.survey_type.state


def write_answer(fit: AbundanceResult) -> Iterator[str]:
    data, level, is_identified = fit.data, fit.options.level, estimates.is_identified(fit)
    survey_type, seasons, draws = data.survey_type, data.layout.seasons, estimates.select_draws(fit)
    is_occupancy = survey_type.state == "occupancy"
    sites = format_count(len(data.sites), "site") + (f" in season {seasons[-1]}" if seasons else "")
    conditions = " in average conditions" * bool(data.survey.x.size or data.survey.w.size)
    row = tables.tabulate_sizes(fit).iloc[data.layout.season_count - 1]
    total = format_interval(float(row["median"]), float(row["lower"]), float(row["upper"]), level)
    format_estimate = partial(_format_estimate, level=level)

    if not is_identified:
        minimum = format_number(sizes.count_minimum(fit))
        if is_occupancy:
            yield (
                "These data do not identify occupancy: they cannot separate it from detection. A "
                "rare species often seen and a widespread one rarely seen would both give them."
            )
            known = f"at least {minimum} of {sites} are occupied"
        else:
            yield (
                "These data do not identify N: they cannot separate abundance from detection. Few "
                "animals often seen and very many rarely seen would both give such counts."
            )
            occasion = {"removal": "the first pass", "distance": "a survey"}
            bound = "all counts" if survey_type.is_multinomial else "each site's largest count"
            known = (
                f"the expected count on {occasion.get(data.survey.protocol.kind, 'a visit')}"
                f"{conditions} is {format_estimate(draws['expected_count'].values)}, and that the "
                f"total over {sites} is at least {minimum}, the sum of {bound}"
            )
        yield (
            f"They do show that {known}. The posterior puts it at {total}, but the median and the "
            "upper limit depend on the prior."
        )
    if not tables.passes_check(fit):
        yield (
            f"The {name_model(fit)} model does not fit these counts, so its estimates may be "
            "biased and its intervals too narrow. See the notes."
        )
    if is_identified:
        subject = "number occupied out of" if is_occupancy else "total abundance over"
        sentences = [f"The {subject} {sites} is {total}."]
        if fit.options.breaks:
            density = format_estimate(draws["density"].values)
            sentences.append(f"The density{conditions} is {density} per hectare.")
        if is_occupancy:
            occupancy = format_estimate(draws["occupancy"].values)
            first = f" in season {seasons[0]}" if seasons else ""
            sentences.append(f"The probability of occupancy{first}{conditions} is {occupancy}.")
        detection = format_estimate(draws["detection"].values)
        sentences.append(
            f"The probability that {survey_type.detection_subject}{conditions} is {detection}."
        )
        if families.is_poisson_replaced(fit):
            sentences.append(f"Abundance is {name_model(fit)}, as the Poisson failed its check.")
        yield " ".join(sentences)
    yield from filter(None, [" ".join(_describe_slopes(fit, is_identified))])
    if seasons:
        growth = estimates.compute_growth(fit)
        yield (
            f"From {seasons[0]} to {seasons[-1]}, the growth ratio of {survey_type.state} is "
            f"{format_estimate(growth)} per {fit.options.season}. The probability of a decline is "
            f"{format_probability(float((growth < 1).mean()))}."
        )
    if "colonisation" in draws:
        yield (
            f"Between seasons, the probability of colonisation is "
            f"{format_estimate(draws['colonisation'].values)}, and that of extinction is "
            f"{format_estimate(draws['extinction'].values)}."
        )


def _format_estimate(values: Array, level: float) -> str:
    return format_interval(*map(float, summarize_draws(values.ravel(), level).values()))


def _describe_slopes(fit: AbundanceResult, is_identified: bool) -> Iterator[str]:
    """Each term's ratio, for a level or for a round step near a standard deviation."""
    for response, covariates in fit.data.covariates.items():
        # Without a bound on N, a ratio of abundance is still identified, but not one of odds.
        if not covariates.terms or not (is_identified or response == "abundance"):
            continue
        slopes, clauses = fit.posterior[f"{response}_slope"].flat, []
        for index, source in enumerate(covariates.sources[:MAX_ANSWER_TERMS]):
            if levels := covariates.levels.get(source):
                label = levels[1 + index - covariates.sources.index(source)]
                step, change = 1.0, f"where {source} is {label} and not {levels[0]}"
            else:
                step = float(f"{covariates.scale[index]:.0e}")
                change = f"when {source} rises by {format_number(step)}"
            ratio = _format_estimate(np.exp(step * slopes[:, index]), fit.options.level)
            clauses.append(f"by {ratio} {change}")
        subject = _RATIO_SUBJECTS["scale" if fit.spec.key and response == "detection" else response]
        remainder = " parameters() gives the other slopes." * (len(covariates.terms) > len(clauses))
        yield f"{subject} multiplied {format_list(clauses)}.{remainder}"


def describe_model(fit: AbundanceResult) -> list[str]:
    options, data, spec = fit.options, fit.data, fit.spec
    x_terms, w_terms = data.abundance_covariates.terms, data.detection_covariates.terms
    lines = [f"{', '.join(options.count)} ~ {data.survey_type.likelihood}"]
    if data.survey_type.state == "occupancy":
        state, scale = ["logit P(occupied) = logit occupancy"], " on logit occupancy"
        if data.layout.seasons:
            lines.append("After the first season, sites change by colonisation and extinction")
    else:
        state, scale = ["log lambda = log abundance"], " on log lambda"
        lines[0] += " within a season" * data.has_trend
        lines.append(f"N ~ {_DISTRIBUTIONS[spec.family]}; summed out with no upper bound")
    if options.area or options.length:
        state.append(f"log({options.area or 'hectares'} / {format_number(data.typical_area)})")
    state += [f"slope * {term}" for term in x_terms]
    state += [f"trend * {options.season}"] * data.has_trend
    detection = ["log scale = log detection_scale" if spec.key else "logit p = logit detection"]
    detection += [f"slope * {term}" for term in w_terms]
    detection += ["round_effect"] * ("round_effect" in _list_priors(fit))
    covariates = {"capture_trend": "earlier passes", "detection_trend": options.season}
    detection += [f"{name} * {covariates[name]}" for name in spec.detection_trends]
    lines += [" + ".join(state), " + ".join(detection)]
    if spec.key:
        edges = format_list(map(format_number, options.breaks or ()), 20)
        lines.append(f"Detection is {_KEY_FUNCTIONS[spec.key]}")
        lines.append(
            f"Sites are {'lines' if options.length else 'points'}, with band edges at {edges} m"
        )
    if data.survey_type.is_multinomial:
        lines.append(
            f"The {data.survey_type.visit_plural} are ordered {format_list(data.layout.visits)}"
        )
    if "visit" in spec.heterogeneity:
        lines.append("p varies at random between visits: logit p has an sd of about visit_sd")
    if "site" in spec.heterogeneity:
        lines.append("p varies at random between sites: logit p has an sd of about site_sd")
    if data.clusters:
        lines.append(describe_clusters(data.clusters, scale).removesuffix("."))
    if data.detection_clusters:
        text = describe_clusters(data.detection_clusters, " on detection").removesuffix(
            "cluster_sd."
        )
        lines.append(f"{text}detection_cluster_sd")
    if x_terms or w_terms or data.has_trend:
        lines.append("Covariates are centred at their means, and slopes are per unit of each")
    return lines


def describe_priors(fit: AbundanceResult) -> dict[str, str]:
    return {
        name: f"{fit.spec.priors[name]}{_PRIOR_UNITS.get(name, '')}" for name in _list_priors(fit)
    }


def _list_priors(fit: AbundanceResult) -> list[str]:
    names = list_prior_names(fit.data, fit.spec).values()
    return list(dict.fromkeys([fit.data.survey_type.state, *(n for each in names for n in each)]))
