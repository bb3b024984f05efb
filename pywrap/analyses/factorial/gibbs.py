"""Collapsed Gibbs samplers for a linear model that has more terms than its design can resolve.

Hamiltonian Monte Carlo fails on such a model. Under a spike-and-slab prior, each sparse set of
terms that explains the data is a separate mode. Under any other, the posterior is a funnel in
sigma that no scaling of single coefficients removes. Both samplers integrate the coefficients out.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy.special import logit

from pywrap.analyses.factorial.likelihoods import Rows
from pywrap.analyses.factorial.spec import ColumnPriors, ConjugatePrior
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array, Index
from pywrap.engine import SamplerSettings

WALKERS_PER_CHAIN = 10  # short independent chains, concatenated
WARMUP_SWEEPS = 40  # of a first attempt
# A retry has a longer warm-up, and makes a sweep per draw for each this many warm-up sweeps.
WARMUP_SWEEPS_PER_THINNING = 250


def run_gibbs(
    program: str,
    data: Mapping[str, Any],
    *,
    seed: int,
    settings: SamplerSettings,
    variables: Collection[str] | None,
) -> dict[str, Array]:
    """A `Job.sampler`, whose `data` are "sampler_type" and that class's "arguments"."""
    chain_count, draw_count = settings["chains"], settings["iter_sampling"]
    walker_count, rng = chain_count * WALKERS_PER_CHAIN, np.random.default_rng(seed)
    sampler = data["sampler_type"](*data["arguments"], walker_count, rng)
    sampler.run_sweeps(settings["iter_warmup"])
    states = []
    for _ in range(-(-draw_count // WALKERS_PER_CHAIN)):
        sampler.run_sweeps(max(1, settings["iter_warmup"] // WARMUP_SWEEPS_PER_THINNING))
        states.append(sampler.draw_parameters())
    draws = np.stack(states, axis=1).reshape(chain_count, -1, states[0].shape[1])[:, :draw_count]
    return {"coefficients": draws[..., :-1], "sigma": draws[..., -1]}


class ActiveSetSampler:
    """For a conjugate spike-and-slab prior, under which sigma integrates out too.

    A coefficient is a narrow normal component, plus a wide one if its term is active. The active
    terms occupy slots. An update clears one slot and refills it, or not, from its full
    conditional, so one update can add a term, drop one, or exchange one for its alias.
    """

    def __init__(
        self,
        rows: Rows,
        priors: ColumnPriors,
        conjugate_prior: ConjugatePrior,
        walker_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.x, self.y = rows.x * np.sqrt(rows.copies)[:, None], rows.y * np.sqrt(rows.copies)
        self.df, self.rng = rows.observation_count + 1, rng
        has_spike = priors.inclusion < 1
        narrow_sd = np.where(has_spike, priors.spike, priors.scale)

        # One more column, of zeros, represents an empty slot.
        self.empty_index = len(has_spike)
        self.wide_sd = np.append(priors.scale * has_spike, 0)
        self.log_odds = np.append(np.where(has_spike, logit(priors.inclusion), -np.inf), -np.inf)
        self.slots = np.full((walker_count, conjugate_prior.max_active_terms), self.empty_index)

        # Whitening by the narrow components leaves a regression on the wide ones alone.
        cholesky = np.linalg.cholesky(np.eye(len(self.y)) + self.x * narrow_sd**2 @ self.x.T)
        x = np.linalg.solve(cholesky, np.pad(self.x, ((0, 0), (0, 1)))) * self.wide_sd
        y = np.linalg.solve(cholesky, self.y)
        self.gram, self.moment = x.T @ x, x.T @ y
        self.total_ss = y @ y + rows.pooled_ss + conjugate_prior.sigma_scale**2
        precision = self.x.T @ self.x + np.diag(narrow_sd**-2.0)
        self.narrow_factor = np.linalg.inv(np.linalg.cholesky(precision))

    def run_sweeps(self, count: int) -> None:
        walker_count, slot_count = self.slots.shape
        for slot in list(range(slot_count)) * count:
            self.slots[:, slot] = self.empty_index
            active, factor, projection, residual_ss = self._fit_active_terms()
            overlap = factor @ self.gram[active]
            precision = 1 + np.diag(self.gram) - np.einsum("wak,wak->wk", overlap, overlap)
            explained_ss = (self.moment - (projection.mT @ overlap)[:, 0]) ** 2 / precision
            unexplained = np.maximum(1 - explained_ss / residual_ss[:, None], 1e-300)
            log_weight = self.log_odds - 0.5 * (np.log(precision) + self.df * np.log(unexplained))
            # A larger set can fill the slots in more ways, which share its prior probability.
            log_weight -= np.log(slot_count - np.sum(active < self.empty_index, axis=1))[:, None]
            np.put_along_axis(log_weight, active, -np.inf, axis=1)
            log_weight[:, self.empty_index] = 0
            cumulative = np.exp(log_weight - log_weight.max(axis=1, keepdims=True)).cumsum(axis=1)
            threshold = self.rng.random((walker_count, 1)) * cumulative[:, -1:]
            self.slots[:, slot] = np.sum(cumulative < threshold, axis=1)

    def draw_parameters(self) -> Array:
        """The coefficients and then sigma, given each walker's active terms."""
        active, factor, projection, residual_ss = self._fit_active_terms()
        sigma = np.sqrt(residual_ss / self.rng.chisquare(self.df, len(residual_ss)))[:, None]
        noise = sigma[..., None] * self.rng.standard_normal(projection.shape)
        wide = np.zeros((len(sigma), self.empty_index + 1))
        np.put_along_axis(wide, active, (factor.mT @ (projection + noise))[..., 0], axis=1)
        wide = (wide * self.wide_sd)[:, :-1]
        mean = (self.y - wide @ self.x.T) @ self.x @ self.narrow_factor.T
        narrow = (mean + sigma * self.rng.standard_normal(mean.shape)) @ self.narrow_factor
        return np.hstack([wide + narrow, sigma])

    def _fit_active_terms(self) -> tuple[Index, Array, Array, Array]:
        """The active terms, their inverse Cholesky factor, y's projection and its residual SS."""
        max_count = max(1, int(np.sum(self.slots < self.empty_index, axis=1).max()))
        active = np.sort(self.slots, axis=1)[:, :max_count]
        precision = np.eye(max_count) + self.gram[active[:, :, None], active[:, None, :]]
        factor = np.linalg.inv(np.linalg.cholesky(precision))
        projection = factor @ self.moment[active][..., None]
        return active, factor, projection, self.total_ss - np.sum(projection**2, axis=(1, 2))


class ScaleMixtureSampler:
    """For normal, Student t and ridge priors, which are normal given each one's variance.

    A sweep updates log sigma by Metropolis steps on its marginal posterior, draws the coefficients
    given sigma, and draws the Student t variances given the coefficients.
    """

    METROPOLIS_STEPS = 3

    def __init__(
        self,
        rows: Rows,
        priors: ColumnPriors,
        sigma_prior: Prior,
        initial_sigma: float,
        walker_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.priors, self.sigma_prior, self.rng = priors, sigma_prior, rng
        self.location = priors.location * priors.inclusion
        self.x = rows.x * np.sqrt(rows.copies)[:, None]
        self.y = rows.y * np.sqrt(rows.copies) - self.x @ self.location
        self.pooled_df, self.pooled_ss = rows.observation_count - len(self.y), rows.pooled_ss
        residual_df = rows.observation_count - np.linalg.matrix_rank(self.x)
        self.step_size = 2.4 / np.sqrt(1 + 2 * residual_df)
        self.sigma = initial_sigma * rng.lognormal(0, self.step_size, walker_count)
        self.slab_variance = np.tile(priors.scale**2, (walker_count, 1))
        self.deviation = np.zeros_like(self.slab_variance)  # from the prior's location

    def run_sweeps(self, count: int) -> None:
        rng, df = self.rng, self.priors.df
        for _ in range(count):
            log_density = self._compute_log_density(self.sigma)
            for _ in range(self.METROPOLIS_STEPS):
                proposal = self.sigma * rng.lognormal(0, self.step_size, len(self.sigma))
                proposal_density = self._compute_log_density(proposal)
                accept = log_density - proposal_density < rng.exponential(size=len(proposal))
                self.sigma = np.where(accept, proposal, self.sigma)
                log_density = np.where(accept, proposal_density, log_density)

            # Matheron's rule: a prior draw, corrected by the residual of its simulated data.
            variance, covariance = self._compute_covariances(self.sigma)
            draw = rng.normal(0, np.sqrt(variance))
            residual = self.y - rng.normal(draw @ self.x.T, self.sigma[:, None])
            weights = np.linalg.solve(covariance, residual[..., None])[..., 0]
            self.deviation = draw + variance * (weights @ self.x)

            is_t = np.isfinite(df)
            total_ss = df[is_t] * self.priors.scale[is_t] ** 2 + self.deviation[:, is_t] ** 2
            self.slab_variance[:, is_t] = total_ss / rng.chisquare(df[is_t] + 1, total_ss.shape)

    def draw_parameters(self) -> Array:
        """The coefficients and then sigma."""
        return np.column_stack([self.location + self.deviation, self.sigma])

    def _compute_covariances(self, sigma: Array) -> tuple[Array, Array]:
        """Each coefficient's prior variance, and the marginal covariance of y."""
        ridge_variance = (sigma[:, None] * self.priors.spike) ** 2
        variance = np.where(self.priors.inclusion == 1, self.slab_variance, ridge_variance)
        covariance = self.x * variance[:, None] @ self.x.T
        # The floor keeps the matrix invertible in double precision.
        noise = np.maximum(sigma**2, 1e-15 * np.trace(covariance, axis1=1, axis2=2))
        return variance, covariance + noise[:, None, None] * np.eye(len(self.y))

    def _compute_log_density(self, sigma: Array) -> Array:
        """Of log sigma, given the variances."""
        covariance = self._compute_covariances(sigma)[1]
        deviance = np.linalg.slogdet(covariance)[1] + np.linalg.solve(covariance, self.y) @ self.y
        deviance += 2 * self.pooled_df * np.log(sigma) + self.pooled_ss / sigma**2
        return np.asarray(
            self.sigma_prior.compute_log_density(sigma) + np.log(sigma) - deviance / 2
        )
