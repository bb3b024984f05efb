"""An independence Metropolis sampler, for a posterior of a few dozen dimensions at most.

Its proposal is a mixture of multivariate t distributions, fitted by adaptive multiple importance
sampling (Cornuet and others 2012) and then fixed. All proposals are evaluated in vectorised calls
with no gradient, which is many times faster than NUTS for these models.
"""

import numpy as np

from pywrap.analyses.abundance.numerics.proposals import LogDensity, Pilot, fit_mixture
from pywrap.core.arrays import Array
from pywrap.stats.mixtures import Mixture, count_effective, sum_exponentials

MIN_EFFICIENCY = 0.04  # of importance sampling; below it, NUTS is the better sampler
_SUFFICIENT_EFFICIENCY = 0.55
_MAX_ADAPTATION_COUNT = 10
_MAX_REPEAT_COUNT = 25  # of one point among 1,000 draws; more would spoil the tail ESS
_MAX_THINNING_FACTOR = 4
_BATCH_SIZE = 2000


def adapt_proposal(
    log_density: LogDensity, pilot: Pilot, rng: np.random.Generator, size: int
) -> tuple[Mixture, float]:
    """A proposal and its importance sampling efficiency, from batches of `size` points."""
    proposals = [pilot.add_ridge(pilot.mode)]
    points, log_target, efficiencies = np.empty((0, pilot.mode.means.shape[1])), np.empty(0), []
    log_pooled = np.empty(0)  # of the sum of all the proposals' densities
    while True:
        batch = proposals[-1].draw_points(rng, size)
        log_proposals = np.array([proposal.compute_log_density(batch) for proposal in proposals])
        log_pooled = np.logaddexp(log_pooled, proposals[-1].compute_log_density(points))
        log_pooled = np.append(log_pooled, sum_exponentials(log_proposals))
        points, log_target = np.vstack([points, batch]), np.append(log_target, log_density(batch))
        if not np.isfinite(log_target[-size:]).any():
            return proposals[-1], 0.0
        efficiencies.append(count_effective(log_target[-size:] - log_proposals[-1]) / size)
        proposals.append(pilot.add_ridge(fit_mixture(points, log_target - log_pooled)))
        has_stalled = len(efficiencies) > 2 and 0.25 < efficiencies[-1] < 1.15 * efficiencies[-2]
        is_last = len(efficiencies) == _MAX_ADAPTATION_COUNT
        is_sufficient = len(efficiencies) > 1 and efficiencies[-1] > _SUFFICIENT_EFFICIENCY
        if is_sufficient or has_stalled or is_last:
            return proposals[-1], efficiencies[-1]


def run_independence_chains(
    log_density: LogDensity,
    proposal: Mixture,
    rng: np.random.Generator,
    shape: tuple[int, int],
    thinning: int,
) -> tuple[Array, Array]:
    """Points shaped (chain, draw, coordinate) and their log densities, for `shape` (chain, draw).

    Each chain starts at its own draw from the proposal, and discards 20 thinned iterations. If one
    point would fill too many draws, the chains are extended and the thinning rises in proportion.
    """
    chain_count, draw_count = shape
    points = np.empty((chain_count, 0, proposal.means.shape[1]))
    columns = np.empty((3, chain_count, 0))  # the log target, log weight and acceptance threshold
    for factor in range(1, _MAX_THINNING_FACTOR + 1):
        new = proposal.draw_points(rng, chain_count * (draw_count + 20) * thinning)
        batches = np.array_split(new, 1 + len(new) // _BATCH_SIZE)
        log_target = np.concatenate([log_density(batch) for batch in batches])
        log_weight = log_target - np.concatenate([proposal.compute_log_density(b) for b in batches])
        new_columns = [log_target, log_weight, log_weight + rng.exponential(size=len(new))]
        points = np.hstack([points, new.reshape(chain_count, -1, new.shape[1])])
        columns = np.dstack([columns, np.reshape(new_columns, (3, chain_count, -1))])
        states = np.array([_run_chain(*chain) for chain in zip(*columns[1:], strict=True)])
        kept = states[:, :: thinning * factor][:, -draw_count:]
        repeat_count = max(np.bincount(chain).max() for chain in kept)
        if repeat_count <= _MAX_REPEAT_COUNT * np.sqrt(max(1, draw_count / 1000)):
            break
    index = np.arange(chain_count)[:, None], kept
    return points[index], columns[0][index]


def _run_chain(log_weight: Array, threshold: Array) -> list[int]:
    """The index of the current point after each proposal."""
    weights, states, current = log_weight.tolist(), [], 0
    for index, value in enumerate(threshold.tolist()):
        if value > weights[current]:
            current = index
        states.append(current)
    return states
