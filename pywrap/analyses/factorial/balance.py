"""Covariate balance over each contrast, against its re-randomisation distribution."""

import numpy as np
import pandas as pd

from pywrap.analyses.factorial.regression import Regression, compute_triangular_factor
from pywrap.components.clusters import is_nested
from pywrap.core.arrays import Array, Index

RANDOMISATION_COUNT = 1000
MAX_PERMUTED_ROWS = 2000  # with more, the differences are drawn from their normal limit

_COLUMNS = ["covariate", "term", "difference", "chance_limit", "p_value", "p_adjusted"]


def compare_arms(regression: Regression, level: float, rng: np.random.Generator) -> pd.DataFrame:
    """Each covariate's mean in the high arm minus that in the low arm, in standard deviations.

    Re-randomisation permutes the units within blocks, or whole clusters for a term that is
    constant within them. `p_adjusted` is the probability that a
    permutation gives any covariate and term as extreme a studentised difference.
    """
    data, names = regression.data, regression.data.covariates.terms
    if not names:
        return pd.DataFrame(columns=_COLUMNS)
    z = data.covariates.matrix / data.covariates.matrix.std(axis=0, ddof=1)
    signs = regression.arm_signs
    high, low, counts = signs > 0, signs < 0, data.design.replicate_counts
    weights = high / np.maximum(counts @ high, 1) - low / np.maximum(counts @ low, 1)
    observed = weights.T @ np.column_stack([np.bincount(data.run_index, x) for x in z.T])

    if data.row_count <= MAX_PERMUTED_ROWS:
        row_weights = weights[data.run_index[np.argsort(data.block_index, kind="stable")]].T
        keys = data.block_index + rng.random((RANDOMISATION_COUNT, data.row_count))
        null = np.stack([row_weights @ z[permutation] for permutation in np.argsort(keys, axis=1)])
    else:
        null = np.zeros((RANDOMISATION_COUNT, *observed.shape))
        for block in range(data.block_index.max() + 1):
            in_block = data.block_index == block
            null += _draw_normal_limit(weights, data.run_index[in_block], z[in_block], rng)

    for cluster in reversed(data.clusters):
        arms = signs.astype(np.intp)[data.run_index].T
        is_constant = np.array([is_nested(cluster.index, arm) for arm in arms])
        totals = np.array([np.bincount(cluster.index, w[data.run_index]) for w in weights.T])
        sums = np.column_stack([np.bincount(cluster.index, x) for x in z.T])
        means = sums / np.bincount(cluster.index)[:, None]
        null[:, is_constant] = [totals[is_constant] @ rng.permutation(means) for _ in null]

    size, null = np.abs(observed) - 1e-12, np.abs(null)  # ties count as extreme
    scale = np.sqrt(np.mean(null**2, axis=0)) + 1e-9
    null_maximum = (null / scale).max(axis=(1, 2))[:, None, None]
    values = [
        np.tile(names, len(observed)),
        np.repeat(regression.effect_names, len(names)),
        observed,
        np.quantile(null, level, axis=0),
        (1 + np.sum(null >= size, axis=0)) / (1 + RANDOMISATION_COUNT),
        (1 + np.sum(null_maximum >= size / scale, axis=0)) / (1 + RANDOMISATION_COUNT),
    ]
    table = pd.DataFrame({name: x.ravel() for name, x in zip(_COLUMNS, values, strict=True)})
    return table.sort_values("difference", key=abs, ascending=False, ignore_index=True)


def _draw_normal_limit(weights: Array, run: Index, z: Array, rng: np.random.Generator) -> Array:
    """Normal draws with the exact mean and covariance of permuting one block's units."""
    counts = np.bincount(run, minlength=len(weights))
    total = counts @ weights
    left = compute_triangular_factor((weights - total / len(z)) * np.sqrt(counts)[:, None])
    right = compute_triangular_factor(z - z.mean(axis=0)) / np.sqrt(max(len(z) - 1, 1))
    noise = rng.standard_normal((RANDOMISATION_COUNT, len(left), len(right)))
    return np.asarray(np.outer(total, z.mean(axis=0)) + left.T @ noise @ right)
