"""The choice of model for an assay."""

import re
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from pywrap.analyses.dose.batches import find_run_starts
from pywrap.analyses.dose.data import DoseData
from pywrap.analyses.dose.likelihood import detect_separation, fit_curves_separately
from pywrap.analyses.dose.options import DoseOptions
from pywrap.analyses.dose.priors import resolve_event_priors, resolve_response_priors
from pywrap.analyses.dose.spec import AVERAGE, POSITIVE_FAMILIES, DoseSpec
from pywrap.components.families.binomial import BETA_BINOMIAL, BINOMIAL
from pywrap.components.links import LINKS
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list

PLATEAU_PROBABILITY = 0.2
DOSE_ERROR_PROBABILITY = 0.25
ASYMPTOTE_PROBABILITY = 0.5  # that a falling, non-negative response levels off above 0
OVERDISPERSION_THRESHOLD = 0.1  # under a flat prior, the Pearson p-value that selects it
MIN_COUNT_DISPERSION = 0.15  # whole numbers with a smaller variance over mean are measurements
TIED_SIGMA_FLOOR = 0.01  # of a response's range
_TIME_WORDS = re.compile(r"(time|hour|hr|day|minute|min|second|sec|week|month|year|duration)s?")
_DOSE_WORDS = re.compile(r"dose.*|conc.*|per|pp[mb]|[munkµ]?(g|l|gy|mol)")


def resolve_spec(data: DoseData, options: DoseOptions) -> DoseSpec:
    """Decide what the options leave open, and reject a model that has no posterior."""
    x_sds = np.array([x.std() for x in _list_prior_doses(data, options) if len(x) > 1])
    if not x_sds.size and data.has_dose:
        raise InputError(
            f"Column {options.dose!r} holds one dose{' for each curve' * bool(options.group)}, "
            "apart from controls. A slope needs at least two."
            + " With time, dose may be omitted."
            * bool(options.time)
        )
    if options.hormesis and (data.axis.base is None or options.time or options.background is False):
        raise InputError("hormesis needs doses on the log scale with their controls, and no time.")
    resolve = _resolve_response if data.is_response else _resolve_events
    spec = resolve(data, options, x_sds if x_sds.size else np.ones(1))
    has_own_controls = set(spec.background_of) - {0, *spec.uncontrolled}
    is_used: dict[str, object] = {
        "slope": data.has_dose,
        "slope_sd": spec.slopes == "pooled",
        "time_slope": options.time is not None,
        "background": has_own_controls,
        "background_without_controls": spec.uncontrolled,
        "plateau": spec.plateau_probability,
        "asymptote": spec.plateau_probability,
        "hormesis": options.hormesis,
        "proportional_share": spec.family == "normal" and options.family == "auto",
        **dict.fromkeys(("cluster_sd", "cluster_control_sd"), _resolve_clusters(data, options)),
        **dict.fromkeys(("correlation", "sigma", "dispersion"), False),
        spec.get_family().auxiliary_name or "": True,
    }
    spec = replace(spec, priors={k: v for k, v in spec.priors.items() if is_used.get(k, True)})
    has_dose_errors = _resolve_dose_errors(data, spec, options)
    return replace(spec, dose_error_probability=DOSE_ERROR_PROBABILITY * has_dose_errors)


def _resolve_dose_errors(data: DoseData, spec: DoseSpec, options: DoseOptions) -> bool:
    """The default overdispersion may lie between doses, if a dose has several batches."""
    is_proper = all(prior.is_proper for prior in spec.priors.values())
    if not (spec.is_overdispersed and is_proper and options.overdispersion is None):
        return False
    treated = data.batches[~data.batches.control]
    return len(treated.sum_counts(*spec.get_cell_fields())) < len(treated)


def _list_prior_doses(data: DoseData, options: DoseOptions) -> list[Array]:
    """Each curve's x that scale the priors. A control typed as a tiny dose is not among them."""
    xs = [series.x for series in data.series]
    if options.background is not None or data.axis.base is None:
        return xs
    return [x[1:] if len(x) > 3 and x[1] - x[0] > 3 * np.diff(x[1:]).max() else x for x in xs]


def _is_sparse_screen(data: DoseData) -> bool:
    """Whether there are several curves, with too few doses for an asymptote to be estimated."""
    dose_count = np.median([len(series) for series in data.series])
    return bool(data.curve_count > 2 and dose_count <= 3 and data.time_name is None)


def _resolve_events(data: DoseData, options: DoseOptions, x_sds: Array) -> DoseSpec:
    _reject_repeated_counts(data, options)
    x_sd, falling = float(np.exp(np.log(x_sds).mean())), _resolve_event_directions(data, options)
    priors = resolve_event_priors(data, options, options.link or AVERAGE, x_sd)
    is_flat = not (priors["intercept"].is_proper and priors["slope"].is_proper)
    can_pool = not is_flat and len(set(falling)) == 1 and x_sds.max() < 10 * x_sds.min()
    background_of, uncontrolled = _assign_backgrounds(data, options)
    automatic_plateau = 0.0 if is_flat or _is_sparse_screen(data) else PLATEAU_PROBABILITY
    spec = DoseSpec(
        link=options.link or ("logit" if is_flat else AVERAGE),
        family=BINOMIAL.name,
        slopes=_resolve_slopes(data, options, default="pooled" if can_pool else "separate"),
        falling=falling,
        background_of=(0,) * data.curve_count if is_flat else background_of,
        centre=tuple(float(x.mean()) for x in _list_prior_doses(data, options)),
        priors=priors,
        compared_links=tuple(LINKS),
        plateau_probability=automatic_plateau
        if options.plateau == "auto"
        else float(options.plateau),
        uncontrolled=() if is_flat else uncontrolled,
    )
    if is_flat:
        _reject_improper_posterior(data, spec, options)
    if _resolve_overdispersion(data, spec, options, is_flat=is_flat):
        spec = replace(spec, family=BETA_BINOMIAL.name)
    return spec


def _resolve_response(data: DoseData, options: DoseOptions, x_sds: Array) -> DoseSpec:
    y, totals = data.batches.events, data.batches.sum_counts()
    if np.ptp(y) == 0:
        raise InputError(
            f"Column {options.response!r} is {y[0]:g} in every row, so it has no curve."
        )
    if options.slopes == "pooled":
        raise InputError('For a response, slopes must be "separate" or "common", got "pooled".')
    is_logit = options.hormesis or options.prior == "vague"
    link = options.link or ("logit" if is_logit else AVERAGE)
    if options.hormesis and link != "logit":
        raise InputError(f'For a response with hormesis, link must be "logit", got {link!r}.')
    falling, family = _resolve_response_directions(data, options), _resolve_family(data, options)
    if not options.plateau and not all(falling):
        raise InputError("plateau=False fixes the asymptote at 0, so the response must fall.")
    is_positive_family = family in POSITIVE_FAMILIES
    falls_towards_zero = all(falling) and bool(y.min() >= 0 and (y.min() < 0.9 * y.max()))
    x_sd = float(np.exp(np.log(x_sds).mean()))
    # Tied extremes, such as several percentages of 0, would let the likelihood grow without limit.
    is_tied = max((y == y.min()).sum(), (y == y.max()).sum()) > 1 and not is_positive_family
    return DoseSpec(
        link=link,
        family=family,
        slopes=_resolve_slopes(data, options, default="separate"),
        falling=falling,
        background_of=_assign_backgrounds(data, replace(options, background=True))[0],
        centre=tuple(float(x.mean()) for x in _list_prior_doses(data, options)),
        priors=resolve_response_priors(
            data, options, link, x_sd, falls_towards_zero=falls_towards_zero
        ),
        compared_links=("logit",) if options.hormesis else tuple(LINKS),
        plateau_probability=ASYMPTOTE_PROBABILITY
        if options.plateau == "auto" and falls_towards_zero and options.prior != "vague"
        else float(bool(options.plateau)),
        is_nonnegative=falls_towards_zero or is_positive_family,
        sigma_floor=TIED_SIGMA_FLOOR * float(np.ptp(y)) * bool(is_tied),
        y_typical=float(np.sqrt(np.mean((totals.events / totals.trials) ** 2)) or y.std()),
    )


def _resolve_family(data: DoseData, options: DoseOptions) -> str:
    """Whole numbers are counts, unless they are percentages or vary far less than counts do."""
    if options.family != "auto":
        return options.family
    y, totals = data.batches.events, data.batches.sum_counts()
    is_percentage = re.search("%|pct|percent", data.event_name.lower()) or (
        y.max() == 100 and (y == 100).sum() > 1
    )
    if is_percentage or y.min() < 0 or (y % 1).any():
        return "normal"
    means = np.repeat(totals.events / totals.trials, totals.trials.astype(int))
    df = (totals.trials - 1) @ (totals.events > 0)
    if ((y - means) ** 2 / np.maximum(means, 1e-9)).sum() < MIN_COUNT_DISPERSION * df:
        return "normal"
    return "poisson" if options.overdispersion is False else "negative_binomial"


def _resolve_response_directions(data: DoseData, options: DoseOptions) -> tuple[bool, ...]:
    """A curve falls if its mean at the highest dose is below that at the lowest, or the control."""
    if options.direction is not None:
        return (options.direction == "falling",) * data.curve_count
    totals = data.batches.sum_counts()
    by_curve = np.split(totals.events / totals.trials, find_run_starts(totals.curve[None])[1:])
    return tuple(bool(means[-1] <= means[0]) for means in by_curve)


def _resolve_event_directions(data: DoseData, options: DoseOptions) -> tuple[bool, ...]:
    if options.time is None:
        return _resolve_directions(data, options.direction)
    if data.has_dose and any(_resolve_directions(data, options.direction)):
        raise InputError(
            f"With time, a higher dose must hasten the events, and those of {data.event_name} fall "
            "with dose. Give the doses as group to compare them, or set direction to rising."
        )
    return (False,) * data.curve_count


def _resolve_clusters(data: DoseData, options: DoseOptions) -> bool:
    """A replicate is a cluster if a curve has several, and they span doses or times."""
    if options.cluster is not None or options.replicate is None or options.prior == "vague":
        return bool(options.cluster)
    cells = data.batches[~data.batches.control].sum_counts("time", "unit")
    unit_count = len(np.unique(cells.unit))
    return unit_count > data.curve_count and len(cells) >= 2 * unit_count


def _reject_repeated_counts(data: DoseData, options: DoseOptions) -> None:
    """Refuse a dose that is named as a time, if its counts look like those of one cohort."""
    words = re.findall(
        r"[^\W\d_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", options.dose or "").lower()
    )
    is_time = words in (["t"], ["h"]) or any(map(_TIME_WORDS.fullmatch, words))
    if options.independent or options.time or not is_time or any(map(_DOSE_WORDS.fullmatch, words)):
        return
    for series in data.series:
        steps = np.diff(series.events)
        if np.ptp(series.trials) or series.trials[0] == 1 or steps.min(initial=0) < 0 < steps.max():
            return
    raise InputError(
        f"The dose {options.dose!r} is a time, and its counts are monotone out of one number of "
        "subjects, as if the same ones were counted repeatedly. Such counts are not independent: "
        f"use time={options.dose!r} in place of dose. If each row has different subjects, add "
        "independent=True."
    )


def _resolve_slopes(data: DoseData, options: DoseOptions, default: str) -> str:
    slopes = (options.slopes or default) if data.curve_count > 1 and data.has_dose else "separate"
    single_dose = [
        g for g, series in zip(data.groups, data.series, strict=True) if len(series) == 1
    ]
    if single_dose and data.has_dose and slopes == "separate":
        raise InputError(
            f"In column {options.group!r}, only one dose was tested for {format_list(single_dose)}"
            ', which gives no slope. Use slopes="pooled" or slopes="common".'
        )
    return slopes


def _resolve_directions(data: DoseData, direction: str | None) -> tuple[bool, ...]:
    """Whether each curve falls.

    The thresholds are strict, so that a random decrease in the few deaths from a harmless
    substance is not read as a falling curve.
    """
    if direction is not None:
        return (direction == "falling",) * data.curve_count
    totals = data.batches.sum_counts()
    curve, events, trials = totals.curve, totals.events, totals.trials

    def sum_by_curve(values: Array) -> Array:
        return np.asarray(np.bincount(curve, values), dtype=float)

    # The Cochran-Armitage trend test on the ranks of the doses.
    position = np.arange(len(totals))
    rank = position - (sum_by_curve(trials * position) / sum_by_curve(trials))[curve]
    rate = sum_by_curve(events) / sum_by_curve(trials)
    trend, rank_squares = sum_by_curve(events * rank), sum_by_curve(trials * rank**2)
    variance = rate * (1 - rate) * rank_squares + 1e-12
    curve_z, overall_z = trend / np.sqrt(variance), trend.sum() / np.sqrt(variance.sum())
    # The fitted decrease in the event rate from a curve's first dose to its last.
    decrease = -trend.sum() / rank_squares.sum() * (len(totals) / data.curve_count - 1)
    most_controls_have_event = 2 * events[totals.control].sum() > trials[totals.control].sum()
    falls_overall = (
        overall_z < -3
        or (overall_z < -1.64 and decrease > 0.3)
        or (most_controls_have_event and overall_z < 1.64)
    )
    return tuple(np.where(np.abs(curve_z) > 3, curve_z < 0, falls_overall).tolist())


def _assign_backgrounds(
    data: DoseData, options: DoseOptions
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each curve's background rate, and the rates that no controls inform.

    A curve has its own rate, unless it shares its controls. Times without doses have none.
    """
    batches, is_shared = data.batches, data.shares_controls
    has_controls = np.isin(np.arange(data.curve_count), batches.curve[batches.control])
    is_automatic = options.background is None and data.has_dose and not _is_sparse_screen(data)
    has_own = (has_controls | is_automatic | (options.background is True)) & ~is_shared
    index = np.where(is_shared, has_own.sum() + 1, np.cumsum(has_own) * has_own)
    return tuple(index.tolist()), tuple(index[has_own & ~has_controls & is_automatic].tolist())


def _reject_improper_posterior(data: DoseData, spec: DoseSpec, options: DoseOptions) -> None:
    """Under a flat prior the likelihood must vanish in every direction."""
    if options.plateau is True or options.hormesis or options.time:
        raise InputError(
            "With plateau, hormesis or time, a flat prior on intercept or slope can give an "
            "improper posterior. Use the default prior."
        )
    controls = data.batches[data.batches.control]
    if options.background is True or controls.count_responses(spec.falling_mask).any():
        raise InputError(
            "With a background response a flat prior gives an improper posterior, since the "
            "background alone could explain every dose. Use the default prior, or omit the "
            "controls with background=False."
        )
    separation = np.array([detect_separation(series) for series in data.series])
    is_improper = np.asarray(separation.any(axis=1))
    if spec.slopes == "common" and not separation.all(axis=0).any():
        is_improper = np.array([s.events.sum() in (0, s.trials.sum()) for s in data.series])
    if is_improper.any():
        raise InputError(
            f"The doses separate the outcomes{data.describe_curves(is_improper)}: a step fits "
            "them perfectly, so a flat prior gives an improper posterior. Use the default prior."
        )


def _resolve_overdispersion(
    data: DoseData, spec: DoseSpec, options: DoseOptions, *, is_flat: bool
) -> bool:
    """Batches are beta-binomial. Unreplicated ones need a poor fit if the prior is flat."""
    batches = data.batches
    if options.overdispersion and batches.trials.max() == 1:
        raise InputError(
            "overdispersion=True needs batches of several subjects, and every batch has one. "
            "Name the replicate column, or omit overdispersion=."
        )
    if options.overdispersion is not None:
        return options.overdispersion
    if batches.trials.mean() < 2 or (options.time and not data.has_dose):
        return False
    if not is_flat or options.replicate is not None or (~batches.control).sum() > len(data.treated):
        return True
    fits = fit_curves_separately(batches, spec)
    df, chi_square = sum(max(fit.df, 0) for fit in fits), sum(fit.chi_square for fit in fits)
    return df > 0 and bool(chdtrc(df, chi_square) < OVERDISPERSION_THRESHOLD)
