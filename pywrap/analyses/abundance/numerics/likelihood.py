"""The types of survey, and their likelihood in NumPy.

Everything else reaches the observation process through `iterate_chunks`.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pywrap.analyses.abundance.numerics.beta_binomial import BetaBinomialChunk
from pywrap.analyses.abundance.numerics.counts import (
    DistanceChunk,
    RemovalChunk,
    RepeatedChunk,
    SiteChunk,
)
from pywrap.analyses.abundance.numerics.occupancy import OccupancyChunk
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.analyses.abundance.numerics.survey import SiteBlock, Survey
from pywrap.core.arrays import Array
from pywrap.engine import run_in_parallel

MAX_CHUNK_ELEMENTS = 500_000  # in the largest temporary array
_PARTITION_SIZE = 17  # the first part is timed, and the others divide evenly among the cores
_MIN_PARALLEL_SECONDS = 0.5  # of work that repays starting the processes


@dataclass(frozen=True, kw_only=True)
class SurveyType:
    """What differs between the types of survey."""

    chunk_type: type[SiteChunk]
    likelihood: str  # as the printed model gives it
    visit_noun: str
    visit_plural: str
    detection_subject: str  # of the answer's sentence on `detection`
    state: str = "abundance"  # the name of the intercept of the sites' linear predictor
    detection: str = "detection"  # and of that of the counts
    heterogeneity: tuple[str, ...] = ("season",)  # what detection can vary by
    program: str = "count_survey"
    stan_code: int = 0  # the program's `survey`
    is_multinomial: bool = False  # each animal is counted at most once


SURVEY_TYPES = {
    "repeated": SurveyType(
        chunk_type=RepeatedChunk,
        likelihood="binomial(N, p), with one N for all visits to a site",
        visit_noun="visit",
        visit_plural="visits",
        detection_subject="an animal is counted on a visit",
        heterogeneity=("round", "visit", "site", "season"),
        stan_code=1,
    ),
    "occupancy": SurveyType(
        chunk_type=OccupancyChunk,
        likelihood="Bernoulli(p) at an occupied site, and 0 at any other",
        visit_noun="visit",
        visit_plural="visits",
        detection_subject="the species is detected on a visit to an occupied site",
        state="occupancy",
        heterogeneity=("round", "season"),
        program="occupancy",
    ),
    "removal": SurveyType(
        chunk_type=RemovalChunk,
        likelihood="binomial(N - the earlier passes' catches, p)",
        visit_noun="pass",
        visit_plural="passes",
        detection_subject="an animal is caught on the first pass",
        heterogeneity=("round", "season"),
        stan_code=2,
        is_multinomial=True,
    ),
    "distance": SurveyType(
        chunk_type=DistanceChunk,
        likelihood="multinomial(N, each band's share of the area times its mean detection)",
        visit_noun="band",
        visit_plural="bands",
        detection_subject="an animal in the surveyed area is detected",
        detection="detection_scale",
        stan_code=3,
        is_multinomial=True,
    ),
}


class RandomStreams:
    """The generator of each chunk.

    If `is_partitioned`, each has its own. Otherwise they share `rng`, and must be taken in order.
    """

    def __init__(self, rng: np.random.Generator, *, is_partitioned: bool) -> None:
        self.is_partitioned, self._rng = is_partitioned, rng
        self._seed = int(rng.integers(2**63)) if is_partitioned else 0

    def select_rng(self, chunk: SiteChunk) -> np.random.Generator:
        if self.is_partitioned:
            return np.random.default_rng([self._seed, chunk.sites[0]])
        return self._rng


def iterate_chunks(survey: Survey, parameters: Parameters) -> Iterator[SiteChunk]:
    """Every site once, in chunks of bounded memory."""
    return _build_chunks(survey, parameters, _list_blocks(survey, parameters))


def map_partitions[T](
    function: Callable[[Iterator[SiteChunk]], T],
    survey: Survey,
    parameters: Parameters,
    *,
    is_partitioned: bool = True,
) -> list[T]:
    """`function` of the chunks in each part of a partition of the sites; on every core if slow.

    The partition depends on neither the cores nor the time taken, so the results do not either.
    """
    if not is_partitioned:
        return [function(iterate_chunks(survey, parameters))]
    blocks = _list_blocks(survey, parameters)
    first, *others = (
        partial(function, _build_chunks(survey, parameters, blocks[index::_PARTITION_SIZE]))
        for index in range(min(len(blocks), _PARTITION_SIZE))
    )
    start = time.thread_time()
    result = first()
    if (time.thread_time() - start) * len(others) < _MIN_PARALLEL_SECONDS:
        return [result, *(task() for task in others)]
    return [result, *run_in_parallel(others)]


def compute_total_log_likelihood(survey: Survey, parameters: Parameters) -> Array:
    """The weighted sum over sites, shaped (draw,)."""

    def sum_chunks(chunks: Iterator[SiteChunk]) -> Array:
        return np.asarray(sum(c.compute_log_likelihood() @ survey.weight[c.sites] for c in chunks))

    return np.asarray(sum(map_partitions(sum_chunks, survey, parameters)))


def compute_site_log_likelihoods(survey: Survey, parameters: Parameters) -> Array:
    """The unweighted log likelihoods, shaped (draw, site)."""
    log_likelihood = np.empty((len(parameters), survey.site_count))
    for chunk in iterate_chunks(survey, parameters):
        log_likelihood[:, chunk.sites] = chunk.compute_log_likelihood()
    return log_likelihood


def compute_expected_totals(survey: Survey, parameters: Parameters) -> Array:
    """The expected sum of each site's counts, shaped (draw, site)."""
    totals = np.empty((len(parameters), survey.site_count))
    chunk_type = SURVEY_TYPES[survey.protocol.kind].chunk_type
    for block in survey.visit_blocks:
        expected = chunk_type(survey, parameters, block).compute_expected_counts()
        totals[:, block.sites] = expected.sum(axis=2)
    return totals


def _get_chunk_type(survey: Survey, parameters: Parameters) -> type[SiteChunk]:
    if "visit_sd" in parameters:
        return BetaBinomialChunk
    return SURVEY_TYPES[survey.protocol.kind].chunk_type


def _list_blocks(survey: Survey, parameters: Parameters) -> list[SiteBlock]:
    blocks, span = list[SiteBlock](), survey.protocol.linked_season_count
    for block in _get_chunk_type(survey, parameters).list_blocks(survey):
        term_count = block.summation.term_count if block.summation else 1
        site_elements = len(parameters) * max(term_count, block.rows.shape[1])
        size = span * max(1, MAX_CHUNK_ELEMENTS // (site_elements * span))
        blocks += [block[first : first + size] for first in range(0, len(block.sites), size)]
    return blocks


def _build_chunks(
    survey: Survey, parameters: Parameters, blocks: list[SiteBlock]
) -> Iterator[SiteChunk]:
    return (_get_chunk_type(survey, parameters)(survey, parameters, block) for block in blocks)
