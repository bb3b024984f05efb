"""Factorial variants that, between them, use every option of the command."""

import numpy as np
import pandas as pd

import pywrap

SAMPLER = {"seed": 1, "chains": 2, "iter_sampling": 500}

EXACT_TABLES = ("aliases", "design", "cells", "balance", "lenth")


def build_full_factorial(factors, replicate_count):
    index = np.arange(replicate_count << len(factors))
    return pd.DataFrame({name: (index >> j & 1) * 2 - 1 for j, name in enumerate(factors)})


def simulate_measurements():
    """A 2^3 in three blocks, with one covariate."""
    rng = np.random.default_rng(1)
    table = build_full_factorial("ABC", 3)
    table["day"] = np.repeat(["Mon", "Tue", "Wed"], 8)
    table["x"] = rng.normal(50, 10, 24).round(1)
    mean = 100 + 3 * table.A - 2 * table.A * table.B + 0.2 * table.x + np.repeat([0, 2, -1], 8)
    return table.assign(y=rng.normal(mean, 1).round(2))


def simulate_events():
    """A replicated 2^2 with overdispersed counts, and a two-word outcome."""
    rng = np.random.default_rng(2)
    table = build_full_factorial("AB", 15)
    probability = 0.45 + 0.2 * table.A
    table["n"] = rng.integers(15, 30, len(table))
    table["events"] = rng.binomial(table.n, rng.beta(10 * probability, 10 * (1 - probability)))
    table["x"] = rng.normal(size=len(table)).round(2)
    return table.assign(passed=np.where(rng.random(len(table)) < probability, "yes", "no"))


def simulate_plackett_burman():
    """Five factors in 12 runs, which cannot resolve all 15 terms to order 2."""
    generator = [1, 1, -1, 1, 1, 1, -1, -1, -1, 1, -1]
    runs = np.array([*(np.roll(generator, i) for i in range(11)), [-1] * 11])
    table = pd.DataFrame(runs[:, :5], columns=list("ABCDE"))
    mean = 20 + 5 * table.A + 3 * table.B
    return table.assign(y=np.random.default_rng(3).normal(mean, 0.5).round(2))


def simulate_half_fraction():
    """A resolution IV half fraction with four centre points."""
    table = build_full_factorial("ABC", 2)
    table["D"] = -table.A * table.B * table.C
    table = pd.concat([table, pd.DataFrame(0, index=range(4), columns=table.columns)])
    mean = 10 + 2 * table.A + 1.5 * table.A * table.B + 3 * (table.A == 0)
    return table.assign(y=np.random.default_rng(4).normal(mean, 0.5).round(2))


MEASUREMENTS = simulate_measurements()
EVENTS = simulate_events()
CONTINUOUS = {
    "factors": ["A", "B", "C"],
    "response": "y",
    "family": "normal",
    "prior": "sparse",
    **SAMPLER,
}
COUNTS = {"factors": ["A", "B"], "response": "events", "trials": "n", "prior": "sparse", **SAMPLER}
# In 0.1.0, prior="vague" was a ridge penalty of 0.01 on all but the intercept.
INTERCEPT_PRIOR = f"normal({MEASUREMENTS.y.mean()}, {2.5 * MEASUREMENTS.y.std()})"
RIDGE_VAGUE = {"ridge": 0.01, "prior": {"intercept": INTERCEPT_PRIOR}}
SEPARATED = build_full_factorial("AB", 1).assign(n=20, events=[0, 9, 4, 15])

DEFAULT_MODEL = {"factors": ["A", "B"], "response": "y", **SAMPLER}
SPLIT_PLOT = MEASUREMENTS.assign(
    plot=MEASUREMENTS.day + MEASUREMENTS.C.astype(str) + MEASUREMENTS.A.astype(str)
)
UNEQUAL_VARIANCES = EVENTS.assign(y=(5 * EVENTS.B + EVENTS.x * (3 + 2.5 * EVENTS.A)).round(2))

VARIANTS = {
    "audit": (
        pywrap.example("schools_simulated"),
        {"factors": ["QR", "PA", "IT", "SPBP", "ARIS"], "covariates": ["x10", "x11"], "seed": 1},
    ),
    "blocks": (
        MEASUREMENTS,
        {**CONTINUOUS, "block": "day", "covariates": ["x"], "goal": "low", "p": 0.3, "gamma": 1.5},
    ),
    "vague": (MEASUREMENTS, {**CONTINUOUS, **RIDGE_VAGUE, "order": 1, "level": 0.9}),
    "ridge": (
        MEASUREMENTS.assign(y=(MEASUREMENTS.y - 110).round(2)),  # centred, as it has no intercept
        {**CONTINUOUS, "terms": ["A", "A:B"], "ridge": 2, "standardise": True, "intercept": False},
    ),
    "custom-prior": (
        MEASUREMENTS,
        {
            **CONTINUOUS,
            "order": 3,
            "prior": {"coefficients": "student_t(4, 0, 5)", "sigma": "lognormal(1, 1)"},
        },
    ),
    "centre-points": (simulate_half_fraction(), {**CONTINUOUS, "factors": list("ABCD")}),
    "supersaturated": (simulate_plackett_burman(), {**CONTINUOUS, "factors": list("ABCDE")}),
    "beta-binomial": (EVENTS, {**COUNTS, "threshold": 0.1}),
    "separation": (SEPARATED, {**COUNTS, "overdispersion": False}),
    "binary": (
        EVENTS,
        {"factors": ["A", "B"], "response": "passed", "covariates": ["x"], "prior": "vague"}
        | SAMPLER,
    ),
    "third-level": (
        MEASUREMENTS.assign(day=["Mon"] * 12 + ["Tue"] * 11 + ["Wed"]),  # a level in one row
        {"factors": ["A", "day"], "response": "y", **SAMPLER},
    ),
    "three-levels": (MEASUREMENTS, {"factors": ["A", "day"], "response": "y", **SAMPLER}),
    "clustered-counts": (
        EVENTS.assign(site=np.arange(len(EVENTS)) // 6),
        {
            "factors": ["A", "B"],
            "response": "events",
            "exposure": "n",
            "cluster": ["site"],
            "seed": 1,
        },
    ),
    "surface": (
        MEASUREMENTS.assign(dose=np.repeat([10, 20, 30], 8)),
        {"factors": ["A", "dose"], "numeric": ["dose"], "response": "y", **SAMPLER},
    ),
    "lognormal": (MEASUREMENTS, {**DEFAULT_MODEL, "family": "lognormal"}),
    "student-t": (MEASUREMENTS, {**DEFAULT_MODEL, "family": "student_t"}),
    "split-plot": (SPLIT_PLOT, {**DEFAULT_MODEL, "cluster": ["plot"], "iter_sampling": 1000}),
    "unequal-variances": (UNEQUAL_VARIANCES, DEFAULT_MODEL),
    "default-events": (
        EVENTS,
        {"factors": ["A", "B"], "response": "events", "trials": "n", **SAMPLER},
    ),
}
