"""Checks of fitted curves: predictive, leave-one-out, and sensitivity to the prior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pywrap.analyses.dose.batches import Batches, find_run_starts
from pywrap.analyses.dose.data import MAX_POINTWISE
from pywrap.analyses.dose.estimates import get_curves
from pywrap.analyses.dose.model import DoseResult
from pywrap.analyses.dose.observations import (
    BLOCK_ELEMENTS,
    draw_replicates,
    iterate_blocks,
    iterate_log_likelihoods,
)
from pywrap.components.families.binomial import BETA_BINOMIAL, BINOMIAL
from pywrap.core.arrays import Array, Index, Mask
from pywrap.core.draws import Pointwise
from pywrap.core.errors import InputError
from pywrap.core.outputs import memoize
from pywrap.stats.cross_validation import compare_models, compute_leave_one_out
from pywrap.stats.intervals import summarize_draws
from pywrap.stats.predictive import compute_freeman_tukey, compute_upper_p_value

MAX_DOSE_BINS = 12  # per curve, in checks and plots
STIMULATION_THRESHOLD = 2.5  # in standard errors
_SHARED_PARAMETERS = ("slope_sd", "correlation", "dispersion", "sigma", "cluster_sd")


def find_dose_bins(batches: Batches) -> Index:
    """The first index of each bin of sorted batches: one dose, or several if they are many.

    With times, a bin is one dose and time.
    """
    keys = np.array([batches.curve, batches.control, batches.x, batches.time])
    dose_starts = find_run_starts(keys)
    if np.ptp(batches.time):
        return dose_starts
    bin_starts = []
    for starts in np.split(dose_starts, find_run_starts(keys[:2, dose_starts])[1:]):
        dose_count = len(starts)
        count = dose_count if dose_count <= MAX_DOSE_BINS else min(MAX_DOSE_BINS, dose_count // 3)
        bin_starts.append(starts[np.arange(count) * dose_count // count])
    return np.concatenate(bin_starts)


@memoize
def run_predictive_check(fit: DoseResult) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Observed and replicated events in each dose bin, and the p-values of the whole fit."""
    batches, rng = fit.spec.select_informative(fit.data.batches), fit.create_rng("check")
    curves = get_curves(fit).thin_draws(1000 if len(batches) <= 10_000 else 200)
    starts = find_dose_bins(batches)
    bin_index = np.searchsorted(starts, np.arange(len(batches)), side="right") - 1
    trials, events = (np.add.reduceat(v, starts) for v in (batches.trials, batches.events))
    expected, replicated, variance = np.zeros((3, len(curves), len(starts)))
    family, is_response = fit.spec.get_family(), fit.data.is_response
    batch_statistics = np.zeros((2, len(curves)))  # observed, then replicated

    def sum_discrepancy(y: Array, mean: Array, variance: Array, trials: Array) -> Array:
        """Pearson's statistic for a response; else Freeman and Tukey's over both outcomes."""
        if is_response:
            return np.asarray(((y - mean) ** 2 / variance).sum(axis=1))
        nonevent_terms = compute_freeman_tukey(trials - y, np.maximum(trials - mean, 0))
        return np.asarray((compute_freeman_tukey(y, mean) + nonevent_terms).sum(axis=1))

    for block in iterate_blocks(curves, batches):
        part = batches[block]
        distribution = curves.predict_batches(part)
        mean, part_variance = part.trials * distribution.mean, family.compute_variance(distribution)
        sample = draw_replicates(curves, part, distribution, rng)
        batch_statistics += [
            sum_discrepancy(y, mean, part_variance, part.trials) for y in (part.events, sample)
        ]
        bins, offsets = np.unique(bin_index[block], return_index=True)
        for total, values in ((expected, mean), (replicated, sample), (variance, part_variance)):
            total[:, bins] += np.add.reduceat(values, offsets, axis=1)
    statistics = {
        "curve": [sum_discrepancy(y, expected, variance, trials) for y in (events, replicated)]
    }
    if len(starts) < len(batches) and (is_response or batches.trials.mean() >= 2):
        statistics["batches"] = list(batch_statistics)
    outcomes: dict[str, Any]
    if is_response:
        outcomes = {"rows": trials.astype(int), "observed": events / trials}
        replicated /= trials
    else:
        outcomes = {"trials": trials.astype(int), "events": events.astype(int)}
    doses = batches.dose if fit.data.has_dose else np.full(len(batches), np.nan)
    by_dose = {
        "group": [fit.data.groups[curve] for curve in batches.curve[starts]],
        "dose": doses[starts],
        "to_dose": np.maximum.reduceat(doses, starts),
        **({"time": batches.time[starts]} if fit.data.time_name else {}),
        **outcomes,
        **summarize_draws(replicated, fit.options.level, interpolate=False),
    }
    overall = [
        (name, observed.mean(), sampled.mean(), float(compute_upper_p_value(observed, sampled)))
        for name, (observed, sampled) in statistics.items()
    ]
    columns = ["check", "observed", "replicated", "p_value"]
    return pd.DataFrame(by_dose), pd.DataFrame(overall, columns=columns)


def compute_replicate_shift_p_value(fit: DoseResult) -> float:
    """A score test that replicates which span doses differ in sensitivity; NaN if none do."""
    batches, curve_count = fit.data.batches[~fit.data.batches.control], fit.data.curve_count
    runs, run_index = np.unique(
        batches.replicate * curve_count + batches.curve, return_inverse=True
    )
    df = len(runs) - curve_count
    is_modelled = fit.spec.has_clusters or fit.data.is_response
    if fit.options.replicate is None or is_modelled or df < 1 or len(batches) < 2 * len(runs):
        return np.nan
    curves = get_curves(fit)
    draws = curves.thin_draws(1 + BLOCK_ELEMENTS // len(batches)).predict_batches(batches)
    probability = draws.mean.mean(axis=0)
    fitted = replace(
        draws, mean=probability, auxiliary=float(np.median(curves.auxiliary)), complement=None
    )
    residual = np.bincount(run_index, batches.events - batches.trials * probability)
    variance = np.bincount(run_index, BETA_BINOMIAL.compute_variance(fitted)) + 1e-12
    return float(chdtrc(df, (residual**2 / variance).sum()))


def detect_stimulation(fit: DoseResult) -> Mask:
    """By curve: whether the lower half of the doses lies well on the wrong side of the controls."""
    data, spec, flags = fit.data, fit.spec, np.zeros(fit.data.curve_count, dtype=bool)
    for curve, series in enumerate(data.series if data.axis.base else []):
        sources = spec.background_index[data.batches.curve]
        controls = data.batches[data.batches.control & (sources == spec.background_of[curve])]
        is_low = (data.batches.x <= np.median(series.x)) & ~data.batches.control
        pair = (data.batches[is_low & (data.batches.curve == curve)], controls)
        if len(controls) and len(pair[0]):
            draws = [get_curves(fit).thin_draws(50).predict_batches(each) for each in pair]
            variance = sum(
                spec.get_family().compute_variance(d).sum(axis=1).mean() / each.trials.sum() ** 2
                for d, each in zip(draws, pair, strict=True)
            )
            low, control = (each.events.sum() / each.trials.sum() for each in pair)
            excess = low - control if spec.falling[curve] else control - low
            flags[curve] = excess > STIMULATION_THRESHOLD * np.sqrt(variance)
    return flags


def compare_fits(fits: Mapping[str, DoseResult], label: str) -> pd.DataFrame:
    """Rank fits by leaving out one batch, or one subject if subjects are independent."""
    results = {name: _compute_leave_one_out(fit) for name, fit in fits.items()}
    weights = _list_held_out_batches(next(iter(fits.values())))[1]
    return pd.DataFrame(compare_models(results, label, weights))


def compute_log_prior(fit: DoseResult, curve: int) -> Array:
    """Each draw's log density under the priors that bear on one curve in every variant."""
    curves, spec, data = get_curves(fit), fit.spec, fit.data
    at_last_time = curves.fix_time(data.times[-1]).intercept[:, curve]
    values = {name: getattr(curves, name)[:, curve] for name in ("slope", "time_slope")}
    values["intercept"] = at_last_time + values["slope"] * spec.centre[curve]
    values |= {name: fit.posterior[name].flat for name in _SHARED_PARAMETERS if name in spec.priors}
    if spec.slopes == "pooled":
        values["slope"] = fit.posterior["slope_mean"].flat
    elif data.is_response:
        values["slope"] = values["slope"] - data.axis.log_base * (curves.hormesis[:, curve] > 0)
    pairs = [(spec.priors[name], value) for name, value in values.items() if name in spec.priors]
    if source := spec.background_of[curve]:
        pairs.append((spec.get_level_prior(source), curves.background[:, curve]))
    total = np.zeros(len(curves))
    for prior, value in pairs:
        # Add the Jacobian of the logit or the log, on whose scale every power is proper.
        if prior.family == "beta":
            value = np.clip(value, 1e-300, 1 - 1e-9)
            total += np.log(value) + np.log1p(-value)
        elif prior.family == "lognormal":
            value = np.maximum(value, 1e-300)
            total += np.log(value).reshape(len(curves), -1).sum(axis=1)
        total += prior.compute_log_density(value).reshape(len(curves), -1).sum(axis=1)
    return total


def compute_pointwise(fit: DoseResult) -> Pointwise:
    """The draws of each independent observation: the table's rows if possible, else batches."""
    data, spec, curves = fit.data, fit.spec, get_curves(fit)
    observations, labels = spec.select_informative(data.batches), None
    if data.rows is not None and (not spec.is_overdispersed or len(data.rows) == len(data.batches)):
        observations = spec.select_informative(data.rows)
        if data.row_labels.is_unique:
            labels = data.row_labels[spec.find_informative(data.rows)].astype(str).tolist()
    elif len(observations) > MAX_POINTWISE:
        raise InputError(
            f"Pointwise draws are limited to {MAX_POINTWISE:,} batches, got "
            f"{len(observations):,}. Round the doses so that subjects share them."
        )
    shape = (*fit.posterior["intercept"].values.shape[:2], -1)
    distribution, rng = curves.predict_batches(observations), fit.create_rng("replicates")
    return Pointwise(
        observations.events,
        np.hstack(list(iterate_log_likelihoods(curves, observations))).reshape(shape),
        draw_replicates(curves, observations, distribution, rng).reshape(shape),
        labels,
        name="response" if data.is_response else "events",
        discrete=spec.get_family().auxiliary_name != "sigma",
    )


def _list_held_out_batches(fit: DoseResult) -> tuple[Batches, Array | None]:
    """The batches; or under the binomial, the distinct subjects and how often each occurs."""
    batches = fit.spec.select_informative(fit.data.batches)
    if fit.spec.family != BINOMIAL.name:
        return batches, None
    totals = batches.sum_counts(*fit.spec.get_cell_fields())
    counts = np.column_stack([totals.trials - totals.events, totals.events])
    index, outcome = np.nonzero(counts)
    subjects = replace(totals[index], events=outcome.astype(float), trials=np.ones(len(index)))
    return subjects, counts[index, outcome]


@memoize
def _compute_leave_one_out(fit: DoseResult) -> tuple[Array, Array]:
    curves, batches = get_curves(fit), _list_held_out_batches(fit)[0]
    parts = [compute_leave_one_out(block) for block in iterate_log_likelihoods(curves, batches)]
    elpd, pareto_k = np.concatenate(parts, axis=1)
    return elpd, pareto_k
