"""Write data/frogs_simulated.csv: simulated night counts of frogs at 60 ponds.

Run as `python scripts/simulate_frogs.py`. It prints the true total.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

POND_COUNT, VISIT_COUNT = 60, 4


def simulate_survey() -> tuple[pd.DataFrame, np.ndarray]:
    """The survey, and each pond's true abundance."""
    rng = np.random.default_rng(2004)
    area = rng.lognormal(np.log(0.8), 0.4, POND_COUNT).round(2)  # hectares
    reeds = rng.integers(0, 91, POND_COUNT)  # percent of the shore
    fish = rng.random(POND_COUNT) < 0.35
    wind = rng.integers(0, 6, (POND_COUNT, VISIT_COUNT))  # Beaufort force
    true_sizes = rng.poisson(area * np.exp(1.6 + 0.015 * reeds - 0.7 * fish))
    frogs = rng.binomial(true_sizes[:, None], expit(0.9 - 0.4 * wind)).astype(float)
    frogs[rng.random(frogs.shape) < 0.04] = np.nan  # missed visits
    frogs[-2:] = np.nan  # two ponds were mapped but never visited

    table = pd.DataFrame(
        {
            "pond": [f"pond{i:02}" for i in range(1, POND_COUNT + 1)],
            "area": area,
            "reeds": reeds,
            "fish": np.where(fish, "present", "absent"),
        }
    ).loc[np.repeat(np.arange(POND_COUNT), VISIT_COUNT)]
    table["visit"] = np.tile(np.arange(1, VISIT_COUNT + 1), POND_COUNT)
    table["wind"] = pd.array(np.where(np.isnan(frogs), np.nan, wind).ravel(), dtype="Int64")
    table["frogs"] = pd.array(frogs.ravel(), dtype="Int64")
    return table.reset_index(drop=True), true_sizes


if __name__ == "__main__":
    survey, abundance = simulate_survey()
    survey.to_csv(Path(__file__).parents[1] / "data" / "frogs_simulated.csv", index=False)
    print(f"The true total is {abundance.sum()}.")
