"""Regular two-level fractions of minimum aberration, and their blocks, by beam search.

In a design of 2^m runs, a column is an m-bit integer: the set of basic factors whose product it
is. `counts[j, v]` is the number of j-factor terms whose column is v, so `counts[:, 0]` is the
word-length pattern. Adding a factor and adding a block generator are both one update of `counts`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from pywrap.core.arrays import Index

# The most factors for each run count. With one more in 128 or 256 runs, the search misses the
# minimum aberration that Xu (2009) tabulates.
MAX_FRACTION_FACTORS = {4: 3, 8: 7, 16: 15, 32: 31, 64: 63, 128: 29, 256: 23}
BEAM_WIDTH = 200
BLOCK_BEAM_WIDTH = 40
MAX_BLOCKED_CANDIDATES = 10  # from each search, to try if the best design cannot be blocked


@dataclass(frozen=True)
class Fraction:
    """The factors' columns, the block generators, and the term counts that they determine."""

    counts: Index  # with blocks, summed over each coset of the block generators' span
    columns: tuple[int, ...] = ()
    block_generators: tuple[int, ...] = ()

    @property
    def run_count(self) -> int:
        return int(self.counts.shape[1])

    def add_factor(self, column: int) -> Fraction:
        counts = self.counts.copy()
        counts[1:] += self.counts[:-1, np.arange(self.run_count) ^ column]
        return Fraction(counts, (*self.columns, column))

    def add_block_generator(self, column: int) -> Fraction:
        counts = self.counts + self.counts[:, np.arange(self.run_count) ^ column]
        return Fraction(counts, self.columns, (*self.block_generators, column))

    def count_words(self) -> tuple[int, ...]:
        """The number of words of each length in the defining relation, ignoring blocks."""
        unblocked = _build_fraction(self.columns, self.run_count, len(self.columns))
        return tuple(unblocked.counts[:, 0].tolist())

    def build_signs(self, columns: Sequence[int]) -> Index:
        """The columns as -1 and +1, in standard order: the first factor changes fastest."""
        low_factors = ~np.arange(self.run_count)[:, None] & np.array(columns, dtype=np.intp)
        return np.where(np.bitwise_count(low_factors) % 2, -1, 1)


def find_fraction(factor_count: int, run_count: int, block_count: int = 1) -> Fraction:
    """The fraction of minimum aberration, or the next that blocks orthogonally to main effects.

    `run_count` and `block_count` are powers of 2, and `factor_count <= run_count - block_count`.
    """
    for columns in _list_fractions(factor_count, run_count):
        fraction = _build_fraction(columns, run_count, factor_count)
        searches = (
            _search_candidates(fraction, block_count.bit_length() - 1, candidates, adds_blocks=True)
            for candidates in (np.arange(run_count), _list_columns(run_count, parity=0))
        )
        # The second search cannot fail if every factor's column has odd parity.
        if results := next(filter(None, searches), None):
            return results[0]
    raise AssertionError(f"No {block_count} blocks for {factor_count} factors in {run_count} runs")


def _list_fractions(factor_count: int, run_count: int) -> Iterator[tuple[int, ...]]:
    """The columns of each candidate design, the one of minimum aberration first."""
    basic = tuple(1 << j for j in range(run_count.bit_length() - 1))
    odd = _list_columns(run_count, parity=1)
    if factor_count <= len(basic):
        yield basic[:factor_count]
    elif factor_count > len(odd):
        # The odd columns, and a minimum-aberration design in the even ones.
        even = _list_columns(run_count, parity=0)
        for rest in _list_fractions(factor_count - len(odd), run_count // 2):
            yield tuple(dict.fromkeys([*basic, *odd.tolist(), *even[list(rest)].tolist()]))
    else:
        start = _build_fraction(basic, run_count, factor_count)
        # Above 5/16 of run_count, every design of resolution IV has only odd columns.
        for candidates in [np.arange(run_count)] * (16 * factor_count <= 5 * run_count) + [odd]:
            beam = _search_candidates(start, factor_count - len(basic), candidates)
            yield from (fraction.columns for fraction in beam[:MAX_BLOCKED_CANDIDATES])


def _search_candidates(
    start: Fraction, step_count: int, candidates: Index, *, adds_blocks: bool = False
) -> list[Fraction]:
    """Add `step_count` columns, keeping one design for each of the best word-length patterns."""
    add_column = Fraction.add_block_generator if adds_blocks else Fraction.add_factor
    beam = [start]
    for _ in range(step_count):
        if not beam:
            break
        counts = np.stack([fraction.counts for fraction in beam])
        # A new column must not be aliased with the mean, a block or a main effect.
        parents, indices = np.nonzero(~counts[:, :2, candidates].any(axis=1))
        columns = candidates[indices]
        new_words = counts[parents, 1:, columns] if adds_blocks else counts[parents, :-1, columns]
        patterns = counts[parents, 1:, 0] + new_words
        order = np.lexsort(patterns.T[::-1])
        is_distinct = np.diff(patterns[order], axis=0, prepend=-1).any(axis=1)
        best = order[is_distinct][: BLOCK_BEAM_WIDTH if adds_blocks else BEAM_WIDTH]
        beam = [add_column(beam[parents[i]], int(columns[i])) for i in best]
    return beam


def _build_fraction(columns: Sequence[int], run_count: int, max_order: int) -> Fraction:
    counts = np.zeros((max_order + 1, run_count), dtype=np.intp)
    counts[0, 0] = 1
    return reduce(Fraction.add_factor, columns, Fraction(counts))


def _list_columns(run_count: int, parity: int) -> Index:
    return np.flatnonzero(np.bitwise_count(np.arange(run_count)) % 2 == parity)
