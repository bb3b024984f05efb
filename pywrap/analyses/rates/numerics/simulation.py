"""Quantities that need joint draws of the units, such as ranks, simulated in batches of draws."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pywrap.analyses.rates.numerics.conditional import BLOCK_SIZE, condition_components
from pywrap.analyses.rates.numerics.population import (
    Contamination,
    Population,
    Units,
    compute_stratum_edges,
)
from pywrap.core.arrays import Array, Index
from pywrap.engine.parallel import map_in_threads
from pywrap.stats.intervals import compute_summary_probabilities

SCORES = np.linspace(-4.8, 4.8, 25)  # the normal scores of the tabulated quantiles
MIN_DRAWS = 1000
MAX_VALUES = 2_000_000  # beyond this many units times draws, use fewer draws
BATCH_SIZE = 50_000  # values simulated at once
BUFFER_SIZE = 125  # draws of each unit buffered between two sorts


def limit_draw_count(population: Population, unit_count: int) -> Population:
    return population.thin_draws(max(MIN_DRAWS, MAX_VALUES // unit_count))


def split_draws(draw_count: int, values_per_draw: int) -> list[Index]:
    """The indexes of the draws, in batches of about BATCH_SIZE values."""
    size = max(1, BATCH_SIZE // max(1, values_per_draw))
    return np.split(np.arange(draw_count), np.arange(size, draw_count, size))


def rank_units(
    units: Units,
    population: Population,
    rng: np.random.Generator,
    *,
    level: float,
    descending: bool,
    top: int | None,
    by_rate: bool = False,
) -> dict[str, Array]:
    """`summarize_ranks` of simulated effects, or with `by_rate` of the rates."""
    population = limit_draw_count(population, len(units))

    def rank_batch(batch: tuple[Index, Callable[[], Array]]) -> Array:
        draws, draw_effects = batch
        values = (
            draw_effects() + population.compute_eta(units, draws) if by_rate else draw_effects()
        )
        return compute_ranks(values, descending=descending)

    batches = map_in_threads(rank_batch, _iterate_samplers(units, population, rng))
    return summarize_ranks(batches, len(population), units.deduplicate_units()[1], level, top)


def compute_ranks(effects: Array, *, descending: bool) -> Array:
    """The rank of each unit in each draw, both as (draw, unit)."""
    draw_count, count = effects.shape
    # Sorting values whose last bits hold their index is three times faster than argsort.
    index_mask = (1 << count.bit_length()) - 1
    keys = effects.astype(float).view(np.int64)
    keys &= ~index_mask
    keys |= np.arange(count)
    keys.view(float).sort(axis=1)
    keys &= index_mask
    keys += count * np.arange(draw_count)[:, None]
    ranks = np.empty(effects.size, np.float32)  # exact up to 16 million, at half the size
    ranks[keys] = np.arange(1, count + 1, dtype=np.float32)[:: -1 if descending else 1]
    return np.asarray(ranks.reshape(effects.shape))


def summarize_ranks(
    batches: Iterable[Array], draw_count: int, inverse: Index, level: float, top: int | None
) -> dict[str, Array]:
    """Each unit's rank interval, and its probability of being best and among the `top`.

    `batches` holds ranks as (draw, unit). Units that share a value of `inverse` are exchangeable.
    """
    sums = np.zeros((3, len(inverse)))

    def iterate_ranks() -> Iterator[Array]:
        for ranks in batches:
            sums[0] += ranks.sum(axis=0, dtype=float)
            np.add.at(sums[1], ranks.argmin(axis=1), 1)
            if top is not None:
                sums[2] += (ranks <= top).sum(axis=0)
            yield ranks

    lower, upper = compute_streaming_interval(iterate_ranks(), draw_count, level)
    # Units with the same data have the same answer, so averaging reduces the Monte Carlo error.
    mean, best, in_top, lower, upper = (
        (np.bincount(inverse, x) / np.bincount(inverse))[inverse]
        for x in (*(sums / draw_count), lower, upper)
    )
    return {
        "rank_mean": mean,
        "rank_lower": np.round(lower).astype(int),
        "rank_upper": np.round(upper).astype(int),
        "prob_best": best,
        **({} if top is None else {"prob_top": in_top}),
    }


def iterate_later_thetas(
    units: Units, population: Population, row_sd: float, rng: np.random.Generator
) -> Iterator[Array]:
    """Batches of the theta of a new row of each unit, as (draw, unit)."""
    family = units.family
    for draws, draw_effects in _iterate_samplers(units, population, rng):
        theta = population.compute_eta(units, draws) + draw_effects()
        if row_sd:  # the shift keeps the mean of the rows' rates at the unit's
            shift = row_sd**2 * (family.compute_rate(theta) / family.max_rate - 0.5)
            theta += rng.normal(shift, row_sd)
        yield theta


def simulate_event_intervals(
    units: Units,
    population: Population,
    trials: Array,
    level: float,
    rng: np.random.Generator,
    row_sd: float = 0.0,
) -> tuple[Array, Array]:
    """The predictive interval of each unit's events in `trials` further trials."""
    population, family = limit_draw_count(population, len(units)), units.family
    thetas = iterate_later_thetas(units, population, row_sd, rng)
    events = (family.draw_events(rng, trials, family.compute_rate(theta)) for theta in thetas)
    return compute_streaming_interval(events, len(population), level)


def compute_streaming_interval(
    batches: Iterable[Array], draw_count: int, level: float
) -> tuple[Array, Array]:
    """The equal-tailed interval of `draw_count` rows in batches, holding only the tails."""
    tail = int(draw_count * compute_summary_probabilities(level)[1] + 1e-9) + 1
    buffer, used = np.empty((0, 0)), 0  # (draw, unit): both tails, then draws not yet sorted

    def retain_tails(block: slice) -> None:
        values = buffer[:used, block].T.copy()
        values.sort(axis=1)
        buffer[:tail, block], buffer[tail : 2 * tail, block] = values.T[:tail], values.T[-tail:]

    for batch in batches:
        if not used:
            buffer = np.empty((2 * tail + BUFFER_SIZE, batch.shape[1]), batch.dtype)
            blocks = [slice(i, i + BLOCK_SIZE) for i in range(0, batch.shape[1], BLOCK_SIZE)]
        for start in range(0, len(batch), BUFFER_SIZE):
            part = batch[start : start + BUFFER_SIZE]
            if used + len(part) > len(buffer):
                list(map_in_threads(retain_tails, blocks))
                used = 2 * tail
            buffer[used : used + len(part)] = part
            used += len(part)
    list(map_in_threads(retain_tails, blocks))
    return buffer[tail - 1].copy(), buffer[tail].copy()


@dataclass(frozen=True)
class _QuantileTable:
    """The distinct units' effects in some strata of the draws, flattened for `take`."""

    # (component, stratum, unit, score): each quantile, with the step to the next as its
    # imaginary part, so that one memory access reads both.
    quantiles: NDArray[np.complex128]
    slopes: Array  # (component, stratum, unit): of the effect in eta
    prob_outlier: Array  # (stratum, unit)

    def compute_effects(
        self, entry: Index, eta_deviation: Array, uniforms: Array | None, scores: Array
    ) -> Array:
        """`entry` indexes (stratum, unit), and `eta_deviation` is from the stratum's mean."""
        if uniforms is not None:
            entry = entry + (uniforms < self.prob_outlier.take(entry)) * self.prob_outlier.size
        position = (scores - SCORES[0]) / (SCORES[1] - SCORES[0])
        node = np.floor(np.clip(position, 0, len(SCORES) - 1, out=position))
        position -= node
        quantiles = self.quantiles.take(entry * len(SCORES) + node.astype(np.int32))
        effects = quantiles.real + position * quantiles.imag
        return np.asarray(effects + self.slopes.take(entry) * eta_deviation)


def _iterate_samplers(
    units: Units, population: Population, rng: np.random.Generator
) -> Iterator[tuple[Index, Callable[[], Array]]]:
    """Batches of the population's draws, each with a function for its (draw, unit) effects.

    Each stratum of the draws has a table of every unit's quantiles. Within the stratum the
    effect is taken as linear in the coefficients. The random numbers are drawn here, in order,
    so the functions may run in any thread. A loaded fit of format 1 depends on that order.
    """
    distinct, inverse = units.deduplicate_units()
    strata = _stratify_draws(population)
    group_size = max(1, BLOCK_SIZE // len(distinct))
    design = units.design.T if units.design.shape[1] > 1 else units.design[:1]

    def compute_effects(
        table: _QuantileTable, stratum: Index, deviation: Array, uniforms: Array | None, z: Array
    ) -> Array:
        entry = inverse + (stratum * len(distinct))[:, None]
        return table.compute_effects(entry, np.dot(deviation, design), uniforms, z)

    for first in range(0, len(strata), group_size):
        group = strata[first : first + group_size]
        centres = np.array([population.coefficients[draws].mean(axis=0) for draws in group])
        taus = np.array([population.compute_rms_tau(draws) for draws in group])
        table = _tabulate_quantiles(distinct, centres, taus, population.contamination)
        draws = np.concatenate(group)
        stratum = np.repeat(np.arange(len(group)), list(map(len, group)))
        deviation = population.coefficients[draws] - centres[stratum]
        for batch in split_draws(len(draws), len(units)):
            shape = len(batch), len(units)
            uniforms = rng.random(shape) if population.contamination.share else None
            arguments = table, stratum[batch], deviation[batch], uniforms
            yield draws[batch], partial(compute_effects, *arguments, rng.standard_normal(shape))


def _stratify_draws(population: Population) -> list[Index]:
    """Draws with nearly the same tau and mu."""
    count = population.count_eta_strata(np.eye(1, population.coefficients.shape[1]))
    strata = []
    for draws in population.tau_strata:
        order = draws[np.argsort(population.coefficients[draws, 0])]
        strata += [order[a:b] for a, b in pairwise(compute_stratum_edges(len(order), count))]
    return strata


def _tabulate_quantiles(
    units: Units, coefficients: Array, taus: Array, contamination: Contamination
) -> _QuantileTable:
    def tabulate_block(start: int) -> tuple[Array, Array, Array]:
        block = units[start : start + BLOCK_SIZE]
        eta = coefficients @ block.design.T + block.baseline
        components, weights = condition_components(block, eta, taus[:, None], contamination)
        quantiles = components.interpolate_quantiles(SCORES)
        steps = np.diff(quantiles, append=quantiles[..., -1:])
        return quantiles + 1j * steps, components.shrinkage - 1, weights

    blocks = map_in_threads(tabulate_block, range(0, len(units), BLOCK_SIZE))
    quantiles, slopes, weights = (np.concatenate(x, axis=2) for x in zip(*blocks, strict=True))
    return _QuantileTable(quantiles.ravel(), slopes.ravel(), weights[-1].ravel())
