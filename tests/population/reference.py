"""Raftery's posterior from its textbook formulae, sharing no code with the package."""

from collections import Counter
from itertools import pairwise

import mpmath as mp
import numpy as np
from scipy import stats
from scipy.special import betaln, gammaln

IMPALA = [15, 20, 21, 23, 26]
WATERBUCK = [53, 57, 66, 67, 72]
DIGITS = 70


def compute_weight(y, size, a=1, b=1, shape=0, rate=0):
    """p(y, N) in high precision. N need not be an integer."""
    with mp.workdps(DIGITS):
        N, n, S = mp.mpf(size), len(y), sum(map(int, y))
        a, b, shape, rate = map(mp.mpf, (a, b, shape, rate))
        frequencies = Counter(map(int, y))
        A, B = S + a + shape, n * N - S + b
        log_weight = n * mp.loggamma(N + 1) - mp.fsum(
            k * (mp.loggamma(N - count + 1) + mp.loggamma(count + 1))
            for count, k in frequencies.items()
        )
        log_weight += mp.loggamma(A) + mp.loggamma(B) - mp.loggamma(A + B) - mp.log(mp.beta(a, b))
        if not shape:
            return mp.exp(log_weight) / N
        log_weight += mp.loggamma(N + shape) - mp.loggamma(N + 1) - mp.loggamma(shape)
        return mp.exp(log_weight) * rate**shape * mp.hyp2f1(N + shape, A, A + B, -rate)


def sum_weights(y, start, breakpoints=(), power=0, **prior):
    """The sum of N^power p(y, N) from `start` on: 40 terms, then Euler-Maclaurin.

    `breakpoints` are values of N around a narrow peak.
    """

    def compute_term(size):
        with mp.workdps(DIGITS):
            return compute_weight(y, size, **prior) * mp.mpf(size) ** power

    edge = start + 40
    total = mp.fsum(map(compute_term, range(start, edge)))
    terms = [compute_term(edge + k) for k in (-2, -1, 0, 1)]
    total += (terms[2] - terms[1]) / 24 - 17 * (
        terms[3] - 3 * terms[2] + 3 * terms[1] - terms[0]
    ) / 5760
    # The integral runs over log(N - max(y)), and the power law beyond it is in closed form.
    first = np.log(edge - 0.5 - max(y))
    inner = [np.log(float(size - max(y))) for size in breakpoints if size > edge]
    points = sorted([*(first + np.r_[0:12:1, 12:70:4]), *inner])
    nodes, weights = np.polynomial.legendre.leggauss(10)
    for low, high in pairwise(points):
        for node, weight in zip(nodes, weights, strict=True):
            with mp.workdps(DIGITS):
                excess = mp.exp(low + (high - low) * (node + 1) / 2)
                total += weight * (high - low) / 2 * excess * compute_term(max(y) + excess)
    end = mp.exp(points[-1])
    return total + end * compute_term(end) / (prior.get("a", 1) - power)


def compute_truncated_posterior(y, max_size, a=1, b=1):
    """N from max(y) to `max_size`, and p(N | y) normalised over those, in doubles."""
    distinct, frequencies = np.unique(y, return_counts=True)
    size = np.arange(max(y), max_size + 1.0)
    log_weight = len(y) * gammaln(size + 1) - gammaln(size[:, None] - distinct + 1) @ frequencies
    log_weight += betaln(sum(y) + a, len(y) * size - sum(y) + b) - np.log(size)
    weights = np.exp(log_weight - log_weight.max())
    return size, weights / weights.sum()


def compute_joint_grid(y, max_size, a, b, shape, rate, cell_count=2000):
    """N, the upper edges of cells of detection, and the posterior mass of each pair."""
    size = np.arange(max(y), max_size + 1)[:, None]
    theta = (np.arange(cell_count) + 0.5) / cell_count
    log_weight = sum(stats.binom.logpmf(count, size, theta) for count in y)
    log_weight += stats.beta.logpdf(theta, a, b)
    log_weight += stats.nbinom.logpmf(size, shape, rate * theta / (1 + rate * theta))
    mass = np.exp(log_weight)
    return size.ravel(), theta + 0.5 / cell_count, mass / mass.sum()
