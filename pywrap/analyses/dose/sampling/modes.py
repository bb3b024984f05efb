"""The posterior mode of each curve under each link and variant, by penalised least squares.

The modes tune the sampler, and do not affect the result. A component is a link with a variant.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.special import digamma, expit, log_expit, logit, polygamma, xlogy

from pywrap.analyses.dose.batches import Batches
from pywrap.analyses.dose.curves import Curves
from pywrap.analyses.dose.data import DoseData
from pywrap.analyses.dose.spec import DoseSpec
from pywrap.components.priors import Prior
from pywrap.core.arrays import Array, Index

_MAX_ITERATIONS = 40
_TOLERANCE = 0.02  # in twice the log density
_STEP = 1e-6  # of finite differences, in prior standard deviations
_SHARES = (0, 0.3, 0.6, 0.85, 0.97, 0.995)  # the candidates for a response's proportional_share

type Residuals = Callable[[Array], Array]  # (component, curve, parameter) -> (component, row)


@dataclass(frozen=True)
class Modes:
    """Estimates on Stan's unconstrained scale, with the intercept at the centre and last time."""

    data: DoseData
    spec: DoseSpec
    names: list[str]  # of the parameters; a response's level and asymptote are over its range
    values: Array  # (link, variant, curve, parameter)
    precision: Array  # (link, variant, curve, parameter, parameter)
    log_evidence: Array  # (link, variant, curve)
    dispersion: float  # the variance of a residual; for a response, at a mean of y_typical
    share: float  # of that variance, the part that is proportional to the squared mean
    unit_effect: Array  # (unit, 2): on the intercept and on a response's level
    unit_weight: Array  # their precisions

    def get_values(self, name: str) -> Array:
        return self.values[..., self.names.index(name)]

    def get_variances(self, name: str) -> Array:
        index = self.names.index(name)
        return self.covariance[..., index, index]

    @cached_property
    def covariance(self) -> Array:
        return np.asarray(np.linalg.inv(self.precision))

    def select_best(self, array: Array, link: int | None = None) -> Array:
        """By curve, the element of its most probable variant under `link`, or the best link."""
        index = int(self.log_evidence.max(axis=1).sum(axis=1).argmax()) if link is None else link
        variants = self.log_evidence[index].argmax(axis=0)
        return np.asarray(array[index, variants, np.arange(len(variants))])

    def compute_slopes(self, name: str = "slope") -> Array:
        """A slope on its own scale, by link, variant and curve."""
        if name == "slope" and not self.data.is_response:
            return self.get_values(name)
        has_hormesis = np.array([[variant.has_hormesis] for variant in self.spec.variants])
        return np.asarray(np.exp(self.get_values(name)) + has_hormesis * self.data.axis.log_base)

    @cached_property
    def gradient(self) -> Array:
        """Each curve's slope on the axis that a cluster shifts."""
        return self.select_best(
            self.compute_slopes("slope" if self.data.has_dose else "time_slope")
        )

    @cached_property
    def pivot_offset(self) -> Array:
        """By curve, the changes in x and in ln(time) that decorrelate the intercept."""
        offset, precision = np.zeros((self.data.curve_count, 2)), self.select_best(self.precision)
        for column, name in enumerate(("slope", "time_slope")):
            if name in self.names:
                offset[:, column] = precision[:, 0, self.names.index(name)] / precision[:, 0, 0]
                if self.data.is_response or name == "time_slope":  # its estimate is a logarithm
                    offset[:, column] /= np.exp(self.select_best(self.get_values(name)))
        return offset

    @cached_property
    def pivot_intercept(self) -> Array:
        """The intercept at the pivot plus ln(plateau), by link, variant and curve."""
        intercept = self.get_values("intercept").copy()
        for column, name in enumerate(("slope", "time_slope")):
            if name in self.names:
                intercept += self.compute_slopes(name) * self.pivot_offset[:, column]
        if "plateau" in self.names:
            has_plateau = np.array([[variant.has_plateau] for variant in self.spec.variants])
            intercept += has_plateau * log_expit(self.get_values("plateau"))
        return intercept

    @cached_property
    def shared(self) -> dict[str, tuple[float, float]]:
        """A rough mode and variance of each unconstrained parameter that curves may share."""
        batches, typical = self.data.batches, self.spec.y_typical
        sigma = np.sqrt(self.dispersion) / (typical if self.spec.family == "lognormal" else 1)
        slope = np.sqrt(np.mean(self.gradient**2)) + 1e-100
        shared = {
            "correlation": (max(self.dispersion - 1, 0.3) / batches.trials.mean(), 1.0),
            "sigma": (sigma, 0.8 / len(batches)),
            "proportional_share": ((self.share + 0.1) / (1 - self.share), 1.5),
            "dispersion": (max(self.dispersion / typical - 1, 0.3) / typical, 0.5),
            "cluster_sd": (0.5 / slope, 0.7),
            "slope_sd": (0.2 * slope, 1.0),
        }
        return {name: (float(np.log(mode)), variance) for name, (mode, variance) in shared.items()}


def find_modes(data: DoseData, spec: DoseSpec) -> Modes:
    """Fit twice: the first fit gives the dispersion and the weights of the second."""
    rows = spec.select_informative(data.batches)
    if not (data.is_response or spec.is_overdispersed):
        rows = rows.sum_counts(*spec.get_cell_fields())
    parameters = _list_parameters(data, spec)
    names, shape = list(parameters), (len(spec.links), len(spec.variants), data.curve_count)
    start, location, scale = (
        np.column_stack(
            [np.broadcast_to(each[k], data.curve_count) for each in parameters.values()]
        )
        for k in range(3)
    )
    theta = initial = np.tile((start - location) / scale, (shape[0] * shape[1], 1, 1))
    log_prior = np.log([variant.probability for variant in spec.variants] * shape[0])
    row_sd = np.full(len(rows), rows.events.std() / 5 if data.is_response else 1.0)

    def predict_rows(theta: Array) -> Array:
        values = dict(zip(names, np.moveaxis(location + scale * theta, -1, 0), strict=True))
        return _build_curves(data, spec, values).predict_batches(rows).mean

    def compute_residuals(theta: Array) -> Array:
        with np.errstate(all="ignore"):
            mean = predict_rows(theta)
            residuals = rows.events - mean if data.is_response else _compute_deviance(rows, mean)
        return np.asarray(np.nan_to_num(residuals / row_sd, nan=1e6, posinf=1e6, neginf=-1e6))

    for is_final in (False, True):
        # A response's first weights are a guess, and may lead to a mode that the prior excludes.
        theta, residuals, jacobian, precision = _minimize_objective(
            compute_residuals, initial if data.is_response else theta, rows.curve
        )
        squares = _sum_by_index(residuals**2, rows.curve) + (theta**2).sum(axis=-1)
        log_evidence = log_prior[:, None] - 0.5 * (squares + np.linalg.slogdet(precision)[1])
        best = log_evidence.argmax(axis=0)[rows.curve], np.arange(len(rows))
        unit_effect, unit_weight = np.zeros((2, len(data.units), 2))
        remainder, df = residuals[best], len(rows) - 2 * (1 + data.is_response) * data.curve_count
        if spec.has_clusters:
            columns = [0, names.index("level")] if data.is_response else [0]
            gradient = (jacobian[best] / scale[rows.curve])[:, columns]
            effect, weight = _estimate_unit_effects(gradient, remainder, rows.unit)
            unit_effect[: len(effect), : len(columns)] = effect
            unit_weight[: len(effect), : len(columns)] = weight
            remainder = remainder + (gradient * effect[rows.unit]).sum(axis=1)
            df -= (len(effect) - data.curve_count) * len(columns)
        if not is_final:
            squares = (remainder * row_sd) ** 2 * len(rows) / max(df, len(rows) / 3)
            row_sd, dispersion, share = _fit_variance(
                data, spec, squares, predict_rows(theta)[best]
            )
    return Modes(
        data,
        spec,
        names,
        (location + scale * theta).reshape(*shape, -1),
        (precision / scale[:, :, None] / scale[:, None]).reshape(*shape, len(names), -1),
        log_evidence.reshape(shape),
        dispersion,
        share,
        unit_effect,
        unit_weight,
    )


def approximate_prior(prior: Prior, flat_scale: float) -> tuple[float, float]:
    """A location and a scale; of the logarithm, for a lognormal or a gamma."""
    if prior.family == "gamma":
        shape, rate = prior.arguments
        return float(digamma(shape) - np.log(rate)), float(np.sqrt(polygamma(1, shape)))
    if prior.family in ("normal", "cauchy", "student_t", "lognormal"):
        return prior.arguments[-2], prior.arguments[-1]
    return 0.0, flat_scale


def _list_parameters(data: DoseData, spec: DoseSpec) -> dict[str, tuple[Array | float, ...]]:
    """Each parameter's initial value, and the location and scale of its approximate prior."""
    x_sd = float(np.mean([series.x.std() for series in data.series])) or 1.0
    totals = spec.select_informative(data.batches).sum_counts()
    outcomes = totals.events if data.is_response else totals.count_responses(spec.falling_mask)
    means = (outcomes + 0.3 * (not data.is_response)) / (totals.trials + (not data.is_response))
    first = np.searchsorted(totals.curve, np.arange(data.curve_count))
    lowest, highest = means[first], means[np.append(first[1:], len(totals)) - 1]
    parameters: dict[str, tuple[Array | float, ...]] = {
        "intercept": (0.0, *approximate_prior(spec.priors["intercept"], 100))
    }
    if spec.has_hormesis:
        parameters["hormesis"] = (1.0, 1.5, 1.5) if data.is_response else (0.0, 0.0, 1.5)
    if data.is_response:
        y_range = np.ptp(data.batches.events)
        parameters["slope"] = (np.log(2 / x_sd), np.log(2 / x_sd), 1.0)
        parameters["level"] = (lowest / y_range, lowest / y_range, 0.5)
        if "asymptote" in spec.priors and spec.is_nonnegative:
            log_highest = np.log(np.maximum(highest / y_range, 1e-3))
            parameters["asymptote"] = (log_highest, log_highest - 0.5, 1.2)
        elif "asymptote" in spec.priors:
            parameters["asymptote"] = (highest / y_range, highest / y_range, 0.5)
        # A mode that ignored a narrow prior would misalign the variants, between which Stan moves.
        for name, unit in {"slope": 1, "asymptote": y_range}.items():
            prior = spec.priors.get(name, Prior("flat"))
            location, scale = approximate_prior(prior, np.inf)
            if prior.family in ("lognormal", "gamma") and scale < 1:
                parameters[name] = (location - np.log(unit), location - np.log(unit), scale)
        return parameters
    if data.has_dose:
        slope = np.where(spec.falling_mask, -1, 1) / x_sd
        parameters["slope"] = (slope, *approximate_prior(spec.priors["slope"], 100 / x_sd))
    if data.time_name is not None:
        parameters["time_slope"] = (1.0, 1.0, 1.2)
    if spec.plateau_probability:
        largest = np.maximum.reduceat(means, first) if data.time_name is None else 0.8
        parameters["plateau"] = (logit(np.minimum(largest, 0.95)), 0.0, 1.7)
    if any(spec.background_of):
        is_uncontrolled = np.isin(spec.background_index, spec.uncontrolled)
        start = logit(np.minimum(lowest, np.where(is_uncontrolled, 0.05, 0.9)))
        parameters["level"] = (start, np.where(is_uncontrolled, -6.0, -2.0), 2.0)
    return parameters


def _build_curves(data: DoseData, spec: DoseSpec, values: dict[str, Array]) -> Curves:
    """Curves from unconstrained parameters, whose first axis cycles over the components."""
    components = list(product(range(len(spec.links)), spec.variants))
    link, has_plateau, has_hormesis = (
        np.resize(column, (len(values["intercept"]), 1))
        for column in zip(*[(k, v.has_plateau, v.has_hormesis) for k, v in components], strict=True)
    )
    draws = {"link": link, "slope": values.get("slope", np.zeros(1))}
    if "hormesis" in values:
        draws["hormesis"] = has_hormesis * np.exp(values["hormesis"])
    if data.is_response:
        y_range = np.ptp(data.batches.events)
        draws["slope"] = np.exp(values["slope"]) + has_hormesis * data.axis.log_base
        draws["background"] = y_range * values["level"]
        if (asymptote := values.get("asymptote")) is not None:
            draws["asymptote"] = (
                has_plateau * y_range * (np.exp(asymptote) if spec.is_nonnegative else asymptote)
            )
    elif "level" in values:
        draws["background"] = expit(values["level"]) * (spec.background_index > 0)
    if "plateau" in values:
        draws["plateau"] = np.where(has_plateau, expit(values["plateau"]), 1)
    draws["intercept"] = values["intercept"] - draws["slope"] * np.array(spec.centre)
    if "time_slope" in values:
        draws["time_slope"] = np.exp(values["time_slope"])
        draws["intercept"] -= draws["time_slope"] * np.log(data.times[-1])
    return Curves.from_draws(data, spec, draws)


def _compute_deviance(rows: Batches, probability: Array) -> Array:
    """The binomial deviance residuals."""
    events, nonevents = rows.events, rows.trials - rows.events
    expected = rows.trials * np.clip(probability, 1e-12, 1 - 1e-12)
    half = xlogy(events, events / expected) + xlogy(nonevents, nonevents / (rows.trials - expected))
    return np.asarray(np.sign(events - expected) * np.sqrt(2 * np.abs(half)))


def _minimize_objective(
    compute_residuals: Residuals, theta: Array, curve: Index
) -> tuple[Array, Array, Array, Array]:
    """Levenberg-Marquardt on all components and curves at once, under a standard normal prior.

    Returns the minimum, and there the residuals, their Jacobian and the posterior precision.
    """
    identity = np.eye(theta.shape[-1])
    damping, residuals = np.full(theta.shape[:2], 0.01), compute_residuals(theta)
    for _ in range(_MAX_ITERATIONS):
        perturbed = compute_residuals(np.concatenate([theta + _STEP * row for row in identity]))
        jacobian = np.moveaxis(perturbed.reshape(-1, *residuals.shape) - residuals, 0, -1) / _STEP
        precision = _sum_by_index(jacobian[..., None] * jacobian[..., None, :], curve) + identity
        precision *= 1 + 1e-9 * identity  # keeps it invertible in floating point
        gradient = _sum_by_index(jacobian * residuals[..., None], curve) + theta
        damped = precision * (1 + damping[..., None, None] * identity)
        step = np.linalg.solve(damped, gradient[..., None])[..., 0]
        if (step * gradient).sum(axis=-1).max() < _TOLERANCE:
            break
        candidate = theta - step / np.maximum(1, np.abs(step).max(axis=-1, keepdims=True))
        candidate_residuals = compute_residuals(candidate)
        change = _sum_by_index(candidate_residuals**2 - residuals**2, curve)
        is_better = change + (candidate**2 - theta**2).sum(axis=-1) < 0
        theta = np.where(is_better[..., None], candidate, theta)
        residuals = np.where(is_better[:, curve], candidate_residuals, residuals)
        damping *= np.where(is_better, 0.3, 8)
    return theta, residuals, jacobian, precision


def _sum_by_index(values: Array, index: Index) -> Array:
    """Sums over axis 1, within the runs of a sorted `index` that omits no value."""
    return np.add.reduceat(values, np.searchsorted(index, np.arange(index[-1] + 1)), axis=1)


def _estimate_unit_effects(gradient: Array, residuals: Array, unit: Index) -> tuple[Array, Array]:
    """One Gauss-Newton step for each unit, and its precision."""
    count, width = unit.max() + 1, gradient.shape[1]
    information, score = np.zeros((count, width, width)), np.zeros((count, width, 1))
    np.add.at(information, unit, gradient[:, :, None] * gradient[:, None])
    np.add.at(score, unit, (gradient * residuals[:, None])[..., None])
    effect = -np.linalg.solve(information + 0.05 * np.eye(width), score)[..., 0]
    return np.asarray(effect, dtype=float), information.diagonal(axis1=1, axis2=2)


def _fit_variance(
    data: DoseData, spec: DoseSpec, squares: Array, mean: Array
) -> tuple[Array, float, float]:
    """Each row's residual sd, and the dispersion and the share that give it."""
    if not data.is_response:
        dispersion = max(1.0, float(squares.mean())) if spec.is_overdispersed else 1.0
        return np.full(len(squares), np.sqrt(dispersion)), dispersion, 0.0
    is_count = spec.family in ("poisson", "negative_binomial")
    is_constant = not (
        is_count or spec.family == "lognormal" or "proportional_share" in spec.priors
    )
    base = (np.abs(mean) + 0.5) / spec.y_typical if is_count else 1.0
    shares = np.array(_SHARES[: 1 if is_constant else None])[:, None]
    shapes = (1 - shares) * base + shares * (mean / spec.y_typical) ** 2
    floor = spec.y_typical if is_count else (1e-4 * spec.y_typical) ** 2 + spec.sigma_floor**2
    dispersions = np.maximum((squares / shapes).mean(axis=1), floor)
    best = (np.log(dispersions) + np.log(shapes).mean(axis=1)).argmin()
    return (
        np.sqrt(dispersions[best] * shapes[best]),
        float(dispersions[best]),
        float(shares[best, 0]),
    )
