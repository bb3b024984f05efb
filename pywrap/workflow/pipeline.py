"""From one table to one fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pywrap.core.options import Options
from pywrap.inputs import LoadedTable
from pywrap.storage.records import MAIN_MODEL, FittedModel
from pywrap.workflow.fit import Fit


def create_fit[F: Fit[Any, Any, Any]](
    fit_type: type[F], source: LoadedTable, options: Options
) -> F:
    """Prepare the data, resolve the Spec and sample. Raises if the draws fail their checks."""
    analysis = fit_type.analysis
    data = analysis.prepare_data(source.frame, options)
    model = analysis.sample_model(data, analysis.resolve_spec(data, options), options)
    fit = fit_type(source, options, data, {MAIN_MODEL: model})
    if (revision := analysis.revise_spec(fit)) is not None:
        models = {**fit.models, revision.previous_name: model}
        models[MAIN_MODEL] = replace(models.pop(revision.source_name), spec=revision.spec)
        fit = fit_type(source, options, data, models)
    fit.require_convergence()
    return fit


def restore_fit[F: Fit[Any, Any, Any]](
    fit_type: type[F], source: LoadedTable, options: Options, models: Mapping[str, FittedModel[Any]]
) -> F:
    """A fit from stored models. No choice is made again, and nothing is sampled."""
    data = fit_type.analysis.prepare_data(source.frame, options)
    return fit_type(source, options, data, dict(models))
