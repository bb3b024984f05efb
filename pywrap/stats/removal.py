"""The evidence that successive counts are removal catches."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax, xlogy

from pywrap.core.arrays import Array

# Equal expected counts give a larger statistic less than once in a million surveys.
DECISIVE_STATISTIC = 25.0
CHI_SQUARE_95 = 3.84
MAX_REMOVAL_RATIO = 0.75  # a slower decline is also what detection does over a season
_RATIOS = np.linspace(0.0005, 1, 2000)


@dataclass(frozen=True)
class Decline:
    """A geometric decline, fitted to the totals of successive passes."""

    ratio: float  # of each pass's expected count to the previous one's; at most 1
    statistic: float  # the likelihood ratio statistic against equal expected counts
    deviance: float  # of the totals about the geometric decline

    @property
    def is_decisive(self) -> bool:
        """Whether the decline is certain and steep, and explains most of the variation."""
        is_certain = self.statistic >= max(DECISIVE_STATISTIC, 4 * self.deviance)
        return is_certain and self.ratio <= MAX_REMOVAL_RATIO


def fit_decline(totals: Array) -> Decline:
    """The maximum likelihood fit of a multinomial whose probabilities decline geometrically."""
    shares = softmax(np.log(_RATIOS)[:, None] * np.arange(len(totals)), axis=1)
    log_likelihoods = xlogy(totals, shares).sum(axis=1)
    best = log_likelihoods.max()
    saturated = xlogy(totals, totals / max(1, totals.sum())).sum()
    ratio = _RATIOS[log_likelihoods.argmax()]
    return Decline(
        float(ratio), float(2 * (best - log_likelihoods[-1])), float(2 * (saturated - best))
    )
