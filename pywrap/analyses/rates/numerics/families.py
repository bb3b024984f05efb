"""All that differs between events in trials and counts over an exposure.

theta is the link of a rate: its logit or its log. For the Poisson, `trials` holds the exposure.
stan/functions/rate_families.stan is the equivalent in Stan.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy.special import betainc, expit, gammaincc, gammaln, logit, xlogy

from pywrap.components.families import binomial, counts
from pywrap.components.families.record import Distribution
from pywrap.core.arrays import Array

MAX_EXPONENT = 600  # exp of this, times any count or exposure, is finite

type Sampler = Callable[[np.random.Generator, tuple[int, int]], Array]


class Kernel(ABC):
    """The log likelihood as a function of the effect, theta less `eta`, without its constant.

    The static methods are the rest of the family.
    """

    is_poisson: ClassVar[bool]
    max_rate: ClassVar[float]
    scale_name: ClassVar[str]
    ratio_name: ClassVar[str]  # of exp(effect)
    link_name: ClassVar[str]

    @abstractmethod
    def __init__(self, events: Array, trials: Array, eta: Array) -> None: ...

    @abstractmethod
    def compute_value(self, effect: Array) -> Array: ...

    @abstractmethod
    def compute_score(self, effect: Array) -> Array: ...

    @abstractmethod
    def find_mode(self, precision: Array) -> tuple[Array, Array]:
        """The mode under a normal prior of this precision, and the kernel's information there."""

    @staticmethod
    @abstractmethod
    def apply_link(rate: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def compute_rate(theta: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def compute_log_constant(events: Array, trials: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def compute_cdf(events: Array, trials: Array, rate: Array) -> Array:
        """A distribution function that is continuous in `events`, and exact at each count + 1/2."""

    @staticmethod
    @abstractmethod
    def count_non_events(events: Array, trials: Array) -> Array:
        """Infinite for the Poisson, which is the binomial's limit."""

    @staticmethod
    @abstractmethod
    def draw_events(rng: np.random.Generator, trials: Array, rate: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def predict_conjugate(
        events: Array, trials: Array, later_events: Array, later_trials: Array
    ) -> tuple[Array, Sampler]:
        """Under Jeffreys's prior: the log probability of `later_events`, and a sampler of rates."""

    @classmethod
    def estimate_theta(cls, events: Array, trials: Array) -> Array:
        """The empirical logit or log rate, which is finite for any count."""
        return cls.apply_link((events + 0.5) / (trials + (not cls.is_poisson)))

    @classmethod
    def compute_information(cls, trials: Array, rate: Array) -> Array:
        return trials * rate * (1 - rate / cls.max_rate)

    @classmethod
    def compute_log_probability(cls, events: Array, trials: Array, theta: Array) -> Array:
        value = cls(events, trials, theta).compute_value(np.zeros(1))
        return cls.compute_log_constant(events, trials) + value


class BinomialKernel(Kernel):
    is_poisson, max_rate = False, 1.0
    scale_name, ratio_name, link_name = "log odds", "odds_ratio", "logit"

    def __init__(self, events: Array, trials: Array, eta: Array) -> None:
        # Counting the rarer outcome keeps the precision for rates near 1.
        self._sign = np.where(2 * events > trials, -1.0, 1.0)
        self._y, self._n, self._eta = np.minimum(events, trials - events), trials, eta

    def compute_value(self, effect: Array) -> Array:
        # In place, as most of a large fit's time is spent here.
        theta = self._eta + effect
        theta *= self._sign
        if theta.max() < 700:
            softplus = np.exp(theta)
            np.log1p(softplus, out=softplus)
        else:
            softplus = np.logaddexp(0, theta)
        softplus *= self._n
        theta *= self._y
        theta -= softplus
        return theta

    def compute_score(self, effect: Array) -> Array:
        odds = np.exp(np.minimum(self._sign * (self._eta + effect), 40))
        return np.asarray(self._sign * (self._y - self._n * odds / (1 + odds)))

    def find_mode(self, precision: Array) -> tuple[Array, Array]:
        # Newton's method cannot cycle if it is kept on the side of logit 0 that holds the root.
        y, n, eta = self._y, self._n, self._sign * self._eta
        is_negative = y - n / 2 + eta * precision < 0
        weight = y * (n - y) / np.maximum(n, 1)
        effect = (np.log((y + 0.1) / (n - y + 0.1)) - eta) * weight / (weight + precision)
        for _ in range(100):
            effect = np.where(is_negative, np.minimum(effect, -eta), np.maximum(effect, -eta))
            p = expit(eta + effect)
            information = n * p * (1 - p)
            step = (y - n * p - effect * precision) / (information + precision)
            effect += step
            if np.max(step**2 * (information + precision + 1)) < 0.01:
                break
        return self._sign * effect, information

    @staticmethod
    def apply_link(rate: Array) -> Array:
        return np.asarray(logit(rate))

    @staticmethod
    def compute_rate(theta: Array) -> Array:
        return np.asarray(expit(theta))

    @staticmethod
    def compute_log_constant(events: Array, trials: Array) -> Array:
        return binomial.compute_log_binomial_coefficient(
            trials, np.minimum(events, trials - events)
        )

    @staticmethod
    def compute_cdf(events: Array, trials: Array, rate: Array) -> Array:
        return np.asarray(1 - betainc(events + 0.5, trials - events + 0.5, rate))

    @staticmethod
    def count_non_events(events: Array, trials: Array) -> Array:
        return trials - events

    @staticmethod
    def draw_events(rng: np.random.Generator, trials: Array, rate: Array) -> Array:
        return binomial.draw_binomial(rng, trials, rate)

    @staticmethod
    def predict_conjugate(
        events: Array, trials: Array, later_events: Array, later_trials: Array
    ) -> tuple[Array, Sampler]:
        a, b = events + 0.5, trials - events + 0.5
        scores = binomial.compute_beta_binomial_log_probability(later_events, later_trials, a, b)
        return scores, lambda rng, shape: rng.beta(a, b, shape)


class PoissonKernel(Kernel):
    is_poisson, max_rate = True, np.inf
    scale_name, ratio_name, link_name = "log rate", "rate_ratio", "log"

    def __init__(self, events: Array, trials: Array, eta: Array) -> None:
        self._y, self._n, self._eta = events, trials, eta

    def compute_value(self, effect: Array) -> Array:
        theta = self._eta + effect
        expected = self.compute_rate(theta)
        expected *= self._n
        theta *= self._y
        theta -= expected
        return theta

    def compute_score(self, effect: Array) -> Array:
        return self._y - self._n * self.compute_rate(self._eta + effect)

    def find_mode(self, precision: Array) -> tuple[Array, Array]:
        # The score is concave, so Newton's method is monotone from any start above the root.
        y, n = self._y, self._n
        log_expected = self._eta + np.log(np.maximum(n, 1e-300))
        bound = np.log(y + 1 + precision * np.maximum(log_expected, 0)) - log_expected
        effect = np.minimum((np.log(np.maximum(y, 1)) - log_expected) * y / (y + precision), bound)
        for _ in range(100):
            information = n * self.compute_rate(self._eta + effect)
            step = (y - information - effect * precision) / (information + precision)
            effect += step
            if np.max(step**2 * (information + precision + 1)) < 0.01:
                break
        return effect, information

    @staticmethod
    def apply_link(rate: Array) -> Array:
        return np.log(rate)

    @staticmethod
    def compute_rate(theta: Array) -> Array:
        return np.asarray(np.exp(np.minimum(theta, MAX_EXPONENT)))

    @staticmethod
    def compute_log_constant(events: Array, trials: Array) -> Array:
        return np.asarray(xlogy(events, trials) - gammaln(events + 1))

    @staticmethod
    def compute_cdf(events: Array, trials: Array, rate: Array) -> Array:
        return np.asarray(gammaincc(events + 0.5, trials * rate))

    @staticmethod
    def count_non_events(events: Array, trials: Array) -> Array:
        return np.where(trials > 0, np.inf, 0 * events)

    @staticmethod
    def draw_events(rng: np.random.Generator, trials: Array, rate: Array) -> Array:
        return counts.draw_poisson(rng, trials * rate)

    @staticmethod
    def predict_conjugate(
        events: Array, trials: Array, later_events: Array, later_trials: Array
    ) -> tuple[Array, Sampler]:
        size = events + 0.5
        distribution = Distribution(size * later_trials / trials, 1 / size)
        scores = counts.NEGATIVE_BINOMIAL.compute_log_probability(later_events, distribution)
        return scores, lambda rng, shape: rng.gamma(size, 1 / trials, shape)


type RateFamily = type[Kernel]
