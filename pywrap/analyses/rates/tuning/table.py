"""The marginal likelihood, tabulated once so that a gradient costs nothing for each unit.

Units with the same row of the design matrix form a pattern. A pattern's log likelihood depends on
its linear predictor and tau alone, so it is a double Chebyshev series. The last terms measure its
error. stan/functions/likelihood_table.stan evaluates the table.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebval

from pywrap.analyses.rates.numerics.conditional import BLOCK_SIZE, compute_log_likelihoods
from pywrap.analyses.rates.numerics.population import find_distinct_columns
from pywrap.analyses.rates.tuning.approximation import Approximation, fit_series
from pywrap.analyses.rates.tuning.laplace import MarginalPosterior
from pywrap.core.arrays import Array, Index, Mask

TOLERANCE = 1e-3  # of the whole log likelihood
PATTERN_TOLERANCE = 5e-8  # added for each pattern: the error of the integrals themselves
MAX_INTEGRALS = 30_000_000
MAX_TAU_TERMS, MAX_SHIFT_TERMS = 160, 80


@dataclass(frozen=True)
class LikelihoodTable:
    coefficients: Array  # (term in tau, term in the shift, direction)
    directions: Array  # (direction, coefficient)
    is_tabulated: Mask  # for each unit; Stan integrates the others at each gradient


def build_table(posterior: MarginalPosterior, approximation: Approximation) -> LikelihoodTable:
    """The smallest table tried whose error is within tolerance for all but a few units."""
    first, pattern_of_unit = find_distinct_columns(posterior.units.design.T)
    patterns = posterior.units.design[first]
    # A pattern's linear predictor has at most `relative_sd` times mu's standard deviation, so
    # that mu's limits bound every direction's shift too.
    variances = [
        np.sum(patterns @ c * patterns, axis=1) / c[0, 0] for c in approximation.covariance
    ]
    relative_sd = np.sqrt(np.max(variances, axis=0).clip(1e-20))
    tolerance = TOLERANCE + PATTERN_TOLERANCE * len(patterns)
    unit_count, previous_error = len(pattern_of_unit), np.inf
    shape = _estimate_shape(approximation, relative_sd.mean())
    while True:
        table = _tabulate_patterns(posterior, approximation, shape, pattern_of_unit, relative_sd)
        errors = _measure_errors(table)
        order = np.argsort(errors.sum(axis=0))
        is_accurate = np.empty(len(patterns), dtype=bool)
        is_accurate[order] = errors.sum(axis=0)[order].cumsum() < tolerance
        is_tabulated = is_accurate[pattern_of_unit]
        if (
            np.count_nonzero(~is_tabulated) <= min(0.01 * unit_count, 50)
            or errors.sum() > previous_error / 2  # more terms no longer help
            or np.any(shape >= (MAX_TAU_TERMS, MAX_SHIFT_TERMS))
            or unit_count * shape.prod() > MAX_INTEGRALS
        ):
            break
        previous_error = errors.sum()
        shape = shape + (errors.sum(axis=1) > tolerance / 2) * (shape // 2)

    directions = (patterns / relative_sd[:, None])[is_accurate]
    table = table[..., is_accurate]
    dropped_error = np.abs(table).sum(axis=(0, 2))[::-1].cumsum()
    table = table[:, : max(2, np.count_nonzero(dropped_error > TOLERANCE / 10))]
    covariance = approximation.covariance[len(approximation.covariance) // 2]
    return LikelihoodTable(*_compress_table(table, directions, covariance), is_tabulated)


def _estimate_shape(approximation: Approximation, relative_sd: float) -> Index:
    """The numbers of terms in tau and in the shift, from the extent of the table."""
    domain, x = approximation.domain, chebpts1(len(approximation.covariance))
    half_width = np.exp(chebval(x, approximation.limit_series)).mean(axis=0) * relative_sd
    extent = np.max(half_width / np.hypot(1.5, domain.compute_tau(x)))
    counts = 6 + 3.5 * (domain.high - domain.low), 5 + min(3.5 * extent, 40)
    return np.ceil(counts).astype(np.intp)


def _tabulate_patterns(
    posterior: MarginalPosterior,
    approximation: Approximation,
    shape: Index,
    pattern_of_unit: Index,
    relative_sd: Array,
) -> Array:
    """Each pattern's double series, from every unit's integral at every pair of nodes."""
    units = posterior.units
    x, t = (nodes.ravel() for nodes in np.meshgrid(*map(chebpts1, shape), indexing="ij"))
    below, above = np.exp(chebval(x, approximation.limit_series))
    shift = (above * (t + 1) + below * (t - 1)) / 2
    modes, tau = chebval(x, approximation.mode_series).T, approximation.domain.compute_tau(x)
    values = []
    batch_size = max(1, 10 * BLOCK_SIZE // len(units))
    for start in range(0, len(x), batch_size):
        nodes = slice(start, start + batch_size)
        eta = modes[nodes] @ units.design.T + units.baseline
        eta += shift[nodes, None] * relative_sd[pattern_of_unit]
        weighted = compute_log_likelihoods(units, eta, tau[nodes], posterior.contamination)
        weighted *= posterior.multiplicity
        values += [np.bincount(pattern_of_unit, row) for row in weighted]
    return fit_series(fit_series(np.reshape(values, (*shape, -1))), axis=1)


def _measure_errors(table: Array) -> Array:
    """The size of each pattern's last two terms, in tau and in the shift: as (2, pattern)."""
    errors = [np.abs(last).sum(axis=(0, 1)) for last in (table[-2:], table[:, -2:])]
    return np.asarray(np.nan_to_num(errors, nan=1e10))


def _compress_table(table: Array, directions: Array, covariance: Array) -> tuple[Array, Array]:
    """An equivalent table on a few of the directions: about ten, with one covariate.

    Each term is a polynomial in the direction, so its values at a few directions determine it at
    all. They are the pivots of a Cholesky decomposition of the polynomial kernel.
    """
    count, degree = len(directions), table.shape[1] - 1
    if count < 2 or degree > 11:
        return table, directions
    points = directions @ np.linalg.cholesky(covariance)
    points /= np.linalg.norm(points, axis=1).max()
    factor = np.zeros((min(count // 2, 400, 20_000_000 // count), count))
    residual = ((1 + np.sum(points**2, axis=1)) / 2) ** degree
    pivots: list[int] = []
    for rank in range(len(factor)):
        pivot = int(residual.argmax())
        if residual[pivot] < 1e-13:
            weights = np.linalg.solve(factor[:rank, pivots], factor[:rank])
            return table @ weights.T, directions[pivots]
        pivots.append(pivot)
        kernel = ((1 + points @ points[pivot]) / 2) ** degree
        factor[rank] = (kernel - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(residual[pivot])
        residual -= factor[rank] ** 2
    return table, directions
