"""Format-1 population fits, with release 0.1.0's priors and default threshold."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pywrap.analyses.population.exact import Hyperparameters
from pywrap.analyses.population.model import PopulationSpec
from pywrap.api.format1 import Migration
from pywrap.components.priors import parse_prior
from pywrap.core.draws import Variable
from pywrap.engine import Run
from pywrap.inputs.columns import parse_counts

_COMPARED_PRIORS = ((1.0, 1.0), (2.0, 2.0), (5.0, 5.0), (2.0, 8.0), (8.0, 2.0))
_STAN_NAMES = {"N": "N", "detection": "theta", "expected_count": "lambda"}


def migrate_fit(
    table: pd.DataFrame, keywords: Mapping[str, Any], runs: Mapping[str, Run]
) -> Migration:
    """The Spec and the labelled draws. `table` has only the column of counts."""
    given = keywords["prior"] if isinstance(keywords["prior"], Mapping) else {}
    a, b = parse_prior(given.get("detection", "beta(1, 1)")).arguments
    gamma = parse_prior(given.get("expected_count", "flat"))
    shape, rate = (1.0, *gamma.arguments)[-2:] if gamma.is_proper else (0.0, 0.0)
    max_count = int(pd.Series(parse_counts(table, table.columns[0])).max())
    thresholds = keywords["above"] or [10.0 ** max(2, len(str(max_count)))]
    spec = PopulationSpec(Hyperparameters(a, b, shape, rate), tuple(thresholds), _COMPARED_PRIORS)
    values = runs["posterior"].values
    posterior = {name: Variable(values[stan_name]) for name, stan_name in _STAN_NAMES.items()}
    return Migration(keywords, {"posterior": (spec, posterior)})
