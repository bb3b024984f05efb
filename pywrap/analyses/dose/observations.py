"""Each batch's likelihood and replicates, given draws of the curves.

On a curve with dose errors, the batches of a treated cell share one beta-distributed probability,
and so are not independent. The samplers sum over whether a curve has them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import betaln, expit, logit

from pywrap.analyses.dose.batches import Batches
from pywrap.analyses.dose.curves import Curves
from pywrap.analyses.dose.spec import DoseSpec
from pywrap.components.families.binomial import compute_beta_shapes, draw_binomial
from pywrap.components.families.record import Distribution
from pywrap.core.arrays import Array, Index

BLOCK_ELEMENTS = 2_000_000  # draws times batches evaluated at once


def iterate_blocks(curves: Curves, batches: Batches) -> Iterator[slice]:
    width = max(1, BLOCK_ELEMENTS // len(curves))
    return (slice(start, start + width) for start in range(0, len(batches), width))


def draw_dose_errors(curves: Curves, rng: np.random.Generator) -> Array:
    """Whether each curve has dose errors in each draw, from the conditional posterior."""
    spec = curves.spec
    batches, weight = spec.merge_equal_batches(curves.data.batches[~curves.data.batches.control])
    totals = replace(batches, events=weight * batches.events, trials=weight * batches.trials)
    totals = totals.sum_counts(*spec.get_cell_fields())
    log_odds = np.full(curves.slope.shape, logit(spec.dose_error_probability))
    for rows, factor in ((totals, np.ones(len(totals))), (batches, -weight)):
        for block in iterate_blocks(curves, rows):
            part = rows[block]
            alpha, beta = compute_beta_shapes(curves.predict_batches(part))
            terms = betaln(alpha + part.events, part.trials - part.events + beta)
            terms = factor[block] * (terms - betaln(alpha, beta))
            curve, starts = np.unique(part.curve, return_index=True)
            log_odds[:, curve] += np.add.reduceat(terms, starts, axis=1)
    return np.asarray(rng.random(log_odds.shape) < expit(log_odds), dtype=float)


def iterate_log_likelihoods(curves: Curves, batches: Batches) -> Iterator[Array]:
    """Each batch's log likelihood given the other batches, in blocks shaped (draw, batch)."""
    spec, first = curves.spec, _find_first_batches(curves.spec, batches)
    other_events, other_trials = (
        np.bincount(first, counts)[first] - counts for counts in (batches.events, batches.trials)
    )
    for block in iterate_blocks(curves, batches):
        part = batches[block]
        distribution = curves.predict_batches(part)
        if spec.dose_error_probability:
            alpha, beta = compute_beta_shapes(distribution)
            alpha += curves.dose_error[:, part.curve] * other_events[block]
            beta += curves.dose_error[:, part.curve] * (other_trials - other_events)[block]
            total = alpha + beta
            distribution = Distribution(alpha / total, 1 / (1 + total), part.trials, beta / total)
        yield spec.get_family().compute_log_probability(part.events, distribution)


def draw_replicates(
    curves: Curves, batches: Batches, distribution: Distribution, rng: np.random.Generator
) -> Array:
    """New outcomes of `batches`, whose marginal distribution is given."""
    spec = curves.spec
    if not spec.dose_error_probability:
        return spec.get_family().draw_sample(rng, distribution)
    probability = rng.beta(*compute_beta_shapes(distribution))
    shared = probability[:, _find_first_batches(spec, batches)]
    has_errors = curves.dose_error[:, batches.curve]
    return draw_binomial(rng, batches.trials, np.where(has_errors, shared, probability))


def _find_first_batches(spec: DoseSpec, batches: Batches) -> Index:
    """For each batch, the index of the first batch of its cell; for a control, its own."""
    order, starts = batches.sort_into_runs(*spec.get_cell_fields())
    first = np.repeat(order[starts], np.diff(starts, append=len(order)))[np.argsort(order)]
    return np.where(batches.control, np.arange(len(batches)), first)
