"""The tables of a rates fit."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.rates.data import (
    validate_rank_options,
)
from pywrap.analyses.rates.jobs import MULTILEVEL_PARAMETERS
from pywrap.analyses.rates.model import (
    RatesResult,
    average_size_trend,
    get_unit_posterior,
    split_cluster_effects,
)
from pywrap.analyses.rates.numerics import predictive, summaries
from pywrap.analyses.rates.numerics.multilevel import SampledUnits
from pywrap.analyses.rates.numerics.population import Rows
from pywrap.core.arrays import Array, Index
from pywrap.core.draws import Pointwise
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list
from pywrap.core.outputs import Outputs
from pywrap.inputs.columns import MAX_COUNT
from pywrap.stats.intervals import summarize_draws
from pywrap.workflow.parameters import PARAMETERS_CAPTION, summarize_parameters

OUTPUTS: Outputs = Outputs()
MAX_PRINTED_UNITS = 20
MAX_DRAW_VALUES = 100_000_000  # units times draws, in the methods that return them all
# A unit with a larger prob_outlier is named as one: in under 5% of tables of equal units.
MIN_PROB_OUTLIER = 0.6
MISFIT_P_VALUE = 0.01  # a predictive p-value under this is a misfit
_POPULATION_COLUMNS = ("shrinkage", "prob_above_typical", "prob_outlier")
_RATIO_COLUMNS = ("odds_ratio", "rate_ratio")
_RANK_COLUMNS = (*_RATIO_COLUMNS, "rank_lower", "rank_upper", "prob_best", "prob_top")


def is_checkable(fit: RatesResult) -> bool:
    """Effective counts have the right variance, but not the shape of their replicates."""
    return bool(np.count_nonzero(fit.data.units.trials) >= 5) and not fit.spec.fixed_row_sd


def has_size_trend(fit: RatesResult) -> bool:
    """Whether the rates allow for a trend with size, which the check of a robust fit has found."""
    if fit.data.is_adjusted or not (fit.spec.outlier_share and is_checkable(fit)):
        return False
    p_values = run_predictive_check(fit).set_index("check")["p_value"]
    return bool(p_values.get("trend_with_trials", 1) < MISFIT_P_VALUE)


def fit_size_trend(fit: RatesResult) -> None:
    """Sample the second model now if the rates need it, so that the call raises if it fails."""
    if fit.ok:
        get_rate_posterior(fit)


def get_rate_posterior(fit: RatesResult) -> predictive.UnitPosterior:
    """The posterior from which the units' rates, ranks and predictions come."""
    return average_size_trend(fit) if has_size_trend(fit) else get_unit_posterior(fit)


@OUTPUTS.register_table(
    "outliers",
    "The units that are probably outliers",
    applies=lambda fit: fit.spec.outlier_share > 0,
    printed_columns=(
        *("unit", "direction", "raw", "median", "lower", "upper"),
        *(*_RATIO_COLUMNS, "prob_outlier"),
    ),
)
def select_outliers(fit: RatesResult) -> pd.DataFrame:
    """The units whose `prob_outlier` is over 0.6. A normal population has none.

    Returns
    -------
    DataFrame
        Those rows of `rates`, the most probable first, with a `direction` of "high" or "low".
    """
    table = compute_rates(fit).query(f"prob_outlier > {MIN_PROB_OUTLIER}")
    is_high = table["prob_above_typical"].to_numpy() > 0.5
    if fit.data.clusters:  # an outlier departs from its own cluster
        is_high = np.median(fit.posterior["effect"].flat[:, table.index], axis=0) > 0
    table.insert(1, "direction", pd.Series(np.where(is_high, "high", "low"), table.index, "str"))
    return table.sort_values("prob_outlier", ascending=False, kind="stable", ignore_index=True)


@OUTPUTS.register_table(
    "rates",
    "Each unit's raw and shrunk rate, with its interval and its rank",
    printed_columns=("unit", "raw", "mean", "lower", "upper", *_RANK_COLUMNS, "prob_above"),
)
def compute_rates(
    fit: RatesResult, top: int | None = None, threshold: float | None = None
) -> pd.DataFrame:
    """Each unit's raw and shrunk rate, with its interval and its rank.

    Parameters
    ----------
    top : int, optional
        Add `prob_top`, the probability of being among this many best. By default, the call's.
    threshold : float, optional
        Add `prob_above`, the probability of exceeding this rate. By default, the call's.

    Returns
    -------
    DataFrame
        A row for each unit, in order of appearance.
    """
    data, options = fit.data, fit.options
    validate_rank_options(top, threshold, data.units.family)
    model, units, level = get_rate_posterior(fit), data.units, options.level
    threshold, top = threshold or options.threshold, top or options.top
    rng, descending = fit.create_rng("ranks"), options.better == "high"
    clusters = zip(data.clusters, data.get_unit_levels(), strict=True)
    columns = model.summarize_units(level, threshold, adjusted=data.is_adjusted)
    if has_size_trend(fit):  # units are still compared with one population
        plain = get_unit_posterior(fit).summarize_units(level, None, adjusted=False)
        columns |= {name: plain[name] for name in _POPULATION_COLUMNS}
    table = pd.DataFrame(
        {
            "unit": data.labels,
            **{f"cluster[{c.column}]": np.array(c.labels)[index] for c, index in clusters},
            **_tabulate_counts(fit, units.events, units.trials),
            **columns,
            **model.rank_units(
                rng, level=level, descending=descending, top=top, by_rate=has_size_trend(fit)
            ),
        }
    )
    return table if fit.spec.outlier_share else table.assign(prob_outlier=np.nan)


@OUTPUTS.register_table(
    "clusters",
    "The rate of a typical unit in each cluster",
    applies=lambda fit: bool(fit.data.clusters),
    printed_columns=(
        "cluster",
        "level",
        "units",
        "raw",
        "median",
        "lower",
        "upper",
        *_RATIO_COLUMNS,
    ),
)
def compute_cluster_rates(fit: RatesResult, cluster: str | None = None) -> pd.DataFrame:
    """The rate of a typical unit in each cluster, and the cluster's own effect as a ratio.

    Parameters
    ----------
    cluster : str, optional
        One of the call's `cluster` columns. By default, all.

    Returns
    -------
    DataFrame
        A row for each level of each column.
    """
    data, model, level = fit.data, get_unit_posterior(fit), fit.options.level
    names = [each.column for each in data.clusters]
    if not names or not isinstance(model, SampledUnits):
        raise InputError("This fit has no clusters. Name their columns as cluster.")
    if cluster not in (None, *names):
        raise InputError(
            f"cluster must be one of {format_list(map(repr, names))}, got {cluster!r}."
        )
    tables, total = [], np.zeros_like(model.effects)
    ratio_columns = summaries.name_ratio_columns(data.units.family)
    for each, index, effects in zip(
        data.clusters, model.levels, split_cluster_effects(data, fit.posterior), strict=True
    ):
        total += effects[:, index]  # this column's effects, and those of the outer columns
        units = Rows(data.units, index)
        rates = units.average_by_unit(model.compute_rates(total))
        counts = units.sum_by_unit(np.array([data.units.events, data.units.trials]))
        columns = {
            "cluster": each.column,
            "level": each.labels,
            "units": np.bincount(index),
            **_tabulate_counts(fit, *counts),
            **summarize_draws(rates, level),
            **dict(
                zip(ratio_columns, summarize_draws(np.exp(effects), level).values(), strict=True)
            ),
            "prob_above_typical": np.mean(effects > 0, axis=0),
        }
        tables += [pd.DataFrame(columns)] * (cluster in (None, each.column))
    return pd.concat(tables, ignore_index=True)


@OUTPUTS.register_table(
    "best",
    "The best units, by their mean rank",
    applies=lambda fit: len(fit.data.units) > MAX_PRINTED_UNITS,
    printed_columns=("unit", "mean", *_RANK_COLUMNS),
)
def select_best_units(fit: RatesResult, count: int = 10) -> pd.DataFrame:
    """The best units, by their mean rank.

    Parameters
    ----------
    count : int, default 10
        The number of units.

    Returns
    -------
    DataFrame
        Those rows of `rates`, the best first.
    """
    return compute_rates(fit).nsmallest(count, "rank_mean").reset_index(drop=True)


@OUTPUTS.register_table(
    "check",
    "The units against replicates from the fitted population; a small p-value is a misfit",
    applies=is_checkable,
)
def run_predictive_check(fit: RatesResult) -> pd.DataFrame:
    """Compare the units with replicates from the fitted population.

    Returns
    -------
    DataFrame
        Each statistic's `observed` and `replicated` value, and its two-sided `p_value`.
    """
    if fit.spec.fixed_row_sd:
        raise InputError(
            "This fit uses effective counts, which have no predictive check. Check a part of the "
            "table, or set overdispersion=False."
        )
    rng = fit.create_rng("check")
    return predictive.check_population(get_unit_posterior(fit), fit.options.level, rng)


@OUTPUTS.register_table("rate_draws", "Joint posterior draws of the rates", applies=False)
def draw_rates(fit: RatesResult, units: str | Iterable[str] | None = None) -> pd.DataFrame:
    """Joint posterior draws of the rates.

    Parameters
    ----------
    units : str or iterable of str, optional
        The units' labels. By default, all.

    Returns
    -------
    DataFrame
        A row for each draw and a column for each unit.
    """
    labels, model = fit.data.labels, get_rate_posterior(fit)
    if units is not None:
        index_of = {label: index for index, label in enumerate(labels)}
        labels = [units] if isinstance(units, str) else list(map(str, units))
        if not labels or (unknown := [label for label in labels if label not in index_of]):
            problem = (
                f"There is no unit named {format_list(map(repr, unknown))}. " if labels else ""
            )
            raise InputError(f"{problem}Name some of {format_list(map(repr, index_of))}.")
        model = model.select_units(np.array([index_of[label] for label in labels]))
    _check_value_count(len(labels), len(model.population), "Name fewer units at a time")
    return pd.DataFrame(model.draw_rates(fit.create_rng("rate draws")), columns=labels)


@OUTPUTS.register_table("parameters", PARAMETERS_CAPTION)
def tabulate_parameters(fit: RatesResult) -> pd.DataFrame:
    """The model's parameters, with the sampler's checks on each.

    Returns
    -------
    DataFrame
        `mu`, `tau`, `beta` per unit of each covariate, `row_sd` and `cluster_sd`.
    """
    variables = {name: x for name, x in fit.posterior.items() if name in MULTILEVEL_PARAMETERS}
    return summarize_parameters(variables, fit.options.level)


def compute_pointwise(fit: RatesResult) -> Pointwise:
    """Log likelihoods and replicates, with each observation's own effect integrated out.

    An observation is a unit or, in a multilevel fit, a row. Leave-one-out's importance weights
    then stay bounded.
    """
    model, rng = get_unit_posterior(fit), fit.create_rng("replicates")
    observed = model.rows.values if isinstance(model, SampledUnits) else model.units
    _check_value_count(len(observed), len(model.population), "Use fit.draws, or fewer draws")
    shape = (*fit.posterior["tau"].values.shape, len(observed))
    log_likelihood, replicates = (x.reshape(shape) for x in model.compute_pointwise(rng))
    labels, dimension = (
        (fit.data.labels, "unit") if len(observed) == len(model.units) else (None, "row")
    )
    return Pointwise(observed.events, log_likelihood, replicates, labels, "events", dimension)


def _tabulate_counts(fit: RatesResult, events: Array, trials: Array) -> dict[str, Any]:
    raw = events / np.where(trials > 0, trials, np.nan)
    return {"events": convert_counts(events), **label_trials(fit, trials), "raw": raw}


def label_trials(fit: RatesResult, trials: Array) -> dict[str, Any]:
    is_poisson = fit.data.units.family.is_poisson
    return {fit.options.denominator_name: trials if is_poisson else convert_counts(trials)}


def convert_counts(counts: Array) -> Index:
    return np.minimum(counts, MAX_COUNT).astype(np.int64)


def _check_value_count(unit_count: int, draw_count: int, remedy: str) -> None:
    if unit_count * draw_count > MAX_DRAW_VALUES:
        raise InputError(
            f"{unit_count:,} units by {draw_count:,} draws is more than the limit of "
            f"{MAX_DRAW_VALUES:,} values. {remedy}."
        )
