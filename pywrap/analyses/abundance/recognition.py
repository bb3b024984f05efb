"""Decisive evidence that counts, given as repeated counts, come from another type of survey."""

import numpy as np
from scipy.special import chdtr, xlogy

from pywrap.analyses.abundance.numerics.survey import Survey
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list, format_number
from pywrap.stats.removal import fit_decline

MIN_DETECTIONS = 20
MIN_LOG_LIKELIHOOD_RATIO = 4.0  # of 0/1 records against Poisson counts
MIN_SPREAD_P_VALUE = 0.005


def reject_other_surveys(survey: Survey) -> None:
    """Raise InputError if the counts are plainly detections or removal catches."""
    remedy = "If they are repeated counts of the same animals, give survey='repeated'."
    if is_detection_table(survey):
        raise InputError(
            f"The counts hold {int(survey.count.sum()):,} ones and no larger value, so they look "
            "like detections, which do not give abundance. For the share of sites occupied, give "
            f"survey='occupancy' (--survey occupancy). {remedy}"
        )
    if totals := describe_removal_decline(survey):
        raise InputError(
            f"The counts look like removal passes: their totals are {totals}. For passes that "
            f"each remove their catch, give survey='removal' (--survey removal). {remedy}"
        )


def is_detection_table(survey: Survey) -> bool:
    """Whether so many counts are 1 that counts of animals would include a larger one."""
    if survey.count.max() > 1 or survey.count.sum() < MIN_DETECTIONS:
        return False
    # Visits to a site are dependent, and sites pool visits, so both levels must agree.
    for values in (survey.count, survey.max_counts[survey.visit_counts > 0]):
        zero_count = (values == 0).sum()
        if values.sum() + xlogy(zero_count, zero_count / len(values)) < MIN_LOG_LIKELIHOOD_RATIO:
            return False
    return True


def describe_removal_decline(survey: Survey) -> str | None:
    """The totals of successive visits as text, if they decline as removal catches do."""
    counts = _select_complete_histories(survey)
    if counts.shape[1] < 2 or not fit_decline(totals := counts.sum(axis=0)).is_decisive:
        return None
    # Given its total, a site's catches are multinomial. Recounts of the same animals vary less.
    observed = counts[counts.any(axis=1)][:, totals > 0]
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
    df = (observed.shape[0] - 1) * (observed.shape[1] - 1)
    if df and chdtr(df, ((observed - expected) ** 2 / expected).sum()) < MIN_SPREAD_P_VALUE:
        return None
    return format_list(map(format_number, totals))


def _select_complete_histories(survey: Survey) -> Array:
    """The first k counts of the sites that have k, for the k that gives the most counts."""
    rows = survey.histories
    sizes = (rows >= 0).sum(axis=0) * np.arange(rows.shape[1])
    length = sizes.argmax() + 1
    return survey.count[rows[survey.visit_counts >= length, :length]]
