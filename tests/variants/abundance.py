"""The documented variants of the abundance analysis: name -> (table, keywords)."""

from pathlib import Path

import numpy as np
import pandas as pd

from pywrap import example

CASE_DIRECTORY = Path(__file__).parents[1] / "abundance" / "cases"
SETTINGS = {"seed": 1, "chains": 2, "iter_sampling": 1000}
LONG = {"site": "site", "count": "count", **SETTINGS}
DETECTIONS = ["y1", "y2", "y3", "y4"]
# Every abundance table is a function of the draws.
EXACT_TABLES = ()


def read_case(name):
    return pd.read_csv(CASE_DIRECTORY / f"sites-{name}.csv")


def simulate_wide_table():
    """Negative binomial abundance, with a covariate of detection for each visit."""
    rng = np.random.default_rng(1)
    wind = rng.integers(0, 6, (40, 3))
    size = rng.negative_binomial(2, 2 / 8, (40, 1))
    counts = rng.binomial(size, 1 / (1 + np.exp(0.3 * wind - 1.5)))
    return pd.DataFrame(
        np.hstack([counts, wind]), columns=["y1", "y2", "y3", "wind1", "wind2", "wind3"]
    )


def simulate_large_counts():
    """Sites on both sides of the total count at which the finite sum is replaced."""
    rng = np.random.default_rng(1)
    area = np.geomspace(1, 50, 8)
    site = np.repeat(np.arange(8), 3)
    count = rng.binomial(rng.poisson(40 * area)[site], 0.85)
    return pd.DataFrame({"site": site, "count": count, "area": area.round(2)[site]})


def simulate_passes():
    """Three passes at 8 sites on 4 rivers, in 3 years."""
    table = pd.MultiIndex.from_product([range(8), [2020, 2021, 2022], [1, 2, 3]]).to_frame(
        index=False, name=["site", "year", "pass"]
    )
    count = np.random.default_rng(1).poisson(20 * 0.4 ** table["pass"])
    return table.assign(count=count, river=table["site"] // 2)


def simulate_distances():
    """Four bands on 12 lines, with 4 observers."""
    site, band = np.divmod(np.arange(48), 4)
    length = 200 + 100 * (site % 3)
    count = np.random.default_rng(1).poisson(length / 50 * np.array([1, 0.9, 0.4, 0.15])[band])
    return pd.DataFrame({"site": site, "count": count, "length": length, "observer": site % 4})


def simulate_seasons():
    """Three visits to 15 sites in 3 years."""
    table = pd.MultiIndex.from_product([range(15), [2020, 2021, 2022], range(3)]).to_frame(
        index=False, name=["site", "year", "visit"]
    )
    rng = np.random.default_rng(1)
    return table.assign(count=rng.binomial(rng.poisson(1.5, 45).repeat(3), 0.7))


VARIANTS = {
    "covariates": (
        example("frogs_simulated"),
        {
            "site": "pond",
            "count": "frogs",
            "abundance": ["reeds", "fish"],
            "detection": ["wind"],
            "area": "area",
            "family": "select",
            **SETTINGS,
        },
    ),
    "wide-negative-binomial": (
        simulate_wide_table(),
        {
            "count": ["y1", "y2", "y3"],
            "detection": ["wind1", "wind2", "wind3"],
            "family": "negative_binomial",
            "prior": "vague",
            **SETTINGS,
        },
    ),
    "poisson-rejected": (read_case("zero-inflated"), {**LONG, "family": "select"}),
    "poor-fit": (read_case("zero-inflated"), {**LONG, "family": "poisson", "level": 0.8}),
    "missing-visits": (
        read_case("missing-visits"),
        {**LONG, "family": "zero_inflated", "prior": {"detection": "beta(8, 12)"}},
    ),
    "not-identified": (read_case("k-dependence"), {**LONG, "family": "select", "chains": 4}),
    "large-counts": (simulate_large_counts(), {**LONG, "family": "select", "area": "area"}),
    "varying-site-covariate": (
        read_case("site-covariate-varies"),
        {**LONG, "abundance": ["canopy"], "detection": ["wind"]},
    ),
    "default": (read_case("missing-visits"), {**LONG, "chains": 4}),
    "detections-refused": (read_case("detections-only"), {**SETTINGS, "count": DETECTIONS}),
    "occupancy": (
        read_case("detections-only"),
        {**SETTINGS, "count": DETECTIONS, "survey": "occupancy", "heterogeneity": False},
    ),
    "removal-seasons": (
        simulate_passes(),
        {
            **LONG,
            "survey": "removal",
            "season": "year",
            "visit": "pass",
            "cluster": ["river"],
            "family": "poisson",
        },
    ),
    "distance": (
        simulate_distances(),
        {
            **LONG,
            "breaks": [0, 20, 40, 60, 80],
            "length": "length",
            "key": "hazard_rate",
            "detection_cluster": ["observer"],
            "family": "poisson",
        },
    ),
    "capture-trend": (simulate_passes().query("year == 2020"), {**LONG, "survey": "removal"}),
    "distance-mixture": (
        simulate_distances(),
        {**LONG, "breaks": [0, 20, 40, 60, 80], "length": "length"},
    ),
    "detection-trend": (
        simulate_seasons(),
        {**LONG, "season": "year", "heterogeneity": ["season"], "family": "poisson"},
    ),
    "colonisation": (simulate_seasons(), {**LONG, "survey": "occupancy", "season": "year"}),
}
