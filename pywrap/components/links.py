"""Link functions for probabilities.

To add a link, add a record to `LINKS` and a branch to `apply_inverse_link` in
stan/functions/links.stan. Option choices, link comparisons and printed models read `LINKS`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from pywrap.core.arrays import Array


@dataclass(frozen=True)
class Link:
    """A map between a probability and the linear predictor `eta`."""

    name: str  # as the `link` option spells it
    stan_code: int  # its branch in apply_inverse_link
    prior_scale: (
        float  # multiplies default prior scales: about 0.25 / compute_derivative(apply(0.5))
    )
    apply: Callable[[Array], Array]  # probability -> eta
    apply_inverse: Callable[[Array], Array]  # eta -> probability
    compute_complement: Callable[[Array], Array]  # eta -> 1 - probability, without cancellation
    compute_derivative: Callable[[Array], Array]  # eta -> d probability / d eta


def _compute_hazard(eta: Array) -> Array:
    return np.exp(np.minimum(eta, 30))  # the cap prevents overflow


LINKS = {
    link.name: link
    for link in (
        Link(
            name="logit",
            stan_code=1,
            prior_scale=1.0,
            apply=logit,
            apply_inverse=expit,
            compute_complement=lambda eta: expit(-eta),
            compute_derivative=lambda eta: expit(eta) * expit(-eta),
        ),
        Link(
            name="probit",
            stan_code=2,
            prior_scale=0.6,
            apply=ndtri,
            apply_inverse=ndtr,
            compute_complement=lambda eta: ndtr(-eta),
            compute_derivative=lambda eta: np.exp(-0.5 * eta**2) / np.sqrt(2 * np.pi),
        ),
        Link(
            name="cloglog",
            stan_code=3,
            prior_scale=0.7,
            apply=lambda probability: np.log(-np.log1p(-probability)),
            apply_inverse=lambda eta: -np.expm1(-_compute_hazard(eta)),
            compute_complement=lambda eta: np.exp(-_compute_hazard(eta)),
            compute_derivative=lambda eta: np.exp(eta - _compute_hazard(eta)),
        ),
    )
}
