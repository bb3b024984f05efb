"""The notes of an abundance fit."""

from collections.abc import Iterator

import numpy as np

from pywrap.analyses.abundance import estimates, families, recognition, tables
from pywrap.analyses.abundance.numerics.checks import MIN_P_VALUE
from pywrap.analyses.abundance.spec import AbundanceResult
from pywrap.analyses.abundance.text import name_model
from pywrap.core.formatting import format_list, format_number
from pywrap.core.notes import Note

_LARGE_VISIT_SD = 0.2  # for the 5% quantile of visit_sd
_MISFIT_CAUSES = {
    "repeated": "animals may be in groups, or move between visits",
    "occupancy": "detection may vary between sites",
    "removal": "capture may change between passes",
    "distance": "distances may be rounded, or animals may move away or be in groups",
}


def write_notes(fit: AbundanceResult) -> Iterator[Note]:
    if fit.ok:
        if not estimates.is_identified(fit):
            yield _write_identification_note(fit)
        yield from _write_model_notes(fit)
    yield from _write_data_notes(fit)


def _write_identification_note(fit: AbundanceResult) -> Note:
    survey, survey_type = fit.data.survey, fit.data.survey_type
    is_occupancy = survey_type.state == "occupancy"
    if not survey.count.any():
        reason = "nothing was counted, so the sites may be empty or detection near zero"
    elif survey.visit_counts.max() < 2:
        reason = "no site was visited twice"
    else:
        limit = "occupancy of every site with low" if is_occupancy else "unlimited abundance with"
        reason = (
            "the catches do not clearly decline, and "
            * (survey.protocol.kind == "removal")
            + f"{limit} detection{' near zero' * (not is_occupancy)} fits about as well as any "
            f"estimate (likelihood ratio statistic {estimates.compute_bound_statistic(fit):.1f}; "
            "a bound needs 3.8)"
        )
    advice = f"More {survey_type.visit_plural} or sites would help, "
    advice += "or a prior on detection from other work"
    advice += ", such as detection='beta(8, 12)'" * (survey_type.detection == "detection")
    prior = fit.options.prior
    if not isinstance(prior, str) and {survey_type.state, survey_type.detection} & set(prior):
        advice = "The estimate is as good as the prior that you gave"
    subject = "occupancy" if is_occupancy else "N"
    return Note("not_identified", f"These data do not identify {subject}: {reason}. {advice}.")


def _write_model_notes(fit: AbundanceResult) -> Iterator[Note]:
    spec, model = fit.spec, name_model(fit)
    if not tables.passes_check(fit):
        advice = "families() compares the other families. " * (
            spec.family not in ("auto", "bernoulli")
        )
        if spec.is_family_automatic:
            advice = (
                "Neither the negative binomial nor the zero-inflated family both fits and "
                "identifies N. "
            )
        yield Note(
            "poor_fit",
            f"The {model} model fails its predictive check, on {_describe_failures(fit)}. {advice}"
            f"A covariate may be missing, or {_MISFIT_CAUSES[fit.data.survey.protocol.kind]}.",
        )
    if families.is_poisson_replaced(fit):
        poisson = families.fit_families(fit)["poisson"]
        yield Note(
            "poisson_rejected",
            f"The Poisson model fails its predictive check, on {_describe_failures(poisson)}. "
            f"The {model} passes it and is used. families() gives the estimates "
            "under each family, and family='poisson' keeps the Poisson.",
        )
    elif spec.family == "auto" and (family := families.find_nearest_family(fit)) != "poisson":
        departure = "More sites are empty" if family == "zero_inflated" else "Sites differ more"
        yield Note(
            "poisson_rejected",
            f"{departure} than Poisson abundance allows, and the estimates allow for that. "
            "families() gives them under each named family.",
        )
    if "visit" in spec.heterogeneity:
        low, median = np.quantile(fit.posterior["visit_sd"].values, [0.05, 0.5])
        if low > _LARGE_VISIT_SD:
            yield Note(
                "varying_detection",
                f"Detection varies between visits (visit_sd about {format_number(median, 2)}), "
                "which widens the intervals of N. To narrow them, record what changes between "
                "visits and name it in detection=, make more visits to each site, or use removal "
                "passes or distance bands, which measure detection within one visit. If animals "
                "are detected in groups, count the groups.",
            )


def _write_data_notes(fit: AbundanceResult) -> Iterator[Note]:
    survey = fit.data.survey
    yield from fit.data.notes
    if len(unvisited := np.flatnonzero(survey.visit_counts == 0)):
        labels = fit.data.unit_labels
        subject = "N" if fit.data.survey_type.state == "abundance" else "occupancy"
        yield Note(
            "unvisited_sites",
            f"With no count, {subject} is predicted from the other sites, and included in the "
            f"total, at {format_list(labels[i] for i in unvisited)}.",
        )
    if survey.protocol.kind == "repeated":
        if totals := recognition.describe_removal_decline(survey):
            yield Note(
                "declining_counts",
                f"The totals of successive visits decline as removal catches do: {totals}. If "
                "animals were removed, or not counted again, N is wrong: give survey='removal'.",
            )
        if recognition.is_detection_table(survey):
            yield Note(
                "detections_only",
                "Every count is 0 or 1. If they record only whether the species was detected, N is "
                "underestimated: give survey='occupancy'.",
            )
    designs = (survey.x[survey.visit_counts > 0], survey.w)
    for response, design in zip(fit.data.covariates, designs, strict=True):
        if design.size and np.linalg.matrix_rank(design - design.mean(axis=0)) < design.shape[1]:
            yield Note(
                "collinear",
                f"The counts cannot separate the covariates of {response}: one is constant, or a "
                "combination of others, where counts were made. Their slopes depend on the prior.",
            )


def _describe_failures(fit: AbundanceResult) -> str:
    failed = tables.tabulate_check(fit).query("~passed")["statistic"]
    return f"{format_list(f'the {name}' for name in failed)} (p < {MIN_P_VALUE})"
