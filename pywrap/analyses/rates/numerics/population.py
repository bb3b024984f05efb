"""The units, and the draws of the population that they come from."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import ndtr

from pywrap.analyses.rates.numerics.families import BinomialKernel, RateFamily
from pywrap.core.arrays import Array, Index, Mask


@dataclass(frozen=True)
class Units:
    """The model's inputs for some units."""

    events: Array
    trials: Array  # for the Poisson, the exposure
    baseline: Array  # the offset: the link of an expected rate, or zeros
    design: Array  # a column of ones, then the standardised covariates
    family: RateFamily = BinomialKernel

    def __len__(self) -> int:
        return len(self.events)

    def __getitem__(self, index: slice | Index | Mask) -> Units:
        events, trials = self.events[index], self.trials[index]
        return Units(events, trials, self.baseline[index], self.design[index], self.family)

    @property
    def raw_rates(self) -> Array:
        """Events over trials; NaN where there are no trials."""
        return self.events / np.where(self.trials > 0, self.trials, np.nan)

    @property
    def has_both_outcomes(self) -> Mask:
        return (self.events > 0) & (self.family.count_non_events(self.events, self.trials) > 0)

    @property
    def is_constant(self) -> bool:
        """Whether every trial of every unit had the same outcome."""
        return not (
            self.events.any() and self.family.count_non_events(self.events, self.trials).any()
        )

    def deduplicate_units(self) -> tuple[Units, Index]:
        """The distinct units in order of events, and each unit's index among them."""
        keys = np.vstack([self.design[:, 1:].T, self.baseline, self.trials, self.events])
        first, inverse = find_distinct_columns(keys)
        return self[first], inverse


@dataclass(frozen=True)
class Rows:
    """The model's inputs for each row, and the unit that it belongs to."""

    values: Units
    unit: Index  # every unit from 0 has a row

    @cached_property
    def weights(self) -> Array:
        """Each row's share of its unit's trials. Rows of a unit with none count equally."""
        trials = self.values.trials
        trials = np.where(np.bincount(self.unit, trials)[self.unit] > 0, trials, 1)
        return np.asarray(trials / np.bincount(self.unit, trials)[self.unit])

    def sum_by_unit(self, values: Array) -> Array:
        """From (..., row) to (..., unit)."""
        order, starts = self._segments
        return np.add.reduceat(values[..., order], starts, axis=-1)

    def average_by_unit(self, values: Array) -> Array:
        return self.sum_by_unit(values * self.weights)

    def select_units(self, index: Index) -> Rows:
        order, starts = self._segments
        groups = np.split(order, starts[1:])
        unit = np.repeat(np.arange(len(index)), [len(groups[j]) for j in index])
        return Rows(self.values[np.concatenate([order[:0], *(groups[j] for j in index)])], unit)

    def collapse_rows(self) -> tuple[Rows, Index]:
        """The sums of rows that share a unit and a linear predictor, and each row's index there."""
        values = self.values
        keys = np.vstack([values.design[:, 1:].T, values.baseline, self.unit])
        first, inverse = find_distinct_columns(keys)
        events, trials = (
            np.bincount(inverse, x).astype(float) for x in (values.events, values.trials)
        )
        return Rows(replace(values[first], events=events, trials=trials), self.unit[first]), inverse

    @cached_property
    def _segments(self) -> tuple[Index, Index]:
        counts = np.bincount(self.unit)
        return np.argsort(self.unit, kind="stable"), counts.cumsum() - counts


@dataclass(frozen=True)
class Contamination:
    """With probability `share` a unit is an outlier, and has a further normal(0, sd) effect."""

    share: float = 0.0
    sd: float = 1.0

    @property
    def log_shares(self) -> Array:
        return np.log([1 - self.share, self.share]) if self.share else np.zeros(1)

    def compute_sds(self, tau: Array) -> Array:
        """The sd of the effects in each component of the population, on a new first axis."""
        return np.array([tau, np.hypot(tau, self.sd)] if self.share else [tau])


NO_OUTLIERS = Contamination()


@dataclass(frozen=True)
class Population:
    """Draws of the population's parameters."""

    coefficients: Array  # (draw, term): mu, then beta for the standardised covariates
    tau: Array
    contamination: Contamination = NO_OUTLIERS

    def __len__(self) -> int:
        return len(self.tau)

    def thin_draws(self, max_count: int) -> Population:
        kept = self.select_draws(max_count)
        return replace(self, coefficients=self.coefficients[kept], tau=self.tau[kept])

    def select_draws(self, max_count: int) -> Index:
        """Evenly spaced indexes of draws."""
        return np.linspace(0, len(self) - 1, min(max_count, len(self))).astype(np.intp)

    def draw_effects(self, draws: Index, unit_count: int, rng: np.random.Generator) -> Array:
        """The effects of new units, as (draw, unit)."""
        sd, shape = self.tau[draws, None], (len(draws), unit_count)
        if share := self.contamination.share:
            narrow, wide = self.contamination.compute_sds(sd)
            sd = np.where(rng.random(shape) < share, wide, narrow)
        return sd * rng.standard_normal(shape)

    def compute_eta(self, units: Units, draws: slice | Index = slice(None)) -> Array:
        """The linear predictors, as (draw, unit)."""
        eta: Array = self.coefficients[draws] @ units.design.T + units.baseline
        return eta

    @cached_property
    def tau_strata(self) -> list[Index]:
        """Draws with nearly the same tau. The more uncertain tau is, the more strata."""
        count = np.clip(np.ceil(80 * self.tau.std() / self.tau.mean()), 3, 24)
        order = np.argsort(self.tau)
        return [order[a:b] for a, b in pairwise(compute_stratum_edges(len(self), int(count)))]

    def count_eta_strata(self, design: Array) -> int:
        """How many strata of the linear predictor these rows need within each stratum of tau."""
        variance = np.sum((design @ self._covariance) * design, axis=1)
        return int(np.clip(np.ceil(np.sqrt(np.abs(variance).max()) / 0.04), 1, 12))

    def compute_rms_tau(self, draws: Index) -> float:
        return float(np.sqrt(np.mean(self.tau[draws] ** 2)))

    @cached_property
    def _covariance(self) -> Array:
        return np.atleast_2d(np.cov(self.coefficients.T))


def compute_stratum_edges(size: int, count: int) -> list[int]:
    """Cuts of `size` sorted values, equally spaced in normal scores so that the tails are fine."""
    max_score = min(2.8, 0.6 * count)
    inner = ndtr(max_score * (2 * np.arange(1, count) / count - 1))
    return sorted({0, size, *np.round(size * inner).astype(int).tolist()})


def find_distinct_columns(keys: Array) -> tuple[Index, Index]:
    """The index and the inverse of `np.unique(keys, axis=1)` by the last row, ten times faster."""
    order = np.lexsort(keys)
    is_first = np.append(True, np.diff(keys[:, order]).any(axis=0))
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(is_first) - 1
    return order[is_first], inverse
