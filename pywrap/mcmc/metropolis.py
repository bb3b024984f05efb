"""Metropolis-Hastings for any log density, vectorised over chains."""

import secrets
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pywrap.core.arrays import Array
from pywrap.core.draws import Variable, convert_to_tree
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_number
from pywrap.core.notes import Note
from pywrap.engine.diagnostics import Diagnostics, compute_diagnostics
from pywrap.mcmc.proposals import LogDensity, Proposal
from pywrap.mcmc.summary import summarize_parameters

if TYPE_CHECKING:
    import xarray as xr

MAX_VALUES = 250_000_000  # kept draws times parameters: 2 GB


@dataclass(frozen=True, repr=False)
class Chains:
    """The draws after burn-in, whether or not they passed the convergence checks.

    Attributes
    ----------
    values : dict of str to ndarray
        Each quantity's draws, shaped (chain, draw).
    log_density : ndarray
        The log density of each draw.
    acceptance : ndarray
        Each chain's acceptance rate.
    seed : int
        The seed that repeats these draws.
    """

    values: dict[str, Array]
    log_density: Array
    acceptance: Array
    seed: int

    @cached_property
    def draws(self) -> xr.DataTree:
        """An ArviZ DataTree, as a Stan fit's."""
        return convert_to_tree(self._label_draws(), {"lp": self.log_density})

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The convergence checks. A constant quantity is a stuck parameter, and fails them."""
        return compute_diagnostics(self.values.values(), allow_constants=False)

    @property
    def notes(self) -> list[Note]:
        """The note "checks_failed", if they did."""
        text = f"These draws failed their checks: {'; '.join(self.diagnostics.failures)}."
        return [] if self.diagnostics.ok else [Note("checks_failed", text)]

    def parameters(self, level: float = 0.95) -> pd.DataFrame:
        """Each quantity's median and interval, with its R-hat and effective sample sizes.

        Parameters
        ----------
        level : float
            The probability within each equal-tailed interval.

        Returns
        -------
        DataFrame
            One row for each quantity.
        """
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, got {level!r}.")
        return summarize_parameters(self._label_draws(), level)

    def derive(self, **quantities: Callable[[Mapping[str, Array]], Array]) -> Chains:
        """Add derived quantities, as in `derive(ld50=lambda v: -v["a"] / v["b"])`.

        Parameters
        ----------
        **quantities : callable
            By name, a function from `values` to an array shaped (chain, draw).

        Returns
        -------
        Chains
            A copy that also holds those quantities.
        """
        derived = {name: compute(self.values) for name, compute in quantities.items()}
        return replace(self, values=self.values | derived)

    def _label_draws(self) -> dict[str, Variable]:
        return {name: Variable(values) for name, values in self.values.items()}

    def __repr__(self) -> str:
        chain_count, draw_count = self.log_density.shape
        heading = (
            f"Metropolis-Hastings: {chain_count} chains of {draw_count:,} kept draws, "
            f"{self.acceptance.mean():.0%} accepted, seed {self.seed}. Checks {self.diagnostics}"
        )
        formatters = {"rhat": "{:.3f}".format} | dict.fromkeys(
            ("ess_bulk", "ess_tail"), "{:,.0f}".format
        )
        table = self.parameters().to_string(
            index=False, formatters=formatters, float_format=format_number
        )
        return f"{textwrap.fill(heading, 80)}\n{table}"


def metropolis(
    log_density: LogDensity,
    start: Mapping[str, ArrayLike],
    proposal: Proposal,
    *,
    chains: int = 4,
    iterations: int = 10_000,
    burn_in: int | None = None,
    seed: int | None = None,
) -> Chains:
    """Sample a density by Metropolis-Hastings. Failed checks are reported, not retried or raised.

    Parameters
    ----------
    log_density : callable
        Maps an array shaped (chain, parameter) to one value for each chain. Where the density is
        zero it returns -inf or NaN.
    start : mapping
        The parameters' names in order, each with one initial value, or one for each chain.
    proposal : Proposal
        From `random_walk` or `hessian_walk`, or your own.
    chains : int
        The number of chains.
    iterations : int
        The length of each chain, burn-in included.
    burn_in : int, optional
        The number of initial iterations to discard; half by default.
    seed : int, optional
        The same seed gives the same draws. Drawn if not given.

    Returns
    -------
    Chains
        The draws, the acceptance rates and the convergence checks.
    """
    burn_in = iterations // 2 if burn_in is None else burn_in
    if chains < 1:
        raise InputError(f"chains must be at least 1, got {chains}.")
    if not 0 <= burn_in < iterations:
        raise InputError(
            f"burn_in must be at least 0 and under iterations ({iterations}), got {burn_in}."
        )
    if (value_count := chains * (iterations - burn_in) * (len(start) + 1)) > MAX_VALUES:
        raise InputError(
            f"The chains would hold {value_count:,} values, and the limit is {MAX_VALUES:,}. "
            "Reduce iterations."
        )
    seed = secrets.randbelow(1_000_000_000) if seed is None else seed
    rng = np.random.default_rng(seed)
    current, density = _initialize_chains(log_density, start, chains)
    kept = np.empty((iterations - burn_in, *current.shape))
    kept_density = np.empty((iterations - burn_in, chains))
    accepted = np.zeros(chains)

    with np.errstate(all="ignore"):  # a proposal outside the support is rejected
        for step in range(-burn_in, iterations - burn_in):
            proposed = proposal.draw(rng, current.copy())
            proposed_density = log_density(proposed)
            log_ratio = proposed_density - density
            if proposal.log_density is not None:
                log_ratio += proposal.log_density(current, proposed)
                log_ratio -= proposal.log_density(proposed, current)
            # Minus an exponential draw is the log of a uniform one.
            accept = log_ratio > -rng.standard_exponential(chains)
            current = np.where(accept[:, None], proposed, current)
            density = np.where(accept, proposed_density, density)
            if step >= 0:
                kept[step], kept_density[step] = current, density
                accepted += accept

    values = {name: kept[:, :, i].T.copy() for i, name in enumerate(start)}
    return Chains(values, kept_density.T.copy(), accepted / len(kept), seed)


def _initialize_chains(
    log_density: LogDensity, start: Mapping[str, ArrayLike], chains: int
) -> tuple[Array, Array]:
    for name, value in start.items():
        if np.shape(value) not in ((), (chains,)):
            raise InputError(
                f"start[{name!r}] must be one value, or one for each of {chains} chains, got the "
                f"shape {np.shape(value)}."
            )
    state = np.column_stack([np.full(chains, value, dtype=float) for value in start.values()])
    density = np.asarray(log_density(state), dtype=float)
    if density.shape != (chains,):
        raise InputError(
            f"log_density must take an array (chain, parameter) and return {chains} values, one "
            f"for each chain; it returned the shape {density.shape}."
        )
    if not np.isfinite(density).all():
        raise InputError(
            f"log_density is not finite at the start, got {density.tolist()}. Choose a start "
            "inside its support."
        )
    return state, density
