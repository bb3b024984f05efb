"""The model's priors, its Stan job, and its labelled draws."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from pywrap.analyses.rates import jobs
from pywrap.analyses.rates.data import RatesData, sum_by_unit
from pywrap.analyses.rates.numerics import dispersion
from pywrap.analyses.rates.numerics.marginal import IntegratedUnits
from pywrap.analyses.rates.numerics.multilevel import SampledUnits
from pywrap.analyses.rates.numerics.population import Contamination, Population, Rows, Units
from pywrap.analyses.rates.numerics.predictive import UnitPosterior
from pywrap.analyses.rates.options import RatesOptions
from pywrap.components.clusters import label_cluster_sd, validate_clusters
from pywrap.components.priors import POSITIVE, Prior, resolve_priors
from pywrap.core.arrays import Array
from pywrap.core.draws import Posterior, Variable
from pywrap.core.errors import InputError
from pywrap.core.outputs import memoize
from pywrap.engine import Job, Run
from pywrap.workflow.fit import Fit

DEFAULT_PRIORS = {"mu": "normal(0, 5)", "tau": "exponential(1)", "beta": "normal(0, 2.5)"}
VAGUE_PRIORS = {"mu": "flat", "tau": "cauchy(0, 1)"}
MAX_SAMPLED_EFFECTS = 20_000
MIN_MOMENT_DF = 1000  # rows less units, from which moments give row_sd to a few percent
# A unit's prior probability of being an outlier. It falls in a large table, so that the
# probability of naming an outlier falsely does not grow with the number of units.
MAX_OUTLIER_SHARE, MAX_EXPECTED_OUTLIERS = 0.075, 3
MIN_ROBUST_UNITS = 5  # with fewer, no majority defines what an outlier departs from


@dataclass(frozen=True)
class RatesSpec:
    # Of mu, tau, the coefficients of the standardised covariates, and any row_sd and cluster_sd.
    priors: dict[str, Prior]
    explicit: bool  # whether the call asked for the units to be sampled
    outlier_share: float = 0.0  # 0 for a normal population
    outlier_sd: float = 1.0
    is_multilevel: bool = False  # whether multilevel_rates.stan samples the units' effects
    fixed_row_sd: float | None = None  # estimated by moments, in place of a row effect
    has_size_term: bool = False  # only in the alternative that `average_size_trend` fits

    @property
    def contamination(self) -> Contamination:
        return Contamination(self.outlier_share, self.outlier_sd)

    @property
    def has_row_effect(self) -> bool:
        return "row_sd" in self.priors

    @property
    def has_row_variation(self) -> bool:
        return self.has_row_effect or self.fixed_row_sd is not None


type RatesResult = Fit[RatesOptions, RatesData, RatesSpec]


def resolve_spec(data: RatesData, options: RatesOptions) -> RatesSpec:
    units = data.units
    _validate_unit_clusters(data)
    has_row_effect = options.overdispersion and _has_repeated_rows(data)
    fixed_row_sd = None
    is_large = len(data.rows) > min(MAX_SAMPLED_EFFECTS, len(units) + MIN_MOMENT_DF)
    if (
        has_row_effect
        and is_large
        and not (data.has_row_covariates or data.clusters or options.explicit)
    ):
        has_row_effect, (events, trials, _) = False, data.row_arrays
        shares = _compute_row_shares(data)
        fixed_row_sd = dispersion.estimate_row_sd(units, data.unit_of_row, events, trials, shares)
    sd_names = ["row_sd"] * has_row_effect + ["cluster_sd"] * bool(data.clusters)
    defaults = DEFAULT_PRIORS | dict.fromkeys(sd_names, DEFAULT_PRIORS["tau"])
    if options.exposure and not options.expected:
        # One event in the mean exposure, so that the answer does not depend on its unit.
        defaults["mu"] = f"normal({0 - np.log(units.trials.mean()):.2f}, 5)"
    proper = [family for family in POSITIVE if family != "flat"]
    priors = resolve_priors(
        options.prior,
        default=defaults,
        vague=VAGUE_PRIORS | dict.fromkeys(sd_names, VAGUE_PRIORS["tau"]),
        families={"tau": POSITIVE, **dict.fromkeys(sd_names, proper)},
    )
    _require_proper_posterior(units, priors)

    unit_count = int(np.count_nonzero(units.trials))
    is_robust = options.population == "robust" or (
        options.population is None and options.prior != "vague" and unit_count >= MIN_ROBUST_UNITS
    )
    share = min(MAX_OUTLIER_SHARE, MAX_EXPECTED_OUTLIERS / unit_count) * is_robust
    is_multilevel = bool(sd_names) or data.has_row_covariates
    if is_multilevel or options.explicit:
        _check_effect_count(data, options, has_row_effect=has_row_effect)
    is_multilevel |= options.explicit and (is_robust or units.family.is_poisson)
    return RatesSpec(
        priors,
        options.explicit,
        outlier_share=share,
        is_multilevel=is_multilevel,
        fixed_row_sd=fixed_row_sd,
    )


def build_job(data: RatesData, spec: RatesSpec) -> Job:
    data = data.add_size_term() if spec.has_size_term else data
    if spec.is_multilevel:
        rows, levels = _build_model_rows(data, spec), data.get_unit_levels()
        return jobs.build_multilevel_job(rows, levels, spec.priors, spec.contamination)
    if spec.explicit:
        stan_data = jobs.build_stan_data(data.units, spec.priors)
        return Job("hierarchical_binomial", stan_data, variables=jobs.PARAMETERS)
    return jobs.build_marginal_job(_build_model_units(data, spec), spec.priors, spec.contamination)


def label_draws(run: Run, data: RatesData, spec: RatesSpec) -> Posterior:
    """mu is at the covariates' means, and beta is per unit of each covariate."""
    data = data.add_size_term() if spec.has_size_term else data
    covariates, values = data.covariates, run.values
    posterior = {name: Variable(values[name]) for name in ("mu", "tau")}
    if covariates.terms:
        posterior["beta"] = Variable(values["beta"] / covariates.scale, {"term": covariates.terms})
    if spec.has_row_effect:
        posterior["row_sd"] = Variable(values["row_sd"][..., 0])
    if data.clusters:
        posterior |= label_cluster_sd(values["cluster_sd"], data.clusters)
        levels = [f"{c.column}: {label}" for c in data.clusters for label in c.labels]
        posterior["cluster_effect"] = Variable(values["cluster_effect"], {"level": levels})
    if spec.is_multilevel:
        names = ["effect"] + ["outlier_log_odds"] * bool(spec.outlier_share)
        posterior |= {name: Variable(values[name], {"unit": data.labels}) for name in names}
    return posterior


@memoize
def get_population(fit: RatesResult) -> Population:
    """The draws, with the coefficients on the scale of the units' design matrix."""
    return _build_population(fit.data, fit.spec, fit.posterior)


@memoize
def get_unit_posterior(fit: RatesResult) -> UnitPosterior:
    return _build_unit_posterior(fit.data, fit.spec, fit.posterior)


@memoize
def average_size_trend(fit: RatesResult) -> UnitPosterior:
    """Equal shares of the fit's draws, and of those of a fit in which rates follow log(trials).

    Raw rates also follow size if a unit gets more trials after good luck, and the plain model is
    then right. The data cannot separate the two causes, so the shares are not updated.
    """
    other = fit.fit_alternative("size_trend", lambda: replace(fit.spec, has_size_term=True))
    posterior = {}
    for name, variable in other.posterior.items():
        own = fit.posterior[name].values if name != "beta" else np.zeros_like(variable.values)
        count = min(own.shape[1], variable.values.shape[1]) // 2  # a retry lengthens the chains
        values = np.concatenate([own[:, :count], variable.values[:, :count]], axis=1)
        posterior[name] = Variable(values, variable.coords)
    return _build_unit_posterior(fit.data.add_size_term(), fit.spec, posterior)


def _build_population(data: RatesData, spec: RatesSpec, posterior: Posterior) -> Population:
    beta = [posterior["beta"].flat * data.covariates.scale] if "beta" in posterior else []
    coefficients = np.column_stack([posterior["mu"].flat, *beta])
    return Population(coefficients, posterior["tau"].flat, spec.contamination)


def _build_unit_posterior(data: RatesData, spec: RatesSpec, posterior: Posterior) -> UnitPosterior:
    population = _build_population(data, spec, posterior)
    if not spec.is_multilevel:
        units, row_sd = _build_model_units(data, spec), spec.fixed_row_sd or 0.0
        concentration = _compute_concentration(data).mean() if row_sd else 0.0
        return IntegratedUnits(units, population, row_sd, row_sd * np.sqrt(concentration))
    levels, effects = data.get_unit_levels(), posterior["effect"].flat
    for level, cluster_effects in zip(levels, split_cluster_effects(data, posterior), strict=True):
        effects = effects + cluster_effects[:, level]
    prob_outlier = np.zeros(len(data.units))
    if spec.outlier_share:
        prob_outlier = expit(posterior["outlier_log_odds"].flat).mean(axis=0)
    zeros = np.zeros((len(population), 1))
    return SampledUnits(
        data.units,
        _build_model_rows(data, spec),
        population,
        effects,
        prob_outlier,
        row_sd=posterior["row_sd"].flat if spec.has_row_effect else zeros[:, 0],
        cluster_sd=posterior["cluster_sd"].flat if data.clusters else zeros[:, :0],
        levels=levels,
    )


def split_cluster_effects(data: RatesData, posterior: Posterior) -> list[Array]:
    """For each cluster column, its effects as (draw, level)."""
    if not data.clusters:
        return []
    ends = np.cumsum([cluster.level_count for cluster in data.clusters])
    return np.split(posterior["cluster_effect"].flat, ends[:-1], axis=1)


def _build_model_rows(data: RatesData, spec: RatesSpec) -> Rows:
    """The rows, unless only their sums matter: the model is then that of the other programs."""
    if spec.has_row_effect or data.has_row_covariates:
        return data.build_rows()
    return Rows(data.units, np.arange(len(data.units)))


def _build_model_units(data: RatesData, spec: RatesSpec) -> Units:
    if not spec.fixed_row_sd:
        return data.units
    concentration = _compute_concentration(data)
    return dispersion.compute_effective_units(data.units, concentration, spec.fixed_row_sd)


def _compute_row_shares(data: RatesData) -> Array:
    return dispersion.compute_row_shares(data.units, data.unit_of_row, *data.row_arrays[1:])


def _compute_concentration(data: RatesData) -> Array:
    return sum_by_unit(data.unit_of_row, _compute_row_shares(data) ** 2)


def _has_repeated_rows(data: RatesData) -> bool:
    """Whether some unit has two rows that could vary more than their family allows."""
    can_vary = data.row_arrays[1] > (0 if data.units.family.is_poisson else 1)
    return bool(np.bincount(data.unit_of_row, can_vary).max() > 1)


def _validate_unit_clusters(data: RatesData) -> None:
    validate_clusters(data.clusters)
    for cluster in data.clusters:
        if cluster.level_count == len(data.units):
            raise InputError(
                f"Each level of cluster column {cluster.column!r} holds one unit, so their effects "
                "cannot be separated. Omit it from cluster."
            )


def _check_effect_count(data: RatesData, options: RatesOptions, *, has_row_effect: bool) -> None:
    counts = {"units": len(data.units), "rows": len(data.rows) * has_row_effect}
    for noun, count in counts.items():
        if count > MAX_SAMPLED_EFFECTS:
            remedies = ["Fit them in groups with by"]
            remedies += ["set overdispersion=False, which sums each unit's rows"] * has_row_effect
            remedies += ["leave out explicit"] * options.explicit
            raise InputError(
                f"There are {count:,} {noun}, and where each has a sampled effect the limit is "
                f"{MAX_SAMPLED_EFFECTS:,}. {', or '.join(remedies)}."
            )


def _require_proper_posterior(units: Units, priors: Mapping[str, Prior]) -> None:
    """Reject flat priors that these data cannot make proper."""
    informative = units.design[units.has_both_outcomes]
    beta_count = units.design.shape[1] - 1
    is_flat = [not priors["mu"].is_proper] + [not priors["beta"].is_proper] * beta_count
    # For large tau, each flat coefficient multiplies the posterior by tau and each unit with
    # both outcomes divides it by tau. The prior's own tail falls as tau to this power:
    code, df = priors["tau"].encode_for_stan()[:2]
    tail_power = {0.0: 0.0, 2.0: df + 1}.get(code, np.inf)
    if is_flat[0] and units.is_constant:
        reason = "a flat prior on mu needs at least one event and one non-event"
    elif any(is_flat[1:]) and np.linalg.matrix_rank(informative[:, is_flat]) < sum(is_flat):
        reason = "a flat prior on beta needs units with both outcomes that fix every coefficient"
    elif len(informative) - sum(is_flat) + tail_power <= 1:
        reason = "so vague a prior on tau needs more units with both events and non-events"
    else:
        return
    raise InputError(f"The posterior would be improper: {reason}. Use the default priors.")
