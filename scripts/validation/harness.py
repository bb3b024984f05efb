"""The records that a validation module declares, and how their trials are run and summarised.

A module lists `Variant`s in `VARIANTS` and `Study`s or `Report`s in `STUDIES`. A trial that raises
is recorded with its outcome and stays in every denominator.
"""

import traceback
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pywrap import ConvergenceError, InputError

RANK_DRAW_COUNT = 199  # well under the effective sample size, so the draws are nearly independent
RANK_BIN_COUNT = 10
MIN_P_VALUE = 0.002  # about 0.05, shared among all the variants
MAX_FAILURE_RATE = 0.01
ANSWERED, REFUSED, NOT_CONVERGED, ERROR = "answered", "refused", "not converged", "error"

type Trial = dict[str, Any]  # one data set's outcome and measurements, as JSON scalars
type Column = Callable[[pd.DataFrame], object]  # a scenario's trials to one cell of its table


@dataclass(frozen=True)
class Summary:
    """Rows of a table in the docs, and a description of each criterion that was not met."""

    rows: list[dict[str, object]]
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Variant:
    """Simulation-based calibration of one model (Talts et al. 2018).

    Parameters are drawn from the prior and data from the model. If the program is right, the rank
    of the true value among the posterior draws is uniform.

    Parameters
    ----------
    name : str
        The module's name, a hyphen and a suffix, such as "dose-controls".
    simulate : callable
        From a generator to the data and the true value of each scalar quantity.
    fit : callable
        From (data, seed) to each quantity's draws, under the priors that `simulate` drew from.
    default : callable, optional
        The same public call under the default priors, whose failures are counted.
    title : str
        The variant's label in the docs.
    is_misspecified : bool
        The model is deliberately wrong, so the ranks must not be uniform.
    """

    name: str
    simulate: Callable[[np.random.Generator], tuple[Any, Mapping[str, float]]]
    fit: Callable[[Any, int], Mapping[str, np.ndarray]]
    default: Callable[[Any, int], object] | None = None
    title: str = ""
    is_misspecified: bool = False
    run_count: int = 500
    scenario_count = 1

    def run_trial(self, scenario_index: int, index: int) -> Trial:
        rng = create_rng(self.name, index)
        data, truth = self.simulate(rng)

        def compute_ranks() -> Trial:
            draws = self.fit(data, index)
            return {f"rank:{name}": compute_rank(draws[name], truth[name], rng) for name in truth}

        trial = capture_outcome(compute_ranks)
        if self.default is not None:
            default = capture_outcome(lambda: self.default(data, index))
            trial |= {"default": default["outcome"], "default_reason": default.get("reason")}
        return trial

    def summarize(self, trials: pd.DataFrame) -> Summary:
        p_value = compute_uniformity_p_value(trials)
        failure_count = int((trials["outcome"] != ANSWERED).sum())
        problems = check_failure_rate("calibration fits failed", failure_count, len(trials))
        if self.is_misspecified and not p_value < MIN_P_VALUE:
            problems.append(f"the wrong model was not detected (p = {p_value:.2g})")
        if not self.is_misspecified and not p_value >= MIN_P_VALUE:
            problems.append(f"the ranks are not uniform (p = {p_value:.2g})")
        row = {
            "Variant": self.title or self.name,
            "Data sets": len(trials),
            "Failed": failure_count,
            "p": f"{p_value:.2g}",
            "Default call refused": "",
            "Default call failed": "",
        }
        if "default" in trials:
            refusal_count, default_failure_count = count_outcomes(trials["default"])
            row["Default call refused"] = refusal_count
            row["Default call failed"] = default_failure_count
            problems += check_failure_rate(
                "default calls failed", default_failure_count, len(trials)
            )
        return Summary([row], problems)


@dataclass(frozen=True)
class Scenario:
    """One row of a study's table.

    Parameters
    ----------
    label : str or mapping
        The row's first cell, or several cells by heading.
    run : callable
        From (generator, seed) to measurements by name. It simulates and fits one data set, and
        lets exceptions propagate.
    """

    label: str | Mapping[str, object]
    run: Callable[[np.random.Generator, int], Mapping[str, Any]]


@dataclass(frozen=True)
class Study:
    """Repeated simulations, with one row for each scenario.

    Parameters
    ----------
    name : str
        The module's name, a hyphen and a suffix. It also names the block in the docs.
    scenarios : sequence of Scenario
    columns : mapping
        By heading, a function of one scenario's trials, such as `tabulate_share("ld50_covers")`.
        A failed trial is a row of missing values.
    run_count : int
        The number of data sets for each scenario.
    """

    name: str
    scenarios: Sequence[Scenario]
    columns: Mapping[str, Column]
    run_count: int = 400

    @property
    def scenario_count(self) -> int:
        return len(self.scenarios)

    def run_trial(self, scenario_index: int, index: int) -> Trial:
        scenario = self.scenarios[scenario_index]
        rng = create_rng(f"{self.name}:{scenario_index}", index)
        return capture_outcome(lambda: dict(scenario.run(rng, index)))

    def summarize(self, trials: pd.DataFrame) -> Summary:
        rows, problems = [], []
        for scenario_index, group in trials.groupby("scenario_index"):
            label = self.scenarios[scenario_index].label
            refusal_count, failure_count = count_outcomes(group["outcome"])
            row = {"Scenario": label} if isinstance(label, str) else dict(label)
            row |= {"Data sets": len(group), "Failed": failure_count}
            if (trials["outcome"] == REFUSED).any():
                row["Refused"] = refusal_count
            rows.append(row | {heading: cell(group) for heading, cell in self.columns.items()})
            problems += check_failure_rate(f"fits of {label} failed", failure_count, len(group))
            if refusal_count == len(group):
                problems.append(f"every data set of {label} was refused")
        return Summary(rows, problems)


@dataclass(frozen=True)
class Report:
    """A table that is computed once, such as scores on published data.

    Parameters
    ----------
    name : str
        The module's name, a hyphen and a suffix. It also names the block in the docs.
    compute : callable
        Returns the table, or None if its input files are absent. Format its numbers as text.
    """

    name: str
    compute: Callable[[], pd.DataFrame | None]
    run_count = scenario_count = 1

    def run_trial(self, scenario_index: int, index: int) -> Trial:
        def compute_rows() -> Trial:
            table = self.compute()
            return {"rows": [] if table is None else table.to_dict("records")}

        return capture_outcome(compute_rows)

    def summarize(self, trials: pd.DataFrame) -> Summary:
        trial = trials.iloc[0]
        is_answered = trial["outcome"] == ANSWERED
        return Summary(trial["rows"]) if is_answered else Summary([], ["it was not computed"])


type Check = Variant | Study | Report


def measure_interval(name: str, lower: float, upper: float, truth: float) -> Trial:
    """The measurements `<name>_covers` and `<name>_width`. An infinite limit covers on its side."""
    return {f"{name}_covers": bool(lower <= truth <= upper), f"{name}_width": float(upper - lower)}


def tabulate_share(name: str, *, if_failed: bool = False, given: str | None = None) -> Column:
    """The share of all data sets in which `name` is true.

    A failed fit counts as `if_failed`: False for coverage or power, True for an error rate. With
    `given`, the denominator omits the answered data sets in which that measurement is false.
    """

    def format_share(trials: pd.DataFrame) -> str:
        is_answered = trials["outcome"] == ANSWERED
        values = _get_measurement(trials, name)
        if given is not None:
            values = values[~is_answered | (_get_measurement(trials, given) == 1)]
        if values[is_answered].isna().all() and is_answered.any():
            return ""  # this scenario does not measure it
        return f"{values.where(is_answered, float(if_failed)).fillna(0).mean():.1%}"

    return format_share


def tabulate_median(name: str, number_format: str = ".3g") -> Column:
    """The median of `name` over the fits that answered."""

    def format_median(trials: pd.DataFrame) -> str:
        values = _get_measurement(trials, name).dropna()
        return format(values.median(), number_format) if len(values) else ""

    return format_median


def tabulate_count(name: str) -> Column:
    """The number of data sets in which `name` is true."""
    return lambda trials: int(_get_measurement(trials, name).sum())


def create_rng(name: str, index: int) -> np.random.Generator:
    """The generator of one data set, independent of the order in which trials run."""
    return np.random.default_rng([zlib.crc32(name.encode()), index])


def capture_outcome(run: Callable[[], object]) -> Trial:
    """The outcome of `run`, with its measurements or with the reason that it failed."""
    try:
        result = run()
    except InputError as error:
        return {"outcome": REFUSED, "reason": str(error)}
    except ConvergenceError as error:
        return {"outcome": NOT_CONVERGED, "reason": str(error)}
    except Exception:
        return {"outcome": ERROR, "reason": traceback.format_exc()}
    return (result if isinstance(result, dict) else {}) | {"outcome": ANSWERED}


def count_outcomes(outcomes: pd.Series) -> tuple[int, int]:
    """The number of refusals, and the number of other failures."""
    return int((outcomes == REFUSED).sum()), int(outcomes.isin([NOT_CONVERGED, ERROR]).sum())


def check_failure_rate(description: str, failure_count: int, trial_count: int) -> list[str]:
    """A problem if more than MAX_FAILURE_RATE of the trials failed."""
    if failure_count <= MAX_FAILURE_RATE * trial_count:
        return []
    return [f"{failure_count} of {trial_count} {description}, over {MAX_FAILURE_RATE:.0%}"]


def compute_rank(draws: np.ndarray, truth: float, rng: np.random.Generator) -> int:
    """The rank of `truth` among the thinned draws. Ties are broken at random."""
    draws = np.ravel(draws)
    thinned = draws[np.linspace(0, len(draws) - 1, RANK_DRAW_COUNT).astype(int)]
    return int((thinned < truth).sum() + rng.integers((thinned == truth).sum() + 1))


def select_ranks(trials: pd.DataFrame) -> pd.DataFrame:
    """The ranks of the answered trials, with a column for each quantity."""
    ranks = trials[trials["outcome"] == ANSWERED].filter(regex="^rank:")
    return ranks.rename(columns=lambda name: name.removeprefix("rank:"))


def compute_uniformity_p_value(trials: pd.DataFrame) -> float:
    """The Bonferroni-adjusted chi-square p-value of the least uniform quantity; NaN if none."""
    p_values = [
        stats.chisquare(np.histogram(ranks, RANK_BIN_COUNT, (0, RANK_DRAW_COUNT + 1))[0]).pvalue
        for _, column in select_ranks(trials).items()
        if len(ranks := column.dropna())
    ]
    return min(1.0, min(p_values) * len(p_values)) if p_values else np.nan


def _get_measurement(trials: pd.DataFrame, name: str) -> pd.Series:
    return trials.reindex(columns=[name])[name].astype(float)
