"""Reference values by dense quadrature, independent of the package."""

from functools import cache
from itertools import pairwise

import mpmath as mp
import numpy as np
from scipy import optimize, special, stats


@cache
def integrate_precisely(y, n, eta, tau):
    """One unit's log marginal likelihood, in 30 digits, by Gauss-Legendre panels."""
    with mp.workdps(30):

        def compute_log_integrand(theta):
            kernel = y * theta - n * mp.log1p(mp.exp(theta))
            return kernel - ((theta - eta) / tau) ** 2 / 2

        def compute_score(effect):
            p, q = special.expit([eta + effect, -eta - effect])
            return y * q - (n - y) * p - effect / tau**2

        bound = (n + 1) * tau**2
        mode = mp.mpf(eta) + optimize.brentq(compute_score, -bound, bound, xtol=1e-14, maxiter=999)
        log_peak, sd = compute_log_integrand(mode), (n / (2 + 2 * mp.cosh(mode)) + tau**-2) ** -0.5
        transition = mp.log(n + 1) * (-1 if 2 * y < n else 1)
        cuts = {mode + sign * sd * 2**k for sign in (-1, 1) for k in range(-1, 9)}
        cuts |= {transition + k for k in (-25, -12, -6, -3, -1, 0, 1, 2, 4) if sd > 1}
        cuts = sorted(cuts)
        total = sum(
            (b - a)
            / 2
            * weight
            * mp.exp(compute_log_integrand((a + b + (b - a) * node) / 2) - log_peak)
            for a, b in pairwise(cuts)
            if max(compute_log_integrand(a), compute_log_integrand(b)) > log_peak - 40
            for node, weight in zip(*np.polynomial.legendre.leggauss(14), strict=True)
        )
        return float(mp.log(mp.binomial(n, y) * total / (tau * mp.sqrt(2 * mp.pi))) + log_peak)


def tabulate_conditional(y, n, eta, tau, nodes=401):
    """A grid of logits for each eta and tau, the masses on it, and the log marginal likelihood.

    The grid is refined to where the integrand is not negligible.
    """
    y, n, eta, tau = (x[..., None].astype(float) for x in np.broadcast_arrays(y, n, eta, tau))
    low, high = np.minimum(eta - 9 * tau, -30), np.maximum(eta + 9 * tau, 30)

    def compute_log_integrand(theta):
        kernel = -y * np.logaddexp(0, -theta) - (n - y) * np.logaddexp(0, theta)
        return kernel - ((theta - eta) / tau) ** 2 / 2

    for _ in range(10):
        theta = low + (high - low) * np.linspace(0, 1, 25)
        log_density = compute_log_integrand(theta)
        kept = log_density > log_density.max(axis=-1, keepdims=True) - 28
        if kept.mean(axis=-1).min() > 0.5:
            break
        step = (high - low) / 24
        low = np.where(kept, theta, np.inf).min(axis=-1, keepdims=True) - step
        high = np.where(kept, theta, -np.inf).max(axis=-1, keepdims=True) + step
    theta = low + (high - low) * np.linspace(0, 1, nodes)
    log_density = compute_log_integrand(theta)
    total = special.logsumexp(log_density, axis=-1, keepdims=True)
    width = (high - low) / (nodes - 1) / (tau * np.sqrt(2 * np.pi))
    choose = -np.log(n + 1) - special.betaln(y + 1, n - y + 1)
    return theta, np.exp(log_density - total), (choose + total + np.log(width))[..., 0]


def compute_log_likelihoods(events, trials, eta, tau):
    """Each unit's log marginal likelihood, as (draw, unit), for eta shaped alike."""
    return tabulate_conditional(events, trials, eta, np.reshape(tau, (-1, 1)))[2]


def summarize_unit(y, n, eta, tau, weight, level=0.95):
    """The mean and sd of a unit's rate; the sd, median and limits of its logit."""
    theta, mass, _ = tabulate_conditional(y, n, eta, tau)
    cdf = mass.cumsum(axis=1) - mass / 2
    step, rows = theta[:, 1] - theta[:, 0], np.arange(len(theta))

    def compute_cdf_error(x, p):
        position = np.clip((x - theta[:, 0]) / step, 0, theta.shape[1] - 1.000001)
        node, share = position.astype(int), position % 1
        return weight @ (cdf[rows, node] * (1 - share) + cdf[rows, node + 1] * share) - p

    centre = weight @ (mass * theta).sum(axis=1)
    sd = np.sqrt(weight @ (mass * (theta - centre) ** 2).sum(axis=1))
    quantiles = [
        optimize.brentq(compute_cdf_error, theta.min(), theta.max(), args=(p,))
        for p in (0.5, (1 - level) / 2, (1 + level) / 2)
    ]
    rate = special.expit(theta)
    mean = weight @ (mass * rate).sum(axis=1)
    return mean, np.sqrt(weight @ (mass * (rate - mean) ** 2).sum(axis=1)), sd, np.array(quantiles)


def tabulate_posterior(events, trials, mus, taus, mu_prior=None, tau_prior=None):
    """Flat grids of mu and tau with their weights, under the default priors unless given."""
    mu, tau = (x.ravel() for x in np.meshgrid(mus, taus))
    log_density = sum(
        tabulate_conditional(y, n, mu, tau, 101)[2] for y, n in zip(events, trials, strict=True)
    )
    log_density += (mu_prior or stats.norm(0, 5)).logpdf(mu) + (tau_prior or stats.expon()).logpdf(
        tau
    )
    log_density += np.log(np.repeat(np.gradient(taus), len(mus)))
    return mu, tau, special.softmax(log_density)
