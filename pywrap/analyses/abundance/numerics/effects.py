"""A blocked Metropolis sampler for random effects on abundance, vectorised over short chains.

Given the other parameters, the effects have a normal approximation from a Poisson regression of the
sites' total counts. It only shapes proposals, so its error cannot change the posterior. A sweep:

1. proposes the other parameters, and moves the effects so that their standardised values are kept;
2. proposes every level of one cluster column at once, and accepts each level separately;
3. redraws, from the prior, the combinations of crossed or nested effects that no count depends on.

Before each kept draw, the standard deviations are also updated with the effects held fixed.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, sparse

from pywrap.analyses.abundance.numerics.coordinates import TRANSFORMS, Coordinates
from pywrap.analyses.abundance.numerics.likelihood import (
    compute_expected_totals,
    compute_site_log_likelihoods,
)
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.analyses.abundance.numerics.proposals import fit_mixture, fit_pilot
from pywrap.analyses.abundance.numerics.survey import LARGE_SITE_COUNT
from pywrap.analyses.abundance.numerics.whitening import Whitening
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array, Index, Mask
from pywrap.engine import run_in_parallel
from pywrap.stats.mixtures import Mixture

WALKERS_PER_CHAIN = 10  # short independent chains, concatenated
_WARMUP_SHARES = (0.04, 0.06, 0.12)  # of iter_warmup: the sweeps before each refit of the proposal
_RANDOM_WALK_SHARE = 0.2  # of the proposals in step 1; they free a walker from the far tail
_EFFECT_DF = 4
_THINNING_RANGE = (2, 8)


@dataclass
class State:
    """Each array has a leading axis of walkers."""

    points: Array  # the coordinates of all parameters but the effects
    log_prior: Array  # of the points, with the Jacobian
    sd: Array  # of each effect's prior
    mean: Array  # of the effects' normal approximation
    whitening: Whitening  # by the precision of that approximation
    effects: Array
    log_likelihood: Array  # of each site, times its weight

    def compute_log_density(self) -> Array:
        """Of the points and the standardised effects; -inf where it cannot be computed."""
        log_density = self.log_prior + self.log_likelihood.sum(axis=1)
        log_density -= (np.log(self.sd) + (self.effects / self.sd) ** 2 / 2).sum(axis=1)
        log_density -= self.whitening.compute_log_determinant()
        return np.where(np.isfinite(log_density), log_density, -np.inf)

    def accept_walkers(self, other: State, is_accepted: Mask) -> None:
        for own, new in zip(self._list_arrays(), other._list_arrays(), strict=True):
            own[is_accepted] = new[is_accepted]

    def _list_arrays(self) -> list[Array]:
        arrays = [value for value in vars(self).values() if isinstance(value, np.ndarray)]
        return [*arrays, self.whitening.root, self.whitening.factor]


class EffectSampler:
    def __init__(
        self,
        coordinates: Coordinates,
        priors: Mapping[str, Sequence[Prior]],
        level_counts: Sequence[int],
        rng: np.random.Generator,
    ) -> None:
        self.coordinates, self.survey, self.priors = coordinates, coordinates.survey, priors
        self.rng, self.size = rng, sum(level_counts)
        self.column = np.repeat(np.arange(len(level_counts)), level_counts)
        self.is_diagonal = self.column == np.argmax(level_counts)
        levels = self.survey.site_levels
        rows = np.repeat(np.arange(len(levels)), levels.shape[1])
        shape = len(levels), self.size
        self.design = sparse.csr_array((np.ones(levels.size), (rows, levels.ravel())), shape)
        self.null_basis = linalg.null_space((self.design.T @ self.design).toarray(), 1e-10)

    def draw_posterior(
        self, start: Array, shape: tuple[int, int], warmup_size: int
    ) -> tuple[Array, Array] | None:
        """Points and effects, each shaped (chain, draw, ...); None if no mode is found."""
        self._fit_approximation(
            self.survey.fit_totals()[None], self.coordinates.constrain_points(start[None])[0]
        )
        pilot = fit_pilot(self._compute_marginal_density, start, self.coordinates.ridge_points)
        if pilot is None:
            return None
        proposal, walker_count = pilot.add_ridge(pilot.mode), shape[0] * WALKERS_PER_CHAIN
        # Walkers start at draws from the proposal, without those in its far tails.
        points = proposal.draw_points(self.rng, 2 * walker_count)
        points = points[np.argsort(-self._compute_marginal_density(points))[:walker_count]]
        scores = self.rng.standard_normal((walker_count, self.size))
        state = self._create_state(self.rng.permutation(points), scores)
        for share in _WARMUP_SHARES:
            points, _ = self._run_sweeps(state, proposal, round(share * warmup_size), 1)
            move_rate = (np.diff(points[..., 0]) != 0).mean()  # of step 1
            points = points[:, ::-4].reshape(-1, len(start))
            proposal = pilot.add_ridge(fit_mixture(points, np.zeros(len(points))))
            parameters = self.coordinates.constrain_points(state.points)[0]
            parameters = _add_effects(parameters, state.effects)
            self._fit_approximation(compute_expected_totals(self.survey, parameters), parameters)
            state = self._create_state(state.points, effects=state.effects)
        thinning = int(np.clip(np.ceil(1.1 / max(move_rate, 0.01)), *_THINNING_RANGE))
        draw_count = -(-shape[1] // WALKERS_PER_CHAIN)

        def run_walkers(walkers: Index, rng: np.random.Generator) -> tuple[Array, Array]:
            sampler = copy(self)
            sampler.rng = rng
            subset = self._create_state(state.points[walkers], effects=state.effects[walkers])
            return sampler._run_sweeps(subset, proposal, draw_count, thinning)

        # A large survey repays the overhead of a separate task for each half of the walkers.
        task_count = 1 + (self.survey.site_count > LARGE_SITE_COUNT)
        groups = np.array_split(np.arange(walker_count), task_count)
        pairs = zip(groups, self.rng.spawn(task_count), strict=True)
        tasks = [partial(run_walkers, *pair) for pair in pairs]
        draws = map(np.concatenate, zip(*run_in_parallel(tasks), strict=True))
        points, effects = (x.reshape(shape[0], -1, x.shape[2])[:, : shape[1]] for x in draws)
        return points, effects

    def _run_sweeps(
        self, state: State, proposal: Mixture, draw_count: int, thinning: int
    ) -> tuple[Array, Array]:
        """Points and effects, each shaped (walker, draw, ...)."""
        points, effects = [], []
        for _ in range(draw_count):
            for sweep in range(thinning):
                self._update_points(state, proposal)
                # Step 1 sets the thinning. Step 2 is accepted more often, so needs fewer sweeps.
                if thinning == 2 or sweep % 2 == 0:
                    parameters = self.coordinates.constrain_points(state.points)[0]
                    for column in range(self.survey.site_levels.shape[1]):
                        self._update_levels(state, parameters, column)
                    self._update_null_space(state)
            self._update_standard_deviations(state)
            points.append(state.points.copy())
            effects.append(state.effects.copy())
        return np.stack(points, axis=1), np.stack(effects, axis=1)

    def _update_points(self, state: State, proposal: Mixture) -> None:
        rng, (walker_count, size) = self.rng, state.points.shape
        points, other = (proposal.draw_points(rng, walker_count) for _ in range(2))
        log_ratio = proposal.compute_log_density(state.points) - proposal.compute_log_density(
            points
        )
        # The difference of two draws is a symmetric step with the posterior's shape.
        is_local = rng.random(walker_count) < _RANDOM_WALK_SHARE
        points[is_local] = (state.points + (points - other) / np.sqrt(size))[is_local]
        scores = state.whitening.standardize_effects(state.effects - state.mean)
        candidate = self._create_state(points, scores)
        log_ratio = (
            log_ratio * ~is_local + candidate.compute_log_density() - state.compute_log_density()
        )
        state.accept_walkers(candidate, log_ratio > -rng.exponential(size=walker_count))

    def _update_levels(self, state: State, parameters: Parameters, column: int) -> None:
        rng, levels, old = self.rng, self.column == column, state.effects
        precision, offset = self.information.diagonal() + state.sd**-2, old - state.mean
        centre = old - (offset @ self.information + offset / state.sd**2) / precision
        new = np.where(
            levels, centre + rng.standard_t(_EFFECT_DF, old.shape) / np.sqrt(precision), old
        )
        log_likelihood = self._compute_log_likelihood(parameters, new)

        def compute_log_weight(effects: Array) -> Array:
            log_proposal = (
                -(_EFFECT_DF + 1) / 2 * np.log1p(precision * (effects - centre) ** 2 / _EFFECT_DF)
            )
            return np.asarray(-((effects / state.sd) ** 2) / 2 - log_proposal)

        log_ratio = (log_likelihood - state.log_likelihood) @ self.design
        log_ratio += compute_log_weight(new) - compute_log_weight(old)
        is_accepted = levels & (log_ratio > -rng.exponential(size=old.shape))
        state.effects = np.where(is_accepted, new, old)
        is_changed = is_accepted[:, self.survey.site_levels[:, column]]
        state.log_likelihood = np.where(is_changed, log_likelihood, state.log_likelihood)

    def _update_standard_deviations(self, state: State) -> None:
        """Propose each from its conditional under a flat prior, and accept by the prior's ratio."""
        points, transform = state.points.copy(), TRANSFORMS["cluster_sd"]
        roots = points[:, self.coordinates.slices["cluster_sd"]]  # a view
        for column, prior in enumerate(self.priors["cluster_sd"]):
            effects, old = (
                state.effects[:, self.column == column],
                transform.constrain(roots[:, column]),
            )
            chi_square = self.rng.chisquare(effects.shape[1] - 1, len(old))
            new = np.sqrt(np.vecdot(effects, effects) / chi_square)
            log_ratio = prior.compute_log_density(new) - prior.compute_log_density(old)
            is_accepted = log_ratio > -self.rng.exponential(size=len(old))
            roots[is_accepted, column] = transform.unconstrain(new[is_accepted])
        updated = self._create_state(
            points, effects=state.effects, log_likelihood=state.log_likelihood
        )
        state.accept_walkers(updated, np.ones(len(points), bool))

    def _update_null_space(self, state: State) -> None:
        basis = self.null_basis / state.sd[..., None]
        noise = self.rng.standard_normal(state.effects.shape) - state.effects / state.sd
        shift = np.linalg.solve(basis.mT @ basis, np.vecmat(noise, basis)[..., None])[..., 0]
        state.effects = state.effects + shift @ self.null_basis.T

    def _compute_marginal_density(self, points: Array) -> Array:
        """The Laplace approximation to the log density with the effects integrated out."""
        batches = np.array_split(points, 1 + len(points) // 40)
        return np.concatenate([self._create_state(b).compute_log_density() for b in batches])

    def _create_state(
        self,
        points: Array,
        scores: Array | None = None,
        effects: Array | None = None,
        log_likelihood: Array | None = None,
    ) -> State:
        """The state with these `effects`, or those of the standardised `scores`, or the mean."""
        survey = self.survey
        parameters, log_prior = self.coordinates.compute_log_prior(points, self.priors)
        sd = np.maximum(parameters["cluster_sd"][:, self.column], 1e-9)
        expected = compute_expected_totals(survey, _add_effects(parameters, np.zeros_like(sd)))
        residual = np.nan_to_num(self.working_response - np.log(expected)).clip(-50, 50)
        whitening = Whitening.factorize_precision(self.information, sd**-2 + 1e-6, self.is_diagonal)
        mean = whitening.solve_system((self.working_weight * residual) @ self.design)
        if effects is None:
            effects = mean if scores is None else mean + whitening.restore_effects(scores)
        if log_likelihood is None:
            log_likelihood = self._compute_log_likelihood(parameters, effects)
        return State(points, log_prior, sd, mean, whitening, effects, log_likelihood)

    def _fit_approximation(self, totals: Array, parameters: Parameters) -> None:
        """Linearise the regression over the expected `totals`, shaped (walker, site)."""
        survey, values, fitted = self.survey, parameters.values, totals.mean(axis=0)
        dispersion = values.get("dispersion", 0.0) + values.get("zero_inflation", 0.0)
        variance_ratio = 1 + fitted * np.mean(dispersion + parameters.site_variance)
        if survey.protocol.kind == "repeated":
            p = values["detection"]
            visit_variance = np.mean(np.minimum(values.get("visit_sd", 0.0) * (1 - p), 1) ** 2)
            variance_ratio += (survey.visit_counts - 1) * p.mean()
            variance_ratio += fitted * visit_variance / survey.visit_counts
        self.working_response = np.log(totals).mean(axis=0) + survey.total_counts / fitted - 1
        self.working_weight = survey.weight * fitted / variance_ratio
        self.information = (self.design.T * self.working_weight @ self.design).toarray()

    def _compute_log_likelihood(self, parameters: Parameters, effects: Array) -> Array:
        parameters = _add_effects(parameters, effects)
        return compute_site_log_likelihoods(self.survey, parameters) * self.survey.weight


def _add_effects(parameters: Parameters, effects: Array) -> Parameters:
    return Parameters({**parameters.values, "cluster_effect": effects})
