"""The choice between importance sampling and Stan.

Stan evaluates every link and variant for each gradient, and needs many gradients for a draw. An
importance sampler evaluates one of them for each point.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pywrap.analyses.dose.sampling.cells import CellLikelihood
from pywrap.analyses.dose.sampling.density import CurveBlock, SharedBlock, Values
from pywrap.analyses.dose.sampling.effects import ClusterEffects
from pywrap.analyses.dose.sampling.importance import sample_mixture
from pywrap.analyses.dose.sampling.modes import Modes
from pywrap.analyses.dose.sampling.nested import NestedTarget
from pywrap.core.arrays import Array
from pywrap.core.options import SamplerSettings
from pywrap.engine import run_chains

MAX_CURVES = 150  # the cost grows as the square of their number
MAX_DIMENSION = 26  # of one curve's parameters with the shared ones
MAX_ROWS = 1000  # distinct batches of one curve
_BLOCK_ELEMENTS = 40_000  # points times rows evaluated at once
_SHARED_SETTINGS = ("chains", "parallel_chains", "iter_sampling", "inits")


@dataclass
class FastSampler:
    """A job's sampler: importance sampling where it is reliable, and otherwise Stan.

    Stan also runs if the user's settings differ from `tuning`. A retry keeps the last sampler.
    """

    modes: Modes
    tuning: SamplerSettings
    uses_stan: bool | None = None  # None before the first attempt

    def __call__(
        self,
        program: Any,
        stan_data: Mapping[str, Any],
        /,
        *,
        seed: int,
        settings: SamplerSettings,
        variables: Collection[str] | None,
    ) -> dict[str, Array]:
        tuning: Mapping[str, Any] = self.tuning
        if self.uses_stan is None:
            self.uses_stan = not all(
                name in _SHARED_SETTINGS or np.array_equal(value, tuning.get(name, ()))  # type: ignore[arg-type]
                for name, value in settings.items()
            )
        rng, shape = np.random.default_rng(seed), (settings["chains"], settings["iter_sampling"])
        if not self.uses_stan and (draws := _draw_by_importance(self.modes, rng, shape)):
            return draws
        self.uses_stan = True
        return run_chains(program, stan_data, seed=seed, settings=settings, variables=variables)


@dataclass(frozen=True)
class _SingleCurveTarget:
    """The posterior of one curve under one link and variant."""

    shared: SharedBlock
    block: CurveBlock

    @property
    def ridge_sd(self) -> Array:
        return np.append(np.zeros(self.shared.dimension), self.block.ridge_sd)

    def draw_approximately(self, rng: np.random.Generator, count: int) -> Array:
        return np.hstack([b.draw_approximately(rng, count) for b in (self.shared, self.block)])

    def evaluate_points(self, points: Array) -> tuple[Array, Array]:
        totals, row_count = [], len(self.block.likelihood.rows)
        for part in np.array_split(points, 1 + len(points) * row_count // _BLOCK_ELEMENTS):
            shared, log_prior = self.shared.constrain_points(part)
            own = part[:, self.shared.dimension :]
            totals.append(log_prior + self.block.compute_log_density(own, shared))
        return points, np.concatenate(totals) + np.log(self.block.variant.probability)

    def constrain_draws(self, points: Array) -> tuple[Values, list[Values]]:
        shared, _ = self.shared.constrain_points(points)
        return shared, [self.block.constrain_points(points[:, self.shared.dimension :], shared)[0]]


def _draw_by_importance(
    modes: Modes, rng: np.random.Generator, shape: tuple[int, int]
) -> Values | None:
    """Draws shaped as Stan's; None if the model is too large, or the weights are unreliable."""
    if not (targets := _build_targets(modes, rng)):
        return None
    round_size = int(np.clip(4000 / modes.data.curve_count, 150, 400))  # a point's cost grows
    if (sample := sample_mixture(targets, rng, *shape, round_size)) is None:
        return None
    labels, points = sample
    draws: Values = {}
    for index in np.unique(labels):
        target, rows = targets[index], labels == index
        for name, value in _join_curves(
            target.shared, *target.constrain_draws(points[rows])
        ).items():
            draws.setdefault(name, np.empty((len(labels), value.shape[1])))[rows] = value
    links = np.array([target.shared.link + 1.0 for target in targets])[labels]
    return {name: x.reshape(*shape, -1) for name, x in draws.items()} | {
        "link": links.reshape(shape)
    }


def _build_targets(
    modes: Modes, rng: np.random.Generator
) -> list[_SingleCurveTarget] | list[NestedTarget]:
    """A target for each link, and with one curve for each variant; none if Stan suits the model."""
    data, spec = modes.data, modes.spec
    rows, weight = spec.merge_equal_batches(data.batches)
    level_count = sum(term.level_count for term in data.units.terms) * spec.has_clusters
    if (
        data.curve_count > MAX_CURVES
        or (data.is_response and spec.has_clusters)
        or np.bincount(rows.curve).max() > MAX_ROWS
        or level_count > MAX_DIMENSION * data.curve_count
    ):
        return []
    effects = ClusterEffects(modes) if spec.has_clusters else None
    likelihoods = [
        CellLikelihood(spec, rows[rows.curve == curve], weight[rows.curve == curve])
        for curve in range(data.curve_count)
    ]
    by_link = [
        (
            SharedBlock(modes, effects, link),
            [
                [
                    CurveBlock(modes, effects, link, curve, v, each)
                    for v in range(len(spec.variants))
                ]
                for curve, each in enumerate(likelihoods)
            ],
        )
        for link in range(len(spec.links))
    ]
    shared, blocks = by_link[0]
    if shared.dimension + max(row[-1].dimension for row in blocks) > MAX_DIMENSION:
        return []
    if data.curve_count > 1:
        return [NestedTarget(shared, blocks, rng) for shared, blocks in by_link]
    return [_SingleCurveTarget(shared, block) for shared, (row,) in by_link for block in row]


def _join_curves(block: SharedBlock, shared: Values, curves: list[Values]) -> Values:
    """The variables that Stan writes."""
    data, spec = block.modes.data, block.modes.spec
    names = [
        name for name in curves[0] if name not in shared or name in ("slope", "level", "shift")
    ]
    values = shared | {name: np.hstack([curve[name] for curve in curves]) for name in names}
    if block.effects:
        values["shift"] = values["shift"][:, np.argsort(np.concatenate(block.effects.units))]
    levels = values.pop("level")[:, spec.list_first_curves()]
    return values | (
        {"control" if data.is_response else "background": levels} if levels.size else {}
    )
