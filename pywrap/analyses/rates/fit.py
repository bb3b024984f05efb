"""`fit_rates` and its result."""

from typing import Any

from pywrap.analyses.rates import forecasts, model, notes, tables, text
from pywrap.analyses.rates.data import RatesData, prepare_data
from pywrap.analyses.rates.options import RatesOptions
from pywrap.analyses.rates.plots import (
    plot_caterpillar,
    plot_funnel,
    plot_pooling_path,
    plot_shrinkage,
)
from pywrap.inputs import TableSource
from pywrap.workflow.analysis import Analysis
from pywrap.workflow.entry import expose_options, run_analysis
from pywrap.workflow.fit import Fit


class RatesFit(Fit[RatesOptions, RatesData, model.RatesSpec]):
    """The result of `fit_rates`: each unit's shrunk rate and rank, and their population."""

    analysis = Analysis(
        name="rates",
        title="Shrunk rates",
        options_type=RatesOptions,
        spec_type=model.RatesSpec,
        prepare_data=prepare_data,
        resolve_spec=model.resolve_spec,
        build_job=model.build_job,
        label_draws=model.label_draws,
        revise_spec=tables.fit_size_trend,
        outputs=tables.OUTPUTS,
        write_answer=text.write_answer,
        write_notes=notes.write_notes,
        describe_model=text.describe_model,
        describe_priors=text.describe_priors,
        compute_pointwise=tables.compute_pointwise,
    )

    rates = tables.compute_rates
    outliers = tables.select_outliers
    clusters = tables.compute_cluster_rates
    best = tables.select_best_units
    pooling = forecasts.score_pooling
    pooling_path = forecasts.compute_pooling_path
    predict = forecasts.predict_events
    new_unit = forecasts.predict_new_unit
    check = tables.run_predictive_check
    rate_draws = tables.draw_rates
    plot = plot_shrinkage
    plot_caterpillar = plot_caterpillar
    plot_funnel = plot_funnel
    plot_pooling_path = plot_pooling_path


@expose_options(RatesOptions)
def fit_rates(table: TableSource, **keywords: Any) -> RatesFit:
    """Shrink and rank the rates of many units, and find the outliers among them.

    Each unit has `events` in `trials`, over an `exposure`, or against an `expected_count`. With
    `covariates`, `log_trials` or `expected`, units are ranked by their ratio against their
    expected rate.

    Examples
    --------
    >>> players = pywrap.example("baseball")
    >>> fit = pywrap.fit_rates(players, unit="name", events="y", trials="n")
    >>> fit.rates(top=3)
    >>> fit.pooling(truth="val")
    """
    return run_analysis(RatesFit, table, keywords)
