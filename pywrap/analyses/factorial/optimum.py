"""The best point of a second-order surface, within the ranges that were run."""

from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np

from pywrap.analyses.factorial.model import FactorialResult
from pywrap.analyses.factorial.ranking import rank_settings
from pywrap.analyses.factorial.surface import get_surface
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.core.outputs import memoize

MAX_SWEEPS = 500
MAX_START_FACTORS = 6  # the starting points vary this many factors


@dataclass(frozen=True)
class Optimum:
    """Each draw's optimum, in coded units."""

    setting: Array  # at which the factors that are not numeric are held
    location: Array  # (draw, numeric factor)
    probabilities: dict[str, float]  # of each kind of stationary point, and of an interior optimum


@memoize
def locate_optimum(fit: FactorialResult) -> Optimum:
    """Optimise each draw's linear predictor, with the other factors at their best setting."""
    design, surface = fit.data.design, get_surface(fit)
    if not (indices := list(design.numeric_factors)):
        raise InputError("An optimum needs a second-order surface. List its factors in numeric.")
    setting = rank_settings(fit).settings[0].astype(float)

    def evaluate_surface(point: Array) -> Array:
        settings = setting[None].copy()
        settings[0, indices] = point
        return surface.compute_linear_predictor(settings)[:, 0]

    # Differences are exact for a quadratic.
    steps = np.eye(len(indices))
    gradient = np.column_stack(
        [(evaluate_surface(step) - evaluate_surface(-step)) / 2 for step in steps]
    )
    hessian = np.zeros((len(gradient), len(steps), len(steps)))
    for i, j in combinations_with_replacement(range(len(steps)), 2):
        a, b = steps[i], steps[j]
        difference = (evaluate_surface(a + b) - evaluate_surface(a - b)) - (
            evaluate_surface(b - a) - evaluate_surface(-a - b)
        )
        hessian[:, i, j] = hessian[:, j, i] = difference / 4

    lower, upper = design.runs[:, indices].min(axis=0), design.runs[:, indices].max(axis=0)
    direction = 1 if fit.options.goal == "high" else -1
    location = maximize_quadratic(direction * gradient, direction * hessian, lower, upper)
    eigenvalues = np.linalg.eigvalsh(hessian)
    tolerance = 1e-9 * np.abs(gradient).max(axis=1)  # a factor may have no quadratic term
    is_maximum, is_minimum = eigenvalues[:, -1] < -tolerance, eigenvalues[:, 0] > tolerance
    events = {
        "prob_maximum": is_maximum,
        "prob_minimum": is_minimum,
        "prob_saddle": ~(is_maximum | is_minimum),
        "prob_inside": ((lower < location) & (location < upper)).all(axis=1),
    }
    return Optimum(setting, location, {name: float(x.mean()) for name, x in events.items()})


def maximize_quadratic(gradient: Array, hessian: Array, lower: Array, upper: Array) -> Array:
    """For each draw, the maximum of g'x + x'Hx / 2 in a box: a grid, then coordinate ascent."""
    axes = np.linspace(lower, upper, 9 if len(lower) <= 3 else 3).T
    starts = np.array(list(product(*axes[:MAX_START_FACTORS], *axes[MAX_START_FACTORS:, 1:2])))
    squares = np.einsum("si,sj->sij", starts, starts).reshape(len(starts), -1)
    values = gradient @ starts.T + hessian.reshape(len(hessian), -1) @ squares.T / 2
    x = starts[values.argmax(axis=1)]
    for _ in range(MAX_SWEEPS):
        previous = x.copy()
        for j, (low, high) in enumerate(zip(lower, upper, strict=True)):
            curvature = hessian[:, j, j]
            slope = gradient[:, j] + np.sum(hessian[:, j] * x, axis=1) - curvature * x[:, j]
            vertex = np.clip(slope / np.maximum(-curvature, 1e-200), low, high)
            endpoint = np.where(slope + curvature * (low + high) / 2 > 0, high, low)
            x[:, j] = np.where(curvature < 0, vertex, endpoint)
        if np.abs(x - previous).max() < 1e-6:
            break
    return np.asarray(x)
