"""The grouping structure behind `cluster=`: level indexes, labels, and nesting or crossing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from string import ascii_lowercase

import numpy as np
import pandas as pd

from pywrap.core.arrays import Array, Index
from pywrap.core.draws import Variable
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_count, format_list
from pywrap.inputs.columns import factorize_labels, find_missing, reject_rows

_ROMAN_NUMERALS = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii")


@dataclass(frozen=True)
class Cluster:
    """One grouping column. Rows at the same level share a random effect.

    Parameters
    ----------
    column : str
        The column's name.
    index : ndarray of shape (rows,)
        Each row's level, from 0, in order of appearance.
    labels : list of str
        Each level's label. One that repeats between outer levels is qualified: "north/1".
    parent : str, optional
        The innermost column that this one is nested within.
    """

    column: str
    index: Index
    labels: list[str]
    parent: str | None = None

    @property
    def level_count(self) -> int:
        return len(self.labels)


def build_clusters(table: pd.DataFrame, columns: Sequence[str]) -> list[Cluster]:
    """Index the levels of each column, and determine which columns are nested.

    A column is nested within another if each of its labels occurs at one level of the other. It
    is also nested within the preceding column if its labels are a counter that restarts at each
    level (1, 2, ...; "a", "b", ...; "plot 1", "plot 2", ...), unless the two form a complete grid
    with one row in each cell. Any other columns are crossed.

    Parameters
    ----------
    table : DataFrame
        The rows. An empty cell in `columns` is an error.
    columns : sequence of str
        The grouping columns, outermost first.

    Returns
    -------
    list of Cluster
        In the order of `columns`.
    """
    clusters: list[Cluster] = []
    for column in columns:
        is_missing = find_missing(table, column, label=True)
        reject_rows(table, column, is_missing, "is missing", "Fill it in, or drop the row")
        cluster = Cluster(column, *factorize_labels(table, column))
        if clusters and _is_restarting_counter(cluster, clusters[-1]):
            cluster = _qualify_labels(cluster, clusters[-1])
        clusters.append(cluster)
    return [Cluster(c.column, c.index, c.labels, _find_parent(c, clusters)) for c in clusters]


def validate_clusters(clusters: Sequence[Cluster]) -> None:
    """Raise InputError if a column has one level, or two columns group the rows identically."""
    for position, cluster in enumerate(clusters):
        if cluster.level_count < 2:
            raise InputError(
                f"cluster column {cluster.column!r} is {cluster.labels[0]!r} in every row, and "
                "needs at least 2 levels. Omit it from cluster."
            )
        for other in clusters[:position]:
            if np.array_equal(cluster.index, other.index):
                raise InputError(
                    f"cluster columns {other.column!r} and {cluster.column!r} group the rows "
                    "identically. Omit one of them."
                )


def is_nested(inner_index: Index, outer_index: Index) -> bool:
    """Whether `outer_index` is constant within each level of `inner_index`."""
    outer_of_level = np.zeros(inner_index.max() + 1, dtype=outer_index.dtype)
    outer_of_level[inner_index] = outer_index
    return bool(np.array_equal(outer_of_level[inner_index], outer_index))


def stack_level_indexes(clusters: Sequence[Cluster]) -> Index:
    """Each row's 0-based index into the concatenated levels of all columns, as (column, row)."""
    offsets = np.cumsum([0, *(cluster.level_count for cluster in clusters)])
    return np.array([c.index + offset for c, offset in zip(clusters, offsets, strict=False)])


def compute_overlap(levels: Index, weight: Array, level_counts: list[int]) -> Array:
    """For each level and each column nested in its own, its sublevels' summed squared shares."""
    size = sum(level_counts)
    overlap = np.zeros((size, len(levels)))
    totals = np.bincount(levels.ravel(), np.tile(weight, len(levels)), size)
    for inner, inner_index in enumerate(levels):
        for outer_index in levels[:inner]:
            if is_nested(inner_index, outer_index):
                shares = weight * totals[inner_index] / totals[outer_index] ** 2
                overlap[:, inner] += np.bincount(outer_index, shares, size)
    return overlap


def compute_crossing(clusters: Sequence[Cluster]) -> Array:
    """For each column and each later one that is not nested in it, their ratio of level counts."""
    crossing = np.zeros((len(clusters), len(clusters)))
    for (i, outer), (j, inner) in combinations(enumerate(clusters), 2):
        if not is_nested(inner.index, outer.index):
            crossing[i, j] = outer.level_count / inner.level_count
    return crossing


def describe_clusters(clusters: Sequence[Cluster], scale: str = "") -> str:
    """The printed model's sentence. `scale` follows "random effect": " on the logit scale"."""
    parts = []
    for position, cluster in enumerate(clusters):
        crossed = [
            other.column
            for other in clusters[:position]
            if not (is_nested(cluster.index, other.index) or is_nested(other.index, cluster.index))
        ]
        details = [format_count(cluster.level_count, "level")]
        details += [f"nested within {cluster.parent}"] * (cluster.parent is not None)
        details += [f"crossed with {format_list(crossed)}"] * bool(crossed)
        parts.append(f"{cluster.column} ({', '.join(details)})")
    return (
        f"Each level of {format_list(parts)} has a normal random effect{scale}, with sd cluster_sd."
    )


def label_cluster_sd(draws: Array, clusters: Sequence[Cluster]) -> dict[str, Variable]:
    """Name draws shaped (chain, draw, column), which `parameters()` lists as `cluster_sd[...]`."""
    return {"cluster_sd": Variable(draws, {"cluster": [cluster.column for cluster in clusters]})}


def _find_parent(cluster: Cluster, clusters: Sequence[Cluster]) -> str | None:
    outer = [
        other
        for other in clusters
        if other.level_count < cluster.level_count and is_nested(cluster.index, other.index)
    ]
    return max(outer, key=lambda other: other.level_count).column if outer else None


def _qualify_labels(inner: Cluster, outer: Cluster) -> Cluster:
    index, pairs = pd.factorize(outer.index * inner.level_count + inner.index)
    outer_levels, inner_levels = np.divmod(pairs, inner.level_count)
    labels = [
        f"{outer.labels[i]}/{inner.labels[j]}"
        for i, j in zip(outer_levels, inner_levels, strict=True)
    ]
    return Cluster(inner.column, index, labels)


def _is_restarting_counter(inner: Cluster, outer: Cluster) -> bool:
    if is_nested(inner.index, outer.index) or is_nested(outer.index, inner.index):
        return False
    if (ordinals := _parse_ordinals(inner.labels)) is None:
        return False
    pairs = np.unique(outer.index * inner.level_count + inner.index)
    if len(pairs) == len(inner.index) == outer.level_count * inner.level_count:
        return False  # a nested effect would duplicate the row's own error
    outer_levels, inner_levels = np.divmod(pairs, inner.level_count)
    # A counter's largest value is its number of values. A minority of levels may have gaps.
    largest = np.zeros(outer.level_count, dtype=np.intp)
    np.maximum.at(largest, outer_levels, ordinals[inner_levels])
    return bool(np.mean(largest == np.bincount(outer_levels)) > 0.5)


def _parse_ordinals(labels: list[str]) -> Index | None:
    """Each label's 1-based position in a sequence of numbers, letters or Roman numerals."""
    matches = [re.fullmatch(r"(.*?)(\d{1,9}|(?<![a-z])[a-z]+)", text.lower()) for text in labels]
    if not all(matches) or len({match[1] for match in matches if match}) > 1:
        return None
    suffixes = [match[2] for match in matches if match]
    if all(suffix.isdecimal() for suffix in suffixes):
        numbers = np.array([int(suffix) for suffix in suffixes])
        return np.asarray(numbers + (numbers.min() == 0))
    for sequence in (_ROMAN_NUMERALS, tuple(ascii_lowercase)):
        if set(suffixes) <= set(sequence):
            return np.array([sequence.index(suffix) + 1 for suffix in suffixes])
    return None
