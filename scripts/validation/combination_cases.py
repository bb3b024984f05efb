"""Each analysis's features, and a small simulated table that suits any combination of them.

A feature is a set of keywords. The features of one dimension exclude each other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit


@dataclass(frozen=True)
class Case:
    keywords: dict  # of the plain call
    simulate: Callable[[np.random.Generator, dict], pd.DataFrame]  # from the call's keywords
    dimensions: list[list[dict]]
    # Its largest combinations are slow, so its chains are short and are not checked.
    has_short_chains: bool = False


def list_values(name, *values):
    return [{name: value} for value in values]


def build_grid(**levels):
    return pd.DataFrame(product(*levels.values()), columns=list(levels))


def simulate_assay(rng, keywords):
    table = build_grid(
        strain=["a", "b"] if keywords.get("group") else ["a"],
        run=[1, 2, 3] if {"replicate", "cluster", "response"} & keywords.keys() else [1],
        tank=[1] if keywords.get("time") else [1, 2],
        dose=[0, 1, 2, 4, 8, 16],
    ).assign(n=20)
    if keywords.get("logged") or keywords.get("independent"):
        table = table[table.dose > 0]
    potency = table.dose / np.where(table.strain == "a", 4, 6)
    effect = 0.03 + 0.97 * potency**2 / (1 + potency**2)
    effect = 1 - effect if keywords.get("direction") == "falling" else effect
    table = table.assign(
        dose=np.log2(table.dose) if keywords.get("logged") else table.dose,
        dead=rng.binomial(20, effect),
        weight=rng.lognormal(np.log(11 - 10 * effect), 0.1),
        offspring=rng.poisson(31 - 30 * effect),
    )
    if keywords.get("time"):
        deaths = rng.multinomial(table.dead, [0.3, 0.4, 0.3])
        deaths = deaths if keywords.get("start") else deaths.cumsum(axis=1)
        parts = [table.assign(begin=24 * j, hour=24 * j + 24, dead=deaths[:, j]) for j in range(3)]
        if keywords.get("start"):
            parts.append(table.assign(begin=72, hour=np.inf, dead=20 - table.dead))
        table = pd.concat(parts, ignore_index=True)
    return table.assign(alive=20 - table.dead)


def simulate_units(rng, keywords):
    table = build_grid(unit=range(12), month=range(2))
    unit = table.unit.to_numpy()
    age, n = rng.normal(size=len(table)), rng.integers(40, 120, len(table))
    rate = expit(rng.normal(-1.5, 0.4, 12))
    return table.assign(
        region=unit // 3,
        age=age,
        n=n,
        y=rng.binomial(n, rate[unit]),
        baseline=0.2 * n,
        risk=rng.uniform(0.15, 0.25, 12)[unit],
        later_rate=rate[unit],
        later_n=50,
        later_y=rng.binomial(50, rate[unit]),
    )


def simulate_experiment(rng, keywords):
    table = build_grid(day=range(2), half=range(2), A=[-1, 1], C=[10, 20, 30], B=[-1, 1])
    table = table.assign(plot=table.index // 6, D=table.A * table.B * (2 * table.half - 1))
    table = table.assign(E=2 * table.half - 1, x=rng.normal(size=len(table)), n=20)
    eta = 0.4 * table.A + 0.2 * table.B + 0.2 * table.x + rng.normal(0, 0.1, 8)[table["plot"]]
    return table.assign(
        y=rng.normal(5 + eta, 0.4),
        events=rng.binomial(20, expit(eta)),
        passed=np.where(rng.random(len(table)) < expit(eta), "yes", "no"),
    )


def simulate_counts(rng, keywords):
    if keywords.get("survey") == "removal":
        return pd.DataFrame({"count": rng.multinomial(120, [0.5, 0.25, 0.125, 0.125])[:3]})
    return pd.DataFrame({"count": rng.binomial(60, 0.5, 6)})


def simulate_survey(rng, keywords):
    sites = build_grid(site=range(18), year=[2020, 2021, 2022] if "season" in keywords else [2020])
    site = sites.site.to_numpy()
    sites = sites.assign(
        route=site // 3, observer=site % 4, cover=rng.normal(size=18)[site], size=1 + site % 2
    ).assign(metres=500)
    survey = keywords.get("survey")
    size = rng.poisson((0.9 if survey == "occupancy" else 8) * np.exp(0.3 * sites.cover))
    counts = rng.binomial(size[:, None], 0.6, (len(sites), 3))
    if survey in ("removal", "distance"):
        counts = rng.multinomial(size, [0.5, 0.25, 0.1, 0.15])[:, :3]
    counts = np.minimum(counts, 1) if survey == "occupancy" else counts
    sites["wind"] = rng.normal(size=len(sites))
    if len(keywords["count"]) > 1:
        return sites.assign(**dict(zip(keywords["count"], counts.T, strict=True)))
    rounds = [sites.assign(visit=j + 1, y=counts[:, j]) for j in range(3)]
    return pd.concat(rounds, ignore_index=True)


_RESPONSE = {"events": None, "trials": None}
_DISTANCE = {"survey": "distance", "breaks": [0, 20, 40, 60]}
_VAGUE = {"prior": "vague"}

CASES = {
    "dose": Case(
        {"dose": "dose", "events": "dead", "trials": "n"},
        simulate_assay,
        [
            [
                {"survivors": "alive", "trials": None},
                _RESPONSE | {"response": "weight"},
                _RESPONSE | {"response": "weight", "family": "student_t"},
                _RESPONSE | {"response": "weight", "family": "lognormal"},
                _RESPONSE | {"response": "offspring"},
            ],
            [{"time": "hour"}, {"time": "hour", "start": "begin"}, {"independent": True}],
            [{"group": "strain", "slopes": kind} for kind in ("separate", "common", "pooled")],
            [{"replicate": "run"}, {"cluster": ["run"]}],
            [{"scale": "linear"}, {"logged": 2}],
            list_values("link", "probit", "cloglog"),
            list_values("background", True, False),
            list_values("plateau", True, False),
            list_values("overdispersion", True, False),
            [{"direction": "falling"}],
            [{"hormesis": True}],
            [{"p": [0.1, 0.9]}],
            [_VAGUE],
        ],
        has_short_chains=True,
    ),
    "rates": Case(
        {"unit": "unit", "events": "y", "trials": "n"},
        simulate_units,
        [
            [{"trials": None, "exposure": "n"}, {"trials": None, "expected_count": "baseline"}],
            [{"truth": "later_rate"}, {"later_events": "later_y", "later_trials": "later_n"}],
            [{"cluster": ["region"]}],
            [{"population": "normal"}],
            [{"overdispersion": False}],
            [{"better": "low", "top": 3, "threshold": 0.2}],
            [{"covariates": ["age"]}],
            [{"log_trials": True}],
            [{"expected": "risk"}],
            [{"future": 50}],
            [{"explicit": True}],
            [_VAGUE],
        ],
    ),
    "factorial": Case(
        {"factors": ["A", "B"], "response": "y"},
        simulate_experiment,
        [
            [
                *list_values("family", "student_t", "lognormal"),
                {"response": "events", "exposure": "n"},
                {"response": "events", "trials": "n"},
                {"response": "passed"},
            ],
            [*list_values("factors", list("ABC"), list("ABDE")), {"numeric": ["C"]}],
            [{"order": 3}, {"terms": ["A", "B", "A:B"]}],
            [*list_values("prior", "vague", "sparse"), {"ridge": 0.5}],
            [{"cluster": ["plot"]}],
            [{"block": "day"}],
            [{"covariates": ["x"]}],
            [{"intercept": False}],
            [{"standardise": True}],
            [{"overdispersion": False}],
            [{"goal": "low"}],
        ],
        has_short_chains=True,
    ),
    "population": Case(
        {"count": "count"},
        simulate_counts,
        [
            list_values("survey", "removal", "repeated"),
            list_values("prior", {"detection": "beta(5, 5)"}, {"expected_count": "gamma(4, 0.1)"}),
            [{"above": [50, 500]}],
        ],
    ),
    "abundance": Case(
        {"site": "site", "count": ["y"]},
        simulate_survey,
        [
            [
                *list_values("survey", "occupancy", "removal"),
                _DISTANCE,
                _DISTANCE | {"length": "metres", "key": "hazard_rate"},
            ],
            list_values("family", "select", "negative_binomial", "zero_inflated"),
            list_values("heterogeneity", False, ["site"], ["round", "visit"], ["season"]),
            [{"count": ["y1", "y2", "y3"]}, {"visit": "visit"}],
            [{"season": "year"}],
            [{"abundance": ["cover"]}],
            [{"detection": ["wind"]}],
            [{"area": "size"}],
            [{"cluster": ["route"]}],
            [{"detection_cluster": ["observer"]}],
            [_VAGUE],
        ],
        has_short_chains=True,
    ),
}
