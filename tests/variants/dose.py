"""Every documented variant of the dose analysis, as name -> (table, keywords)."""

from pathlib import Path

import numpy as np
import pandas as pd

from pywrap import example

CASE_DIRECTORY = Path(__file__).parent.parent / "dose" / "cases"
EXACT_TABLES = ("classical", "parallelism")

SETTINGS = {"seed": 1, "chains": 2, "iter_sampling": 600}
LONG_RUN = {"iter_sampling": 1200}  # for posteriors with a long tail
COLUMNS = {"dose": "dose", "events": "dead", "trials": "n", **SETTINGS}
# The keywords that select the defaults of 0.1.0. It chose overdispersion from the data.
FIRST_DEFAULTS = {
    "link": "logit",
    "plateau": False,
    "background": "controls",
    "overdispersion": False,
}
COUNTS = COLUMNS | FIRST_DEFAULTS

STRAINS = pd.DataFrame(
    {
        "strain": ["lab"] * 6 + ["field"] * 6,
        "dose": [0, 5, 10, 20, 40, 80, 0, 20, 40, 80, 160, 320],
        "dead": [1, 3, 8, 16, 24, 29, 2, 4, 9, 14, 22, 28],
        "n": 30,
    }
)
SHARED_CONTROLS = pd.DataFrame(
    {
        "strain": ["untreated"] + ["lab"] * 4 + ["field"] * 4,
        "dose": [0, 5, 10, 20, 40, 20, 40, 80, 160],
        "dead": [8, 8, 14, 26, 35, 9, 15, 23, 34],
        "n": 40,
    }
)
LOGGED_DOSES = pd.DataFrame(
    {
        "strain": ["a"] * 4 + ["b"] * 4,
        "dose": np.tile([-1, 0, 1, 2], 2),
        "dead": [3, 9, 17, 23, 2, 6, 13, 21],
        "n": 25,
    }
)
FALLING = pd.DataFrame({"dose": [0, 1, 2, 3, 4, 5], "dead": [37, 34, 27, 17, 8, 2], "n": 40})
INTERVALS = pd.DataFrame({"from": [0, 2, 4, 8], "to": [2, 4, 8, np.inf], "dead": [4, 14, 16, 6]})
SEPARATED = pd.DataFrame({"dose": [1, 2, 4, 8], "dead": [0, 0, 10, 10], "n": 10})


def read_case(name):
    return pd.read_csv(CASE_DIRECTORY / f"dose-{name}.csv")


TANKS = pd.DataFrame(
    {
        "dose": np.repeat([0.5, 1, 2, 4, 8, 16, 32], 3),
        "dead": [0, 0, 0, 1, 0, 1, 8, 9, 8, 3, 3, 3, 11, 12, 11, 11, 11, 12, 12, 12, 12],
        "n": 12,
    }
)
COHORTS = pd.DataFrame(
    {
        "dose": np.repeat([0, 1, 4], 3),
        "day": [1, 2, 4] * 3,
        "dead": [0, 1, 1, 2, 5, 11, 12, 22, 27],
        "n": 30,
    }
)
ROOTS = pd.DataFrame(
    {
        "mM": np.repeat([0, 1, 2, 4, 8, 16], 2),
        "cm": [7.9, 8.4, 7.2, 7.8, 6.4, 5.7, 3.1, 3.6, 1.3, 1.1, 0.6, 0.7],
    }
)

VARIANTS = {
    "beehive": (
        example("beehive"),
        {"dose": "dose", "events": "y", "scale": "linear", "prior": "vague", **SETTINGS},
    ),
    "pooled-slopes": (STRAINS, {**COUNTS, "group": "strain", "p": [0.5, 0.9]}),
    "shared-controls": (
        SHARED_CONTROLS,
        {**COUNTS, "group": "strain", "slopes": "common", "reference": "field", "link": "probit"},
    ),
    "logged": (
        LOGGED_DOSES,
        {
            **COUNTS,
            "group": "strain",
            "slopes": "separate",
            "logged": 2,
            "link": "cloglog",
            "level": 0.9,
            "prior": {"slope": "normal(1, 2)"},
        },
    ),
    "replicates": (
        read_case("overdispersed-tanks"),
        {
            "dose": "nominal_mg_l",
            "survivors": "surviving",
            "trials": "stocked",
            "replicate": "tank",
            **FIRST_DEFAULTS,
            "overdispersion": True,
            **SETTINGS,
        },
    ),
    "controls-ignored": (
        read_case("control-mortality"),
        {
            "dose": "dose_ng_bee",
            "events": "dead",
            "survivors": "alive",
            **FIRST_DEFAULTS,
            "background": False,
            "overdispersion": True,
            **SETTINGS,
        },
    ),
    "falling": (
        FALLING,
        {
            **COUNTS,
            "scale": "linear",
            "background": True,
            "direction": "falling",
            "overdispersion": False,
        },
    ),
    "above-range": (
        read_case("ld50-above-range"),
        {"dose": "effluent_pct", "events": "dead", "trials": "exposed"}
        | FIRST_DEFAULTS
        | SETTINGS
        | LONG_RUN,
    ),
    "separated": (SEPARATED, COUNTS | LONG_RUN),
    "improper": (SEPARATED, {**COUNTS, "prior": "vague"}),
    "runs": (read_case("heterogeneous-runs"), {**COLUMNS, "cluster": "run", "plateau": True}),
    "intervals": (INTERVALS, {"start": "from", "time": "to", "events": "dead", **SETTINGS}),
    "independent-times": (
        read_case("same-animals"),
        {**COLUMNS, "dose": "hours", "independent": True, "link": "average"},
    ),
    "response": (
        read_case("hormesis"),
        {"dose": "conc", "response": "settled", "family": "poisson", "hormesis": True, **SETTINGS},
    ),
    "dose-errors": (TANKS, COLUMNS),
    "strains-default": (STRAINS, {**COLUMNS, "group": "strain"}),
    "dose-and-time": (COHORTS, {**COLUMNS, "time": "day", "link": "probit"}),
    "measurement": (ROOTS, {"dose": "mM", "response": "cm", **SETTINGS}),
}
