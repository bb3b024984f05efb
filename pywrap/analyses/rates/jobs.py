"""The data and the sampler settings of each Stan program."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pywrap.analyses.rates.numerics.population import NO_OUTLIERS, Contamination, Rows, Units
from pywrap.analyses.rates.tuning.approximation import approximate_posterior, compute_initial_state
from pywrap.analyses.rates.tuning.laplace import MarginalPosterior
from pywrap.analyses.rates.tuning.linearization import linearize_rows
from pywrap.analyses.rates.tuning.table import build_table
from pywrap.components.priors import Prior
from pywrap.core.arrays import Index
from pywrap.engine import Job, SamplerSettings

PARAMETERS = ("mu", "beta", "tau")
MULTILEVEL_PARAMETERS = (*PARAMETERS, "row_sd", "cluster_sd")
UNIT_VARIABLES = ("effect", "cluster_effect", "outlier_log_odds")
WARMUP_ITERATIONS = 100
MIN_REGULAR_LEVELS = 20
BINARY_SPEEDUP = 3  # of a 0/1 row over a binomial one, in multilevel_rates.stan


def build_stan_data(
    units: Units, priors: Mapping[str, Prior], contamination: Contamination = NO_OUTLIERS
) -> dict[str, Any]:
    """The inputs that the programs share."""
    return {
        "J": len(units),
        "K": units.design.shape[1] - 1,
        "is_poisson": int(units.family.is_poisson),
        "outlier_share": contamination.share,
        "outlier_sd": contamination.sd,
        "trials": units.trials,
        "events": units.events,
        "baseline": units.baseline,
        "X": units.design[:, 1:],
        **{f"{name}_prior": prior.encode_for_stan() for name, prior in priors.items()},
        "prior_only": 0,
        "pointwise": 0,
    }


def build_marginal_job(
    units: Units, priors: Mapping[str, Prior], contamination: Contamination = NO_OUTLIERS
) -> Job:
    """The marginal program on the distinct units, with its likelihood table and its metric."""
    distinct, inverse = units.deduplicate_units()
    posterior = MarginalPosterior(
        distinct, np.bincount(inverse).astype(float), priors, contamination
    )
    approximation = approximate_posterior(posterior)
    table = build_table(posterior, approximation)
    order = np.argsort(~table.is_tabulated, kind="stable")
    coefficients = table.coefficients.reshape(len(table.coefficients), -1)
    stan_data = build_stan_data(distinct[order], priors, contamination) | {
        "table_shape": [
            len(approximation.mode_series),
            len(table.directions),
            *coefficients.shape,
            np.count_nonzero(table.is_tabulated),
        ],
        "multiplicity": posterior.multiplicity[order],
        "tau_domain": [*approximation.domain.bounds, approximation.domain.scale],
        "mode_series": approximation.mode_series.T,
        "log_sd_series": approximation.log_sd_series.T,
        "limit_series": approximation.limit_series.T,
        "directions": table.directions,
        "table": coefficients,
    }
    inits, inv_metric = compute_initial_state(approximation, priors["tau"])
    # With few of one outcome the density drops sharply on one side, which needs shorter steps.
    is_skewed = np.count_nonzero(units.has_both_outcomes) < 4 * units.design.shape[1]
    settings: SamplerSettings = {
        "inits": inits,
        "inv_metric": inv_metric,
        "adapt_delta": 0.95 if is_skewed else 0.8,
        # With a metric window of length 0, warm-up adapts the step size alone.
        "iter_warmup": WARMUP_ITERATIONS,
        "adapt_init_phase": 0,
        "adapt_metric_window": 0,
        "adapt_step_size": 0,
    }
    return Job("hierarchical_binomial_marginal", stan_data, settings, PARAMETERS)


def build_multilevel_job(
    rows: Rows, levels: Index, priors: Mapping[str, Prior], contamination: Contamination
) -> Job:
    """The multilevel program. `levels` is (column, unit); a prior on row_sd adds the row effect."""
    has_row_effect = "row_sd" in priors
    if not has_row_effect:
        rows = _arrange_rows(rows)
    mu_location = priors["mu"].arguments[-2] if priors["mu"].is_proper else 0.0
    fit = linearize_rows(rows, mu_location, has_row_effect=has_row_effect)
    unit_count, row_count, level_counts = levels.shape[1], len(rows.unit), levels.max(axis=1) + 1
    unused_priors = dict.fromkeys(("row_sd", "cluster_sd"), Prior("flat"))
    stan_data = build_stan_data(rows.values, {**unused_priors, **priors}, contamination) | {
        "N": row_count,
        "J": unit_count,
        "C": len(levels),
        "unit": rows.unit + 1,
        "level_count": level_counts,
        "level": levels + 1,
        "has_row_effect": int(has_row_effect),
        "response": fit.response,
        "information": fit.information,
        "mu_estimate": fit.coefficients[0],
    }

    def draw_initial_values(rng: np.random.Generator) -> dict[str, Any]:
        mu, *beta = fit.coefficients + np.sqrt(fit.covariance.diagonal()) * rng.normal(
            size=len(fit.coefficients)
        )
        tau, row_sd, *cluster_sd = rng.uniform(0.1, 1, 2 + len(levels))
        values = {"mu": mu, "beta": beta, "tau": tau, "cluster_sd": cluster_sd}
        return values | {"row_sd": [row_sd] * has_row_effect}

    # In the order of the parameters block: the log sds, mu, beta, and the standardised effects.
    variances = [
        np.full(1 + has_row_effect + len(levels), 0.3),
        np.ones(1),
        fit.covariance.diagonal()[1:],
        np.ones(level_counts.sum() + unit_count + has_row_effect * row_count),
    ]
    settings: SamplerSettings = {
        "inits": draw_initial_values,
        "inv_metric": np.concatenate(variances),
        "iter_warmup": 250,
        # A standard deviation of few levels has a funnel, which needs shorter steps.
        "adapt_delta": 0.9 if min([unit_count, *level_counts]) < MIN_REGULAR_LEVELS else 0.8,
    }
    return Job("multilevel_rates", stan_data, settings, MULTILEVEL_PARAMETERS + UNIT_VARIABLES)


def _arrange_rows(rows: Rows) -> Rows:
    """The cheaper form for Stan: the sums of equal rows, or 0/1 rows in order of unit."""
    collapsed = rows.collapse_rows()[0]
    is_binary = not rows.values.family.is_poisson and np.all(rows.values.trials == 1)
    if not is_binary or BINARY_SPEEDUP * len(collapsed.unit) < len(rows.unit):
        return collapsed
    order = np.argsort(rows.unit, kind="stable")
    return Rows(rows.values[order], rows.unit[order])
