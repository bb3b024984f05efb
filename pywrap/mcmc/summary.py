"""The table of parameters, for the draws of any sampler."""

import pandas as pd

from pywrap.core.draws import Posterior, stack_scalars
from pywrap.engine.diagnostics import compute_convergence
from pywrap.stats.intervals import summarize_draws


def summarize_parameters(variables: Posterior, level: float) -> pd.DataFrame:
    """Each scalar quantity's median, interval, R-hat and effective sample sizes."""
    names, draws = stack_scalars(variables)
    rhat, ess_bulk, ess_tail = compute_convergence(draws)
    summary = summarize_draws(draws.reshape(-1, len(names)), level)
    return pd.DataFrame(
        {"parameter": names, **summary, "rhat": rhat, "ess_bulk": ess_bulk, "ess_tail": ess_tail}
    )
