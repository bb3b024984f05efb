"""A distribution on the integers from a minimum upwards, with a power-law tail.

The support is not truncated. The head of the series is summed term by term, the rest by the
Euler-Maclaurin formula, and the far tail in closed form. An excess is a value minus the minimum.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev, legendre

from pywrap.core.arrays import Array, Mask

# The log weight is given at the first _INTEGER_COUNT excesses. Beyond them it is analytic in the
# log of the excess, and is given at the Chebyshev points of each panel.
_INTEGER_COUNT, _PANEL_COUNT, _PANEL_WIDTH, _ORDER = 32, 24, 3.0, 20
_POINTS = chebyshev.chebpts1(_ORDER)
_LOG_END = np.log(_INTEGER_COUNT) + _PANEL_COUNT * _PANEL_WIDTH  # a pure power law from 6e32 on
NODES = np.append(
    np.arange(_INTEGER_COUNT),
    _INTEGER_COUNT * np.exp(_PANEL_WIDTH * (np.arange(_PANEL_COUNT)[:, None] + (_POINTS + 1) / 2)),
)

_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(16)
# A sum from k on is the integral from k - 1/2, plus these multiples of terms k - 2 to k + 1.
_CORRECTION_WEIGHTS = np.array([17, -291, 291, -17]) / 5760
_CORRECTION_OFFSETS = np.arange(-2, 2)
_TIE_TOLERANCE = 1e-11  # with one count, probabilities equal a level up to rounding error
_SEARCH_FRACTIONS = np.linspace(0, 1, 33)[1:-1]


class SizeDistribution:
    """Built from log weights at `minimum + NODES`, whose tail decays as N^-(tail_index + 1).

    The first `head_length` terms are summed individually; later terms must vary slowly.
    """

    def __init__(
        self, minimum: float, log_weight: Array, tail_index: float, head_length: int
    ) -> None:
        self.minimum, self.tail_index, self._head_length = minimum, tail_index, head_length
        self._integer_log_weight = log_weight[:_INTEGER_COUNT]
        panels = log_weight[_INTEGER_COUNT:].reshape(_PANEL_COUNT, _ORDER).T
        self._coefficients = np.linalg.solve(chebyshev.chebvander(_POINTS, _ORDER - 1), panels)
        self._edges = self._refine_edges()
        self._excess, weights = self._build_summation_rule(self._edges)
        log_weight = self._interpolate_values(self._excess)
        peak = log_weight.max()
        tail_mass = (
            np.exp(self._interpolate_values(np.exp(_LOG_END)) + _LOG_END - peak) / tail_index
        )
        self.log_normalizer = float(peak + np.log(weights @ np.exp(log_weight - peak) + tail_mass))
        self._pmf = np.exp(log_weight - self.log_normalizer)
        self._mass = weights * self._pmf
        self._tail_mass = float(tail_mass * np.exp(peak - self.log_normalizer))
        # Summed from the right, so that small tail probabilities keep their relative precision.
        self._suffix_sums = np.append(np.cumsum(self._mass[::-1])[::-1], 0) + self._tail_mass

    def compute_log_pmf(self, size: Array) -> Array:
        """log P(N = size), for integers."""
        log_pmf = self._interpolate_values(np.maximum(size - self.minimum, 0)) - self.log_normalizer
        return np.where(size < self.minimum, -np.inf, log_pmf)

    def compute_survival(self, size: Array) -> Array:
        """P(N > size)."""
        first = np.maximum(np.floor(size) + 1 - self.minimum, 0)
        result = self._suffix_sums[np.minimum(first, self._head_length).astype(int)]
        if (is_past_head := first > self._head_length).any():
            result[is_past_head] = self._sum_tail(first[is_past_head])
        return np.asarray(np.where(first == 0, 1.0, np.clip(result, 0, 1)))

    def compute_quantiles(self, probabilities: Array) -> Array:
        """The smallest N whose cumulative probability is at least each of `probabilities`."""
        survival = (1 - probabilities[:, None]) * (1 + _TIE_TOLERANCE)
        limits = np.full(len(survival), 1e300)
        return self._find_first(
            lambda n: self.compute_survival(n) <= survival, self.minimum, limits
        )

    @cached_property
    def mode(self) -> float:
        order = np.argsort(self._excess)
        index = int(self._pmf[order].argmax())
        bracket = self.minimum + self._excess[order][[max(index - 1, 0), index + 1]]
        low, high = np.floor(bracket[0]), np.ceil(bracket[1])
        while True:
            sizes = np.linspace(low, high, 33, dtype=np.float64).round()
            index = int(self.compute_log_pmf(sizes).argmax())
            if high - low <= max(32, 1e-12 * high):
                return float(sizes[index])
            low, high = sizes[max(index - 1, 0)], sizes[min(index + 1, 32)]

    def compute_hdi(self, level: float) -> tuple[float, float]:
        """The limits of the smallest set of most probable values with probability `level`."""

        def find_lower_limit(upper: Array) -> Array:
            """For each upper limit, the smallest value that is at least as probable."""
            log_pmf = self.compute_log_pmf(upper.ravel())[:, None]
            modes = np.full(upper.size, self.mode)
            lower = self._find_first(
                lambda n: self.compute_log_pmf(n) >= log_pmf, self.minimum, modes
            )
            return lower.reshape(upper.shape)

        def reaches_level(lower: Array, upper: Array) -> Mask:
            mass = self.compute_survival(lower - 1) - self.compute_survival(upper)
            return mass >= level * (1 - _TIE_TOLERANCE)

        limit = np.maximum(self.compute_quantiles(np.array([1 - (1 - level) / 1000])), self.mode)
        upper = self._find_first(lambda n: reaches_level(find_lower_limit(n), n), self.mode, limit)
        lower = find_lower_limit(upper)
        if upper > self.mode and reaches_level(lower, upper - 1):
            # The level is reached among the values below the mode that rank just above `upper`.
            upper, mode = upper - 1, np.array([self.mode])
            lower = self._find_first(lambda n: ~reaches_level(n + 1, upper), lower, mode)
        return float(lower[0]), float(upper[0])

    def compute_moment(self, power: int) -> float:
        """E[N^power], which is infinite unless `tail_index` exceeds `power`."""
        if power >= self.tail_index or (power < 0 and self.minimum == 0):
            return np.inf
        tail = self._tail_mass * np.exp(power * _LOG_END) / (1 - power / self.tail_index)
        return float(self._mass @ (self.minimum + self._excess) ** power + tail)

    def compute_expectation(self, function: Callable[[Array], Array], step_excess: float) -> float:
        """E[function(excess)], for a bounded function that may have a step near `step_excess`."""
        edges = self._edges
        if self._head_length < step_excess < np.exp(_LOG_END):
            graded = np.log(step_excess) + np.outer([-1, 1], 3.0 ** -np.arange(1, 15))
            edges = np.union1d(edges, np.clip(graded, edges[0], edges[-1]))
        excess, weights = self._build_summation_rule(edges)
        mass = np.append(weights * self._compute_pmf(excess), self._tail_mass)
        has_mass = np.abs(mass) > 1e-15
        return float(mass[has_mass] @ function(np.append(excess, np.exp(_LOG_END))[has_mass]))

    def _interpolate_values(self, excess: Array | float) -> Array:
        """The log weight at each excess."""
        position = np.log(np.maximum(excess, _INTEGER_COUNT) / _INTEGER_COUNT) / _PANEL_WIDTH
        panel = np.minimum(position, _PANEL_COUNT - 1).astype(int)
        local_position = 2 * (np.minimum(position, _PANEL_COUNT) - panel) - 1
        series = chebyshev.chebval(local_position, self._coefficients[:, panel], tensor=False)
        series -= (self.tail_index + 1) * _PANEL_WIDTH * np.maximum(position - _PANEL_COUNT, 0)
        tabulated = self._integer_log_weight[np.minimum(excess, _INTEGER_COUNT - 1).astype(int)]
        return np.asarray(np.where(excess < _INTEGER_COUNT, tabulated, series))

    def _compute_pmf(self, excess: Array) -> Array:
        return np.asarray(np.exp(self._interpolate_values(excess) - self.log_normalizer))

    def _refine_edges(self) -> Array:
        """Edges in the log of the excess, between which the log weight varies by under 4."""
        edges = np.linspace(np.log(self._head_length - 0.5), _LOG_END, 70)
        head_peak = self._interpolate_values(np.arange(float(self._head_length))).max()
        for _ in range(30):
            log_weight = self._interpolate_values(
                np.exp(_build_gauss_rule(edges[:-1], edges[1:])[0])
            )
            spread = np.ptp(log_weight, axis=1)
            # The term spread / 4 allows for a maximum between the nodes of a steep panel.
            bound = log_weight.max(axis=1) + spread / 4
            needs_split = (spread > 4) & (bound > max(head_peak, log_weight.max()) - 150)
            if not needs_split.any():
                break
            edges = np.union1d(edges, (edges[:-1] + edges[1:])[needs_split] / 2)
        return edges

    def _build_summation_rule(self, edges: Array) -> tuple[Array, Array]:
        """Excesses and weights whose weighted sum of a function is its sum over all integers."""
        nodes, weights = _build_gauss_rule(edges[:-1], edges[1:])
        excess, length = np.exp(nodes).ravel(), self._head_length
        return (
            np.concatenate([np.arange(length), length + _CORRECTION_OFFSETS, excess]),
            np.concatenate([np.ones(length), _CORRECTION_WEIGHTS, weights.ravel() * excess]),
        )

    def _sum_tail(self, first: Array) -> Array:
        """The probability of an excess of at least `first`, which lies beyond the head."""
        start = np.log(first - 0.5)
        panel = np.minimum(np.searchsorted(self._edges, start), len(self._edges) - 1)
        nodes, weights = _build_gauss_rule(np.minimum(start, _LOG_END), self._edges[panel])
        pmf = self._compute_pmf(np.hstack([np.exp(nodes), first[:, None] + _CORRECTION_OFFSETS]))
        partial_panel = (weights * np.exp(nodes) * pmf[:, :-4]).sum(axis=1)
        index = self._head_length + len(_CORRECTION_OFFSETS) + len(_GAUSS_NODES) * panel
        decay = np.exp(-self.tail_index * np.maximum(start - _LOG_END, 0))
        correction = pmf[:, -4:] @ _CORRECTION_WEIGHTS
        return np.asarray(partial_panel + self._suffix_sums[index] * decay + correction)

    def _find_first(
        self, predicate: Callable[[Array], Mask], low: Array | float, high: Array
    ) -> Array:
        """For each row, the smallest integer in [low, high] that meets a monotone predicate."""
        below = np.broadcast_to(low, high.shape) - 1.0
        rows = np.arange(len(high))
        while (high - below > np.maximum(1, 1e-13 * high)).any():
            # Evenly spaced in the log of the excess, as the range may span 300 decades.
            base = below[:, None] + 2 - self.minimum
            log_ratio = np.log1p((high - below)[:, None] / base)
            candidates = below[:, None] + np.ceil(base * np.expm1(log_ratio * _SEARCH_FRACTIONS))
            candidates = np.minimum(candidates, high[:, None])
            is_met = np.column_stack([predicate(candidates), np.ones(len(high), dtype=bool)])
            index, limits = is_met.argmax(axis=1), np.column_stack([below, candidates, high])
            below, high = limits[rows, index], limits[rows, index + 1]
        return high


def _build_gauss_rule(start: Array, end: Array) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights, with a row for each interval."""
    half_width = (end - start)[:, None] / 2
    return start[:, None] + half_width * (_GAUSS_NODES + 1), half_width * _GAUSS_WEIGHTS
