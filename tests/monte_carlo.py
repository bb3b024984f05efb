"""Assertions with tolerances from Monte Carlo error, and evaluation of Stan functions."""

import numpy as np

from pywrap.engine import run_chains
from pywrap.engine.diagnostics import compute_convergence

MAX_STANDARD_ERRORS = 4


def assert_mean(draws, expected, slack=0.0):
    """The mean of `draws` (chain, draw) is `expected`. `slack` allows for its rounding."""
    draws = np.asarray(draws, dtype=float)
    standard_error = draws.std() / np.sqrt(compute_convergence(draws)[1])
    tolerance = MAX_STANDARD_ERRORS * standard_error + slack
    assert abs(draws.mean() - expected) <= tolerance, (draws.mean(), expected, standard_error)


def assert_quantile(draws, probability, expected):
    """`expected` is the `probability` quantile of a continuous quantity's `draws` (chain, draw)."""
    assert_mean(np.asarray(draws) <= expected, probability)


def evaluate_generated_quantities(program, data):
    """The generated quantities of a Stan file that has no parameters."""
    settings = {"fixed_param": True, "chains": 1, "iter_sampling": 1, "sig_figs": 17}
    draws = run_chains(program, data, seed=1, settings=settings)
    return {name: values[0, 0] for name, values in draws.items()}
