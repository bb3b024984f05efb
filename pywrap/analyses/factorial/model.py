"""From a Spec to a Job, and from a Run to a labelled posterior."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from pywrap.analyses.factorial import gibbs
from pywrap.analyses.factorial.approximation import Approximation, approximate_posterior
from pywrap.analyses.factorial.data import FactorialData
from pywrap.analyses.factorial.exact import draw_exactly
from pywrap.analyses.factorial.likelihoods import Rows, collapse_by_sigma
from pywrap.analyses.factorial.mixed import build_mixed_job
from pywrap.analyses.factorial.options import FactorialOptions
from pywrap.analyses.factorial.regression import (
    Regression,
)
from pywrap.analyses.factorial.spec import ColumnPriors, FactorialSpec
from pywrap.components.clusters import label_cluster_sd
from pywrap.core.arrays import Array
from pywrap.core.draws import Posterior, Variable
from pywrap.core.outputs import memoize
from pywrap.engine import Job, Run, SamplerSettings
from pywrap.workflow.fit import Fit

type FactorialResult = Fit[FactorialOptions, FactorialData, FactorialSpec]

MAX_GIBBS_ROWS = 40
INITS_OVERDISPERSION = 1.5  # the sd of initial values, over the approximation's


@memoize
def get_regression(fit: FactorialResult) -> Regression:
    """The fit's design matrix."""
    return Regression(fit.data, fit.spec.predictor)


def build_job(data: FactorialData, spec: FactorialSpec) -> Job | None:
    """The program, its data and its tuning; None for an audit."""
    if spec.family is None:
        return None
    data = data.apply_adjustments(spec.adjustments)
    regression, likelihood = Regression(data, spec.predictor), spec.likelihood
    offset = _compute_outcome_offset(data, spec)
    first, *others = spec.prior_groups
    spec = replace(spec, prior_groups=(first.transform_slab(shift=-offset), *others))
    y = likelihood.transform(data.outcome.values) - offset
    if spec.adjustments.variance_factor is not None:
        return build_mixed_job(data, spec, collapse_by_sigma(regression, y))
    rows = likelihood.collapse_rows(regression, y)
    if data.clusters or likelihood.program == "mixed_factorial":
        return build_mixed_job(data, spec, [rows])
    priors = ColumnPriors.from_groups(spec.prior_groups)
    if spec.conjugate_prior is not None:
        return _build_gibbs_job(gibbs.ActiveSetSampler, rows, priors, spec.conjugate_prior)

    is_estimable = regression.is_estimable.all()
    has_normal_priors = np.all(np.isinf(priors.df) & (priors.inclusion == 1))
    if spec.is_alternative and likelihood.is_gaussian and is_estimable and has_normal_priors:
        inputs = {"rows": rows, "priors": priors, "sigma_prior": spec.auxiliary_prior}
        return Job("exact", inputs, sampler=draw_exactly)
    if spec.sigma_source == "lenth" and spec.auxiliary_prior is not None:
        likelihood = replace(likelihood, min_noise_scale=np.exp(spec.auxiliary_prior.arguments[0]))
    approximation = approximate_posterior(likelihood, rows, priors)
    has_slab = priors.inclusion[regression.column_slices["coefficients"]].any()
    # With one or two degrees of freedom, sigma's tail is too heavy for a single step size.
    has_heavy_tail = 0 < regression.residual_df < 3 and len(rows.y) <= MAX_GIBBS_ROWS
    if (
        likelihood.is_gaussian
        and has_slab
        and not spec.has_spike
        and (has_heavy_tail or not is_estimable)
    ):
        arguments = rows, priors, spec.auxiliary_prior, approximation.noise_scale
        return _build_gibbs_job(gibbs.ScaleMixtureSampler, *arguments)
    settings = _tune_sampler(spec, approximation)
    if spec.has_spike and not is_estimable:
        # Alternative sets of active terms are separate modes, between which chains move slowly.
        settings = {"inits": settings["inits"], "iter_sampling": 3000, "adapt_delta": 0.95}
    variables = ["intercept"] * _has_intercept_parameter(spec) + ["coefficients"]
    variables += filter(None, [likelihood.auxiliary_name])
    stan_data = _build_stan_data(spec, rows, approximation)
    return Job(likelihood.program, stan_data, settings | {"sig_figs": 9}, variables)


def label_draws(run: Run, data: FactorialData, spec: FactorialSpec) -> Posterior:
    """Name the draws of every column's coefficient and of the auxiliary parameter."""
    data = data.apply_adjustments(spec.adjustments)
    parts = [run.values[name] for name in ("intercept", "coefficients") if name in run.values]
    beta = np.concatenate(parts, axis=2)
    beta[..., 0] += _compute_outcome_offset(data, spec)
    posterior = label_coefficients(beta, Regression(data, spec.predictor))
    if (j := spec.adjustments.variance_factor) is not None:
        factor, values = data.design.factors[j], np.unique(data.design.runs[:, j]).tolist()
        levels = [f"{factor.name} {factor.get_level(value)}" for value in values]
        posterior["sigma"] = Variable(run.values["sigma"], {"factor_level": levels})
    elif name := spec.likelihood.auxiliary_name:
        posterior[name] = Variable(run.values[name].reshape(beta.shape[:2]))
    if data.clusters:
        labels = [f"{c.column} {label}" for c in data.clusters for label in c.labels]
        posterior |= label_cluster_sd(run.values["cluster_sd"], data.clusters)
        posterior["cluster_effect"] = Variable(run.values["cluster_effect"], {"level": labels})
    return posterior


def label_coefficients(beta: Array, regression: Regression) -> dict[str, Variable]:
    """Name (chain, draw, column): slopes in their covariates' units, blocks about their mean."""
    data, variables = regression.data, {}
    for name, columns in regression.column_slices.items():
        x = beta[..., columns]
        if name == "coefficients":
            variables["coefficient"] = Variable(x, {"term": regression.coefficient_names})
        elif name == "covariates":
            slopes = x / data.covariates.scale
            variables["slope"] = Variable(slopes, {"covariate": data.covariates.terms})
        elif name == "blocks":
            shifts = x @ regression.block_contrasts.T
            variables["block_shift"] = Variable(shifts, {"block": data.block_labels})
        else:
            variables[name] = Variable(x[..., 0])
    return variables


def stack_coefficients(posterior: Posterior, regression: Regression) -> Array:
    """The inverse of `label_coefficients`, as (draw, column)."""
    parts = [posterior[n].flat for n in ("intercept", "coefficient", "curvature") if n in posterior]
    if "slope" in posterior:
        parts.append(posterior["slope"].flat * regression.data.covariates.scale)
    if "block_shift" in posterior:
        parts.append(posterior["block_shift"].flat @ np.linalg.pinv(regression.block_contrasts.T))
    return np.column_stack(parts)


def _has_intercept_parameter(spec: FactorialSpec) -> bool:
    """An intercept under a ridge penalty is passed to Stan as one of the coefficients."""
    return spec.predictor.intercept and spec.prior_groups[0].inclusion == 1


def _compute_outcome_offset(data: FactorialData, spec: FactorialSpec) -> float:
    """What is subtracted from the outcome, so that a large mean costs no significant figures."""
    if not (spec.likelihood.auxiliary_name == "sigma" and _has_intercept_parameter(spec)):
        return 0.0
    if spec.conjugate_prior is not None:  # the Gibbs sampler requires priors centred on zero
        return spec.prior_groups[0].slab.arguments[0]
    return float(spec.likelihood.transform(data.outcome.values).mean())


def _build_gibbs_job(sampler_type: type, *arguments: object) -> Job:
    data = {"sampler_type": sampler_type, "arguments": arguments}
    settings: SamplerSettings = {"iter_warmup": gibbs.WARMUP_SWEEPS}
    return Job("collapsed Gibbs", data, settings, sampler=gibbs.run_gibbs)


def _build_stan_data(
    spec: FactorialSpec, rows: Rows, approximation: Approximation
) -> dict[str, Any]:
    start = int(_has_intercept_parameter(spec))
    stan_data = {
        "N": len(rows.x),
        "K": rows.x.shape[1] - start,
        "X": rows.x[:, start:],
        "copies": rows.copies,
        **spec.likelihood.build_stan_rows(rows),
        "has_intercept": start,
        "prior_intercept": spec.prior_groups[0].slab.encode_for_stan(),
        **spec.encode_prior_groups(start),
        "centre": approximation.mean,
        "noncentring": approximation.noncentring,
        "prior_only": 0,
        "pointwise": 0,
    }
    if spec.auxiliary_prior is not None:
        name = f"prior_{spec.likelihood.auxiliary_name}"
        stan_data[name] = spec.auxiliary_prior.encode_for_stan()
    return stan_data


def _tune_sampler(spec: FactorialSpec, approximation: Approximation) -> SamplerSettings:
    """Whiten by the approximation's covariance, so that warm-up adapts only the step size."""
    likelihood, start = spec.likelihood, int(_has_intercept_parameter(spec))
    multiplier = approximation.noise_scale**approximation.noncentring
    inv_metric = approximation.covariance / np.outer(multiplier, multiplier)
    cholesky = np.linalg.cholesky(approximation.covariance)
    auxiliary, log_auxiliary_sd = likelihood.approximate_auxiliary(
        approximation.noise_scale, approximation.residual_df
    )
    if likelihood.auxiliary_name:
        inv_metric = block_diag(log_auxiliary_sd**2, inv_metric)

    def draw_inits(rng: np.random.Generator) -> dict[str, Any]:
        z = INITS_OVERDISPERSION * rng.standard_normal(len(cholesky) + 1)
        beta = approximation.mean + cholesky @ z[1:]
        inits = {"intercept": beta[:start], "coefficients": beta[start:]}
        if name := likelihood.auxiliary_name:  # a scalar in the linear program, else a vector
            inits[name] = auxiliary * np.exp(
                log_auxiliary_sd * z[0 if likelihood.is_gaussian else [0]]
            )
        return inits

    return {
        "inits": draw_inits,
        "inv_metric": inv_metric,
        "iter_warmup": 150,
        "adapt_delta": 0.9 if spec.has_spike or likelihood.auxiliary_name else 0.8,
        # Windows of length zero leave the metric as given. A retry adapts it.
        "adapt_init_phase": 0,
        "adapt_metric_window": 0,
        "adapt_step_size": 0,
    }
