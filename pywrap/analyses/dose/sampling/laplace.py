"""A normal approximation of the posterior. It tunes the sampler and does not affect the result."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from pywrap.analyses.dose.batches import Batches
from pywrap.analyses.dose.data import DoseData
from pywrap.analyses.dose.likelihood import compute_event_probabilities, detect_separation
from pywrap.analyses.dose.spec import DoseSpec
from pywrap.components.links import LINKS
from pywrap.core.arrays import Array
from pywrap.core.options import SamplerSettings

_MAX_ITERATIONS = 50
_TOLERANCE = 1e-3  # on the link scale
_MAX_STEP = 2.0


@dataclass(frozen=True)
class Approximation:
    """Modes and variances. Arrays have one element per curve unless stated otherwise."""

    pivot: Array  # the x at which the linear predictor is uncorrelated with the slope
    pivot_intercept: Array
    intercept_variance: Array
    slope: Array
    slope_variance: Array
    slope_sd: float  # the value assumed for pooled slopes
    slopes: Array  # (curve + 1, 2): the input slope_approximation of logistic.stan
    background: Array  # one element per background rate
    background_variance: Array  # of its logit


def approximate_posterior(data: DoseData, spec: DoseSpec) -> Approximation:
    """Find the mode of the binomial model by Fisher scoring, with the backgrounds fixed."""
    treated, curve = data.treated, data.treated.curve
    background, background_variance = _estimate_backgrounds(data, spec)
    batch_background = np.append(0, background)[spec.background_index[curve]]
    centre = np.array(spec.centre)
    x = treated.x - centre[curve]
    x_scale = float(np.sqrt(np.mean(x**2)))
    slope_sd = 0.5 / x_scale if spec.slopes == "pooled" else 0.0
    intercept, slope = np.zeros((2, data.curve_count))  # the intercept is at the centre

    for _ in range(_MAX_ITERATIONS):
        # The weights and the weighted working response of iteratively reweighted least squares.
        eta = intercept[curve] + slope[curve] * x
        p, q = compute_event_probabilities(spec, treated, eta, batch_background)
        derivative = (1 - batch_background) * LINKS[spec.link].compute_derivative(eta)
        factor = derivative / np.maximum(p * q, 1e-10)
        weight = treated.trials * derivative * factor
        response = weight * eta + factor * (treated.events - treated.trials * p)
        weight_sum, x_sum, square_sum, response_sum, product_sum = (
            np.bincount(curve, values).astype(float)
            for values in (weight, weight * x, weight * x**2, response, response * x)
        )
        location, precision = spec.priors["intercept"].match_normal(intercept)
        weight_sum = weight_sum + precision + 1e-8
        response_sum = response_sum + location * precision
        pivot = x_sum / weight_sum
        information = np.maximum(square_sum - pivot * x_sum, 1e-8 * x_scale**2)
        score = product_sum - pivot * response_sum

        is_separate = spec.slopes == "separate"
        prior_point = slope if is_separate else slope.mean(keepdims=True)
        location, precision = spec.priors["slope"].match_normal(prior_point)
        if is_separate:
            slope_variance = 1 / (information + precision)
            new_slope = (score + location * precision) * slope_variance
        else:
            shrinkage = 1 / (1 + slope_sd**2 * information)
            slope_variance = np.resize(1 / (shrinkage @ information + precision), len(slope))
            slope_mean = (shrinkage @ score + location * precision) * slope_variance
            new_slope = shrinkage * (slope_mean + slope_sd**2 * score)
        new_intercept = response_sum / weight_sum - new_slope * pivot
        step = np.abs(new_intercept - intercept) + x_scale * np.abs(new_slope - slope)
        damping = max(1, step.max() / _MAX_STEP)
        intercept = intercept + (new_intercept - intercept) / damping
        slope = slope + (new_slope - slope) / damping
        if step.max() < _TOLERANCE:
            break

    locations = np.append(score / information, location)
    precisions = np.append(information, max(precision[0], 1e-8 * x_scale**2))
    return Approximation(
        pivot=centre + pivot,
        pivot_intercept=intercept + slope * pivot,
        intercept_variance=1 / weight_sum,
        slope=slope,
        slope_variance=slope_variance,
        slope_sd=slope_sd,
        slopes=np.column_stack([locations, precisions**-0.5]),
        background=background,
        background_variance=background_variance,
    )


def build_sampler_settings(
    data: DoseData, spec: DoseSpec, batches: Batches, approximation: Approximation
) -> SamplerSettings:
    """Initial values, the initial metric and a short warm-up. `batches` are Stan's rows."""
    is_pooled = spec.slopes == "pooled"
    slope_count = 1 if spec.slopes == "common" else data.curve_count
    slope_variance = approximation.slope_variance[:slope_count]
    # The initial correlation makes the variance of a typical batch about twice the binomial's.
    correlation_logit = np.full(int(spec.is_overdispersed), -np.log(batches.trials.mean() + 3))

    def draw_inits(rng: np.random.Generator) -> dict[str, Array]:
        def perturb_mode(mode: Array, variance: Array | float) -> Array:
            return mode + np.sqrt(variance) * rng.uniform(-2, 2, len(mode))

        background_logit = logit(approximation.background)
        return {
            "pivot_intercept": perturb_mode(
                approximation.pivot_intercept, approximation.intercept_variance
            ),
            "slope_sd": approximation.slope_sd
            * np.exp(perturb_mode(np.zeros(int(is_pooled)), 0.25)),
            "slope_mean": np.full(int(is_pooled), approximation.slope.mean()),
            "distinct_slope": perturb_mode(approximation.slope[:slope_count], slope_variance),
            "background": expit(perturb_mode(background_logit, approximation.background_variance)),
            "correlation": expit(perturb_mode(correlation_logit, 1)),
        }

    # The variances on Stan's unconstrained scale, in the order of its `parameters` block.
    centered_x = (batches.x - approximation.pivot[batches.curve]) * ~batches.control
    slope_variances = slope_variance * np.mean(centered_x**2)  # over slope_scale squared
    inv_metric = [
        approximation.intercept_variance,
        np.ones(slope_count + 2) if is_pooled else slope_variances,
        approximation.background_variance,
        np.full(len(correlation_logit), 2.0),
    ]
    settings: SamplerSettings = {
        "inits": draw_inits,
        "inv_metric": np.concatenate(inv_metric),
        "iter_warmup": 225,
        "adapt_init_phase": 25,
        "adapt_metric_window": 50,
        "adapt_step_size": 50,
    }
    if any(any(detect_separation(series)) for series in data.series):  # the slope has a long tail
        settings |= {"iter_warmup": 425, "iter_sampling": 2000, "adapt_delta": 0.95}
    elif is_pooled or spec.is_overdispersed or any(spec.background_of):
        settings["adapt_delta"] = 0.9
    elif spec.link == "logit" and data.curve_count == 1:  # its curvature is bounded
        settings["adapt_delta"] = 0.7
    if np.abs(data.treated.x).max() > 1000 * data.treated.x.std():
        settings["sig_figs"] = 17  # intercept and slope * x nearly cancel
    return settings


def _estimate_backgrounds(data: DoseData, spec: DoseSpec) -> tuple[Array, Array]:
    """Each rate from its controls, plus 0.5 responses in 5 trials; and its logit's variance."""
    controls = data.batches[data.batches.control]
    source, size = spec.background_index[controls.curve], max(spec.background_of) + 1
    responses = 0.5 + np.bincount(source, controls.count_responses(spec.falling_mask), size)[1:]
    trials = 5.0 + np.bincount(source, controls.trials, size)[1:]
    return responses / trials, 1 / responses + 1 / (trials - responses)
