"""The default priors, which are scaled so that the units of dose and response do not matter."""

import math
from collections.abc import Collection

import numpy as np

from pywrap.analyses.dose.data import DoseData
from pywrap.analyses.dose.options import DoseOptions
from pywrap.components.families.binomial import BETA_BINOMIAL
from pywrap.components.links import LINKS
from pywrap.components.priors import POSITIVE, REAL, UNIT, Prior, resolve_priors
from pywrap.core.errors import InputError

_RATE = (*UNIT, "lognormal")  # Stan truncates the lognormal at 1
_PROPER = tuple(family for family in POSITIVE if family != "flat")


def resolve_event_priors(
    data: DoseData, options: DoseOptions, link: str, x_sd: float
) -> dict[str, Prior]:
    """A well-planned assay rises by 2 to 4 logits per standard deviation of its x."""
    scale = _get_prior_scale(link)
    # Without evidence of overdispersion, the variance is about 1.15 times the binomial's.
    trials = data.batches.trials
    correlation = 0.15 / max(trials @ trials / trials.sum() - 1, 4)
    is_presumed_small = options.overdispersion is None and options.prior != "vague"
    priors = resolve_priors(
        options.prior,
        default={
            "intercept": f"student_t(4, 0, {5 * scale!r})",
            "slope": f"student_t(4, 0, {3 * scale / x_sd!r})",
            "slope_sd": f"normal(0, {1.5 * scale / x_sd!r})",
            "time_slope": f"lognormal({math.log(3 * scale)!r}, 1.2)",
            "background": "beta(1, 4)",
            "background_without_controls": "lognormal(-6, 2)",
            "plateau": "beta(1, 1)",
            "hormesis": "lognormal(0, 1.5)",
            "correlation": f"lognormal({math.log(correlation)!r}, 2)"
            if is_presumed_small
            else BETA_BINOMIAL.default_priors["correlation"],
            "cluster_sd": _format_cluster_prior(data, x_sd),
        },
        vague={"intercept": "flat", "slope": "flat"},
        families={
            "slope_sd": POSITIVE,
            "plateau": UNIT,
            **dict.fromkeys(("background", "background_without_controls", "correlation"), _RATE),
            **dict.fromkeys(("time_slope", "hormesis", "cluster_sd"), _PROPER),
        },
    )
    if not priors["slope_sd"].is_proper:
        raise InputError("A flat prior on slope_sd can make the posterior improper. Give another.")
    return priors


def resolve_response_priors(
    data: DoseData, options: DoseOptions, link: str, x_sd: float, *, falls_towards_zero: bool
) -> dict[str, Prior]:
    """Every prior is proper: the likelihood does not vanish for a flat or a step-like curve."""
    scale, y = _get_prior_scale(link), data.batches.events
    y_range, log_slope = float(np.ptp(y)), math.log(2.5 * scale / x_sd)
    within_range = f"student_t(4, {float(y.min()) + y_range / 2!r}, {y_range!r})"
    sigma = 0.2 if options.family == "lognormal" else 0.1 * y_range
    default = {
        "intercept": f"student_t(4, 0, {5 * scale!r})",
        "slope": f"lognormal({log_slope!r}, 1)",
        "control": within_range,
        "asymptote": f"exponential({3 / float(y.max())!r})" if falls_towards_zero else within_range,
        "hormesis": "lognormal(1.5, 1.5)",
        "sigma": f"lognormal({math.log(sigma)!r}, 2)",
        "proportional_share": "beta(0.7, 0.7)",
        "dispersion": "lognormal(-3, 1.5)",
        "cluster_sd": _format_cluster_prior(data, x_sd),
        "cluster_control_sd": f"student_t(4, 0, {0.15 * y_range!r})",
    }
    families: dict[str, Collection[str]] = dict.fromkeys(default, _PROPER)
    unbounded = [family for family in REAL if family != "flat"]
    families |= dict.fromkeys(("intercept", "control"), unbounded) | {"proportional_share": UNIT}
    families["asymptote"] = _PROPER if falls_towards_zero else unbounded
    vague = {
        "intercept": f"student_t(4, 0, {15 * scale!r})",
        "slope": f"lognormal({log_slope!r}, 1.5)",
        "asymptote": within_range,
    }
    return resolve_priors(options.prior, default=default, vague=vague, families=families)


def _get_prior_scale(link: str) -> float:
    return LINKS[link].prior_scale if link in LINKS else 1.0


def _format_cluster_prior(data: DoseData, x_sd: float) -> str:
    """On the log scale its mean is 0.3 in ln dose, with much mass near 0 and a long tail."""
    scale = 0.4 / data.axis.log_base if data.axis.base else 0.35 * x_sd if data.has_dose else 0.4
    return f"gamma(0.6, {0.8 / scale!r})"
