"""Initial values and the initial metric of the mixture programs, from the curves' modes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pywrap.analyses.dose.data import DoseData
from pywrap.analyses.dose.sampling.modes import Modes, approximate_prior
from pywrap.analyses.dose.spec import DoseSpec
from pywrap.core.arrays import Array
from pywrap.core.options import SamplerSettings

_MAX_DENSE_PARAMETERS = 12  # a short warm-up cannot estimate a larger covariance matrix


@dataclass(frozen=True)
class Start:
    """A Stan parameter's approximate mode and variance, on the unconstrained scale."""

    mode: Any
    variance: Any
    constrain: Any = np.asarray
    multiplier: Any = 1.0  # as Stan declares it


def find_shared_start(modes: Modes, name: str, constrain: Any, size: int = 1) -> Start:
    mode, variance = modes.shared[name]
    return Start(np.full(size, mode), variance, constrain)


def find_best_start(modes: Modes, name: str, constrain: Any = np.asarray) -> Start:
    mode, variance = modes.get_values(name), modes.get_variances(name)
    return Start(modes.select_best(mode), modes.select_best(variance), constrain)


def find_variant_start(modes: Modes, name: str, constrain: Any) -> Start:
    """The start of a parameter in each curve's best component among those that have it."""
    has_parameter = [
        [v.has_hormesis if name == "hormesis" else v.has_plateau] for v in modes.spec.variants
    ]
    log_evidence = np.where(has_parameter, modes.log_evidence, -np.inf)
    curve_count = log_evidence.shape[-1]
    best = log_evidence.reshape(-1, curve_count).argmax(axis=0), np.arange(curve_count)
    arrays = (modes.get_values(name), modes.get_variances(name))
    mode, variance = (array.reshape(-1, curve_count)[best] for array in arrays)
    return Start(mode, variance, constrain)


def find_slope_starts(
    modes: Modes, data: DoseData, spec: DoseSpec, cells: dict[str, Any], pivot: Array
) -> tuple[dict[str, Start], Any]:
    """The starts of the slopes of events, and the input `slope_approximation`."""
    start = find_best_start(modes, "slope")
    scale = 1 / np.sqrt(np.mean((cells["x"] - pivot[cells["curve"] - 1, 0]) ** 2))  # slope_scale
    mean = np.average(start.mode, weights=1 / start.variance)
    if spec.slopes == "separate":
        return {"distinct_slope": Start(start.mode, start.variance, multiplier=scale)}, []
    if spec.slopes == "common":
        variance = 1 / (1 / start.variance).sum()
        return {"distinct_slope": Start([mean], variance, multiplier=scale)}, []
    sd = 0.3 * scale
    shrinkage = 1 / (1 + sd**2 / start.variance)
    variance = shrinkage * sd**2
    starts = {
        "pooled_sd": Start([np.log(sd)], 0.7, np.exp),
        "pooled_mean": Start([mean], variance.mean(), multiplier=np.sqrt(variance.mean())),
        "distinct_slope": Start(
            start.mode + shrinkage * (mean - start.mode), variance, multiplier=np.sqrt(variance)
        ),
    }
    rows = np.column_stack([start.mode, np.sqrt(start.variance)])
    return starts, np.vstack([rows, approximate_prior(spec.priors["slope"], 100 * scale)])


def find_cluster_starts(stan_data: dict[str, Any], modes: Modes) -> tuple[dict[str, Start], Start]:
    """The starts of cluster_sd and pivot_intercept, and of standardised effects."""
    sd = find_shared_start(modes, "cluster_sd", np.exp, stan_data["C"])
    variance = stan_data["intercept_variance"] @ np.append(1, np.exp(2 * sd.mode))
    starts = {
        "cluster_sd": sd,
        "pivot_intercept": Start(
            stan_data["intercept_location"], variance, multiplier=np.sqrt(variance)
        ),
    }
    return starts, Start(np.zeros(sum(stan_data["level_count"])), 1.0)


def build_start_settings(starts: dict[str, Start]) -> SamplerSettings:
    """NUTS settings, from `starts` in the order of the program's `parameters` block."""

    def draw_inits(rng: np.random.Generator) -> dict[str, Array]:
        return {
            name: start.constrain(
                start.mode + np.sqrt(start.variance) * rng.uniform(-1.5, 1.5, len(start.mode))
            )
            for name, start in starts.items()
        }

    variances = np.concatenate(
        [np.broadcast_to(s.variance / s.multiplier**2, len(s.mode)) for s in starts.values()]
    )
    is_dense = len(variances) <= _MAX_DENSE_PARAMETERS
    return {
        "inits": draw_inits,
        "inv_metric": np.diag(variances) if is_dense else variances,
        "iter_warmup": 225,
        "metric": "dense_e" if is_dense else "diag_e",
        "adapt_init_phase": 25,
        "adapt_metric_window": 50,
        "adapt_step_size": 50,
        "adapt_delta": 0.9,
    }
