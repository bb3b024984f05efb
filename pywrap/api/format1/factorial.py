"""Recover a format-1 factorial fit's models. Every number here is frozen at release 0.1.0."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pywrap.analyses.factorial.data import prepare_data
from pywrap.analyses.factorial.model import label_coefficients
from pywrap.analyses.factorial.options import FactorialOptions
from pywrap.analyses.factorial.regression import Predictor, Regression
from pywrap.analyses.factorial.spec import ConjugatePrior, FactorialSpec, PriorGroup
from pywrap.api.format1 import Migration
from pywrap.components.priors import Prior, parse_prior
from pywrap.core.draws import Posterior, Variable
from pywrap.engine import Run
from pywrap.storage.records import MAIN_MODEL

_PRIOR_SCALE_FACTORS = {"narrow": 0.5, "wide": 2.0}


def migrate_fit(
    table: pd.DataFrame, keywords: Mapping[str, Any], runs: Mapping[str, Run]
) -> Migration:
    """The Spec and the Posterior of the main run, of "narrow", "wide" and each "order_<n>"."""
    options = FactorialOptions.from_keywords(keywords)
    data = prepare_data(table, options)
    terms = tuple(options.terms or ())
    main = Predictor(options.order, terms, options.intercept, options.standardise)
    models: dict[str, tuple[FactorialSpec, Posterior]] = {MAIN_MODEL: (FactorialSpec(main), {})}
    for name, run in runs.items():
        order = name.removeprefix("order_")
        predictor = replace(main, order=int(order), terms=()) if order.isdigit() else main
        regression = Regression(data, predictor)
        spec = _recover_spec(regression, options, run)
        beta = run.values["beta"].copy()
        if not data.is_binary and options.intercept and spec.prior_groups[0].inclusion == 1:
            beta[..., 0] += data.outcome.values.mean()  # the outcome was centred
        posterior = label_coefficients(beta, regression)
        if auxiliary := spec.likelihood.auxiliary_name:
            posterior[auxiliary] = Variable(run.values[auxiliary].reshape(beta.shape[:2]))
        models[name] = spec.scale_priors(_PRIOR_SCALE_FACTORS.get(name, 1.0)), posterior
    if options.prior == "default" and options.ridge is None:
        keywords = {**keywords, "prior": "sparse"}
    return Migration(keywords, models)


def _recover_spec(regression: Regression, options: FactorialOptions, run: Run) -> FactorialSpec:
    data, y = regression.data, regression.data.outcome.values
    sizes = {name: part.stop - part.start for name, part in regression.column_slices.items()}
    groups = []
    if run.record.program == "collapsed Gibbs":
        for name, size in sizes.items():
            if name == "coefficients":
                groups += _recover_spike_and_slab(regression, Prior("normal", (0.0, 2.0)), 1.0)
            else:
                location = float(y.mean()) * (name == "intercept")
                groups.append(PriorGroup(name, size, Prior("normal", (location, 100.0))))
        max_active_terms = min(regression.rank, len(regression.chains), 40)
        conjugate = ConjugatePrior(max_active_terms, 0.1 * float(y.std(ddof=1)))
        return FactorialSpec(regression.predictor, "normal", tuple(groups), None, conjugate)

    is_vague = options.prior == "vague"
    if data.is_binary:
        is_overdispersed = options.overdispersion and data.trials.max() > 1
        family = "beta_binomial" if is_overdispersed else "binomial"
        slabs = {n: Prior("normal", (0.0, 2.5 if n == "intercept" else 1.0)) for n in sizes}
        slabs |= dict.fromkeys(sizes if is_vague else (), Prior("cauchy", (0.0, 2.5)))
        auxiliary_prior = Prior("lognormal", (-1.0, 1.5)) if is_overdispersed else None
    else:
        family, mean, sd = "normal", float(y.mean()), float(y.std(ddof=1))
        sd = sd if options.intercept else math.hypot(sd, mean)
        special = {"intercept": (mean, 2.5 * sd), "coefficients": (0.0, sd)}
        slabs = {name: Prior("normal", special.get(name, (0.0, 2.5 * sd))) for name in sizes}
        auxiliary_prior = Prior("exponential", (1 / sd,))
    texts = options.prior if isinstance(options.prior, Mapping) else {}
    given = {name: parse_prior(text) for name, text in texts.items()}
    for name, size in sizes.items():
        slab, ridge = slabs[name], options.ridge
        if ridge is None and is_vague and not data.is_binary and name != "intercept":
            ridge = 0.01
        if ridge is not None and name not in given:
            groups.append(PriorGroup(name, size, slab, 0.0, 1 / math.sqrt(ridge)))
        elif name == "coefficients" and name not in given and not is_vague:
            scale = slab.arguments[1]
            if not data.is_binary:
                scale = max(1.0, scale / max(2 * _estimate_pilot_sigma(regression), 1e-5 * scale))
            groups += _recover_spike_and_slab(regression, slab, scale)
        else:
            groups.append(PriorGroup(name, size, given.get(name, slab)))
    auxiliary_prior = given.get("sigma") or given.get("dispersion") or auxiliary_prior
    return FactorialSpec(regression.predictor, family, tuple(groups), auxiliary_prior)


def _recover_spike_and_slab(
    regression: Regression, slab: Prior, relative_scale: float
) -> list[PriorGroup]:
    data = regression.data
    size, unit_error = float(data.cell_sizes.sum()), 1.0
    if data.is_binary:
        rate = (float(data.cell_totals.sum()) + 0.5) / (size + 1)
        unit_error = math.sqrt(2 * math.pi * rate * (1 - rate)) * math.exp(ndtri(rate) ** 2 / 2)
    spike = 0.5 * unit_error / math.sqrt(size)
    contrast_count = min(len(regression.chains), len(data.design.corners) - 1)
    groups, terms_per_contrast = [], 1.0
    for order, count in Counter(map(len, regression.terms)).items():
        terms_per_contrast = max(terms_per_contrast, count / contrast_count)
        odds = 2.5 / contrast_count * 0.5 ** (order - 1) / terms_per_contrast
        odds *= relative_scale / spike / 8
        name = f"coefficients of order {order}"
        groups.append(PriorGroup(name, count, slab, odds / (1 + odds), spike))
    return groups


def _estimate_pilot_sigma(regression: Regression) -> float:
    data, x = regression.data, regression.matrix
    y = data.outcome.values - regression.predictor.intercept * data.outcome.values.mean()
    covariance = np.linalg.pinv(x.T * data.cell_sizes @ x, hermitian=True)
    beta = covariance @ (x.T @ np.bincount(data.cell_index, y))
    if (df := len(y) - regression.rank) >= 3:
        return float(np.sqrt(np.sum((y - (x @ beta)[data.cell_index]) ** 2) / df))
    terms = regression.column_slices["coefficients"]
    sizes = np.abs(beta[terms] / np.sqrt(np.diag(covariance)[terms]))
    return float(1.5 * np.median(sizes[sizes <= 3.75 * np.median(sizes)]))
