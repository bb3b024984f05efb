"""Rank the settings of the factors by their predicted outcome."""

from dataclasses import dataclass
from math import prod

import numpy as np

from pywrap.analyses.factorial.data import group_rows
from pywrap.analyses.factorial.design import build_full_factorial, build_term_columns
from pywrap.analyses.factorial.levels import Signs
from pywrap.analyses.factorial.model import FactorialResult
from pywrap.analyses.factorial.surface import Surface, get_surface
from pywrap.core.arrays import Array
from pywrap.core.outputs import memoize

MAX_VARIED_FACTORS = 10  # with more, the least influential are fixed at their better level


@dataclass(frozen=True)
class Ranking:
    """Settings from best to worst."""

    settings: Signs
    row_counts: Array  # rows that were run at each
    draws: Array  # of the mean outcome, as (draw, setting)
    prob_best: Array


@memoize
def rank_settings(fit: FactorialResult) -> Ranking:
    """Rank by the posterior median, in the direction of the fit's `goal`."""
    surface, direction = get_surface(fit), 1 if fit.options.goal == "high" else -1
    settings, row_counts = _select_candidates(surface, direction)
    draws = _predict_over_aliases(surface, settings, fit.create_rng("settings"))
    utility = direction * draws
    # Settings that differ only in factors outside the model tie, and share the probability.
    is_best = utility >= utility.max(axis=1, keepdims=True) - 1e-12 * np.ptp(utility)
    prob_best = np.mean(is_best / is_best.sum(axis=1, keepdims=True), axis=0)
    order = np.argsort(-np.median(utility, axis=0), kind="stable")
    return Ranking(settings[order], row_counts[order], draws[:, order], prob_best[order])


def _select_candidates(surface: Surface, direction: int) -> tuple[Signs, Array]:
    """The settings to rank, and the rows that were run at each."""
    regression, design = surface.regression, surface.regression.data.design
    mean = surface.beta.mean(axis=0)

    def compute_utility(settings: Signs) -> Array:
        columns = regression.build_factor_columns(settings)
        return np.asarray(direction * (columns @ mean[: columns.shape[1]]))

    k, sizes = len(design.factors), [len(factor.grid) for factor in design.factors]
    if not design.is_two_level:
        is_small = prod(sizes) <= 2**MAX_VARIED_FACTORS
        grid = design.build_grid(range(k)) if is_small else design.runs[:0]
    else:  # coordinate ascent from the best run, then a grid over the most influential factors
        best = design.corners[compute_utility(design.corners).argmax()]
        flips = np.vstack([np.ones(k), 1 - 2 * np.eye(k)]).astype(np.int8)
        while index := int(compute_utility(best * flips).argmax()):
            best = best * flips[index]
        influence = np.zeros(k)
        for term, size in zip(regression.terms, np.mean(surface.effects**2, axis=0), strict=True):
            influence[list(term)] += size
        varied = np.sort(np.argsort(-influence, kind="stable")[:MAX_VARIED_FACTORS])
        grid = np.tile(best, (2 ** len(varied), 1))
        grid[:, varied] = build_full_factorial(len(varied))

    best_runs = np.argsort(-compute_utility(design.runs), kind="stable")[: 2**MAX_VARIED_FACTORS]
    settings = np.vstack([design.runs, grid])
    group_index, group_row = group_rows(settings.T)
    row_counts = np.bincount(group_index, np.append(design.replicate_counts, np.zeros(len(grid))))
    kept = np.union1d(group_index[best_runs], group_index[len(design.runs) :])
    return settings[group_row[kept]], row_counts[kept].astype(float)


def _predict_over_aliases(surface: Surface, settings: Signs, rng: np.random.Generator) -> Array:
    """Predict, attributing each draw of a chain to one of its lowest-order terms at random.

    Those terms agree only on the runs that were made, and nothing favours the leading one.
    """
    regression = surface.regression
    eta = surface.compute_linear_predictor(settings)
    for j, index in enumerate(
        regression.term_index, regression.column_slices["coefficients"].start
    ):
        terms = regression.chains[index].lowest_order_terms
        if len(terms) > 1 and len(regression.contrast_labels[index]) == 1:
            signs = [regression.data.design.compute_sign(terms[0], term) for term in terms]
            columns = build_term_columns(settings, terms) * signs
            change = (columns - columns[:, :1]).T
            eta += surface.beta[:, [j]] * change[rng.integers(len(terms), size=len(eta))]
    return surface.average_over_units(eta)
