"""The model's specification: its terms, their priors, and the choice of sampler."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import helmert

from pywrap.analyses.abundance import recognition
from pywrap.analyses.abundance.data import AbundanceData
from pywrap.analyses.abundance.numerics.survey import LARGE_SITE_COUNT, Survey
from pywrap.analyses.abundance.options import AbundanceOptions
from pywrap.components.clusters import validate_clusters
from pywrap.components.families.counts import COUNT_FAMILIES, POISSON
from pywrap.components.priors import POSITIVE, REAL, UNIT, Prior, resolve_priors
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list
from pywrap.workflow.fit import Fit

MAX_SITES = 200_000
MAX_CELLS = 10_000_000  # sites times the most visits to one site
MAX_TERMS = 60
MAX_ROUNDS = 24  # with an effect each
MIN_ROUND_COUNTS = 5  # for a round to have an effect

# By name: the default prior, the vague one, and the families that suit the parameter's range.
_PRIORS = {
    "abundance": ("lognormal(0, 5)", "lognormal(0, 10)", POSITIVE),
    "abundance_slope": ("normal(0, 1.5)", "normal(0, 10)", REAL),
    "dispersion": ("exponential(1)", "exponential(0.1)", POSITIVE),
    "zero_inflation": ("beta(1, 1)", "beta(1, 1)", UNIT),
    "trend": ("normal(0, 1)", "normal(0, 10)", REAL),
    "occupancy": ("beta(1, 1)", "beta(1, 1)", UNIT),
    "occupancy_slope": ("normal(0, 1.5)", "normal(0, 10)", REAL),
    "colonisation": ("beta(1, 1)", "beta(1, 1)", UNIT),
    "extinction": ("beta(1, 1)", "beta(1, 1)", UNIT),
    "detection": ("beta(1, 1)", "beta(1, 1)", UNIT),
    "detection_scale": ("lognormal({:.3g}, 1)", "lognormal({:.3g}, 3)", POSITIVE),
    "hazard_shape": ("lognormal(1.25, 0.5)", "lognormal(1, 1)", POSITIVE),
    "hazard_share": ("beta(0.25, 0.25)", "beta(0.25, 0.25)", UNIT),
    "detection_slope": ("normal(0, 1.5)", "normal(0, 10)", REAL),
    "round_effect": ("normal(0, 1)", "normal(0, 10)", REAL),
    "capture_trend": ("normal(-0.06, 0.07)", "normal(0, 0.5)", REAL),
    "detection_trend": ("normal(0, 0.25)", "normal(0, 10)", REAL),
    "visit_sd": ("exponential(1)", "exponential(1)", POSITIVE),
    "site_sd": ("normal(0, 0.5)", "normal(0, 0.5)", POSITIVE),
    "cluster_sd": ("exponential(2)", "normal(0, 3)", POSITIVE),
    "detection_cluster_sd": ("exponential(2)", "normal(0, 3)", POSITIVE),
}
# Under family="auto". Both have unbounded density at 0, where abundance is Poisson.
_SHRINKAGE_PRIORS = {"dispersion": "gamma(0.5, 1)", "zero_inflation": "beta(0.5, 3)"}
_SETTINGS_OF_ANY_SAMPLER = {"chains", "parallel_chains", "iter_warmup", "iter_sampling"}


@dataclass(frozen=True)
class AbundanceSpec:
    family: str  # a key of COUNT_FAMILIES; "auto" for both of their terms; "bernoulli"
    is_family_automatic: bool  # family="select": it is Poisson unless `revise_spec` replaced it
    priors: dict[str, Prior]  # of every family's parameters, for the comparison of families
    heterogeneity: tuple[str, ...] = ()
    rounds: tuple[int, ...] = ()  # the visits that have a round effect
    key: str | None = None  # the detection function of distance sampling
    requires_nuts: bool = False  # the call has settings that only NUTS takes
    is_large: bool = False  # outputs take a random stream for each chunk, and smooth fewer weights

    @property
    def detection_trends(self) -> list[str]:
        """The linear terms of detection in the pass and in the season.

        They follow the covariates in the design matrix, and precede the rounds' contrasts.
        """
        is_used = {
            "capture_trend": "round" in self.heterogeneity and not self.rounds,
            "detection_trend": "season" in self.heterogeneity,
        }
        return [name for name in is_used if is_used[name]]


type AbundanceResult = Fit[AbundanceOptions, AbundanceData, AbundanceSpec]


def resolve_spec(data: AbundanceData, options: AbundanceOptions) -> AbundanceSpec:
    _validate_size(data.survey)
    validate_clusters(data.clusters)
    validate_clusters(data.detection_clusters)
    if len(data.layout.seasons) == 1:
        raise InputError(
            f"season column {options.season!r} is {data.layout.seasons[0]!r} in every row, and "
            "needs at least 2 seasons. Omit season."
        )
    if options.survey is None and options.breaks is None:
        recognition.reject_other_surveys(data.survey)
    heterogeneity = _resolve_heterogeneity(data, options)
    is_removal = options.survey == "removal"
    rounds = _select_rounds(data.survey) if "round" in heterogeneity and not is_removal else ()
    applies = {
        "round": bool(rounds) or is_removal,
        "season": options.season not in (None, *options.detection, *options.detection_cluster),
    }
    family = {"select": POISSON.name}.get(options.family, options.family)
    default_key = "mixture" if options.family == "auto" else "half_normal"
    return AbundanceSpec(
        "bernoulli" if options.survey == "occupancy" else family,
        options.family == "select",
        _resolve_priors(data, options),
        tuple(name for name in heterogeneity if applies.get(name, True)),
        rounds,
        options.key or (default_key if options.breaks else None),
        bool(options.get_sampler_settings().keys() - _SETTINGS_OF_ANY_SAMPLER),
        data.survey.site_count > LARGE_SITE_COUNT,
    )


def list_prior_names(data: AbundanceData, spec: AbundanceSpec) -> dict[str, list[str]]:
    """For each parameter other than a random effect, the name of the prior on each element."""
    state, detection = data.survey_type.state, data.survey_type.detection
    family_terms = [
        f.auxiliary_name for f in COUNT_FAMILIES.values() if spec.family in (f.name, "auto")
    ]
    scalars = [
        *filter(None, family_terms),
        *(f"{name}_sd" for name in ("visit", "site") if name in spec.heterogeneity),
        *["hazard_shape"] * (spec.key in ("hazard_rate", "mixture")),
        *["hazard_share"] * (spec.key == "mixture"),
        *["colonisation", "extinction"] * (data.survey.protocol.linked_season_count > 1),
    ]
    round_count = build_round_contrasts(data, spec).shape[1]
    names = {
        detection: [detection],
        state: [state],
        f"{state}_slope": [f"{state}_slope"] * data.survey.x.shape[1] + ["trend"] * data.has_trend,
        "detection_slope": ["detection_slope"] * data.survey.w.shape[1]
        + spec.detection_trends
        + ["round_effect"] * round_count,
        **{name: [name] for name in scalars},
        "cluster_sd": ["cluster_sd"] * len(data.clusters),
        "detection_cluster_sd": ["detection_cluster_sd"] * len(data.detection_clusters),
    }
    return {name: elements for name, elements in names.items() if elements}


def is_plain(data: AbundanceData, spec: AbundanceSpec) -> bool:
    """Whether the model is that of stan/n_mixture.stan."""
    has_effects = data.clusters or data.detection_clusters or spec.heterogeneity
    return data.survey.protocol.kind == "repeated" and spec.family != "auto" and not has_effects


def build_survey(data: AbundanceData, spec: AbundanceSpec) -> Survey:
    """The survey with the trend as a last covariate, and likewise detection's own terms."""
    survey = data.survey
    if data.has_trend:
        time = np.tile(standardize_times(data), len(data.sites))
        survey = replace(survey, x=np.column_stack([survey.x, time]))
    for name in spec.detection_trends:
        is_by_pass, season = name == "capture_trend", survey.site % survey.protocol.season_count
        column = survey.visit if is_by_pass else standardize_times(data)[season]
        survey = replace(survey, w=np.column_stack([survey.w, column]))
    if spec.rounds:
        contrasts = build_round_contrasts(data, spec)[survey.visit]
        survey = replace(survey, w=np.column_stack([survey.w, contrasts]))
    return survey


def standardize_times(data: AbundanceData) -> Array:
    times = data.layout.times
    return np.asarray((times - times.mean()) / times.std())


def get_trend_scale(data: AbundanceData, name: str) -> float:
    """The passes, or the units of the seasons' column, in one unit of a trend's covariate."""
    return 1.0 if name == "capture_trend" else float(data.layout.times.std())


def build_round_contrasts(data: AbundanceData, spec: AbundanceSpec) -> Array:
    """Orthonormal contrasts of the rounds, (visit, contrast), except any that is a covariate."""
    contrasts = np.zeros((len(data.layout.visits), max(0, len(spec.rounds) - 1)))
    if not spec.rounds:
        return contrasts
    contrasts[list(spec.rounds)] = helmert(len(spec.rounds)).T
    if not data.survey.w.size:
        return contrasts
    design = np.column_stack([np.ones(len(data.survey.w)), data.survey.w])
    by_count = contrasts[data.survey.visit]
    residual = by_count - design @ np.linalg.lstsq(design, by_count)[0]
    variances, directions = np.linalg.eigh(residual.T @ residual)
    return contrasts if variances.min() > 1e-6 else contrasts @ directions[:, variances > 1e-6]


def _resolve_heterogeneity(data: AbundanceData, options: AbundanceOptions) -> tuple[str, ...]:
    supported, requested = data.survey_type.heterogeneity, options.heterogeneity
    if requested is None:
        requested = options.family == "auto"
    if isinstance(requested, bool):
        return supported if requested else ()
    for name in requested:
        if name not in supported:
            choices = f"any of {format_list(map(repr, supported))}, or "
            raise InputError(
                f"With survey={options.survey_kind!r}, heterogeneity must be {choices}False, got "
                f"{name!r}. detection_cluster gives detection a random effect of any column."
            )
    return tuple(name for name in supported if name in requested)


def _select_rounds(survey: Survey) -> tuple[int, ...]:
    sizes = np.bincount(survey.visit)
    rounds = np.flatnonzero(sizes >= MIN_ROUND_COUNTS)[:MAX_ROUNDS]
    return tuple(rounds.tolist()) if len(rounds) > 1 else ()


def _resolve_priors(data: AbundanceData, options: AbundanceOptions) -> dict[str, Prior]:
    """The priors of every model of this type of survey."""
    survey_type = data.survey_type
    names = [
        survey_type.state,
        survey_type.detection,
        f"{survey_type.state}_slope",
        "detection_slope",
    ]
    if survey_type.state == "abundance":
        names += ["dispersion", "zero_inflation", "trend"]
    else:
        names += ["colonisation", "extinction"]
    round_name = "capture_trend" if options.survey == "removal" else "round_effect"
    terms = {"round": round_name, "season": "detection_trend"}
    names += [terms.get(name, f"{name}_sd") for name in survey_type.heterogeneity]
    names += ["hazard_shape", "hazard_share"] * bool(options.breaks)
    names += ["cluster_sd", "detection_cluster_sd"]
    location = np.log(options.breaks[-1] / 2) if options.breaks else 0.0
    default, vague = (
        {name: str(_PRIORS[name][i]).format(location) for name in names} for i in (0, 1)
    )
    if options.family == "auto" and "dispersion" in names:
        default |= _SHRINKAGE_PRIORS
    # No prior may be flat: the likelihood has a positive limit as abundance or a slope grows.
    families = {name: [f for f in _PRIORS[name][2] if f != "flat"] for name in names}
    return resolve_priors(options.prior, default=default, vague=vague, families=families)


def _validate_size(survey: Survey) -> None:
    term_count = survey.x.shape[1] + survey.w.shape[1]
    cell_count = survey.site_count * int(survey.visit_counts.max())
    sites = "sites times seasons" if survey.protocol.season_count > 1 else "sites"
    for size, limit, noun, remedy in (
        (survey.site_count, MAX_SITES, sites, "Fit regions separately with by="),
        (cell_count, MAX_CELLS, f"{sites} times visits", "Fit regions separately with by="),
        (term_count, MAX_TERMS, "covariate terms", "Use fewer covariates, or merge their levels"),
    ):
        if size > limit:
            raise InputError(f"There are {size:,} {noun}, and the limit is {limit:,}. {remedy}.")
