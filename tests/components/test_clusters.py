"""The grouping structure behind `cluster=`."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from pywrap.components.clusters import (
    build_clusters,
    describe_clusters,
    label_cluster_sd,
    stack_level_indexes,
    validate_clusters,
)
from pywrap.core.draws import stack_scalars
from pywrap.core.errors import InputError


def build_grid(inner_labels, row_count=2):
    rows = product(["north", "south"], inner_labels, range(row_count))
    return pd.DataFrame(rows, columns=["outer", "inner", "row"])


@pytest.mark.parametrize(
    "labels", [[1, 2, 3], [0, 1, 2], list("ABC"), ["I", "II", "III"], ["p1", "p2", "p3"]]
)
def test_build_clusters_nests_a_restarting_counter(labels):
    outer, inner = build_clusters(build_grid(labels), ["outer", "inner"])
    assert (outer.parent, inner.parent) == (None, "outer")
    assert inner.index.tolist() == np.repeat(range(6), 2).tolist()
    assert inner.labels[3] == f"south/{labels[0]}"


@pytest.mark.parametrize(
    ("labels", "row_count"), [([2019, 2020, 2021], 2), (["Ann", "Bo", "Cy"], 2), ([1, 2, 3], 1)]
)
def test_build_clusters_crosses_identifiers_and_unreplicated_grids(labels, row_count):
    clusters = build_clusters(build_grid(labels, row_count), ["outer", "inner"])
    assert clusters[1].labels == list(map(str, labels))
    assert "inner (3 levels, crossed with outer)" in describe_clusters(clusters)


@pytest.mark.parametrize("columns", [["outer", "inner"], ["inner", "outer"]])
def test_build_clusters_nests_unique_labels_in_either_order(columns):
    table = pd.DataFrame({"outer": list("xxxyyy"), "inner": [1, 1, 2, 3, 4, 4]})
    clusters = build_clusters(table, columns)
    assert {c.column: c.parent for c in clusters} == {"outer": None, "inner": "outer"}
    assert "inner (4 levels, nested within outer)" in describe_clusters(clusters)


def test_build_clusters_nests_three_columns():
    table = pd.DataFrame(product("xy", [1, 2], [1, 2], [1, 2]), columns=list("abcd"))
    clusters = build_clusters(table, ["a", "b", "c"])
    assert [(c.level_count, c.parent) for c in clusters] == [(2, None), (4, "a"), (8, "b")]
    assert stack_level_indexes(clusters)[:, -1].tolist() == [1, 5, 13]


def test_build_clusters_rejects_an_empty_label():
    with pytest.raises(InputError, match="'site', row 1"):
        build_clusters(pd.DataFrame({"site": ["a", None, "b"]}), ["site"])


@pytest.mark.parametrize(
    ("columns", "message"), [(["constant"], "at least 2 levels"), (["a", "b"], "identically")]
)
def test_validate_clusters_rejects_degenerate_columns(columns, message):
    table = pd.DataFrame({"constant": "x", "a": [1, 1, 2], "b": list("qqp")})
    with pytest.raises(InputError, match=message):
        validate_clusters(build_clusters(table, columns))


def test_label_cluster_sd_names_each_column():
    clusters = build_clusters(build_grid([1, 2]), ["outer", "inner"])
    names, _ = stack_scalars(label_cluster_sd(np.ones((4, 10, 2)), clusters))
    assert names == ["cluster_sd[outer]", "cluster_sd[inner]"]
