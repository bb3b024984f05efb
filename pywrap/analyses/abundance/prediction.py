"""Draws of the state of sites that have no counts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pywrap.analyses.abundance import estimates
from pywrap.analyses.abundance.data import parse_areas
from pywrap.analyses.abundance.layout import order_labels
from pywrap.analyses.abundance.numerics.counts import draw_sizes
from pywrap.analyses.abundance.numerics.occupancy import project_occupancy
from pywrap.analyses.abundance.spec import AbundanceResult, standardize_times
from pywrap.components.design import encode_covariates
from pywrap.core.arrays import Array, Index
from pywrap.core.formatting import format_list
from pywrap.inputs import TableSource, columns, load_table
from pywrap.inputs.cells import match_column_names

_BLOCK_SIZE = 200  # sites whose draws are in memory together


@dataclass(frozen=True)
class NewSites:
    labels: list[str]
    season: Index
    x: Array
    area: Array  # in multiples of the fit's typical area
    levels: list[list[str | None]]  # for each cluster, each site's label; None if it has none


def encode_sites(fit: AbundanceResult, source: TableSource) -> NewSites:
    """Validate a table of new sites, and put it on the scales of the fit."""
    data, options = fit.data, fit.options
    required = [*options.abundance, *columns.normalize_names(options.area or options.length)]
    optional = [name for name in (options.site, options.season, *options.cluster) if name]
    table = load_table(source, required, labels=optional).frame
    labels = {
        name: columns.parse_labels(table, name).tolist()
        for name in optional
        if match_column_names(name, table.columns)
    }
    season = np.full(len(table), data.layout.season_count - 1)
    if options.season in labels:
        season = _match_seasons(fit, table, str(options.season))
    x = encode_covariates(data.abundance_covariates, table)
    if data.has_trend:
        x = np.column_stack([x, standardize_times(data)[season]])
        labels[str(options.season)] = [data.layout.seasons[index] for index in season]
    levels: list[list[str | None]] = []
    for cluster in data.clusters:
        own = labels.get(cluster.column, [""] * len(table))
        # A counter that restarts within the preceding column has labels such as "north/1".
        if levels and all("/" in label for label in cluster.labels):
            pairs = zip(levels[-1], own, strict=True)
            own = [x if "/" in x or not x else outer and f"{outer}/{x}" for outer, x in pairs]
        levels.append([label or None for label in own])
    sites = labels.get(options.site or "", list(map(str, table.index)))
    return NewSites(sites, season, x, parse_areas(table, options) / data.typical_area, levels)


def iterate_predictions(fit: AbundanceResult, sites: NewSites) -> Iterator[Array]:
    """For each block of sites, draws of the state and of its expectation: (2, draw, site)."""
    parameters, rng = estimates.get_parameters(fit), fit.create_rng("predict")
    for first in range(0, len(sites.labels), _BLOCK_SIZE):
        block = slice(first, first + _BLOCK_SIZE)
        link = parameters.compute_state_link(sites.x[block]) + np.log(sites.area[block])
        for column, labels in enumerate(sites.levels):
            link += _draw_effects(fit, column, labels[block], rng)
        expected = parameters.compute_mean_state(link)
        if "occupancy" in parameters:
            by_season = project_occupancy(parameters, expected, fit.data.layout.season_count)
            expected = np.stack(by_season, axis=2)[:, np.arange(link.shape[1]), sites.season[block]]
            yield np.array([rng.random(link.shape) < expected, expected])
        else:
            n = draw_sizes(rng, link, parameters.values.get("dispersion"), parameters)
            yield np.array([n, expected])


def _match_seasons(fit: AbundanceResult, table: pd.DataFrame, column: str) -> Index:
    code, labels, _ = order_labels(table, column)
    season = pd.Index(fit.data.layout.seasons).get_indexer(pd.Index(labels))[code]
    remedy = f"Use one of {format_list(fit.data.layout.seasons)}"
    columns.reject_rows(table, column, season < 0, "is not a season of this fit", remedy)
    return np.asarray(season)


def _draw_effects(
    fit: AbundanceResult, column: int, labels: list[str | None], rng: np.random.Generator
) -> Array:
    """A fitted level's own draws. A new level gets new ones, which all its sites share."""
    parameters, cluster = estimates.get_parameters(fit), fit.data.clusters[column]
    first = sum(other.level_count for other in fit.data.clusters[:column])
    fitted = {label: first + index for index, label in enumerate(cluster.labels)}

    def draw_effect(label: str | None) -> Array:
        if label in fitted:
            return parameters["cluster_effect"][:, fitted[label]]
        level_rng = rng if label is None else fit.create_rng(f"{cluster.column} {label}")
        return level_rng.normal(0, parameters["cluster_sd"][:, column])

    return np.column_stack([draw_effect(label) for label in labels])
