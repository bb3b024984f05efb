"""`fit_population` and its result."""

from collections.abc import Iterable, Mapping, Set
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.population import model, plots, tables, text
from pywrap.analyses.population.data import PopulationData, prepare_data
from pywrap.analyses.population.model import PopulationSpec
from pywrap.analyses.population.options import PopulationOptions
from pywrap.core.errors import InputError
from pywrap.inputs import TableSource
from pywrap.workflow.analysis import Analysis
from pywrap.workflow.entry import expose_options, run_analysis
from pywrap.workflow.fit import Fit


class PopulationFit(Fit[PopulationOptions, PopulationData, PopulationSpec]):
    """The posterior of one population's size, and of the probability that an animal is counted."""

    analysis = Analysis(
        name="population",
        title="Population size",
        options_type=PopulationOptions,
        spec_type=PopulationSpec,
        prepare_data=prepare_data,
        resolve_spec=model.resolve_spec,
        build_job=model.build_job,
        label_draws=model.label_draws,
        outputs=tables.OUTPUTS,
        write_answer=text.write_answer,
        write_notes=text.write_notes,
        describe_model=text.describe_model,
        describe_priors=text.describe_priors,
        compute_pointwise=tables.compute_pointwise,
    )

    size = tables.summarize_size
    exceedance = tables.compute_exceedance
    marginal = tables.compute_marginal
    detection = tables.summarize_detection
    sensitivity = tables.compute_sensitivity
    plot = plots.plot_size
    plot_joint = plots.plot_joint
    plot_sensitivity = plots.plot_sensitivity


@expose_options(PopulationOptions)
def fit_population(table: TableSource | Iterable[float], **keywords: Any) -> PopulationFit:
    """Estimate the size N of one closed population from repeated counts or removal passes.

    `table` has one count in each row. It may also be the counts themselves, as a list, an array
    or a series. The priors "default" and "vague" are both Raftery's: 1 / N, with uniform
    detection. A mapping may give `detection` a beta prior, and `expected_count` a gamma or
    exponential prior.

    Examples
    --------
    >>> fit = pywrap.fit_population([15, 20, 21, 23, 26], seed=1)
    >>> fit.size()
    >>> fit.exceedance([100, 1000])
    """
    source = _convert_to_table(table, keywords.get("count") or "count")
    return run_analysis(PopulationFit, source, keywords)


def _convert_to_table(source: Any, column: str) -> Any:
    """Plain counts as a table of one column; a table or a file unchanged."""
    if isinstance(source, pd.Series):
        return source.to_frame(column)
    is_frame = isinstance(source, Mapping) or hasattr(type(source), "columns")
    if is_frame or isinstance(source, str | PathLike) or hasattr(source, "read"):
        return source
    values = list(source) if np.iterable(source) else [source]
    if isinstance(source, Set) or any(map(pd.api.types.is_list_like, values)):
        raise InputError(
            "table must be one flat list of counts, a data frame or a file's path, got "
            f"{'a set' if isinstance(source, Set) else 'nested sequences'}."
        )
    return pd.DataFrame({column: values}, index=range(1, len(values) + 1))
