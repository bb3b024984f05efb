"""The probability of an event, and binomial maximum likelihood with Finney's natural response."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, expit, logit, xlogy

from pywrap.analyses.dose.batches import Batches
from pywrap.analyses.dose.spec import DoseSpec
from pywrap.core.arrays import Array

_MAX_STANDARD_ERROR = 1e3  # on the link scale; a larger one indicates an estimate at infinity
_MAX_ITERATIONS = 200


@dataclass(frozen=True)
class LikelihoodFit:
    """A maximum-likelihood fit. A curve's linear predictor is intercept + slope (x - centre)."""

    centre: Array  # (curve,)
    intercept: Array  # (curve,)
    slope: float
    covariance: Array  # (curve, 2, 2), of intercept and slope
    is_finite: bool  # False under separation: then only the goodness-of-fit statistics are valid
    deviance: float
    chi_square: float  # Pearson's
    df: int
    is_grouped: bool  # whether the batches are large enough for a goodness-of-fit test

    @property
    def heterogeneity(self) -> float:
        return self.chi_square / self.df if self.df > 0 else np.nan

    @property
    def p_value(self) -> float:
        is_testable = self.is_grouped and self.df > 0
        return float(chdtrc(self.df, self.chi_square)) if is_testable else np.nan


def compute_event_probabilities(
    spec: DoseSpec, batches: Batches, eta: Array, background: Array
) -> tuple[Array, Array]:
    """The probabilities of an event and of a non-event, as `add_background` in Stan.

    The last axis of `eta` and `background` is the batch.
    """
    link, falling = spec.get_base_link(), spec.falling_mask[batches.curve]
    event = np.where(batches.control, falling, link.apply_inverse(eta))
    nonevent = np.where(batches.control, ~falling, link.compute_complement(eta))
    return (
        background * ~falling + (1 - background) * event,
        background * falling + (1 - background) * nonevent,
    )


def detect_separation(series: Batches) -> tuple[bool, bool]:
    """Whether a step up, and whether a step down, fits one curve's outcomes perfectly."""
    event_x, nonevent_x = series.x[series.events > 0], series.x[series.events < series.trials]
    if not event_x.size or not nonevent_x.size:
        return True, True
    return bool(nonevent_x.max() <= event_x.min()), bool(event_x.max() <= nonevent_x.min())


def fit_curves_separately(batches: Batches, spec: DoseSpec) -> list[LikelihoodFit]:
    """The maximum-likelihood fit of each curve, with the controls that serve it."""
    return [fit_common_slope(batches, spec, [curve]) for curve in range(len(spec.falling))]


def fit_common_slope(batches: Batches, spec: DoseSpec, curves: list[int]) -> LikelihoodFit:
    """Fit `curves` with one slope, by Fisher scoring, which also gives the expected information.

    A background is 0, and its controls are omitted, unless some of them responded.
    """
    source = spec.background_index[batches.curve]
    responses = batches.count_responses(spec.falling_mask)
    is_own_control = batches.control & np.isin(source, spec.background_index[curves])
    sources = np.unique(source[is_own_control & (responses > 0)])
    included = np.where(batches.control, np.isin(source, sources), np.isin(batches.curve, curves))
    batches, source, responses = batches[included], source[included], responses[included]
    events, trials, treated = batches.events, batches.trials, ~batches.control
    curve_count = len(curves)
    curve = np.minimum(np.searchsorted(curves, batches.curve), curve_count - 1)
    centre = np.bincount(curve, batches.x * treated) / np.bincount(curve, treated)
    x = (batches.x - centre[curve]) * treated
    x_scale = np.abs(x).max() or 1.0
    x /= x_scale

    # `theta` holds the intercepts, the slope, then the logits of the backgrounds. A batch depends
    # on at most three of them, whose indices are its column of `index`.
    has_background = np.isin(source, sources)
    size = curve_count + 1 + len(sources)
    background_offset = (1 + np.searchsorted(sources, source)) * has_background
    index = np.array([curve, np.full_like(curve, curve_count), curve_count + background_offset])
    index_pairs = (index[:, None] * size + index).ravel()

    def evaluate_likelihood(theta: Array) -> tuple[float, Array, Array, Array]:
        """The log likelihood, both probabilities, and the gradient of an event's probability."""
        eta = theta[curve] + theta[curve_count] * x
        background = expit(theta[index[2]]) * has_background
        p, q = np.maximum(compute_event_probabilities(spec, batches, eta, background), 1e-100)
        by_eta = (1 - background) * spec.get_base_link().compute_derivative(eta) * treated
        by_background = background * np.where(spec.falling_mask[batches.curve], -p, q)
        log_likelihood = float(events @ np.log(p) + (trials - events) @ np.log(q))
        return log_likelihood, p, q, np.array([by_eta, by_eta * x, by_background])

    theta = np.zeros(size)
    for offset, each in enumerate(sources, start=1):
        is_control = batches.control & (source == each)
        rate = responses[is_control].sum() / (trials[is_control].sum() + 1)
        theta[curve_count + offset] = logit(rate)
    log_likelihood, p, q, gradient = evaluate_likelihood(theta)
    for _ in range(_MAX_ITERATIONS):
        scaled = gradient / (p * q)
        residuals = events * q - (trials - events) * p
        products = (trials * scaled[:, None] * gradient).ravel()
        information = np.bincount(index_pairs, products, size**2).reshape(size, size)
        covariance = np.linalg.inv(information + 1e-10 * np.eye(size))
        score = np.bincount(index.ravel(), (scaled * residuals).ravel(), size)
        step = covariance @ score
        if score @ step < 1e-12:
            break
        step /= max(1, np.abs(step).max() / (2 + np.abs(theta).max()))
        while (candidate := evaluate_likelihood(theta + step))[0] < log_likelihood:
            if np.abs(step).max() <= 1e-12:
                break
            step /= 2
        if candidate[0] <= log_likelihood:
            break
        theta += step
        log_likelihood, p, q, gradient = candidate

    block_index = np.column_stack([np.arange(curve_count), np.full(curve_count, curve_count)])
    blocks = covariance[block_index[:, :, None], block_index[:, None, :]]
    variances = blocks.diagonal(axis1=1, axis2=2)
    saturated = xlogy(events, events / trials) + xlogy(trials - events, 1 - events / trials)
    return LikelihoodFit(
        centre=centre,
        intercept=theta[:curve_count],
        slope=theta[curve_count] / x_scale,
        covariance=blocks / np.outer([1, x_scale], [1, x_scale]),
        is_finite=bool(((variances > 0) & (variances < _MAX_STANDARD_ERROR**2)).all()),
        deviance=2 * float(saturated.sum() - log_likelihood),
        chi_square=float(((events * q - (trials - events) * p) ** 2 / (trials * p * q)).sum()),
        df=len(batches) - size,
        is_grouped=bool(trials.mean() >= 2),
    )
