"""Dose-response fits in format 1. The rules and numbers here are those of release 0.1.0."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.dose.data import DoseData, prepare_data
from pywrap.analyses.dose.model import label_draws
from pywrap.analyses.dose.options import DoseOptions
from pywrap.analyses.dose.spec import DoseSpec
from pywrap.api.format1 import Migration
from pywrap.components.priors import Prior, parse_prior
from pywrap.engine import Run

_PRIOR_SCALES = {"logit": 1.0, "probit": 0.6, "cloglog": 0.7}


def migrate_fit(
    table: pd.DataFrame, keywords: Mapping[str, Any], runs: Mapping[str, Run]
) -> Migration:
    """Recover the Spec of each run. An alternative's name is such as "link_probit"."""
    keywords = {**keywords, "plateau": False, "cluster": False}
    keywords["link"] = keywords.get("link") or "logit"
    if keywords.get("background") is None:
        keywords["background"] = "controls"
    options = DoseOptions.from_keywords(keywords)
    data = prepare_data(table, options)
    models = {}
    for name, run in runs.items():
        option, _, value = name.partition("_")
        link = value if option == "link" else keywords["link"]
        is_common = (value if option == "slopes" else options.slopes) == "common"
        slopes = "common" if is_common and data.curve_count > 1 else "separate"
        spec = DoseSpec(
            link=link,
            family="beta_binomial" if "correlation" in run.values else "binomial",
            slopes="pooled" if "slope_sd" in run.values else slopes,
            falling=_recover_directions(data, options.direction),
            background_of=_recover_backgrounds(data, options, "background" in run.values),
            centre=tuple(float(series.x.mean()) for series in data.series),
            priors={
                k: v for k, v in _recover_priors(data, options, link).items() if k in run.values
            },
        )
        models[name] = spec, label_draws(run, data, spec)
    return Migration(keywords, models)


def _recover_priors(data: DoseData, options: DoseOptions, link: str) -> dict[str, Prior]:
    x_sd = float(np.exp(np.log([s.x.std() for s in data.series if len(s) > 1]).mean()))
    scale = _PRIOR_SCALES[link]
    priors = {
        "intercept": Prior("student_t", (4.0, 0.0, 5 * scale)),
        "slope": Prior("student_t", (4.0, 0.0, 3 * scale / x_sd)),
        "slope_sd": Prior("normal", (0.0, 1.5 * scale / x_sd)),
        "background": Prior("beta", (1.0, 4.0)),
        "correlation": Prior("beta", (0.5, 3.0)),
    }
    if not isinstance(options.prior, str):
        return priors | {name: parse_prior(text) for name, text in options.prior.items()}
    if options.prior == "vague":
        return priors | {"intercept": Prior("flat"), "slope": Prior("flat")}
    return priors


def _recover_directions(data: DoseData, direction: str | None) -> tuple[bool, ...]:
    """Whether each curve falls, by the Cochran-Armitage trend test on the ranks of the doses."""
    if direction is not None:
        return (direction == "falling",) * data.curve_count
    totals = data.batches.sum_counts()
    curve, events, trials = totals.curve, totals.events, totals.trials
    position, curve_trials = np.arange(len(totals)), np.bincount(curve, trials)
    rank = position - (np.bincount(curve, trials * position) / curve_trials)[curve]
    rate = np.bincount(curve, events) / curve_trials
    trend, rank_squares = np.bincount(curve, events * rank), np.bincount(curve, trials * rank**2)
    variance = rate * (1 - rate) * rank_squares + 1e-12
    curve_z, overall_z = trend / np.sqrt(variance), trend.sum() / np.sqrt(variance.sum())
    decrease = -trend.sum() / rank_squares.sum() * (len(totals) / data.curve_count - 1)
    most_controls_have_event = 2 * events[totals.control].sum() > trials[totals.control].sum()
    threshold = 1.64 if most_controls_have_event else -1.64 if decrease > 0.3 else -3
    return tuple(np.where(np.abs(curve_z) > 3, curve_z < 0, overall_z < threshold).tolist())


def _recover_backgrounds(data: DoseData, options: DoseOptions, is_fitted: bool) -> tuple[int, ...]:
    batches, is_shared = data.batches, data.shares_controls
    has_controls = np.isin(np.arange(data.curve_count), batches.curve[batches.control])
    has_own = (has_controls | (options.background is True)) & ~is_shared
    index = np.where(is_shared, has_own.sum() + 1, np.cumsum(has_own) * has_own)
    return tuple((index * is_fitted).tolist())
