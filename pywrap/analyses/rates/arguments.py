"""The data that a table's method takes after the fit: further columns, and new units."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pywrap.analyses.rates.data import (
    RatesData,
    compute_log_trials,
    drop_incomplete_rows,
    find_first_rows,
    parse_expected_rates,
)
from pywrap.analyses.rates.model import RatesResult
from pywrap.analyses.rates.numerics.population import Units
from pywrap.components.design import encode_covariates
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.inputs.cells import match_column_names
from pywrap.inputs.columns import create_unknown_column_error

type Column = str | ArrayLike | Mapping[Any, float]  # a column's name, or its values


def attach_columns(
    fit: RatesResult, arguments: Mapping[str, Column | None], fill_value: float = np.nan
) -> tuple[RatesData, list[str | None]]:
    """The fit's data with a column for each argument given as values, and each column's name.

    A value given for a unit goes in its first row, with `fill_value` in its other rows.
    """
    rows, names = fit.data.rows, list[str | None]()
    for parameter, argument in arguments.items():
        if argument is None or isinstance(argument, str):
            if argument is not None and not match_column_names(argument, rows.columns):
                raise InputError(
                    f"{create_unknown_column_error(argument, rows.columns)} If the fit's call did "
                    "not name that column, it was not saved with the fit: pass its values as "
                    f"{parameter}, or fit again."
                )
            names.append(argument)
        else:
            name = f"{parameter} values"
            rows = rows.assign(**{name: _align_values(fit, parameter, argument, fill_value)})
            names.append(name)
    return replace(fit.data, rows=rows), names


def build_average_unit(fit: RatesResult, trials: Array | None) -> Units:
    """A unit at the mean of the offset and the covariates, except for its log trials if known."""
    units, covariates = fit.data.units, fit.data.covariates
    design = np.eye(1, units.design.shape[1])
    if fit.options.log_trials and trials is not None:
        index = covariates.terms.index(fit.options.log_trials_term)
        centred = compute_log_trials(trials) - covariates.centre[index]
        design[:, 1 + index] = centred / covariates.scale[index]
    return Units(np.zeros(1), np.zeros(1), units.baseline.mean(keepdims=True), design, units.family)


def build_new_units(fit: RatesResult, table: pd.DataFrame, trials: Array | None) -> Units:
    """A unit with no data for each row of a table of covariates and expected rates."""
    options, zeros = fit.options, np.zeros(len(table))
    if table.empty:
        raise InputError("The table of new units is empty. Give a row for each, or no table.")
    if options.log_trials:
        if trials is None:
            raise InputError(
                f"This fit adjusts for {options.log_trials_term}. Give the new units' trials."
            )
        table = table.assign(**{options.log_trials_term: compute_log_trials(trials)})
    design = np.insert(encode_covariates(fit.data.covariates, table), 0, 1, axis=1)
    baseline, family = zeros, fit.data.units.family
    if options.expected:
        baseline = family.apply_link(parse_expected_rates(table, options.expected, family))
    return Units(zeros, zeros, baseline, design, family)


def _align_values(fit: RatesResult, parameter: str, values: Any, fill_value: float) -> Any:
    """One value for each fitted row, from values by row, by unit, or by unit label."""
    data, table = fit.data, fit.table
    if isinstance(values, pd.Series) and not values.index.equals(table.index):
        is_label = values.index.astype(str).isin(data.labels)
        has_numbers = pd.api.types.is_numeric_dtype(values.index)
        if values.index.is_unique and (is_label.all() if has_numbers else is_label.any()):
            values = values.to_dict()
        elif len(values) == len(table) and values.index.isin(table.index).all():
            raise InputError(
                f"The index of {parameter} is in another order than the fitted table's. Pass a "
                "list in the order of the table's rows, or a mapping from unit to value."
            )
    is_by_label = isinstance(values, Mapping)
    if is_by_label:
        by_label = {str(label): value for label, value in values.items()}
        values = [by_label.get(label, np.nan) for label in data.labels]
    cells = np.asarray(values, dtype=object)
    if cells.shape == (len(table),) and not is_by_label:
        positions = drop_incomplete_rows(table.reset_index(drop=True), fit.options)[0].index
        aligned = cells[positions]
    elif cells.shape == (len(data.labels),):
        aligned = np.full(len(data.rows), fill_value, dtype=object)
        aligned[find_first_rows(data.unit_of_row)] = cells
    else:
        raise InputError(
            f"{parameter} must be a column's name, or one value for each of the {len(table):,} "
            f"rows or the {len(data.labels):,} units, got an array of shape {cells.shape}."
        )
    return pd.Series(aligned).infer_objects().array
