"""Mixtures of t distributions against SciPy's multivariate t."""

import numpy as np
import pytest
from scipy import stats

from pywrap.stats.mixtures import Mixture
from tests.monte_carlo import assert_mean

WEIGHTS, MEANS = np.array([0.3, 0.7]), np.array([[0.0, 1.0], [3.0, -1.0]])
SCALES = np.array([[[1.0, 0.6], [0.6, 2.0]], [[0.5, -0.2], [-0.2, 0.3]]])
MIXTURE = Mixture.from_scales(WEIGHTS, MEANS, SCALES, 5)


def test_log_density_is_normalised_mixture_of_t_densities():
    points = np.random.default_rng(1).normal(0, 3, (20, 2))
    densities = [stats.multivariate_t(MEANS[k], SCALES[k], 5).pdf(points) for k in range(2)]
    assert MIXTURE.compute_log_density(points) == pytest.approx(np.log(WEIGHTS @ densities))


def test_draws_match_distribution_of_a_projection():
    direction = np.array([1.0, 2.0])
    values = MIXTURE.draw_points(np.random.default_rng(1), 40_000) @ direction
    marginals = stats.t(5, MEANS @ direction, np.sqrt(SCALES @ direction @ direction))
    for limit in (-5, 0, 2, 8):
        assert_mean(values.reshape(4, -1) < limit, WEIGHTS @ marginals.cdf(limit))
