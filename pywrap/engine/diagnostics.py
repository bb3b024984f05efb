"""Convergence checks: R-hat, effective sample size, divergences, tree depth and E-BFMI."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pywrap.core.arrays import Array

MAX_RHAT = 1.01
MIN_ESS = 400
MIN_EBFMI = 0.3
MAX_TREEDEPTH_FRACTION = 0.01
DEFAULT_MAX_TREEDEPTH = 10


@dataclass(frozen=True)
class Diagnostics:
    """The worst value of each convergence check over a fit's quantities.

    Parameters
    ----------
    max_rhat : float
        The largest rank-normalised split R-hat. It must be under 1.01.
    min_ess_bulk, min_ess_tail : float
        The smallest bulk and tail effective sample sizes. Each must be over 400.
    divergences : int
        The number of divergent transitions. It must be 0.
    max_treedepth_hits : int
        The number of transitions that reached `max_treedepth`. It must be at most 1% of
        `draw_count`.
    min_ebfmi : float or None
        The smallest E-BFMI of a chain, or None if not measured. It must be at least 0.3.
    draw_count : int
        The number of draws in all chains.
    """

    max_rhat: float
    min_ess_bulk: float
    min_ess_tail: float
    divergences: int
    max_treedepth_hits: int = 0
    min_ebfmi: float | None = None
    draw_count: int = 0

    @property
    def failed_checks(self) -> dict[str, str]:
        """A description of each failed check, by name. A value of NaN fails."""
        failed = {}
        if not self.max_rhat < MAX_RHAT:
            failed["rhat"] = f"R-hat {self.max_rhat:.3f} is not under {MAX_RHAT}"
        if not self.min_ess_bulk > MIN_ESS:
            failed["ess_bulk"] = f"bulk ESS {self.min_ess_bulk:.0f} is not over {MIN_ESS}"
        if not self.min_ess_tail > MIN_ESS:
            failed["ess_tail"] = f"tail ESS {self.min_ess_tail:.0f} is not over {MIN_ESS}"
        if self.divergences:
            failed["divergences"] = f"{self.divergences} transitions diverged"
        if self.max_treedepth_hits > MAX_TREEDEPTH_FRACTION * self.draw_count:
            failed["treedepth"] = f"{self.max_treedepth_hits} transitions reached max_treedepth"
        if self.min_ebfmi is not None and not self.min_ebfmi >= MIN_EBFMI:
            failed["ebfmi"] = f"E-BFMI {self.min_ebfmi:.2f} is under {MIN_EBFMI}"
        return failed

    @property
    def failures(self) -> list[str]:
        """A description of each failed check."""
        return list(self.failed_checks.values())

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.failed_checks

    def __str__(self) -> str:
        if not self.ok:
            return f"FAILED: {'; '.join(self.failures)}."
        return (
            f"passed (R-hat {self.max_rhat:.3f}, bulk ESS {self.min_ess_bulk:.0f}, "
            f"tail ESS {self.min_ess_tail:.0f}, no divergences)."
        )


def combine_diagnostics(diagnostics: Sequence[Diagnostics]) -> Diagnostics:
    """The worst value of each check over several fits. It passes only if they all do.

    Divergences are summed. The tree-depth counts are those of the fit with the largest fraction.
    """
    if not diagnostics:
        return Diagnostics(np.nan, np.nan, np.nan, 0)
    deepest = max(diagnostics, key=lambda d: d.max_treedepth_hits / max(1, d.draw_count))
    ebfmi = [d.min_ebfmi for d in diagnostics if d.min_ebfmi is not None]
    return Diagnostics(
        max_rhat=float(np.max([d.max_rhat for d in diagnostics])),
        min_ess_bulk=float(np.min([d.min_ess_bulk for d in diagnostics])),
        min_ess_tail=float(np.min([d.min_ess_tail for d in diagnostics])),
        divergences=sum(d.divergences for d in diagnostics),
        max_treedepth_hits=deepest.max_treedepth_hits,
        min_ebfmi=float(np.min(ebfmi)) if ebfmi else None,
        draw_count=deepest.draw_count,
    )


def compute_diagnostics(
    variables: Iterable[Array],
    statistics: Mapping[str, Array] | None = None,
    *,
    max_treedepth: int = DEFAULT_MAX_TREEDEPTH,
    allow_constants: bool = True,
) -> Diagnostics:
    """Check `variables`, each shaped (chain, draw, ...).

    `statistics` holds whichever of "divergent", "treedepth" and "energy" the sampler reports.
    With `allow_constants` a constant quantity is skipped, but the checks fail if all are constant.
    """
    from arviz_stats.base import array_stats

    statistics = statistics or {}
    draws = np.concatenate([v.reshape(*v.shape[:2], -1) for v in variables], axis=2)
    if allow_constants:
        draws = draws[:, :, (draws != draws[:1, :1]).any(axis=(0, 1))]
    rhat, bulk, tail = compute_convergence(draws) if draws.size else np.full((3, 1), np.nan)
    min_ebfmi = None
    if "energy" in statistics and draws.shape[1] >= 4:
        with np.errstate(divide="ignore", invalid="ignore"):
            min_ebfmi = float(np.min(array_stats.bfmi(statistics["energy"])))
    return Diagnostics(
        max_rhat=float(rhat.max()),
        min_ess_bulk=float(bulk.min()),
        min_ess_tail=float(tail.min()),
        divergences=int(np.sum(statistics.get("divergent", 0))),
        max_treedepth_hits=int(np.sum(statistics.get("treedepth", 0) >= max_treedepth)),
        min_ebfmi=min_ebfmi,
        draw_count=draws.shape[0] * draws.shape[1],
    )


def compute_convergence(draws: Array) -> Array:
    """R-hat, bulk ESS and tail ESS, as (3, ...), of `draws` shaped (chain, draw, ...).

    They are NaN for a constant, for draws that hold a NaN, and for chains too short to split.
    """
    from arviz_stats.base import array_stats

    chain_count, draw_count, *shape = draws.shape
    # arviz-stats takes the last two axes as chain and draw.
    series = np.moveaxis(draws.reshape(chain_count, draw_count, -1), 2, 0)
    result = np.full((3, len(series)), np.nan)
    if draw_count >= (4 if chain_count > 1 else 8):
        is_varying = series.max(axis=(1, 2)) > series.min(axis=(1, 2))
        series = np.ascontiguousarray(series[is_varying], dtype=float)
        # Its R-hat needs two chains, so a single chain is given as its halves.
        half = draw_count // 2
        chains = series if chain_count > 1 else series[..., : 2 * half].reshape(-1, 2, half)
        if is_varying.any():
            with np.errstate(divide="ignore", invalid="ignore"):
                result[:, is_varying] = [
                    array_stats.rhat(chains),
                    array_stats.ess(series, method="bulk"),
                    array_stats.ess(series, method="tail", prob=(0.05, 0.95)),
                ]
    return result.reshape(3, *shape)
