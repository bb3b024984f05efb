"""The documented variants of `fit_rates`. Between them they use every option."""

from pathlib import Path

import numpy as np
import pandas as pd

import pywrap

CASE_DIRECTORY = Path(__file__).parent.parent / "rates" / "cases"
EXACT_TABLES = ()  # every table depends on the draws


def simulate_units(unit_count, seed, *, slope=0.0, trial_slope=0.0):
    """Counts in two periods, a numeric and a categorical covariate, and an expected rate."""
    rng = np.random.default_rng(seed)
    trials = rng.integers(20, 400, unit_count)
    age = rng.normal(60, 8, unit_count).round(1)
    risk = rng.uniform(0.05, 0.2, unit_count).round(3)
    logits = -2 + slope * (age - 60) + trial_slope * np.log(trials / 150)
    rates = 1 / (1 + np.exp(-logits - rng.normal(0, 0.3, unit_count)))
    return pd.DataFrame(
        {
            "ward": [f"W{index:02}" for index in range(unit_count)],
            "y": rng.binomial(trials, rates),
            "n": trials,
            "age": age,
            "region": np.resize(["north", "south", "west"], unit_count),
            "risk": risk,
            "y_next": rng.binomial(trials + 30, rates),
            "n_next": trials + 30,
            "rate_next": rates.round(3),
        }
    )


def simulate_patients():
    """One row for each trial, with one missing outcome."""
    rng = np.random.default_rng(3)
    died = rng.binomial(1, np.repeat([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], 30)).astype(float)
    died[4] = np.nan
    return pd.DataFrame({"surgeon": np.repeat(list("ABCDEF"), 30), "died": died})


def read_case(name):
    return pd.read_csv(CASE_DIRECTORY / f"rates-{name}.csv").set_axis(["unit", "y", "n"], axis=1)


BASEBALL = pywrap.example("baseball")
SAMPLING = {"events": "y", "seed": 1, "chains": 2}
PLAIN = {"population": "normal", "overdispersion": False}  # the model of release 0.1.0
COUNTS = SAMPLING | PLAIN | {"trials": "n"}
LATER = {"later_events": "y_next", "later_trials": "n_next"}

VARIANTS = {
    "baseball": (
        BASEBALL,
        COUNTS | {"unit": "name", "prior": "vague", "truth": "val", "top": 3, "threshold": 0.27},
    ),
    "explicit": (BASEBALL, COUNTS | {"explicit": True, "level": 0.8, "chains": 4}),
    "later-counts": (
        simulate_units(25, 1),
        COUNTS | LATER | {"unit": "ward", "truth": "rate_next", "future": 100, "better": "low"},
    ),
    "covariates": (
        simulate_units(30, 2, slope=0.04),
        COUNTS | {"covariates": ["age", "region"], "prior": {"tau": "half_normal(0.3)"}},
    ),
    "expected": (simulate_units(12, 3), COUNTS | {"expected": "risk", "better": "low"}),
    "log-trials": (
        simulate_units(30, 4, trial_slope=0.8),
        COUNTS | {"log_trials": True, "future": 50},
    ),
    "trend": (simulate_units(60, 5, trial_slope=0.8), COUNTS),
    "binary-rows": (simulate_patients(), {"events": "died", "unit": "surgeon", "seed": 1} | PLAIN),
    "all-zero": (read_case("all-zero"), COUNTS | {"chains": 4}),
    "zero-trials": (read_case("zero-trials"), COUNTS),
    "robust": (read_case("one-outlier"), SAMPLING | {"trials": "n", "unit": "unit"}),
    "exposure": (simulate_units(12, 6), SAMPLING | {"exposure": "n", "future": 100}),
    "expected-count": (
        simulate_units(12, 7).eval("e = n * risk"),
        SAMPLING | {"expected_count": "e", "population": "robust"},
    ),
    "multilevel": (
        simulate_units(12, 8).assign(ward=list("abcdef") * 2),
        SAMPLING | {"trials": "n", "unit": "ward", "cluster": "region", "covariates": "age"},
    ),
    "improper": (read_case("all-zero"), COUNTS | {"prior": "vague"}),
    "size-trend": (simulate_units(60, 5, trial_slope=0.8), SAMPLING | {"trials": "n"}),
    "many-rows": (
        simulate_units(1200, 9).assign(ward=np.arange(1200) % 40),
        SAMPLING | {"trials": "n", "unit": "ward"},
    ),
}
