"""The random terms that `cluster` implies. A unit is a curve within one level of each column."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pywrap.analyses.dose.options import DoseOptions
from pywrap.components.clusters import Cluster, build_clusters, is_nested, validate_clusters
from pywrap.core.arrays import Index, Mask


@dataclass(frozen=True)
class Units:
    """The units of an assay. Without a cluster column there is one, and no term."""

    curve: Index  # of each unit
    labels: list[str]
    terms: list[Cluster]  # their indexes are by unit

    def __len__(self) -> int:
        return len(self.curve)


def assign_units(
    table: pd.DataFrame, options: DoseOptions, curve: Index, control: Mask, groups: list[str | None]
) -> tuple[Index, Units]:
    """Each row's unit, and the units.

    Each column gives a term. If one of its levels holds several curves, it gives a second term
    with a level for each curve in each of its own.
    """
    clusters = build_clusters(table, options.list_cluster_columns())
    if not clusters:
        return np.broadcast_to(np.intp(0), len(table)), Units(np.zeros(1, np.intp), [""], [])
    if options.cluster:
        validate_clusters(clusters)
    unit = curve
    for cluster in clusters:
        unit = pd.factorize(unit * cluster.level_count + cluster.index)[0]
    first_rows = np.unique(unit, return_index=True)[1]
    unit_curve, is_treated = curve[first_rows], np.bincount(unit, ~control) > 0
    shared = [replace(cluster, index=cluster.index[first_rows]) for cluster in clusters]
    terms = list(shared)
    for term in shared:
        if not is_nested(term.index[is_treated], unit_curve[is_treated]):
            index, pairs = pd.factorize(term.index * len(groups) + unit_curve)
            if not any(np.array_equal(index, other.index) for other in terms):
                levels = zip(*np.divmod(pairs, len(groups)), strict=True)
                labels = [f"{term.labels[level]}:{groups[k]}" for level, k in levels]
                terms.append(Cluster(f"{term.column}:{options.group}", index, labels, term.column))
    labels = [
        ":".join(filter(None, [*(term.labels[term.index[u]] for term in shared), groups[k]]))
        for u, k in enumerate(unit_curve)
    ]
    return unit, Units(unit_curve, labels, terms)
