"""The documented variants of the population analysis."""

import pandas as pd

import pywrap

# Tables that use no draws.
EXACT_TABLES = ("size", "exceedance", "detection", "sensitivity")

IMPALA = pywrap.example("impala")
ALL_ZERO = pd.DataFrame({"visit": [1, 2, 3, 4], "count": 0})
REVIEWS = pd.DataFrame({"reviewer": list("abcdefg"), "defects": [9, 21, None, 14, 26, 11, 18]})
INFORMATIVE_PRIOR = {"detection": "beta(5, 5)", "expected_count": "gamma(4, 0.1)"}
SHORT_RUN = {"seed": 1, "chains": 2, "iter_sampling": 1000}

VARIANTS = {
    "default": (IMPALA, {"seed": 1}),
    "informative-prior": (
        pywrap.example("waterbuck"),
        {"prior": INFORMATIVE_PRIOR, "above": [100, 1000], "level": 0.9, **SHORT_RUN},
    ),
    "overdispersed": (REVIEWS, {"count": "defects", "prior": "vague", **SHORT_RUN}),
    "one-count": (
        pd.DataFrame({"seen": [120]}),
        {"prior": {"detection": "beta(2, 2)"}, **SHORT_RUN},
    ),
    "millions": (pd.DataFrame({"count": [4_000_000, 4_001_500, 3_998_200]}), SHORT_RUN),
    "all-zero": (ALL_ZERO, {"prior": {"expected_count": "exponential(0.5)"}, **SHORT_RUN}),
    "removal": (pd.DataFrame({"count": [84, 41, 22]}), {"survey": "removal", **SHORT_RUN}),
    "improper": (ALL_ZERO, {"seed": 1}),
}
