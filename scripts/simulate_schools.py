"""Write data/schools_simulated.csv: simulated schools in the New York experiment's design.

No row is a real school. The design, the columns, and the rough size of the effects and of the
noise follow the study; the numbers come from the generator below.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

SCHOOL_COUNT = 232
EFFECTS = {"PA": 8.2, "SPBP": 10.5, "PA:IT": 6.0}  # high minus low, in points
RESIDUAL_SD = 3.2


def simulate_schools(seed: int = 695) -> pd.DataFrame:
    rng = np.random.default_rng(seed)

    # The half fraction I = +QR:PA:IT:SPBP:ARIS, with 13 to 16 schools in each run.
    runs = np.array([run for run in product((-1, 1), repeat=5) if np.prod(run) == 1])
    sizes = rng.permutation(np.repeat([13, 14, 15, 16], [3, 5, 5, 3]))
    assigned = rng.permutation(np.repeat(runs, sizes, axis=0))
    table = pd.DataFrame(assigned, columns=["QR", "PA", "IT", "SPBP", "ARIS"])

    quality = rng.normal(size=SCHOOL_COUNT)  # correlates last year's scores

    def simulate_score(mean: float, sd: float, maximum: int) -> np.ndarray:
        value = mean + sd * (0.8 * quality + 0.6 * rng.normal(size=SCHOOL_COUNT))
        return value.round().clip(0, maximum).astype(int)

    table["x1"] = (180 + rng.lognormal(6.3, 1, SCHOOL_COUNT)).round().astype(int)  # enrolment
    table["x2"] = rng.lognormal(0, 0.45, SCHOOL_COUNT)  # female-to-male ratio
    table[["x3", "x4"]] = rng.dirichlet([1.3, 0.4, 1.9], SCHOOL_COUNT)[:, :2]  # ethnic shares
    table["x5"] = rng.beta(28, 5, SCHOOL_COUNT)  # attendance
    table["x6"] = rng.beta(3, 2, SCHOOL_COUNT)  # poverty
    table["x7"] = (
        (10 + table.x1 * rng.normal(0.068, 0.006, SCHOOL_COUNT)).round().astype(int)
    )  # staff
    table["x8"] = rng.beta(3, 3.3, SCHOOL_COUNT)  # experienced teachers
    table["x9"] = rng.beta(10, 2.7, SCHOOL_COUNT)  # teachers with higher degrees
    table["x10"] = simulate_score(14.5, 4.7, 25)
    table["x11"] = simulate_score(8, 2.7, 15)
    table["x12"] = simulate_score(32.5, 9, 60)

    grade = 27.5 + 10 * table.x5 + 0.3 * table.x10 + 0.5 * table.x11 + 0.3 * table.x12
    for term, effect in EFFECTS.items():
        grade += effect / 2 * table[term.split(":")].prod(axis=1)
    table["grade"] = (
        (grade + rng.normal(0, RESIDUAL_SD, SCHOOL_COUNT)).round().clip(1, 100).astype(int)
    )
    return table.round(3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parent.parent / "data" / "schools_simulated.csv"
    parser.add_argument("--out", type=Path, default=default)
    simulate_schools().to_csv(parser.parse_args().out, index=False)
