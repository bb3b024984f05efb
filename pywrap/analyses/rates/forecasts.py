"""The tables about later data: scores of the pooling, and predictions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.rates.arguments import (
    Column,
    attach_columns,
    build_average_unit,
    build_new_units,
)
from pywrap.analyses.rates.data import (
    parse_future_trials,
    parse_later_counts,
    parse_later_rates,
    sum_by_unit,
)
from pywrap.analyses.rates.model import (
    RatesResult,
    get_population,
    get_unit_posterior,
)
from pywrap.analyses.rates.numerics import pooling
from pywrap.analyses.rates.tables import (
    OUTPUTS,
    compute_rates,
    convert_counts,
    get_rate_posterior,
    label_trials,
)
from pywrap.core.errors import InputError
from pywrap.inputs import TableSource, load_table

TAU_RANGE = (1e-6, 30)  # of the pooling path


def has_later_data(fit: RatesResult) -> bool:
    return (fit.options.truth, fit.options.later_events) != (None, None)


@OUTPUTS.register_table(
    "pooling",
    "No, complete and partial pooling, scored against later data",
    applies=has_later_data,
    printed_columns=("method", "rmse", "rmse_later", "log_score", "coverage"),
)
def score_pooling(
    fit: RatesResult,
    truth: Column | None = None,
    *,
    later_events: Column | None = None,
    later_trials: Column | None = None,
) -> pd.DataFrame:
    """No, complete and partial pooling, scored against later data.

    Each argument is a column's name; or its values, one for each row or for each unit; or a
    mapping from unit to value. With no arguments, the call's columns are used.

    Parameters
    ----------
    truth : str, array-like or mapping, optional
        The later rates.
    later_events, later_trials : str, array-like or mapping, optional
        The later counts.

    Returns
    -------
    DataFrame
        Each method's `rmse` and the `units` scored. Later counts add `log_score` and `coverage`.
    """
    arguments = {"truth": truth, "later_events": later_events, "later_trials": later_trials}
    if all(argument is None for argument in arguments.values()):
        arguments = {name: getattr(fit.options, name) for name in arguments}
    data, (rate_column, *count_columns) = attach_columns(fit, arguments)
    units, means = data.units, compute_rates(fit)["mean"].to_numpy()
    table = None
    if rate_column is not None:
        later_rates = parse_later_rates(data, rate_column)
        table = pooling.score_rates(units, means, later_rates)
    if count_columns != [None, None]:
        later, rng = parse_later_counts(data, *count_columns), fit.create_rng("pooling")
        errors = pooling.score_rates(units, means, later.raw_rates)
        scores = pooling.score_counts(get_rate_posterior(fit), later, fit.options.level, rng)
        table = (errors if table is None else table.assign(rmse_later=errors["rmse"])).join(scores)
    if table is None:
        raise InputError(
            "Pooling is scored against later data. Name a column of later rates as truth, or "
            "columns of counts as later_events and later_trials."
        )
    return table


@OUTPUTS.register_table("pooling_path", "Each unit's mean with tau held fixed", applies=False)
def compute_pooling_path(fit: RatesResult, taus: Iterable[float] | None = None) -> pd.DataFrame:
    """Each unit's posterior mean with tau held fixed, from complete to no pooling.

    The path is that of a normal population, with no outliers.

    Parameters
    ----------
    taus : iterable of float, optional
        Values from 1e-6 to 30. By default, 25 around tau's posterior median.

    Returns
    -------
    DataFrame
        The columns `tau`, `unit` and `mean`.
    """
    data, population = fit.data, get_population(fit)
    if data.covariates.terms or data.clusters or fit.spec.has_row_variation:
        raise InputError(
            "The pooling path is for a fit without covariates, clusters or a row effect. Leave "
            "them out, and set overdispersion=False."
        )
    if taus is None:
        taus = np.clip(np.median(population.tau) * np.geomspace(1 / 30, 30, 25), *TAU_RANGE)
    values, (low, high) = np.array(list(taus), dtype=float), TAU_RANGE
    if not (values.size and np.all((values >= low) & (values <= high))):
        raise InputError(f"Each tau must lie between {low:g} and {high:g}, got {values.tolist()}.")
    prior, mu = fit.spec.priors["mu"], population.coefficients[:, 0].mean()
    means = [pooling.compute_means_given_tau(data.units, tau, prior, mu) for tau in values]
    labels = data.labels * len(values)
    return pd.DataFrame(
        {"tau": values.repeat(len(data.labels)), "unit": labels, "mean": np.ravel(means)}
    )


@OUTPUTS.register_table(
    "predict",
    "Each unit's events in further trials",
    applies=lambda fit: fit.options.future is not None,
    printed_columns=(),
)
def predict_events(fit: RatesResult, trials: Column | None = None) -> pd.DataFrame:
    """Each unit's events in further trials.

    Parameters
    ----------
    trials : number, str, array-like or mapping, optional
        Trials or exposure: one number for all units, or a column or its values as in `pooling`.
        By default the call's `future`, or else each unit's own.

    Returns
    -------
    DataFrame
        Each unit's `trials`, and the `mean`, `lower` and `upper` of its events.
    """
    data, family = fit.data, fit.data.units.family
    argument: Any = fit.options.future if trials is None else trials
    if argument is None:
        future = data.units.trials
    elif np.iterable(argument):
        extended, (column,) = attach_columns(fit, {"trials": trials}, fill_value=0)
        by_row = parse_future_trials(extended.rows, str(column), family)
        future = sum_by_unit(data.unit_of_row, by_row)
    else:
        future = parse_future_trials(data.rows, argument, family)[: len(data.units)]
    model, rng = get_rate_posterior(fit), fit.create_rng("predict")
    lower, upper = model.simulate_event_intervals(future, fit.options.level, rng)
    mean = future * compute_rates(fit)["mean"].to_numpy()
    limits = {"lower": convert_counts(lower), "upper": convert_counts(upper)}
    return pd.DataFrame({"unit": data.labels, **label_trials(fit, future), "mean": mean, **limits})


@OUTPUTS.register_table("new_unit", "The rate of a unit not yet seen")
def predict_new_unit(
    fit: RatesResult, table: TableSource | None = None, trials: float | str | None = None
) -> pd.DataFrame:
    """The rate of a unit not yet seen.

    Parameters
    ----------
    table : DataFrame, mapping of columns or path, optional
        The covariates and expected rates of new units. Without it, the unit is average.
    trials : number or str, optional
        A number or a column of `table`, which adds an interval for the unit's events. By
        default, the call's `future`.

    Returns
    -------
    DataFrame
        A row for each new unit.
    """
    options, family = fit.options, fit.data.units.family
    trials = options.future if trials is None else trials
    rows = pd.DataFrame(index=range(1))
    if table is not None:
        rates = [options.expected] if options.expected else []
        counts = [trials] if isinstance(trials, str) else []
        names = [*options.covariates, *rates, *counts]
        rows = load_table(table, names, count_columns=counts, rate_columns=rates).frame
    future = None if trials is None else parse_future_trials(rows, trials, family)
    units = build_average_unit(fit, future) if table is None else build_new_units(fit, rows, future)
    level, rng = options.level, fit.create_rng("new unit")
    model = get_unit_posterior(fit).create_new_units(units, rng)
    result = pd.DataFrame(
        model.summarize_units(level, options.threshold, adjusted=False), rows.index
    )
    result = result.drop(columns=["shrinkage", "prob_above_typical", "prob_outlier"])
    if future is not None:
        lower, upper = map(convert_counts, model.simulate_event_intervals(future, level, rng))
        return result.assign(**label_trials(fit, future), events_lower=lower, events_upper=upper)
    return result
