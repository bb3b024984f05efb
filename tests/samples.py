"""One small fit of each analysis, with labels that must stay text."""

from functools import cache

import numpy as np
import pandas as pd

import pywrap
from tests.dose.assays import PLAIN_MODEL

LABELS = ["<script>alert(1)</script>", "=1+1", "$x_1$", r"$\frac$", "北京", "00123", "NA"]


def build_call(analysis):
    """The table and the keywords."""
    rng = np.random.default_rng(1)
    match analysis:
        case "dose":
            strains = np.repeat(LABELS[:5], 4)
            table = pd.DataFrame({"strain": strains, "$mg$": [1.0, 2, 4, 8] * 5, "n": 30})
            table["dead"] = rng.binomial(30, [0.1, 0.3, 0.7, 0.9] * 5)
            columns = {"dose": "$mg$", "events": "dead", "trials": "n", "group": "strain"}
            return table, columns | PLAIN_MODEL
        case "rates":
            table = pd.DataFrame({"ward": LABELS, "y": [3, 19, 8, 30, 12, 5, 22], "n": 80})
            return table, {"unit": "ward", "events": "y", "trials": "n"}
        case "factorial":
            factors = LABELS[1:4]
            levels = [[a, b, c] for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)] * 3
            table = pd.DataFrame(levels, columns=factors)
            table[LABELS[0]] = (3 * table[factors[0]] + rng.normal(size=24)).round(2)
            return table, {"response": LABELS[0], "factors": factors}
        case "population":
            return pd.DataFrame({LABELS[3]: [15, 20, 21, 23, 26]}), {"count": LABELS[3]}
        case "abundance":
            sites = [*LABELS, *(f"pond {i}" for i in range(23))]
            counts = rng.binomial(rng.poisson(6, 30).repeat(3), 0.7)
            table = pd.DataFrame({"site": np.repeat(sites, 3), "count": counts})
            return table, {"site": "site", "count": "count"}


@cache
def get_fit(analysis):
    table, keywords = build_call(analysis)
    table = table.assign(private_text="unnamed remark", private_number=987654321)
    return getattr(pywrap, f"fit_{analysis}")(table, **keywords, seed=1)
