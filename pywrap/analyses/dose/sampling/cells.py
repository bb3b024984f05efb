"""The likelihood of one curve, as functions/quantal_cells.stan and response_cells.stan have it."""

from functools import cached_property

import numpy as np
from scipy.special import gammaln

from pywrap.analyses.dose.batches import Batches, find_run_starts
from pywrap.analyses.dose.spec import DoseSpec
from pywrap.components.families.binomial import compute_beta_shapes
from pywrap.components.families.record import Distribution
from pywrap.core.arrays import Array, Index


class CellLikelihood:
    """The log likelihood of one curve. A cell is a set of batches with one distribution."""

    def __init__(self, spec: DoseSpec, rows: Batches, weight: Array) -> None:
        keys = [getattr(rows, name) for name in ("control", "x", *spec.get_cell_fields())]
        firsts = find_run_starts(np.array(keys))
        self.spec, self.rows, self.weight, self.cells = spec, rows, weight, rows[firsts]
        self.cell_index = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(rows)))

    def compute_log_likelihood(self, distribution: Distribution) -> Array:
        """From the distribution of each cell, up to a constant."""
        if self.spec.is_overdispersed:
            alpha, beta = compute_beta_shapes(distribution)
            index, count, weight = self._gamma_terms
            shapes = np.vstack([alpha.T, beta.T, alpha[:, 0] + beta[:, 0]])
            totals = weight @ gammaln(shapes[index] + count[:, None])
            if share := self.spec.dose_error_probability:
                return np.asarray(np.logaddexp(*(totals + np.log([[1 - share], [share]]))))
            return np.asarray(totals[0])
        if len(self.cells) < len(self.rows):  # a response: binomial batches are already summed
            mean, auxiliary = np.broadcast_arrays(distribution.mean, distribution.auxiliary)
            distribution = Distribution(mean[:, self.cell_index], auxiliary[:, self.cell_index])
        family = self.spec.get_family()
        return family.compute_log_probability(self.rows.events, distribution) @ self.weight

    @cached_property
    def _gamma_terms(self) -> tuple[Index, Array, Array]:
        """The beta-binomial as a sum of weight * gammaln(shape[index] + count), like terms merged.

        `shape` stacks each cell's alpha, each cell's beta, and their common sum. `weight` has a row
        for the batches and, under dose errors, one for the controls and the treated cells' totals.
        """
        cell, weight, size = self.cell_index, self.weight, len(self.cells)
        counts = np.array([self.rows.events, self.rows.trials])
        grouping = np.zeros_like(cell)
        if self.spec.dose_error_probability:
            is_control, treated = self.rows.control, np.flatnonzero(~self.cells.control)
            totals = [np.bincount(cell, weight * each)[treated] for each in counts]
            counts = np.hstack([counts, counts[:, is_control], totals])
            cell = np.concatenate([cell, cell[is_control], treated])
            weight = np.concatenate([weight, weight[is_control], np.ones(len(treated))])
            grouping = (np.arange(len(cell)) >= len(grouping)).astype(np.intp)
        events, trials = counts
        index = np.tile(np.concatenate([cell, cell + size, np.full_like(cell, 2 * size)]), 2)
        count = np.concatenate([events, trials - events, trials])
        pairs, inverse = np.unique(
            [index, np.append(count, 0 * count)], axis=1, return_inverse=True
        )
        merged, signs = np.zeros((grouping[-1] + 1, pairs.shape[1])), [1, 1, -1, -1, -1, 1]
        np.add.at(merged, (np.tile(grouping, 6), inverse), np.outer(signs, weight).ravel())
        is_used = merged.any(axis=0)
        return pairs[0, is_used].astype(np.intp), pairs[1, is_used], merged[:, is_used]
