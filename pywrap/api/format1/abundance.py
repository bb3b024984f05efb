"""The abundance models of release 0.1.0, recovered from a format-1 fit."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pywrap.analyses.abundance.data import prepare_data
from pywrap.analyses.abundance.options import AbundanceOptions
from pywrap.analyses.abundance.spec import AbundanceSpec
from pywrap.api.format1 import Migration
from pywrap.components.priors import parse_prior
from pywrap.core.draws import Variable
from pywrap.engine import Run

_DEFAULT_PRIORS = {
    "abundance": "lognormal(0, 5)",
    "detection": "beta(1, 1)",
    "abundance_slope": "normal(0, 1.5)",
    "detection_slope": "normal(0, 1.5)",
    "dispersion": "exponential(1)",
    "zero_inflation": "beta(1, 1)",
}
_VAGUE_PRIORS = {
    "abundance": "lognormal(0, 10)",
    "abundance_slope": "normal(0, 10)",
    "detection_slope": "normal(0, 10)",
    "dispersion": "exponential(0.1)",
}
_FAMILY_BY_PARAMETER = {"dispersion": "negative_binomial", "zero_inflation": "zero_inflated"}


def migrate_fit(
    table: pd.DataFrame, keywords: Mapping[str, Any], runs: Mapping[str, Run]
) -> Migration:
    """Each run's family is identified by the parameters that it holds."""
    choice = keywords["prior"]
    overrides = (
        {"default": {}, "vague": _VAGUE_PRIORS}[choice] if isinstance(choice, str) else choice
    )
    priors = {name: parse_prior(text) for name, text in (_DEFAULT_PRIORS | overrides).items()}
    data = prepare_data(table, AbundanceOptions.from_keywords(keywords))
    models = {}
    for run_name, run in runs.items():
        family = "poisson"
        posterior = {name: Variable(run.values[name]) for name in ("abundance", "detection")}
        for name, covariates in data.covariates.items():
            if covariates.terms:
                slope = run.values[f"{name}_slope"] / covariates.scale
                posterior[f"{name}_slope"] = Variable(slope, {f"{name}_term": covariates.terms})
        for name in run.values.keys() & _FAMILY_BY_PARAMETER.keys():
            family = _FAMILY_BY_PARAMETER[name]
            posterior[name] = Variable(run.values[name][..., 0])
        models[run_name] = AbundanceSpec(family, keywords["family"] == "auto", priors), posterior
    if keywords["family"] == "auto":  # it chose one family, as "select" does
        keywords = {**keywords, "family": "select"}
    return Migration(keywords, models)
