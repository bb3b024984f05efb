"""The units' posterior from draws of their effects, for the multilevel program.

A unit's rate is its expected events for each trial: the mean over its rows, weighted by their
trials, with each row's own effect integrated out.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp

from pywrap.analyses.rates.numerics import simulation
from pywrap.analyses.rates.numerics.conditional import compute_log_likelihoods
from pywrap.analyses.rates.numerics.population import Population, Rows, Units
from pywrap.analyses.rates.numerics.summaries import name_ratio_columns
from pywrap.core.arrays import Array, Index
from pywrap.stats.intervals import summarize_draws

NODES, _HERMITE_WEIGHTS = hermegauss(16)  # for the integral over a row's effect
WEIGHTS = _HERMITE_WEIGHTS / _HERMITE_WEIGHTS.sum()


@dataclass(frozen=True)
class SampledUnits:
    """The methods that it shares with `IntegratedUnits` are documented there."""

    units: Units
    rows: Rows
    population: Population
    effects: Array  # (draw, unit): each unit's own effect, plus those of its clusters
    prob_outlier: Array
    row_sd: Array  # (draw,): zeros without a row effect
    cluster_sd: Array  # (draw, column)
    levels: Index  # (column, unit): each unit's level in each cluster column

    @property
    def between_unit_sd(self) -> Array:
        return np.asarray(np.sqrt(self.population.tau**2 + np.sum(self.cluster_sd**2, axis=1)))

    @cached_property
    def rates(self) -> Array:
        return self.compute_rates(self.effects)

    def compute_rates(self, effects: Array) -> Array:
        """Each unit's rate given its effect, both as (draw, unit)."""
        rows = self.rows.collapse_rows()[0]
        batches = []
        for draws in simulation.split_draws(len(effects), len(rows.values)):
            theta = self.population.compute_eta(rows.values, draws) + effects[draws][:, rows.unit]
            batches.append(rows.average_by_unit(self._integrate_row_effect(theta, draws)))
        return np.concatenate(batches)

    def select_units(self, index: Index) -> SampledUnits:
        return replace(
            self,
            units=self.units[index],
            rows=self.rows.select_units(index),
            effects=self.effects[:, index],
            prob_outlier=self.prob_outlier[index],
            levels=self.levels[:, index],
        )

    def create_new_units(self, units: Units, rng: np.random.Generator) -> SampledUnits:
        """Each is in new clusters."""
        index, share = np.arange(len(units)), self.population.contamination.share
        new = replace(
            self,
            units=units,
            rows=Rows(units, index),
            prob_outlier=np.full(len(units), share),
            levels=np.tile(index, (len(self.levels), 1)),
        )
        return replace(new, effects=new._draw_effects(np.arange(len(self.population)), rng))

    def compute_average_rates(self, effect: Array | float = 0.0) -> Array:
        theta = self.population.coefficients[:, 0] + self.units.baseline.mean() + effect
        return self._integrate_row_effect(theta[:, None], np.arange(len(theta)))[:, 0]

    def summarize_units(
        self, level: float, threshold: float | None, *, adjusted: bool
    ) -> dict[str, Array]:
        mean = self.rates.mean(axis=0)
        columns = {
            "mean": mean,
            **summarize_draws(self.rates, level),
            "shrinkage": self._estimate_shrinkage(mean),
            "prob_above_typical": np.mean(self.effects > 0, axis=0),
            "prob_outlier": self.prob_outlier,
        }
        if threshold is not None:
            columns["prob_above"] = np.mean(self.rates > threshold, axis=0)
        if adjusted:
            expected = self.compute_rates(np.zeros_like(self.effects))
            columns["expected"] = np.median(expected, axis=0)
            ratios = summarize_draws(np.exp(self.effects), level).values()
            columns |= zip(name_ratio_columns(self.units.family), ratios, strict=True)
        return columns

    def rank_units(
        self,
        rng: np.random.Generator,
        *,
        level: float,
        descending: bool,
        top: int | None,
        by_rate: bool,
    ) -> dict[str, Array]:
        ranks = simulation.compute_ranks(
            self.rates if by_rate else self.effects, descending=descending
        )
        index = np.arange(len(self.units))
        return simulation.summarize_ranks([ranks], len(ranks), index, level, top)

    def draw_rates(self, rng: np.random.Generator) -> Array:
        return self.rates

    def simulate_event_intervals(
        self, trials: Array, level: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The further trials are one new row."""
        family, theta = self.units.family, self._compute_median_row_theta()
        theta += self.row_sd[:, None] * rng.standard_normal(theta.shape)
        events = family.draw_events(rng, trials, family.compute_rate(theta))
        return simulation.compute_streaming_interval([events], len(events), level)

    def compute_log_predictive(
        self, events: Array, trials: Array, rng: np.random.Generator
    ) -> Array:
        """The later counts are one new row."""
        later = replace(self.units, events=events, trials=trials)
        scores = self._compute_log_likelihoods(later, self._compute_median_row_theta())
        return np.asarray(logsumexp(scores, axis=0) - np.log(len(scores)))

    def describe_replicates(self, draws: Index) -> tuple[Array, Array]:
        rows, family = self.rows, self.units.family
        rates = rows.average_by_unit(
            family.compute_rate(self.population.compute_eta(rows.values, draws))
        )
        inverse_row_count = np.bincount(rows.unit, rows.weights**2)
        variance = self.row_sd[draws, None] ** 2 * inverse_row_count
        # The sum of several rows is nearer the unit's rate than its median row's.
        shift = (self.row_sd[draws, None] ** 2 - variance) * (0.5 - rates / family.max_rate)
        sd = np.sqrt(self.between_unit_sd[draws, None] ** 2 + variance)
        return self._apply_link(rates) + shift, sd

    def replicate_events(self, draws: Index, rng: np.random.Generator) -> Array:
        events = self._draw_row_events(self._draw_effects(draws, rng), draws, rng)
        return self.rows.sum_by_unit(events)

    def compute_pointwise(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each row's log likelihood and replicate given its unit's effect, as (draw, row)."""
        values, draws = self.rows.values, np.arange(len(self.population))
        theta = self.population.compute_eta(values) + self.effects[:, self.rows.unit]
        replicates = self._draw_row_events(self.effects, draws, rng)
        return self._compute_log_likelihoods(values, theta), replicates

    def _apply_link(self, rates: Array) -> Array:
        family = self.units.family
        return family.apply_link(np.clip(rates, 1e-300, family.max_rate * (1 - 1e-16)))

    def _compute_median_row_theta(self) -> Array:
        without_row_effect = replace(self, row_sd=np.zeros_like(self.row_sd))
        return self._apply_link(without_row_effect.rates)

    def _compute_log_likelihoods(self, rows: Units, theta: Array) -> Array:
        if self.row_sd.any():
            return compute_log_likelihoods(rows, theta, self.row_sd)
        return rows.family.compute_log_probability(rows.events, rows.trials, theta)

    def _integrate_row_effect(self, theta: Array, draws: Index) -> Array:
        compute_rate, sd = self.units.family.compute_rate, self.row_sd[draws, None]
        if not sd.any():
            return compute_rate(theta)
        terms = (w * compute_rate(theta + sd * x) for x, w in zip(NODES, WEIGHTS, strict=True))
        return np.asarray(sum(terms))

    def _draw_effects(self, draws: Index, rng: np.random.Generator) -> Array:
        effects = self.population.draw_effects(draws, len(self.units), rng)
        for sd, level in zip(self.cluster_sd[draws].T, self.levels, strict=True):
            effects += sd[:, None] * rng.standard_normal((len(draws), level.max() + 1))[:, level]
        return effects

    def _draw_row_events(self, effects: Array, draws: Index, rng: np.random.Generator) -> Array:
        values = self.rows.values
        theta = self.population.compute_eta(values, draws) + effects[:, self.rows.unit]
        theta += self.row_sd[draws, None] * rng.standard_normal(theta.shape)
        return values.family.draw_events(rng, values.trials, values.family.compute_rate(theta))

    def _estimate_shrinkage(self, rates: Array) -> Array:
        """From a normal approximation to the likelihood at the units' `rates`."""
        rows, population = self.rows, self.population.thin_draws(400)
        information = self.units.family.compute_information(rows.values.trials, rates[rows.unit])
        total = rows.sum_by_unit(information / (1 + information * np.mean(self.row_sd**2)))
        sds = population.contamination.compute_sds(population.tau)
        narrow, wide = np.mean(1 / (1 + sds[[0, -1], :, None] ** 2 * total), axis=1)
        return np.asarray(narrow + self.prob_outlier * (wide - narrow))
