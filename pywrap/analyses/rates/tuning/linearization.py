"""The normal approximation to each row's likelihood, which tunes multilevel_rates.stan."""

from dataclasses import dataclass

import numpy as np

from pywrap.analyses.rates.numerics.population import Rows
from pywrap.core.arrays import Array

# The variances of a rough fit, which need only put each row's theta near its posterior.
UNIT_VARIANCE, ROW_VARIANCE, COEFFICIENT_VARIANCE = 0.5, 0.1, 25.0


@dataclass(frozen=True)
class Linearization:
    response: Array  # each row's working response, on the scale of theta
    information: Array
    coefficients: Array  # mu, then beta
    covariance: Array


def linearize_rows(rows: Rows, mu_location: float, *, has_row_effect: bool) -> Linearization:
    """Penalised iteratively reweighted least squares, with the effects eliminated at each step."""
    values, family, design = rows.values, rows.values.family, rows.values.design
    row_variance = ROW_VARIANCE * has_row_effect
    theta = family.estimate_theta(values.events, np.where(values.trials > 0, values.trials, 1))
    for _ in range(30):
        rate = family.compute_rate(theta)
        information = family.compute_information(values.trials, rate)
        response = theta + (values.events - values.trials * rate) / np.maximum(information, 1e-12)
        weight = information / (1 + row_variance * information)
        variance = 1 / (rows.sum_by_unit(weight) + 1 / UNIT_VARIANCE)
        columns = np.vstack([design.T, response - values.baseline - mu_location])
        sums = rows.sum_by_unit(columns * weight)
        products = (columns * weight) @ columns.T - (sums * variance) @ sums.T
        precision = products[:-1, :-1] + np.eye(design.shape[1]) / COEFFICIENT_VARIANCE
        coefficients = np.linalg.solve(precision, products[:-1, -1])
        effects = variance * (sums[-1] - coefficients @ sums[:-1])
        residual = columns[-1] - design @ coefficients - effects[rows.unit]
        step = response - residual * (1 - row_variance * weight) - theta
        if np.abs(step).max() < 0.05:
            break
        theta = theta + np.clip(step, -2, 2)
    coefficients[0] += mu_location
    covariance = np.linalg.inv(precision).astype(float)
    return Linearization(response, information, coefficients.astype(float), covariance)
