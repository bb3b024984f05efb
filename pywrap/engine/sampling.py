"""Run a job: sample, check convergence, and retry with escalated settings."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pywrap.core.arrays import Array
from pywrap.core.errors import InputError, StanError
from pywrap.core.options import SamplerSettings
from pywrap.engine.build import get_cmdstan_version
from pywrap.engine.chains import run_chains
from pywrap.engine.diagnostics import DEFAULT_MAX_TREEDEPTH, Diagnostics, compute_diagnostics
from pywrap.engine.settings import (
    LENGTH_FACTOR,
    MIXING_CHECKS,
    RETRY_ADAPT_DELTAS,
    escalate_settings,
    merge_settings,
)

_RETAINED_STATISTICS = ("lp", "divergent", "n_leapfrog", "energy")
_UNRECORDED_SETTINGS = ("inits", "inv_metric", "parallel_chains")
# What Stan's error says when it cannot use one of these settings.
_SETTING_ERRORS = {"inits": "(?i)initiali[sz]", "inv_metric": "(?i)metric"}


class Sampler(Protocol):
    """A function like `run_chains`. Its sampler statistics, named `*__`, are optional."""

    def __call__(
        self,
        program: Any,
        data: Mapping[str, Any],
        /,
        *,
        seed: int,
        settings: SamplerSettings,
        variables: Collection[str] | None,
    ) -> dict[str, Array]: ...


@dataclass(frozen=True)
class Job:
    """Everything needed to sample one model.

    Parameters
    ----------
    program : str or Path
        The name of one of the package's programs, or the path of any Stan file.
    data : mapping
        The program's inputs.
    settings : SamplerSettings
        Tuning for this model, which the user's settings override. `inits` is a radius, a list of
        mappings that is cycled over the chains, or a function from a `numpy.random.Generator` to
        one chain's mapping; the values should be overdispersed. `inv_metric` is one vector or
        matrix on the unconstrained scale.
    variables : collection of str, optional
        The variables to keep and check; by default, all that the program writes.
    sampler : Sampler
        The function that draws.
    """

    program: str | Path
    data: Mapping[str, Any]
    settings: SamplerSettings = field(default_factory=SamplerSettings)
    variables: Collection[str] | None = None
    sampler: Sampler = run_chains


@dataclass(frozen=True)
class RunRecord:
    """How a run was made, in JSON values."""

    program: str
    diagnostics: Diagnostics
    settings: dict[str, Any]  # those of the last attempt
    attempts: int
    cmdstan: str  # its version, or "" if the sampler did not use it


@dataclass(frozen=True)
class Run:
    """One job's draws, each shaped (chain, draw, ...)."""

    values: dict[str, Array]
    statistics: dict[str, Array]  # those of lp, divergent, n_leapfrog and energy that exist
    record: RunRecord

    def flatten_chains(self, name: str) -> Array:
        """The variable `name` with its chains concatenated, shaped (draw, ...)."""
        chain_count, draw_count, *shape = self.values[name].shape
        return self.values[name].reshape(chain_count * draw_count, *shape)


def run_job(job: Job, *, seed: int, settings: SamplerSettings | None = None) -> Run:
    """Sample until the convergence checks pass, in at most four attempts.

    Parameters
    ----------
    job : Job
        The program, its data and its tuning.
    seed : int
        The same seed gives the same draws.
    settings : SamplerSettings, optional
        The user's settings, which override the job's.

    Returns
    -------
    Run
        The last attempt. `run.record.diagnostics.ok` says whether it passed.
    """
    overrides = settings or {}
    current = merge_settings(job.settings, overrides, seed)
    max_draw_count = current["iter_sampling"] * LENGTH_FACTOR**2
    try:
        run = _run_attempt(job, seed, current, attempt=1)
    except StanError as error:
        for name, pattern in _SETTING_ERRORS.items():
            if name in overrides and re.search(pattern, str(error)):
                raise InputError(f"Stan cannot use the value of {name}. {error}") from None
        raise
    for retry_index in range(len(RETRY_ADAPT_DELTAS)):
        diagnostics = run.record.diagnostics
        is_unmixed = diagnostics.failed_checks.keys() & MIXING_CHECKS
        if diagnostics.ok or (is_unmixed and current["iter_sampling"] >= max_draw_count):
            break
        current = escalate_settings(
            current, diagnostics, retry_index, is_depth_fixed="max_treedepth" in overrides
        )
        run = _run_attempt(job, seed, current, attempt=retry_index + 2)
    return run


def _run_attempt(job: Job, seed: int, settings: SamplerSettings, attempt: int) -> Run:
    draws = job.sampler(
        job.program, job.data, seed=seed, settings=settings, variables=job.variables
    )
    values = {name: x for name, x in draws.items() if not name.endswith("__")}
    statistics = {name.removesuffix("__"): x for name, x in draws.items() if name not in values}
    max_treedepth = settings.get("max_treedepth", DEFAULT_MAX_TREEDEPTH)
    recorded = {name: x for name, x in settings.items() if name not in _UNRECORDED_SETTINGS}
    record = RunRecord(
        program=Path(job.program).stem,
        diagnostics=compute_diagnostics(values.values(), statistics, max_treedepth=max_treedepth),
        settings=json.loads(json.dumps(recorded, default=lambda value: value.tolist())),
        attempts=attempt,
        cmdstan=get_cmdstan_version(job.program) if "stepsize" in statistics else "",
    )
    retained = {name: statistics[name] for name in _RETAINED_STATISTICS if name in statistics}
    return Run(values, retained, record)
