"""The sampler's job, and the conversions between its draws and the labelled posterior."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pywrap.analyses.abundance.data import AbundanceData
from pywrap.analyses.abundance.numerics import independence
from pywrap.analyses.abundance.numerics.coordinates import Coordinates
from pywrap.analyses.abundance.numerics.effects import EffectSampler
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.analyses.abundance.numerics.proposals import fit_pilot
from pywrap.analyses.abundance.numerics.survey import LARGE_SITE_COUNT, Survey, collapse_sites
from pywrap.analyses.abundance.numerics.unconstrained import UnconstrainedPosterior
from pywrap.analyses.abundance.spec import (
    AbundanceSpec,
    build_round_contrasts,
    build_survey,
    get_trend_scale,
    is_plain,
    list_prior_names,
)
from pywrap.analyses.abundance.stan_data import build_plain_data, build_survey_data
from pywrap.components.families.counts import COUNT_FAMILIES
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array
from pywrap.core.draws import Posterior, Variable
from pywrap.engine import Job, Run, SamplerSettings, run_chains
from pywrap.stats.laplace import approximate_posterior

# NUTS samples a model with more parameters than this, apart from random effects; or more of those.
MAX_METROPOLIS_SIZE, MAX_METROPOLIS_EFFECTS = 45, 600
_ADAPTATION_SIZE = 500  # the least iter_warmup, which scales the Metropolis samplers' adaptation
# With every standard deviation under this, the unconstrained posterior is nearly normal.
_MAX_NORMAL_SD = 0.3
_STARTING_VALUES = {
    **dict.fromkeys(["detection", "occupancy", "hazard_share"], 0.5),
    **dict.fromkeys(["colonisation", "extinction", "visit_sd", "site_sd"], 0.3),
    **dict.fromkeys(["cluster_sd", "detection_cluster_sd"], 0.3),
    **dict.fromkeys(["dispersion", "zero_inflation"], 0.05),
    "hazard_shape": 3.0,
}


@dataclass(frozen=True)
class MetropolisSampler:
    """A `Job.sampler` that needs no gradient. It leaves the job to NUTS if it cannot adapt."""

    coordinates: Coordinates
    priors: Mapping[str, Sequence[Prior]]
    level_counts: Sequence[int]
    start: Array

    def __call__(
        self,
        program: str,
        stan_data: Mapping[str, Any],
        /,
        *,
        seed: int,
        settings: SamplerSettings,
        variables: Collection[str] | None,
    ) -> dict[str, Array]:
        rng, size = np.random.default_rng(seed), max(settings["iter_warmup"], _ADAPTATION_SIZE)
        shape = settings["chains"], settings["iter_sampling"]
        with np.errstate(all="ignore"):  # a proposal in the far tail may overflow, and is rejected
            if self.level_counts:
                sampler = EffectSampler(self.coordinates, self.priors, self.level_counts, rng)
                name, draws = "cluster_effect", sampler.draw_posterior(self.start, shape, size)
            else:
                name, draws = "lp__", self._draw_independently(rng, shape, size)
        if draws is None:
            return run_chains(program, stan_data, seed=seed, settings=settings, variables=variables)
        parameters, _ = self.coordinates.constrain_points(draws[0].reshape(-1, len(self.start)))
        return {key: x.reshape(*shape, -1) for key, x in parameters.values.items()} | {
            name: draws[1]
        }

    def _draw_independently(
        self, rng: np.random.Generator, shape: tuple[int, int], size: int
    ) -> tuple[Array, Array] | None:
        log_density = partial(self.coordinates.compute_log_posterior, priors=self.priors)
        if (pilot := fit_pilot(log_density, self.start, self.coordinates.ridge_points)) is None:
            return None
        proposal, efficiency = independence.adapt_proposal(log_density, pilot, rng, 2 * size)
        if efficiency < independence.MIN_EFFICIENCY:
            return None
        # Either factor gives an effective sample size of about half the draws, or more.
        is_large = self.coordinates.survey.site_count > LARGE_SITE_COUNT
        thinning = int(np.ceil((0.75 if is_large else 1.1) / efficiency))
        return independence.run_independence_chains(log_density, proposal, rng, shape, thinning)


def build_job(data: AbundanceData, spec: AbundanceSpec) -> Job:
    """A Stan program with its data, and a faster sampler of the same posterior if one applies."""
    survey, names = collapse_sites(build_survey(data, spec)), list_prior_names(data, spec)
    start = _guess_parameters(survey, names)
    if is_plain(data, spec):
        job = Job("n_mixture", build_plain_data(survey, spec), _tune_plain(survey, spec), names)
        if survey.site_count <= LARGE_SITE_COUNT:  # on more, Metropolis is much faster
            return job
    else:
        effects = [name.replace("_sd", "_effect") for name in names if "cluster" in name]
        settings: SamplerSettings = {
            "inits": partial(_draw_initial_values, start),
            "adapt_delta": 0.9,
            "iter_warmup": _ADAPTATION_SIZE,
            "metric": "diag_e" if effects else "dense_e",
        }
        stan_data = build_survey_data(survey, data, spec)
        job = Job(data.survey_type.program, stan_data, settings, [*names, *effects])
    level_counts = [cluster.level_count for cluster in data.clusters]
    if (
        spec.requires_nuts
        or sum(map(len, names.values())) > MAX_METROPOLIS_SIZE
        or sum(level_counts) > (MAX_METROPOLIS_EFFECTS if "abundance" in names else 0)
        or data.detection_clusters
    ):
        return job
    coordinates = Coordinates(survey, {name: len(elements) for name, elements in names.items()})
    priors = {name: [spec.priors[e] for e in elements] for name, elements in names.items()}
    point = coordinates.unconstrain_parameters(start)[0]
    return replace(job, sampler=MetropolisSampler(coordinates, priors, level_counts, point))


def label_draws(run: Run, data: AbundanceData, spec: AbundanceSpec) -> Posterior:
    """The parameters, with each slope per unit of its covariate."""
    values = {name: x.reshape(*x.shape[:2], -1) for name, x in run.values.items()}
    state, names = data.survey_type.state, list_prior_names(data, spec)
    posterior = {
        name: Variable(values[name][..., 0]) for name in (state, data.survey_type.detection)
    }
    for name, covariates in data.covariates.items():
        if covariates.terms:
            slope = values[f"{name}_slope"][..., : len(covariates.terms)] / covariates.scale
            posterior[f"{name}_slope"] = Variable(slope, {f"{name}_term": covariates.terms})
    if data.has_trend:
        posterior["trend"] = Variable(values["abundance_slope"][..., -1] / data.layout.times.std())
    for index, name in enumerate(spec.detection_trends, data.survey.w.shape[1]):
        slope = values["detection_slope"][..., index]
        posterior[name] = Variable(slope / get_trend_scale(data, name))
    if (contrasts := build_round_contrasts(data, spec)[list(spec.rounds)]).size:
        effect = values["detection_slope"][..., -contrasts.shape[1] :] @ contrasts.T
        rounds = [data.layout.visits[index] for index in spec.rounds]
        posterior["round_effect"] = Variable(effect, {"round": rounds})
    for name in names:
        if name not in posterior and not name.endswith(("slope", "cluster_sd")):
            posterior[name] = Variable(values[name][..., 0])
    for name, clusters in (
        ("cluster", data.clusters),
        ("detection_cluster", data.detection_clusters),
    ):
        if clusters:
            levels = [f"{c.column} {label}" for c in clusters for label in c.labels]
            posterior[f"{name}_sd"] = Variable(
                values[f"{name}_sd"], {name: [c.column for c in clusters]}
            )
            posterior[f"{name}_effect"] = Variable(
                values[f"{name}_effect"], {f"{name}_level": levels}
            )
    return posterior


def standardize_draws(posterior: Posterior, data: AbundanceData, spec: AbundanceSpec) -> Parameters:
    """The inverse of `label_draws`, with the chains concatenated."""
    values = {name: v.flat.reshape(len(v.flat), -1) for name, v in posterior.items()}
    for name, covariates in data.covariates.items():
        if covariates.terms:
            values[f"{name}_slope"] = values[f"{name}_slope"] * covariates.scale

    def append_slopes(name: str, slopes: Array) -> None:
        values[name] = np.hstack([values.get(name, slopes[:, :0]), slopes])

    if "trend" in values:
        append_slopes("abundance_slope", values.pop("trend") * data.layout.times.std())
    for name in spec.detection_trends:
        append_slopes("detection_slope", values.pop(name) * get_trend_scale(data, name))
    if "round_effect" in values:
        contrasts = build_round_contrasts(data, spec)[list(spec.rounds)]
        append_slopes("detection_slope", values.pop("round_effect") @ contrasts)
    return Parameters(values)


def _guess_parameters(survey: Survey, names: Mapping[str, Sequence[str]]) -> Parameters:
    """One point: slopes of 0, moderate variation, and the abundance that gives the counts."""
    guess = {
        **_STARTING_VALUES,
        "abundance": 2
        * (survey.weight @ survey.total_counts + 0.5)
        / (survey.weight @ survey.exposure),
        "detection_scale": max(survey.protocol.breaks, default=0) / 2,
    }
    return Parameters({n: np.full((1, len(e)), guess.get(n, 0.0)) for n, e in names.items()})


def _draw_initial_values(start: Parameters, rng: np.random.Generator) -> dict[str, Any]:
    """One chain's initial values. Stan draws those of the standardised effects."""
    values: dict[str, Any] = {
        name: x[0] * rng.uniform(0.6, 1.4, x.size) + (x[0] == 0) * rng.normal(0, 0.1, x.size)
        for name, x in start.values.items()
    }
    if "abundance" in values:
        return values | {"log_abundance": np.log(values["abundance"][0])}
    return values | {name: values[name][0] for name in ("occupancy", "detection")}


def _tune_plain(survey: Survey, spec: AbundanceSpec) -> SamplerSettings:
    posterior = UnconstrainedPosterior(survey, COUNT_FAMILIES[spec.family], spec.priors)
    laplace = approximate_posterior(posterior.compute_log_density, posterior.guess_mode())
    if laplace is None:
        return {}
    # A normal posterior tolerates a longer step, which saves up to half of the gradients.
    is_normal = laplace.covariance.diagonal().max() < _MAX_NORMAL_SD**2
    warmup = 100 if is_normal else 150
    return {
        "inits": partial(posterior.draw_initial_values, laplace),
        "inv_metric": laplace.covariance,
        "adapt_delta": 0.7 if is_normal else 0.85,
        # With no metric window, the warm-up keeps inv_metric and adapts only the step size.
        "iter_warmup": warmup,
        "adapt_init_phase": 0,
        "adapt_metric_window": 0,
        "adapt_step_size": warmup,
    }
