"""Which effects are distinguishable from zero, alone and allowing for all those looked at."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pywrap.analyses.factorial.design import AliasChain
from pywrap.analyses.factorial.factors import format_difference
from pywrap.analyses.factorial.model import FactorialResult
from pywrap.analyses.factorial.surface import Surface, get_surface
from pywrap.core.arrays import Array, Mask
from pywrap.core.outputs import memoize
from pywrap.stats.intervals import summarize_draws


@dataclass(frozen=True)
class Findings:
    """The model's effects, followed by the other pairwise contrasts of its categorical factors."""

    chains: list[AliasChain]
    labels: list[str]
    draws: Array  # (draw, contrast)
    is_real: Mask
    is_real_adjusted: Mask

    def list_chains(self, *, adjusted: bool = True) -> list[AliasChain]:
        """The chains that have a real contrast, largest first."""
        is_real = self.is_real_adjusted if adjusted else self.is_real
        order = np.argsort(-np.abs(np.median(self.draws, axis=0)))
        return list(dict.fromkeys(self.chains[j] for j in order if is_real[j]))

    def list_interactions(self, *, adjusted: bool = True) -> list[AliasChain]:
        """The real interactions that are not contained in a higher real one."""
        real = {chain: set(chain.leading_term) for chain in self.list_chains(adjusted=adjusted)}
        return [c for c, a in real.items() if len(a) > 1 and not any(a < b for b in real.values())]

    def find_largest(self, chain: AliasChain) -> int:
        """The index of the chain's largest contrast, among its real ones if it has any."""
        sizes = np.abs(np.median(self.draws, axis=0))
        indices = [j for j, other in enumerate(self.chains) if other == chain]
        return max(indices, key=lambda j: (self.is_real_adjusted[j], self.is_real[j], sizes[j]))


@memoize
def get_findings(fit: FactorialResult) -> Findings:
    """The fit's contrasts, each tested alone and with a simultaneous interval."""
    surface, level = get_surface(fit), fit.options.level
    regression = surface.regression
    chains = [regression.chains[j] for j in regression.term_index]
    labels, parts = [x for term in regression.contrast_labels for x in term], [surface.effects]
    for chain, term_labels in zip(regression.chains, regression.contrast_labels, strict=True):
        if len(chain.leading_term) == 1 and (count := len(term_labels)) > 1:
            pair_labels, draws = compare_levels(surface, chain.leading_term[0])
            labels += pair_labels[count:]  # those against the first level are effects already
            chains += [chain] * len(pair_labels[count:])
            parts.append(draws[:, count:])
    draws = np.hstack(parts)
    is_real = excludes_zero(summarize_draws(draws, level)) & (fit.spec.sigma_source != "prior")
    is_adjusted = is_real.copy()
    if not fit.spec.has_spike:  # whose prior odds allow for the number of terms already
        is_adjusted &= excludes_zero(summarize_simultaneously(draws, level))
    return Findings(chains, labels, draws, is_real, is_adjusted)


def compare_levels(
    surface: Surface, index: int, *, on_link: bool = False
) -> tuple[list[str], Array]:
    """Each pair of a factor's levels: its label, and the draws of the later minus the earlier."""
    factor = surface.regression.data.design.factors[index]
    levels, means = (
        list(map(factor.get_level, factor.grid)),
        surface.predict_margin((index,), on_link=on_link),
    )
    first, second = np.array(list(combinations(range(len(levels)), 2))).T
    labels = [format_difference(levels[j], levels[i]) for i, j in zip(first, second, strict=True)]
    return labels, means[:, second] - means[:, first]


def summarize_simultaneously(draws: Array, level: float) -> dict[str, Array]:
    """Intervals widened by a common factor until `level` of the draws lie within all of them.

    For a normal linear model under wide priors these are the max-t intervals: Tukey's, for the
    pairwise contrasts of a balanced factor.
    """
    median, lower, upper = summarize_draws(draws, level).values()
    half_widths = np.maximum(np.where(draws > median, upper - median, median - lower), 1e-300)
    factor = max(1.0, np.quantile(np.max(np.abs(draws - median) / half_widths, axis=1), level))
    limits = {"lower": lower, "upper": upper}
    return {"median": median} | {k: median + factor * (x - median) for k, x in limits.items()}


def excludes_zero(summary: dict[str, Array]) -> Mask:
    """Whether each interval excludes zero."""
    return np.asarray((summary["lower"] > 0) | (summary["upper"] < 0))
