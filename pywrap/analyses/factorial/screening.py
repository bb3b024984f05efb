"""Two screens for active factors that need no sampling: Box and Meyer's, and Lenth's."""

import heapq
import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import softmax, stdtrit

from pywrap.analyses.factorial.design import Term, build_term_columns, count_terms, list_terms
from pywrap.analyses.factorial.regression import (
    MAX_COLUMNS,
    MAX_MATRIX_SIZE,
    MAX_TERMS,
    Regression,
    compute_triangular_factor,
)
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.stats.intervals import compute_summary_probabilities

MAX_FACTOR_SETS = 2**15  # every set of up to 15 factors, if the models are small
MAX_MULTIPLICATIONS = 3e9  # lowers that count for large models


def compute_box_meyer(regression: Regression, p: float, gamma: float, order: int) -> pd.DataFrame:
    """Each factor's posterior probability of being active (Box and Meyer 1993).

    A factor is active with prior probability `p`. A set of active factors includes all its terms
    up to `order`, each with the prior normal(0, gamma * sigma). The mean, curvature, covariates
    and blocks have flat priors, and sigma has Jeffreys's.
    """
    design = regression.data.design
    k = len(design.factors)
    term_count = count_terms(k, order)
    if term_count > MAX_TERMS or term_count * len(regression.data.cell_row) > MAX_MATRIX_SIZE:
        raise InputError(f"{k} factors to order {order} make too many terms. Lower the order.")
    terms = list_terms(k, order)
    x, y, total_ss, df = _remove_nuisance_columns(regression, terms)
    reduced = compute_triangular_factor(np.column_stack([gamma * x, y]))
    x, y = reduced[:, :-1], reduced[:, -1]
    term_masks = np.array([sum(1 << j for j in term) for term in terms], dtype=np.int64)

    def compute_log_posterior(factor_sets: list[int]) -> list[float]:
        masks = np.array(factor_sets, dtype=np.int64)
        sizes = np.bitwise_count(masks).astype(int)
        log_posterior = sizes * math.log(p / (1 - p))
        for size in np.unique(sizes):
            batch = np.flatnonzero(sizes == size)
            is_included = term_masks & ~masks[batch, None] == 0
            included = np.argwhere(is_included)[:, 1].reshape(len(batch), -1)
            log_determinant, explained_ss = _fit_ridge_batch(x.T[included], y)
            residual_ss = np.maximum(total_ss - explained_ss, 1e-14 * total_ss)
            log_posterior[batch] -= 0.5 * (log_determinant + df * np.log(residual_ss))
        return list(log_posterior)

    cost = min(x.shape) ** 2 * len(terms)
    max_count = int(np.clip(MAX_MULTIPLICATIONS / cost, 8 * k**2, MAX_FACTOR_SETS))
    scores = _search_factor_sets(compute_log_posterior, k, max_count)
    masks, weights = np.array(list(scores)), softmax(list(scores.values()))
    active = weights @ (masks[:, None] >> np.arange(k) & 1)
    names = ["none", *(factor.name for factor in design.factors)]
    probability = np.minimum([weights[masks == 0].sum(), *active], 1)
    return pd.DataFrame({"factor": names, "probability": probability})


def compute_lenth(regression: Regression, level: float) -> pd.DataFrame:
    """Least-squares effects against margins of error from the small ones (Lenth 1989)."""
    data = regression.data
    is_estimable = regression.is_estimable.all()
    fitted = [term for term in regression.terms if is_estimable or len(term) == 1]
    # The method uses every contrast of the design, whatever the model's order.
    extra = [c.leading_term for c in data.design.all_chains if c.leading_term not in fitted]
    terms = [*fitted, *extra][: min(MAX_COLUMNS, MAX_MATRIX_SIZE // len(data.cell_row))]
    x, y, _, _ = _remove_nuisance_columns(regression, terms)
    gram, kept = x.T @ x, list[int]()
    for j in range(len(terms)):
        explained_ss = gram[kept, j] @ np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, j])
        min_residual_ss = 1e-8 * data.row_count if j < len(fitted) else 0.8 * gram[j, j] + 1e-6
        if gram[j, j] - explained_ss > min_residual_ss:
            kept.append(j)
    covariance = np.linalg.inv(gram[np.ix_(kept, kept)])
    effects = 2 * covariance @ (x[:, kept].T @ y)

    # In an unbalanced design the effects' standard errors differ by known factors.
    relative_error = np.sqrt(np.diag(covariance))
    count = max(len(kept), 1)
    pse = relative_error * (compute_pseudo_standard_error(effects / relative_error) if kept else 0)
    margin, simultaneous_margin = (
        stdtrit(count / 3, compute_summary_probabilities(coverage)[-1]) * pse
        for coverage in (level, level ** (1 / count))
    )
    return pd.DataFrame(
        {
            "term": [data.design.format_term(terms[j]) for j in kept],
            "least_squares": effects,
            "pse": pse,
            "margin": margin,
            "simultaneous_margin": simultaneous_margin,
            "active": np.abs(effects) > margin + 1e-12 * np.abs(effects).max(initial=0),
        }
    )


def compute_pseudo_standard_error(contrasts: Array) -> float:
    """Lenth's estimate of the contrasts' common standard error, from the small ones."""
    sizes = np.abs(contrasts)
    small = sizes[sizes < 3.75 * np.median(sizes) * (1 - 1e-9)]  # strict, despite rounding error
    return float(1.5 * np.median(small)) if len(small) else 0.0


def _remove_nuisance_columns(
    regression: Regression, terms: list[Term]
) -> tuple[Array, Array, float, int]:
    """The weighted residuals of the terms and of the cell means on the mean and nuisance columns.

    Also the outcome's residual sum of squares over rows, and its degrees of freedom.
    """
    data, run = regression.data, regression.data.cell_run
    weights = np.sqrt(data.cell_sizes)[:, None]
    nuisance = weights * np.column_stack(
        [np.ones(len(run)), data.design.is_centre_point[run], regression.nuisance_columns]
    )
    y = data.outcome.values - data.outcome.values.mean()
    means = np.bincount(data.cell_index, y) / data.cell_sizes
    xy = weights * np.column_stack([build_term_columns(data.design.runs, terms)[run], means])
    slopes, _, rank, _ = np.linalg.lstsq(nuisance, xy, rcond=1e-9)
    xy -= nuisance @ slopes
    total_ss = xy[:, -1] @ xy[:, -1] + np.sum((y - means[data.cell_index]) ** 2)
    return xy[:, :-1], xy[:, -1], max(float(total_ss), 1e-20 * float(y @ y)), len(y) - int(rank)


def _fit_ridge_batch(columns: Array, y: Array) -> tuple[Array, Array]:
    """log |I + X'X| and y'X (I + X'X)^-1 X'y for a stack of X', by the smaller cross-product."""
    _, term_count, row_count = columns.shape
    if term_count > row_count:
        kernel = columns.mT @ columns + np.eye(row_count)
        return np.linalg.slogdet(kernel)[1], y @ y - np.linalg.solve(kernel, y) @ y
    gram, moment = columns @ columns.mT + np.eye(term_count), (columns @ y)[..., None]
    return np.linalg.slogdet(gram)[1], np.sum(moment * np.linalg.solve(gram, moment), axis=(1, 2))


def _search_factor_sets(
    compute_scores: Callable[[list[int]], list[float]], factor_count: int, max_count: int
) -> dict[int, float]:
    """Best-first search over bit masks of factors; exhaustive if `max_count` allows."""
    scores: dict[int, float] = {}
    frontier: list[tuple[float, int]] = []
    pending = [0]
    while (pending or frontier) and len(scores) < max_count:
        for mask, score in zip(pending, compute_scores(pending), strict=True):
            scores[mask] = score
            heapq.heappush(frontier, (-score, mask))
        # Batches grow with the search, because NumPy fits many small models at once quickly.
        batch_size = min(len(frontier), 1 + min(len(scores) // (8 * factor_count), 32))
        expanded = [heapq.heappop(frontier)[1] for _ in range(batch_size)]
        neighbours = {mask ^ 1 << j for mask in expanded for j in range(factor_count)}
        pending = sorted(mask for mask in neighbours if mask not in scores)
    return scores
