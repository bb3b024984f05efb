"""The units' posterior when they were integrated out: quadrature over the population's draws."""

from dataclasses import dataclass, replace

import numpy as np

from pywrap.analyses.rates.numerics import simulation, summaries
from pywrap.analyses.rates.numerics.conditional import compute_log_likelihoods
from pywrap.analyses.rates.numerics.population import Population, Units
from pywrap.core.arrays import Array, Index


@dataclass(frozen=True)
class IntegratedUnits:
    """`SampledUnits` has the same methods, for the multilevel program."""

    units: Units
    population: Population
    row_sd: float = 0.0  # if not 0, `units` holds effective counts: see dispersion.py
    mean_row_sd: float = 0.0  # of the mean effect of an average unit's rows

    @property
    def between_unit_sd(self) -> Array:
        """Draws of the standard deviation of the effects of units that are not outliers."""
        return self.population.tau

    def select_units(self, index: Index) -> IntegratedUnits:
        return replace(self, units=self.units[index])

    def create_new_units(self, units: Units, rng: np.random.Generator) -> IntegratedUnits:
        """The posterior of `units`, which have no data."""
        return replace(self, units=units)

    def compute_average_rates(self, effect: Array | float = 0.0) -> Array:
        """Draws of the rate of a unit with this effect, at the mean offset and covariates."""
        theta = self.population.coefficients[:, 0] + self.units.baseline.mean() + effect
        return self.units.family.compute_rate(theta)

    def summarize_units(
        self, level: float, threshold: float | None, *, adjusted: bool
    ) -> dict[str, Array]:
        """The columns of the unit table that need no comparison between units."""
        return summaries.summarize_units(
            self.units, self.population, level, threshold, adjusted=adjusted
        )

    def rank_units(
        self,
        rng: np.random.Generator,
        *,
        level: float,
        descending: bool,
        top: int | None,
        by_rate: bool,
    ) -> dict[str, Array]:
        return simulation.rank_units(
            self.units,
            self.population,
            rng,
            level=level,
            descending=descending,
            top=top,
            by_rate=by_rate,
        )

    def draw_rates(self, rng: np.random.Generator) -> Array:
        """Joint draws, as (draw, unit)."""
        thetas = summaries.draw_thetas(self.units, self.population, rng)
        return self.units.family.compute_rate(thetas)

    def simulate_event_intervals(
        self, trials: Array, level: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The predictive interval of each unit's events in `trials` further trials."""
        return simulation.simulate_event_intervals(
            self.units, self.population, trials, level, rng, self.row_sd
        )

    def compute_log_predictive(
        self, events: Array, trials: Array, rng: np.random.Generator
    ) -> Array:
        """The log probability of each unit's later counts."""
        if not self.row_sd:
            return summaries.compute_log_predictive(self.units, self.population, events, trials)
        population = simulation.limit_draw_count(self.population, len(self.units))
        total = np.full(len(self.units), -np.inf)
        for theta in simulation.iterate_later_thetas(self.units, population, self.row_sd, rng):
            scores = self.units.family.compute_log_probability(events, trials, theta)
            total = np.logaddexp(total, np.logaddexp.reduce(scores))
        return np.asarray(total - np.log(len(population)))

    def compute_pointwise(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each unit's log likelihood with its effect integrated out, and its replicate."""
        population, (distinct, inverse) = self.population, self.units.deduplicate_units()
        eta = population.compute_eta(distinct)
        values = compute_log_likelihoods(distinct, eta, population.tau, population.contamination)
        return values[:, inverse], self.replicate_events(np.arange(len(population)), rng)

    def describe_replicates(self, draws: Index) -> tuple[Array, Array]:
        """The mean and sd of a replicate's theta, outliers apart, to broadcast as (draw, unit)."""
        sd = np.hypot(self.population.tau[draws, None], self.mean_row_sd)
        return self.population.compute_eta(self.units, draws), sd

    def replicate_events(self, draws: Index, rng: np.random.Generator) -> Array:
        """The events of new units with the same trials and covariates, as (draw, unit)."""
        family, eta = self.units.family, self.population.compute_eta(self.units, draws)
        theta = eta + self.population.draw_effects(draws, len(self.units), rng)
        return family.draw_events(rng, self.units.trials, family.compute_rate(theta))
