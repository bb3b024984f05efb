"""Format 1's rates fits."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pywrap.analyses.rates.data import prepare_data
from pywrap.analyses.rates.model import RatesSpec
from pywrap.analyses.rates.options import RatesOptions
from pywrap.api.format1 import Migration
from pywrap.components.priors import parse_prior
from pywrap.core.draws import Variable
from pywrap.engine import Run
from pywrap.storage.records import MAIN_MODEL

# The priors of release 0.1.0.
_DEFAULT_PRIORS = {"mu": "normal(0, 5)", "tau": "exponential(1)", "beta": "normal(0, 2.5)"}
_NAMED_PRIORS = {"default": {}, "vague": {"mu": "flat", "tau": "cauchy(0, 1)"}}


def migrate_fit(
    table: pd.DataFrame, keywords: Mapping[str, Any], runs: Mapping[str, Run]
) -> Migration:
    """The Spec and the labelled draws. Stan's `beta` was per standard deviation of a covariate."""
    choice, values = keywords["prior"], runs[MAIN_MODEL].values
    texts = _DEFAULT_PRIORS | (_NAMED_PRIORS[choice] if isinstance(choice, str) else choice)
    priors = {name: parse_prior(text, name) for name, text in texts.items()}
    posterior = {name: Variable(values[name]) for name in ("mu", "tau")}
    if keywords["covariates"] or keywords["log_trials"]:
        covariates = prepare_data(table, RatesOptions.from_keywords(keywords)).covariates
        posterior["beta"] = Variable(values["beta"] / covariates.scale, {"term": covariates.terms})
    spec = RatesSpec(priors, explicit=bool(keywords["explicit"]))
    keywords = {**keywords, "population": "normal", "overdispersion": False}
    return Migration(keywords, {MAIN_MODEL: (spec, posterior)})
