"""The record of the model that is fitted."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

import numpy as np

from pywrap.analyses.dose.batches import Batches
from pywrap.components.families.binomial import BETA_BINOMIAL, BINOMIAL, BINOMIAL_FAMILIES
from pywrap.components.families.counts import COUNT_FAMILIES
from pywrap.components.families.measurements import LOGNORMAL, NORMAL, STUDENT_T
from pywrap.components.families.record import Family
from pywrap.components.links import LINKS, Link
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array, Index, Mask

AVERAGE = "average"
HORMESIS_PROBABILITY = 0.5
POSITIVE_FAMILIES = ("lognormal", "poisson", "negative_binomial")
_FAMILIES = BINOMIAL_FAMILIES | COUNT_FAMILIES | {f.name: f for f in (NORMAL, STUDENT_T, LOGNORMAL)}


@dataclass(frozen=True)
class Variant:
    """One form of a curve, with its prior probability."""

    has_plateau: bool
    has_hormesis: bool
    probability: float


@dataclass(frozen=True)
class DoseSpec:
    """Every decision about the model. The tuples have one element per curve, unless stated."""

    link: str  # a key of LINKS, or AVERAGE
    family: str
    slopes: str  # a key of SLOPE_CODES
    falling: tuple[bool, ...]  # whether the outcome falls with dose
    # The curve's background rate, or a response's control mean, counted from 1; 0 for none.
    background_of: tuple[int, ...]
    centre: tuple[float, ...]  # the x at which the intercept's prior applies
    priors: dict[str, Prior]  # of the parameters that this model has
    compared_links: tuple[str, ...] = ("logit", "probit", "cloglog")  # the default is 0.1.0's
    plateau_probability: float = 0.0  # a priori, that a curve levels off before a full effect
    uncontrolled: tuple[int, ...] = ()  # the rates whose prior is background_without_controls
    # Of a response: whether asymptote >= 0; and the constants of the scale in response_curve.stan.
    is_nonnegative: bool = False
    sigma_floor: float = 0.0
    y_typical: float = 1.0
    # A priori, that the batches of each of a curve's cells share their deviation from the curve.
    dose_error_probability: float = 0.0

    @property
    def is_overdispersed(self) -> bool:
        """Whether events are beta-binomial."""
        return self.family == BETA_BINOMIAL.name

    @property
    def has_positive_mean(self) -> bool:
        """Whether the family is that of a response whose mean must be positive."""
        return self.family in POSITIVE_FAMILIES

    @property
    def has_clusters(self) -> bool:
        return "cluster_sd" in self.priors

    @property
    def has_hormesis(self) -> bool:
        return "hormesis" in self.priors

    @property
    def is_plain(self) -> bool:
        """Whether logistic.stan fits this model."""
        others = {"control", "time_slope", "cluster_sd", "hormesis", "plateau"}
        is_mixture = self.link == AVERAGE or self.dose_error_probability
        return not (is_mixture or self.uncontrolled or others & self.priors.keys())

    @cached_property
    def falling_mask(self) -> Mask:
        return np.array(self.falling, dtype=bool)

    @cached_property
    def background_index(self) -> Index:
        return np.array(self.background_of, dtype=np.intp)

    @cached_property
    def shared_source(self) -> int:
        """The element of `background_of` that several curves have; 0 if there is none."""
        last = max(self.background_of)
        return last if self.background_of.count(last) > 1 else 0

    @property  # not cached here: a Spec is pickled, and a link's functions cannot be
    def links(self) -> list[Link]:
        """The links of the model. Averaged ones share the logit's origin and scale."""
        if self.link != AVERAGE:
            return [LINKS[self.link]]
        return [_standardize_link(name) for name in self.compared_links]

    @cached_property
    def variants(self) -> list[Variant]:
        """The forms that each curve may take."""
        plateau, hormesis = self.plateau_probability, HORMESIS_PROBABILITY * self.has_hormesis
        pairs = product(enumerate([1 - plateau, plateau]), enumerate([1 - hormesis, hormesis]))
        return [Variant(bool(i), bool(j), p * q) for (i, p), (j, q) in pairs if p * q > 0]

    @cached_property
    def regimes(self) -> tuple[Array, Array]:
        """Each regime's probability, and the variants' probabilities in it, as (regime, variant).

        Plateaus are either rare or usual among an assay's curves, so they inform each other.
        """
        marginal = self.plateau_probability
        probabilities = np.array([variant.probability for variant in self.variants])
        if len(self.falling) == 1 or marginal in (0, 1):
            return np.ones(1), probabilities[None]
        rare, usual = marginal / 10, 1 - (1 - marginal) / 4
        rates, weight = np.array([[rare], [usual]]), (marginal - rare) / (usual - rare)
        has_plateau = [variant.has_plateau for variant in self.variants]
        factors = np.where(has_plateau, rates / marginal, (1 - rates) / (1 - marginal))
        return np.array([1 - weight, weight]), probabilities * factors

    def get_family(self) -> Family:
        return _FAMILIES[self.family]

    def get_cell_fields(self) -> tuple[str, ...]:
        """The fields of `Batches` that, with the curve and the dose, determine a batch's mean."""
        return ("time", "start", "unit") if self.has_clusters else ("time", "start")

    def get_base_link(self) -> Link:
        """The link of the classical table: the logit if links are averaged."""
        return LINKS["logit" if self.link == AVERAGE else self.link]

    def get_level_prior(self, source: int) -> Prior:
        """The prior of a background rate or a response's control mean, counted from 1."""
        name = "background_without_controls" if source in self.uncontrolled else "background"
        return self.priors["control" if "control" in self.priors else name]

    def compute_target_eta(self, curve: int, p: float) -> float:
        """The base link's linear predictor at the LDp of a curve without a plateau."""
        return float(self.get_base_link().apply(np.array(1 - p if self.falling[curve] else p)))

    def find_informative(self, batches: Batches) -> Mask:
        """The batches in the likelihood. Without a background, a control's outcome is certain."""
        return ~batches.control | (self.background_index[batches.curve] > 0)

    def select_informative(self, batches: Batches) -> Batches:
        return batches[self.find_informative(batches)]

    def merge_equal_batches(self, batches: Batches) -> tuple[Batches, Array]:
        """The distinct batches in the likelihood, sorted by cell, and how often each occurs."""
        batches, cell_fields = self.select_informative(batches), self.get_cell_fields()
        if self.family == BINOMIAL.name:
            batches = batches.sum_counts(*cell_fields)
        order, firsts = batches.sort_into_runs(*cell_fields, "trials", "events")
        return batches[order[firsts]], np.diff(firsts, append=len(batches)).astype(float)

    def list_first_curves(self) -> list[int]:
        """A curve for each background rate or control mean."""
        return [self.background_of.index(source + 1) for source in range(max(self.background_of))]


def get_link_origin(link: Link) -> float:
    """The linear predictor at probability 1/2."""
    return float(link.apply(np.array(0.5)))


@cache
def _standardize_link(name: str) -> Link:
    link = LINKS[name]
    origin, scale = get_link_origin(link), link.prior_scale
    return replace(
        link,
        apply=lambda probability: (link.apply(probability) - origin) / scale,
        apply_inverse=lambda z: link.apply_inverse(origin + scale * z),
        compute_complement=lambda z: link.compute_complement(origin + scale * z),
        compute_derivative=lambda z: scale * link.compute_derivative(origin + scale * z),
    )
