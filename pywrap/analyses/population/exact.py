"""The exact posterior of Raftery's model: N's marginal, and detection given N.

Throughout, n is the number of counts, S is their sum, and the excess is N minus the least
that the counts allow: the largest of them, or under removal their sum.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betainc, betaln, expit, gammaln

from pywrap.analyses.population.distribution import NODES, SizeDistribution
from pywrap.analyses.population.saddle_point import (
    compute_deviance,
    compute_log_binomial,
    compute_stirling_remainder,
)
from pywrap.core.arrays import Array

_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(40)
_BLOCK_SIZE = 50_000  # terms per vectorised step, so that the arrays fit in the CPU cache


@dataclass(frozen=True)
class Hyperparameters:
    """detection ~ Beta(a, b) and expected count ~ Gamma(shape, rate); zeros give 1 / N."""

    a: float = 1.0
    b: float = 1.0
    shape: float = 0.0
    rate: float = 0.0


@dataclass(frozen=True, eq=False)
class Counts:
    """The counts, and the factor of their likelihood that no prior affects."""

    values: Array
    is_removal: bool = False

    @cached_property
    def total(self) -> float:
        return float(self.values.sum())

    @cached_property
    def removed(self) -> Array:
        """The number of animals removed before each count."""
        return np.asarray((self.values.cumsum() - self.values) * self.is_removal)

    @cached_property
    def min_size(self) -> float:
        return float((self.removed + self.values).max())

    def count_nondetections(self, excess: Array) -> Array:
        """The trials of all counts minus S, for each excess: n N - S without removal."""
        n = len(self.values)
        return n * excess + float((self.min_size - self.removed - self.values).sum())

    @cached_property
    def log_hypergeometric(self) -> Array:
        """log p(y | S, N) at `NODES`: the multivariate hypergeometric, free of detection."""
        n, remainder = len(self.values), compute_stirling_remainder
        if self.is_removal:
            # choose(N, S) / choose(trials, S), times the orderings of the catches
            total, nondetections = self.total, self.count_nondetections(NODES)
            log_multinomial = gammaln(total + 1) - gammaln(self.values + 1).sum()
            return np.asarray(
                log_multinomial
                + betaln(total + 1, nondetections + 1)
                - betaln(total + 1, NODES + 1)
                + np.log((total + nondetections + 1) / (total + NODES + 1))
            )
        distinct, frequencies = np.unique(self.values, return_counts=True)
        residuals = (n * distinct - self.total) / n
        size, nondetections = self.min_size + NODES, self.count_nondetections(NODES)
        terms = compute_deviance(distinct, self.total / n, residuals) + remainder(distinct)
        result: Array = n * remainder(size) - terms @ frequencies
        row_count = _BLOCK_SIZE // len(distinct) + 1
        for start in range(0, len(NODES), row_count):
            rows = slice(start, start + row_count)
            undetected = NODES[rows, None] + (self.min_size - distinct)
            terms = compute_deviance(undetected, nondetections[rows, None] / n, -residuals)
            result[rows] -= (terms + remainder(undetected)) @ frequencies
        return result - remainder(n * size) + remainder(self.total) + remainder(nondetections)


class ConditionalDetection:
    """The posterior of detection given N, for each of several excesses.

    The density of its logit t is proportional to exp(A t) (1 + exp(t))^-E (1 + r exp(t))^-C.
    Under the 1 / N prior r is 1, and detection is Beta(A, B). An offset is t minus its mode.
    """

    def __init__(self, counts: Counts, prior: Hyperparameters, excess: Array) -> None:
        size = counts.min_size + excess
        self.A = A = counts.total + prior.a + prior.shape
        self.B = B = counts.count_nondetections(excess) + prior.b
        self.C = C = size + prior.shape
        self.E = E = (len(counts.values) - 1) * size - counts.removed.sum() + prior.a + prior.b
        self.r = r = 1 + prior.rate
        # The odds at the mode solve a quadratic; each form of its root avoids a cancellation.
        linear = B - A + prior.rate * (C - A)
        root = np.hypot(linear, 2 * np.sqrt(r * A * B)) + np.abs(linear)
        odds = np.where(linear > 0, 2 * A / root, root / (2 * r * B))
        curvature = odds * (E / (1 + odds) ** 2 + C * r / (1 + r * odds) ** 2)
        self.modal_odds: Array = odds
        self.scale: Array = 1 / np.sqrt(curvature + 1)

    def compute_log_kernel(self, offset: Array) -> Array:
        """The log density at `offset`, minus its value at the mode."""
        # In terms of the rarer of detection and nondetection, no large terms cancel.
        is_reflected = self.modal_odds > 1
        offset = np.where(is_reflected, -offset, offset)
        first, second = (
            np.log1p(np.expm1(offset) * np.where(is_reflected, 1, odds) / (1 + odds))
            for odds in (self.modal_odds, self.r * self.modal_odds)
        )
        linear = np.where(is_reflected, self.B, self.A) * offset
        return np.asarray(linear - self.E * first - self.C * second)

    @cached_property
    def log_normalizer(self) -> Array:
        """The log of the kernel's integral."""
        if self.r > 1:
            return np.log(np.add(*self._half_integrals))
        A, B, remainder = self.A, self.B, compute_stirling_remainder
        return remainder(A) + remainder(B) - remainder(A + B) + np.log(1 / A + 1 / B)

    @cached_property
    def offset_limits(self) -> Array:
        """The lower and upper offsets beyond which the density is negligible."""
        limits = np.outer([-6, 6], self.scale)
        while (is_too_narrow := self.compute_log_kernel(limits) > -30).any():
            limits[is_too_narrow] *= 1.3
        return limits

    def compute_cdf(self, logit: float) -> Array:
        """The probability that t is at most `logit`."""
        if self.r == 1 and logit < 0:
            return betainc(self.A, self.B, expit(logit))
        if self.r == 1:
            return 1 - betainc(self.B, self.A, expit(-logit))
        offset = np.clip(logit - np.log(self.modal_odds), *self.offset_limits)
        left, right = self._half_integrals
        return (left + np.sign(offset) * self._integrate_kernel(offset)) / (left + right)

    @cached_property
    def _half_integrals(self) -> list[Array]:
        return [self._integrate_kernel(limit) for limit in self.offset_limits]

    def _integrate_kernel(self, offset: Array) -> Array:
        """The integral between the mode and `offset`. A sinh substitution shortens the tails."""
        half_width = np.arcsinh(offset / self.scale) / 2
        nodes = np.outer(_GAUSS_NODES + 1, half_width)
        integrand = np.exp(self.compute_log_kernel(self.scale * np.sinh(nodes))) * np.cosh(nodes)
        return np.asarray(_GAUSS_WEIGHTS @ integrand * np.abs(half_width) * self.scale)


def compute_size_posterior(counts: Counts, prior: Hyperparameters) -> SizeDistribution:
    """The posterior of N: the joint density at detection's mode, times the kernel's integral."""
    detection = ConditionalDetection(counts, prior, NODES)
    size, odds, a, b = counts.min_size + NODES, detection.modal_odds, prior.a, prior.b
    log_weight = (
        counts.log_hypergeometric
        + compute_log_binomial(counts.total, counts.count_nondetections(NODES), odds)
        + (compute_log_binomial(a, b, odds) + np.log(a * b / (a + b)))  # the prior on the logit
        + detection.log_normalizer
    )
    if prior.shape == 0:
        log_weight -= np.log(size)
    else:
        # Given detection, N is negative binomial.
        log_weight += compute_log_binomial(prior.shape, size, prior.rate * odds / (1 + odds))
        log_weight -= np.log1p(size / prior.shape)
    # Detection given N differs sharply between consecutive N up to an excess of about n.
    return SizeDistribution(counts.min_size, log_weight, a, max(1024, len(counts.values)))


def compute_detection_quantile(
    counts: Counts, prior: Hyperparameters, posterior: SizeDistribution, probability: float
) -> float:
    """A quantile of detection, with N summed out over `posterior`."""
    from scipy.optimize import brentq

    def compute_cdf_error(logit: float) -> float:
        # As a function of N, the conditional CDF is nearly a step, at the N whose mode is `logit`.
        first, second = expit(logit), expit(logit + np.log1p(prior.rate))
        events = counts.total + prior.a + prior.shape * (1 - second) - (prior.a + prior.b) * first
        events += counts.removed.sum() * first
        step_excess = events / ((len(counts.values) - 1) * first + second) - counts.min_size
        cdf = posterior.compute_expectation(
            lambda excess: ConditionalDetection(counts, prior, excess).compute_cdf(logit),
            step_excess,
        )
        return cdf - probability

    # Detection decreases with N, so quantiles of N on either side bracket the root.
    sizes = posterior.compute_quantiles(np.array([1 - probability / 2, (1 - probability) / 2]))
    bracket = ConditionalDetection(counts, prior, np.minimum(sizes - counts.min_size, NODES[-1]))
    low, high = np.log(bracket.modal_odds) + bracket.offset_limits.diagonal()
    return float(expit(brentq(compute_cdf_error, low, high, xtol=1e-11)))
