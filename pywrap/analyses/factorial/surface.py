"""The posterior of the mean outcome at any setting, and the effects that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from pywrap.analyses.factorial.data import AUDIT_ONLY_MESSAGE, group_rows
from pywrap.analyses.factorial.design import (
    Term,
    build_full_factorial,
    build_term_columns,
)
from pywrap.analyses.factorial.levels import Signs
from pywrap.analyses.factorial.likelihoods import Likelihood
from pywrap.analyses.factorial.model import FactorialResult, get_regression, stack_coefficients
from pywrap.analyses.factorial.regression import Regression
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.core.outputs import memoize

MAX_GRID_FACTORS = 11  # with more, effects are averaged over a fixed sample of 2^11 settings
MAX_AVERAGED_SETTINGS = 128  # of the other factors, in a marginal mean under a nonlinear link
MAX_STRATA = 16  # of the covariates, in an average risk


@dataclass(frozen=True)
class Surface:
    """The response surface of each draw."""

    regression: Regression
    likelihood: Likelihood
    beta: Array  # (draw, column), on the link scale
    # As (draw, 1): what clusters and log-normal errors add to the linear predictor's variance.
    latent_variance: Array

    def thin_draws(self, draw_count: int) -> Self:
        """The surfaces of about `draw_count` evenly spaced draws."""
        step = max(1, len(self.beta) // draw_count)
        return replace(self, beta=self.beta[::step], latent_variance=self.latent_variance[::step])

    @cached_property
    def effects(self) -> Array:
        """High minus low for each of the model's terms, as (draw, effect)."""
        return self.compute_contrasts(self.regression.terms)

    @cached_property
    def link_effects(self) -> Array:
        """The same contrasts of the linear predictor: log ratios, under a log link."""
        return self.compute_contrasts(self.regression.terms, on_link=True)

    @cached_property
    def curvature(self) -> Array:
        """The fitted mean of the centre points minus that of the corners that were run."""
        if self.likelihood.is_linear:
            return self.beta[:, self.regression.column_slices["curvature"].start]
        design = self.regression.data.design
        means, is_centre = self.predict_means(design.runs), design.is_centre_point
        return np.asarray(means[:, is_centre].mean(axis=1) - means[:, ~is_centre].mean(axis=1))

    def compute_linear_predictor(self, settings: Signs) -> Array:
        """As (draw, setting), at the mean of the covariates and blocks."""
        columns = self.regression.build_factor_columns(settings)
        return self.beta[:, : columns.shape[1]] @ columns.T

    def average_over_units(self, eta: Array) -> Array:
        """The mean outcome over the units studied, from `compute_linear_predictor`."""
        if self.likelihood.is_linear:
            return eta
        total = np.zeros_like(eta)
        for weight, mean, stratum_variance in self._strata:
            variance = stratum_variance + self.latent_variance
            total += weight * self.likelihood.average_inverse_link(eta + mean, variance)
        return total

    def predict_means(self, settings: Signs) -> Array:
        """The mean outcome (draw, setting) if every unit studied were given each setting."""
        return self.average_over_units(self.compute_linear_predictor(settings))

    def predict_margin(self, indices: Term, *, on_link: bool = False) -> Array:
        """The means at `Design.build_grid`, averaged equally over the other factors' levels.

        Other numeric factors are at their centres.
        """
        design = self.regression.data.design
        grid = design.build_grid(indices)
        if on_link or self.likelihood.is_linear:
            return self.compute_linear_predictor(grid)
        others = sorted(set(range(len(design.factors))) - {*indices, *design.numeric_factors})
        if prod(len(design.factors[j].grid) for j in others) <= MAX_AVERAGED_SETTINGS:
            settings = design.build_grid(others)
        else:  # a fixed sample, in which each factor's levels are equally frequent
            rng = np.random.default_rng(0)
            columns = (np.resize(f.grid, MAX_AVERAGED_SETTINGS) for f in design.factors)
            settings = np.column_stack([rng.permutation(column) for column in columns])
            settings[:, list(design.numeric_factors)] = np.nan
        means = (self.predict_means(np.where(np.isnan(row), settings, row)) for row in grid)
        return np.column_stack([x.mean(axis=1) for x in means])

    def compute_contrasts(self, terms: Sequence[Term], *, on_link: bool = False) -> Array:
        """High minus low for any terms, with all settings of the factors weighted equally."""
        design = self.regression.data.design
        if not design.is_two_level:
            return np.hstack(
                [
                    self.predict_margin(tuple(dict.fromkeys(term)), on_link=on_link)
                    @ design.build_contrasts(term).T
                    for term in terms
                ]
            )
        k = len(design.factors)
        grid = build_full_factorial(min(k, MAX_GRID_FACTORS))
        if k > MAX_GRID_FACTORS:
            grid = np.random.default_rng(0).choice(grid[:2, -1], size=(len(grid), k))
        # On a full grid, least squares gives the plain contrasts. On a sample it also removes
        # the correlation between the model's terms.
        columns = build_term_columns(
            grid, list(dict.fromkeys([*terms, (), *self.regression.terms]))
        )
        weights = 2 * np.linalg.solve(columns.T @ columns, columns.T)[: len(terms)]
        if not (on_link or self.likelihood.is_linear):
            return self.predict_means(grid) @ weights.T
        linear_map = weights @ self.regression.build_factor_columns(grid)
        return self.beta[:, : linear_map.shape[1]] @ linear_map.T

    def compute_conditional_effects(self, factor: int, given: Term) -> Array:
        """Each contrast of `factor` at each setting of `given`, the settings changing fastest."""
        design = self.regression.data.design
        means = self.predict_margin((factor, *given))
        means = means.reshape(len(means), len(design.factors[factor].grid), -1)
        return (design.build_contrasts((factor,)) @ means).reshape(len(means), -1)

    @cached_property
    def _strata(self) -> list[tuple[float, Array, Array]]:
        """Units of similar risk: their weight, and the mean and variance of their nuisance terms.

        This avoids a sum over every unit for each draw and setting. It is exact when there are
        few distinct covariate values.
        """
        x, sizes = self.regression.nuisance_columns, self.regression.data.cell_sizes
        if x.shape[1] == 0:
            return [(1.0, np.zeros(1), np.zeros(1))]
        slopes = self.beta[:, -x.shape[1] :]
        stratum, distinct = group_rows(x.T)
        if len(distinct) > MAX_STRATA:
            rank = np.argsort(np.argsort(x @ slopes.mean(axis=0)))
            stratum = rank * MAX_STRATA // len(rank)
        strata = []
        for members in (stratum == s for s in range(stratum.max() + 1)):
            weights = sizes[members] / sizes[members].sum()
            mean = weights @ x[members]
            covariance = (x[members] - mean).T * weights @ (x[members] - mean)
            variance = np.sum(slopes @ covariance * slopes, axis=1, keepdims=True)
            weight = float(sizes[members].sum() / sizes.sum())
            strata.append((weight, slopes @ mean[:, None], variance))
        return strata


@memoize
def get_surface(fit: FactorialResult) -> Surface:
    """The fit's response surface."""
    if fit.spec.family is None:
        raise InputError(AUDIT_ONLY_MESSAGE)
    regression, posterior = get_regression(fit), fit.posterior
    beta = stack_coefficients(posterior, regression)
    variance = np.zeros((len(beta), 1))
    if "cluster_sd" in posterior:
        variance += np.sum(posterior["cluster_sd"].flat ** 2, axis=1, keepdims=True)
    if fit.spec.family == "lognormal":
        variance += posterior["sigma"].flat[:, None] ** 2
    return Surface(regression, fit.spec.likelihood, beta, variance)


def split_interaction(term: Term) -> list[tuple[int, Term]]:
    """Each factor of an interaction, paired with the others."""
    return [(j, tuple(other for other in term if other != j)) for j in term]
