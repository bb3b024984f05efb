"""One unit's integral, in Stan and in NumPy, against 30-digit quadrature."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from pywrap.analyses.rates.jobs import build_stan_data
from pywrap.analyses.rates.numerics.conditional import Conditional, integrate_units
from pywrap.engine import run_chains
from tests.monte_carlo import assert_mean
from tests.rates import quadrature
from tests.rates.samples import PRIORS, build_units

COUNTS = [(0, 0), (0, 1), (1, 1), (1, 3), (18, 86), (0, 10**4), (2, 15 * 10**6), (0, 5 * 10**9)]
COUNTS += [(5 * 10**9, 5 * 10**9), (5 * 10**9 - 1, 5 * 10**9), (2 * 10**9, 5 * 10**9)]
UNITS = [(y, n, eta) for (y, n), eta in itertools.product(COUNTS, [-15.0, -0.4, 4.0])]
UNITS_BY_TAU = dict.fromkeys([1e-6, 0.01, 1, 5, 13], UNITS)
UNITS_BY_LARGE_TAU = {
    15: [(7, 7, -300.0)],
    40: [(0, 10**6, 50.0)],
    1000: [(0, 10, -500.0), (3, 10, 100.0)],
}


def generate_quantities(units, tau, draw_count=1):
    """The marginal program's pointwise output for (events, trials, eta) rows, with tau fixed."""
    events, trials, eta = np.transpose(units)
    data = build_stan_data(build_units(events, trials, baseline=eta), PRIORS)
    data |= {"pointwise": 1, "table_shape": [0] * 5}
    settings = {"fixed_param": True, "chains": 1, "iter_sampling": draw_count, "sig_figs": 17}
    settings["inits"] = {"mu": 0, "tau": tau}
    draws = run_chains("hierarchical_binomial_marginal", data, seed=1, settings=settings)
    return {name: values[0] for name, values in draws.items()}


def integrate_unit(y, n, eta, tau):
    arguments = build_units([y], [n]), np.array([[eta]], float), np.array([tau], float)
    return integrate_units(*arguments, derivatives=True).ravel()


def assert_exact(actual, units, tau):
    expected = np.array([quadrature.integrate_precisely(*unit, tau) for unit in units])
    # In doubles, the binomial coefficient of billions is itself only accurate to 1e-5.
    tolerance = 3e-8 + 1e-14 * np.array(units)[:, 1] + 1e-12 * np.abs(expected)
    np.testing.assert_array_less(np.abs(actual - expected), tolerance)


@pytest.mark.parametrize(("tau", "units"), (UNITS_BY_TAU | UNITS_BY_LARGE_TAU).items())
def test_stan_integral_matches_quadrature(tau, units):
    assert_exact(generate_quantities(units, tau)["log_lik"][0], units, tau)


@pytest.mark.parametrize(("tau", "units"), (UNITS_BY_TAU | UNITS_BY_LARGE_TAU).items())
def test_integrate_units_matches_quadrature(tau, units):
    assert_exact(np.array([integrate_unit(*unit, tau)[0] for unit in units]), units, tau)


@pytest.mark.parametrize("tau", UNITS_BY_TAU)
def test_conditional_log_likelihood_matches_quadrature(tau):
    actual = [Conditional(*np.array([[*unit, tau]], float).T).log_likelihood[0] for unit in UNITS]
    assert_exact(np.array(actual), UNITS, tau)


@pytest.mark.parametrize(
    "case", [(3, 10, 0.5, 0.7), (9, 9, -1, 4), (0, 50, 2, 20), (4, 4, 90, 500), (2, 9, 1, 1e-3)]
)
def test_integrate_units_derivatives_match_finite_differences(case):
    y, n, eta, tau = case
    h = 0.01 * max(tau, 1)
    low, middle, high = (quadrature.integrate_precisely(y, n, eta + k * h, tau) for k in (-1, 0, 1))
    expected = [(high - low) / (2 * h), (2 * middle - high - low) / h**2]
    assert integrate_unit(*case)[1:] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "case", [(0, 50, -1, 5), (18, 86, -1, 0.1), (3, 3, -2, 1), (2e9, 5e9, 3, 2), (0, 0, 1, 2)]
)
def test_unit_theta_rng_follows_conditional_distribution(case):
    logits = special.logit(generate_quantities([case[:3]], case[3], 3000)["rate"][:, 0])
    theta, mass, _ = quadrature.tabulate_conditional(*case)
    uniform = np.interp(logits, theta, mass.cumsum() - mass / 2)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4


def test_large_binomial_rng_has_binomial_moments_beyond_int_range():
    events = generate_quantities([(0, 5.5e9, np.log(3))], 1e-9, 1000)["events_rep"].T
    z = (events - 0.75 * 5.5e9) / np.sqrt(5.5e9 * 0.75 * 0.25)
    assert_mean(z, 0)
    assert_mean(z**2, 1)
