"""The answer and the model, in sentences."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pywrap.analyses.rates import forecasts, tables
from pywrap.analyses.rates.model import RatesResult, get_unit_posterior
from pywrap.analyses.rates.notes import is_distinguishable
from pywrap.analyses.rates.numerics.summaries import name_ratio_columns
from pywrap.components.clusters import describe_clusters
from pywrap.core.arrays import Array
from pywrap.core.formatting import (
    format_count,
    format_interval,
    format_list,
    format_number,
    format_percent,
    format_probability,
)
from pywrap.stats.intervals import SUMMARY_COLUMNS, compute_summary_probabilities, summarize_draws

MIN_PROB_BEST = 0.2  # the least prob_best at which the answer names a unit as likely best
MAX_NAMES = 5  # of units in one sentence


def choose_rate_scale(fit: RatesResult) -> tuple[int, str]:
    """The multiplier at which rates read best, and its suffix, such as " per 1,000"."""
    units = fit.data.units
    pooled = max(units.events.sum(), 1) / units.trials.sum()
    if pooled >= 0.01 or fit.options.expected_count:
        return 1, ""
    multiplier = 1000 if pooled >= 0.0005 else 100_000
    return multiplier, f" per {multiplier:,}"


def get_rate_noun(fit: RatesResult) -> str:
    return "standardised ratio" if fit.options.expected_count else "rate"


def write_answer(fit: RatesResult) -> Iterator[str]:
    units = fit.data.units
    if units.is_constant:
        yield _describe_bounds(fit)
    elif len(units) == 1:
        yield _describe_typical_rate(fit)
    else:
        yield from _describe_unusual_units(fit)
        yield _describe_typical_rate(fit)
        yield from _describe_variation(fit)
        yield from _describe_best_unit(fit)
    if forecasts.has_later_data(fit):
        options = fit.options
        source = options.truth or f"{options.later_events} / {options.later_trials}"
        none, complete, partial = map(format_number, forecasts.score_pooling(fit)["rmse"])
        yield (
            f"Against {source}, the root mean squared error (RMSE) is {none} with no pooling, "
            f"{complete} with complete pooling and {partial} with partial pooling."
        )


def describe_model(fit: RatesResult) -> list[str]:
    data, options, spec, family = fit.data, fit.options, fit.spec, fit.data.units.family
    link, is_by_row = family.link_name, spec.has_row_effect or data.has_row_covariates
    terms = [f"{link}({options.expected})"] * (options.expected is not None) + ["mu"]
    terms += ["beta * covariates"] * bool(data.covariates.terms)
    terms += ["cluster effects"] * bool(data.clusters)
    terms += ["unit effect"] + ["row effect"] * spec.has_row_effect
    likelihood = (
        f"poisson({options.denominator} * rate)"
        if family.is_poisson
        else f"binomial({options.trials or ('1' if is_by_row else 'rows')}, rate)"
    )
    outliers = (
        f"; an outlier, with prior probability {spec.outlier_share:.2g}, has a further "
        f"normal(0, {spec.outlier_sd:g}) effect"
    )
    lines = [
        f"{options.events} ~ {likelihood}, for each {'row' if is_by_row else 'unit'}",
        f"{link}(rate) = {' + '.join(terms)}",
        f"unit effect ~ normal(0, tau){outliers * bool(spec.outlier_share)}",
        *["row effect ~ normal(0, row_sd)"] * spec.has_row_effect,
    ]
    if spec.fixed_row_sd is not None:
        lines.append(
            f"a unit's rows vary with sd {format_number(spec.fixed_row_sd)} in "
            f"{family.scale_name}, estimated by moments; its counts are divided by the design "
            "effect that this implies"
        )
    if data.clusters:
        lines.append(describe_clusters(data.clusters, f" on the {link} scale"))
    if data.covariates.terms:
        lines.append(f"covariates, centred: {format_list(data.covariates.terms)}")
    if fit.ok and tables.has_size_trend(fit):
        lines.append(
            f"in half of the draws of the units' rates, {link}(rate) also has a slope on "
            f"{options.log_trials_term}"
        )
    ratio = f"{family.ratio_name.replace('_', ' ')} against its expected rate"
    compared = ratio if data.is_adjusted else get_rate_noun(fit)
    return [*lines, f"rank 1 is the unit with the {options.better}est {compared}"]


def describe_priors(fit: RatesResult) -> dict[str, str]:
    suffixes = {
        "mu": f"in {fit.data.units.family.scale_name}",
        "beta": "per standard deviation or change of level",
    }
    return {
        name: f"{prior}, {suffixes.get(name, 'above zero')}"
        for name, prior in fit.spec.priors.items()
        if name != "beta" or fit.data.covariates.terms
    }


def _describe_unusual_units(fit: RatesResult) -> Iterator[str]:
    """The outliers, then the other units that are clearly on either side of the typical one."""
    table, level = tables.compute_rates(fit), fit.options.level
    outliers = tables.select_outliers(fit)
    for direction in ("high", "low"):
        selected = outliers[outliers["direction"] == direction]
        descriptions = [
            f"{name}, at {_format_unit_estimate(fit, row)}, with probability "
            f"{format_probability(row['prob_outlier'])}"
            for name, (_, row) in zip(
                _name_units(fit, selected), selected[:MAX_NAMES].iterrows(), strict=False
            )
        ]
        if descriptions:
            omitted = [f"and {len(selected) - MAX_NAMES:,} more"] * (len(selected) > MAX_NAMES)
            heading = f"{direction.capitalize()} outlier{'s' * (len(selected) > 1)}"
            yield f"{heading}: {'; '.join(descriptions + omitted)}."
    if fit.spec.outlier_share and outliers.empty:
        yield "No unit is identified as an outlier."
    others = table[~table["unit"].isin(outliers["unit"])]
    reference = "what is expected of them" if fit.data.is_adjusted else "the typical unit"
    for side, sign in (("above", 1), ("below", -1)):
        margin = sign * (others["prob_above_typical"] - 0.5)
        clear = others.loc[margin[margin > level / 2].sort_values(ascending=False).index]
        if len(clear):
            yield f"Clearly {side} {reference}: {format_list(_name_units(fit, clear), MAX_NAMES)}."


def _describe_typical_rate(fit: RatesResult) -> str:
    rates = get_unit_posterior(fit).compute_average_rates()
    multiplier, suffix = choose_rate_scale(fit)
    estimate = _format_estimate(multiplier * rates, fit.options.level, with_level=True)
    return f"From {_describe_size(fit)}, the typical {get_rate_noun(fit)}{suffix} is {estimate}."


def _describe_variation(fit: RatesResult) -> Iterator[str]:
    data, model, level = fit.data, get_unit_posterior(fit), fit.options.level
    (multiplier, suffix), scale = choose_rate_scale(fit), data.units.family.scale_name
    low, high = (
        format_number(
            multiplier * np.median(model.compute_average_rates(z * model.between_unit_sd))
        )
        for z in ndtri(compute_summary_probabilities(level)[1:])
    )
    conditions = ["after adjustment"] * data.is_adjusted
    conditions += ["outliers apart"] * bool(fit.spec.outlier_share)
    prefix = f"{format_list(conditions).capitalize()}, about" if conditions else "About"
    yield (
        f"{prefix} {format_percent(level)} of units have a true {get_rate_noun(fit)} from {low} to "
        f"{high}{suffix}. On average {tables.compute_rates(fit)['shrinkage'].mean():.0%} of a "
        "unit's estimate comes from the population."
    )
    sds = {"units" + " within a cluster" * bool(data.clusters): model.population.tau}
    if fit.spec.has_row_effect:
        sds["a unit's rows"] = fit.posterior["row_sd"].flat
    for index, cluster in enumerate(data.clusters):
        sds[f"levels of {cluster.column}"] = fit.posterior["cluster_sd"].flat[:, index]
    each = (f"{_format_estimate(draws, level)} between {name}" for name, draws in sds.items())
    yield f"In {scale}, the standard deviation is {format_list(each)}."
    if terms := data.covariates.terms:
        each = (
            f"{_format_estimate(draws, level)} for {term}"
            for term, draws in zip(terms, fit.posterior["beta"].flat.T, strict=True)
        )
        yield f"In {scale}, the coefficient is {format_list(each, 5)}."


def _describe_best_unit(fit: RatesResult) -> Iterator[str]:
    table, options = tables.compute_rates(fit), fit.options
    if not is_distinguishable(table, options.level):
        return
    meaning = f"the {options.better}est {get_rate_noun(fit)}"
    meaning += " against what is expected of it" * fit.data.is_adjusted
    prob_best, names = table["prob_best"].max(), _name_units(fit, table)
    if prob_best >= MIN_PROB_BEST:
        index = int(table["prob_best"].argmax())
        probability = format_probability(prob_best)
        claim = f"The most likely to have {meaning} is {names.iloc[index]} ({probability})"
    else:
        index = int(table["rank_mean"].argmin())
        claim = f"Many units could have {meaning}. The best by mean rank is {names.iloc[index]}"
    yield f"{claim}: its {get_rate_noun(fit)} is {_format_rate(fit, table.iloc[index])}."


def _describe_bounds(fit: RatesResult) -> str:
    """For data in which every trial had the same outcome."""
    has_none, (multiplier, suffix) = not fit.data.units.events.any(), choose_rate_scale(fit)
    side = "upper" if has_none else "lower"
    rates = get_unit_posterior(fit).compute_average_rates()
    bounds = tables.compute_rates(fit)[side]
    typical, low, high = (
        _format_bound(multiplier * float(rate))
        for rate in (summarize_draws(rates, fit.options.level)[side], bounds.min(), bounds.max())
    )
    probability = format_percent(compute_summary_probabilities(fit.options.level)[2])
    return (
        f"There were {'no' if has_none else 'only'} events in {_describe_size(fit)}. With "
        f"probability {probability} the typical {get_rate_noun(fit)} is "
        f"{'under' if has_none else 'over'} {typical}{suffix}. The units' own {side} bounds run "
        f"from {low} to {high}{suffix}."
    )


def _describe_size(fit: RatesResult) -> str:
    units, options = fit.data.units, fit.options
    total, count = units.trials.sum(), format_count(len(units), "unit")
    amount = f"{total:,.0f}" if total >= 100 else format_number(total)
    if options.exposure:
        return f"an exposure of {amount} in {count}"
    return f"{amount} {'expected events' if options.expected_count else 'trials'} of {count}"


def _name_units(fit: RatesResult, table: pd.DataFrame) -> pd.Series[str]:
    return table["unit"] if fit.options.unit is not None else "row " + table["unit"]


def _format_unit_estimate(fit: RatesResult, row: pd.Series[float]) -> str:
    """What the unit is ranked by."""
    if not fit.data.is_adjusted:
        return _format_rate(fit, row)
    family = fit.data.units.family
    median, lower, upper = row[name_ratio_columns(family)]
    expected = "rate" if family.is_poisson else "odds"
    return f"{format_interval(median, lower, upper)} times its expected {expected}"


def _format_rate(fit: RatesResult, row: pd.Series[float]) -> str:
    multiplier, suffix = choose_rate_scale(fit)
    median, lower, upper = (multiplier * row[column] for column in SUMMARY_COLUMNS)
    return format_interval(median, lower, upper) + suffix


def _format_estimate(draws: Array, level: float, *, with_level: bool = False) -> str:
    median, lower, upper = map(float, summarize_draws(draws, level).values())
    return format_interval(median, lower, upper, level if with_level else None)


def _format_bound(rate: float) -> str:
    """Near 1, enough figures to show the distance from it."""
    return format_number(
        rate, 3 if not 0.9 <= rate <= 1 else 1 - int(np.floor(np.log10(max(1 - rate, 1e-15))))
    )
