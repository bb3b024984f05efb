"""Tables with no total row, on which to count false detections.

`python -m tests.inputs.simulated_tables 5000` prints the rates that docs/input.md gives.
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd

from pywrap.core.errors import InputError
from pywrap.inputs import load_table


def simulate_dose(rng):
    """4 to 8 doses, with groups of unequal round sizes, which often sum to one another."""
    row_count = rng.integers(4, 9)
    dose = 2.0 ** np.arange(row_count)
    trials = rng.choice([10, 10, 10, 20, 30, 40], row_count)
    events = rng.binomial(trials, 1 / (1 + np.median(dose) / dose))
    return pd.DataFrame({"dose": dose, "y": events, "n": trials})


def simulate_rates(rng, row_count):
    """Units whose sizes are log-normal, so that one often holds half of the trials."""
    trials = np.ceil(rng.lognormal(rng.uniform(2, 6), 1, row_count)).astype(int)
    mean = rng.uniform(0.02, 0.5)
    events = rng.binomial(trials, rng.beta(50 * mean, 50 * (1 - mean), row_count))
    return pd.DataFrame({"y": events, "n": trials})


def simulate_sites(rng):
    """4 to 30 sites of uneven abundance, each counted 2 or 3 times."""
    abundance = rng.negative_binomial(1, 1 / (1 + rng.uniform(1, 20)), rng.integers(4, 31))
    detection = rng.uniform(0.2, 0.9)
    visits = range(rng.integers(2, 4))
    return pd.DataFrame({f"y{visit}": rng.binomial(abundance, detection) for visit in visits})


SIMULATORS = {
    "dose": simulate_dose,
    "few units": lambda rng: simulate_rates(rng, rng.integers(4, 9)),
    "many units": lambda rng: simulate_rates(rng, rng.integers(9, 300)),
    "sites": simulate_sites,
}


def count_outcomes(name, table_count, seed=1):
    """Count the simulated tables that are kept whole, noted, refused or shortened."""
    rng, outcomes = np.random.default_rng(seed), Counter()
    for _ in range(table_count):
        table = SIMULATORS[name](rng)
        doses = [column for column in table if column == "dose"]
        counts = [column for column in table if column != "dose"]
        try:
            loaded = load_table(table, list(table), dose_columns=doses, count_columns=counts)
        except InputError:
            outcomes["refused"] += 1
        else:
            is_shortened = len(loaded.frame) < len(table)
            outcomes["shortened" if is_shortened else "noted" if loaded.notes else "kept"] += 1
    return outcomes


if __name__ == "__main__":
    for simulator_name in SIMULATORS:
        print(simulator_name, dict(count_outcomes(simulator_name, int(sys.argv[1]))))
