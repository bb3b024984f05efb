"""The comparison of the families of abundance, and the choices of model that need draws."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.abundance import estimates, sizes
from pywrap.analyses.abundance.numerics.counts import SiteChunk
from pywrap.analyses.abundance.numerics.likelihood import map_partitions
from pywrap.analyses.abundance.spec import AbundanceResult, AbundanceSpec
from pywrap.components.families.counts import COUNT_FAMILIES
from pywrap.core.arrays import Array
from pywrap.core.outputs import memoize
from pywrap.engine import run_in_parallel
from pywrap.stats.cross_validation import compare_models, compute_leave_one_out
from pywrap.stats.intervals import summarize_draws
from pywrap.workflow.analysis import Revision

# Under family="auto", a 2.5% quantile above these values is a departure from the Poisson.
_NEGLIGIBLE_ZERO_INFLATION, _NEGLIGIBLE_DISPERSION = 0.05, 0.02
_MAX_UNSMOOTHED_RANGE = 2.0  # of a site's log likelihood over the draws
_FIXED_TERMS = ("round", "season")  # the heterogeneity that is not random


def find_nearest_family(fit: AbundanceResult) -> str:
    """The fitted family or, under "auto", the simplest named one that the posterior allows."""
    if fit.spec.family != "auto":
        return fit.spec.family
    parameters = estimates.get_parameters(fit)
    if np.quantile(parameters["zero_inflation"], 0.025) > _NEGLIGIBLE_ZERO_INFLATION:
        return "zero_inflated"
    dispersion = parameters["dispersion"] + parameters.site_variance
    return (
        "negative_binomial"
        if np.quantile(dispersion, 0.025) > _NEGLIGIBLE_DISPERSION
        else "poisson"
    )


def fit_families(fit: AbundanceResult) -> dict[str, AbundanceResult]:
    """The same data and priors under each named family.

    The alternatives to "auto" keep only its terms of rounds and seasons, as its other variation in
    detection would conceal the misfit of a family.
    """
    spec = fit.spec
    kept = tuple(
        name for name in spec.heterogeneity if spec.family != "auto" or name in _FIXED_TERMS
    )
    others = fit.fit_alternatives(
        {
            family: partial(replace, spec, family=family, heterogeneity=kept)
            for family in COUNT_FAMILIES
            if family != spec.family
        }
    )
    return {family: others.get(family, fit) for family in COUNT_FAMILIES}


@memoize
def cross_validate(fit: AbundanceResult) -> tuple[Array, Array]:
    """Each visited site's leave-one-out expected log predictive density, and its Pareto k."""
    survey = estimates.get_survey(fit)

    def validate_chunks(chunks: Iterator[SiteChunk]) -> Array:
        results = np.zeros((2, survey.site_count))
        for chunk in chunks:
            log_likelihood = chunk.compute_log_likelihood()
            # Importance ratios within so narrow a range have no tail to smooth.
            is_narrow = fit.spec.is_large & (np.ptp(log_likelihood, axis=0) < _MAX_UNSMOOTHED_RANGE)
            narrow = log_likelihood[:, is_narrow]
            results[0, chunk.sites[is_narrow]] = narrow[0] - np.log(
                np.exp(narrow[0] - narrow).mean(axis=0)
            )
            results[:, chunk.sites[~is_narrow]] = compute_leave_one_out(
                log_likelihood[:, ~is_narrow]
            )
        return results

    parts = map_partitions(validate_chunks, survey, estimates.get_parameters(fit))
    elpd, pareto_k = np.sum(parts, axis=0)[:, survey.visit_counts > 0]
    return elpd, pareto_k


def tabulate_comparison(fit: AbundanceResult) -> pd.DataFrame:
    fits = fit_families(fit)

    def evaluate_family(other: AbundanceResult) -> tuple[tuple[Array, Array], dict[str, Any]]:
        return cross_validate(other), _summarize_family(other)

    tasks = (partial(evaluate_family, other) for other in fits.values())
    results = dict(zip(fits, run_in_parallel(tasks), strict=True))
    rows = compare_models({name: result[0] for name, result in results.items()}, "family")
    return pd.DataFrame([row | results[row["family"]][1] for row in rows])


def _summarize_family(fit: AbundanceResult) -> dict[str, Any]:
    draws, total = estimates.select_draws(fit), sizes.summarize_sizes(fit).total_draws[:, -1]
    return {
        "passed": estimates.run_check(fit).passed,
        "identified": estimates.is_identified(fit),
        **{name: np.median(draws[name].values) for name in ("abundance", "detection")},
        **summarize_draws(total, fit.options.level, interpolate=False),
    }


def is_poisson_replaced(fit: AbundanceResult) -> bool:
    return fit.spec.is_family_automatic and fit.spec.family != "poisson"


def has_compared_families(fit: AbundanceResult) -> bool:
    """Whether family="select" fitted every family, as it does if the Poisson fails."""
    return is_poisson_replaced(fit) or (
        fit.spec.is_family_automatic and not estimates.run_check(fit).passed
    )


def revise_spec(fit: AbundanceResult) -> Revision[AbundanceSpec] | None:
    """Replace a Poisson that fails its check by the best family that passes it and identifies N.

    Predictive accuracy alone is insufficient: the negative binomial may predict best with an
    implausibly large abundance and detection near 0.
    """
    if not (fit.ok and has_compared_families(fit)):
        return None
    others = [other for other in fit_families(fit).values() if other is not fit]
    adequate = [other for other in others if other.ok and estimates.run_check(other).passed]
    adequate = list(filter(estimates.is_identified, adequate))
    if not adequate:
        return None
    if len(adequate) > 1:
        adequate.sort(key=lambda other: -cross_validate(other)[0].sum())
    return Revision(adequate[0].spec, adequate[0].spec.family, fit.spec.family)
