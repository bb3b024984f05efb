"""Combine the defaults, a job's tuning and the user's settings; escalate them for a retry."""

from collections.abc import Mapping
from itertools import cycle, islice
from typing import Any, cast

import numpy as np

from pywrap.core.errors import InputError
from pywrap.core.options import SamplerSettings
from pywrap.engine.diagnostics import DEFAULT_MAX_TREEDEPTH, Diagnostics

DEFAULT_SETTINGS: SamplerSettings = {
    "chains": 4,
    "iter_warmup": 500,
    "iter_sampling": 1000,
    "adapt_delta": 0.8,
}
RETRY_ADAPT_DELTAS = (0.95, 0.99, 0.999)
LENGTH_FACTOR = 3
MIXING_CHECKS = frozenset({"rhat", "ess_bulk", "ess_tail"})
_WINDOW_SETTINGS = ("adapt_init_phase", "adapt_metric_window", "adapt_step_size")
_ADAPTATION_SETTINGS = ("adapt_delta", *_WINDOW_SETTINGS)
_WARMUP_SETTINGS = ("iter_warmup", "adapt_engaged", "step_size", *_WINDOW_SETTINGS)
_INITS_STREAM = 0x696E6974  # separates the initial values from other uses of the seed


def merge_settings(
    tuning: SamplerSettings, overrides: SamplerSettings, seed: int
) -> SamplerSettings:
    """The settings of a first attempt. The `tuning` that `overrides` invalidate is dropped."""
    if unknown := sorted(overrides.keys() - SamplerSettings.__annotations__.keys()):
        raise InputError(f"{unknown[0]} is not a sampler setting.")
    tuned: dict[str, Any] = dict(tuning)
    if "inv_metric" in tuned:
        tuned["inv_metric"] = np.asarray(tuned["inv_metric"], dtype=float)
        tuned.setdefault("metric", "dense_e" if tuned["inv_metric"].ndim == 2 else "diag_e")
    metric = tuned.get("metric", "diag_e")
    changes_metric = "inv_metric" in overrides or overrides.get("metric", metric) != metric
    enables_adaptation = not tuned.get("adapt_engaged", True) and overrides.get(
        "adapt_engaged", any(name in overrides for name in _ADAPTATION_SETTINGS)
    )
    # A short warm-up is valid only with the metric and the initial values that it was tuned for.
    if changes_metric or enables_adaptation or "inits" in overrides:
        tuned = _omit_keys(tuned, *_WARMUP_SETTINGS)
    if changes_metric:
        inv_metric = None if "inv_metric" in overrides else tuned.get("inv_metric")
        tuned = _omit_keys(tuned, "metric", "inv_metric")
        if inv_metric is not None and overrides.get("metric") in ("diag_e", "dense_e"):
            tuned["inv_metric"] = np.diag(inv_metric).copy()  # matrix to vector, or the reverse

    settings = {**DEFAULT_SETTINGS, **tuned}
    if not overrides.get("adapt_engaged", settings.get("adapt_engaged", True)):
        settings = _omit_keys(settings, *_ADAPTATION_SETTINGS)
    settings |= overrides
    if "inits" in tuned and "inits" not in overrides:
        settings["inits"] = _expand_inits(tuned["inits"], settings["chains"], seed)
    return cast(SamplerSettings, settings)


def escalate_settings(
    settings: SamplerSettings, diagnostics: Diagnostics, retry_index: int, *, is_depth_fixed: bool
) -> SamplerSettings:
    """The settings of a retry: a full warm-up, and a remedy for each failed check.

    The full warm-up, which adapts the metric, is the remedy for a low E-BFMI. `is_depth_fixed`
    says that the user chose `max_treedepth`; it is then raised only if no other check failed.
    """
    failed = diagnostics.failed_checks.keys()
    escalated = _omit_keys(settings, "adapt_engaged", *_WINDOW_SETTINGS)
    adapt_delta = escalated.setdefault("adapt_delta", DEFAULT_SETTINGS["adapt_delta"])
    if escalated.get("metric") == "unit_e":
        escalated["metric"] = "diag_e"
    warmup = settings["iter_warmup"]
    escalated["iter_warmup"] = max(DEFAULT_SETTINGS["iter_warmup"], warmup, min(2 * warmup, 1500))
    if failed & MIXING_CHECKS:
        escalated["iter_sampling"] *= LENGTH_FACTOR
    if "divergences" in failed:
        escalated["adapt_delta"] = max(adapt_delta, RETRY_ADAPT_DELTAS[retry_index])
    if "treedepth" in failed and (len(failed) == 1 or not is_depth_fixed):
        depth = settings.get("max_treedepth", DEFAULT_MAX_TREEDEPTH)
        escalated["max_treedepth"] = max(DEFAULT_MAX_TREEDEPTH, depth, min(depth + 2, 12))
    return cast(SamplerSettings, escalated)


def _expand_inits(inits: Any, chain_count: int, seed: int) -> Any:
    """A job's `inits` as CmdStanPy takes them, for `chain_count` chains."""
    if callable(inits):
        rngs = np.random.default_rng([seed, _INITS_STREAM]).spawn(chain_count)
        return [dict(inits(rng)) for rng in rngs]
    if isinstance(inits, Mapping):
        raise TypeError(
            "A job's inits must differ between chains, or R-hat cannot detect a chain that has "
            "not mixed. Give a function of a random generator, a list of mappings or a radius."
        )
    return list(islice(cycle(inits), chain_count)) if isinstance(inits, list | tuple) else inits


def _omit_keys(mapping: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}
