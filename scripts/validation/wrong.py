"""A deliberately wrong likelihood, to show that the calibration can fail.

Subjects in a tank are correlated, but the model treats their counts as binomial.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import pywrap
from scripts.validation.dose_scenarios import PLAIN
from scripts.validation.harness import Variant

LOG_DOSES = np.repeat(np.log(2) * np.arange(-2, 3), 2)  # centred, with two tanks at each
TANK_SIZE = 10
PRIOR = {"intercept": "normal(0, 1)", "slope": "normal(1.5, 0.75)"}


def simulate_tanks(rng):
    intercept, slope = rng.normal(0, 1), rng.normal(1.5, 0.75)
    mean = expit(intercept + slope * LOG_DOSES)
    concentration = 1 / rng.beta(1, 8) - 1
    dead = rng.binomial(TANK_SIZE, rng.beta(concentration * mean, concentration * (1 - mean)))
    table = pd.DataFrame({"dose": np.exp(LOG_DOSES), "dead": dead, "n": TANK_SIZE})
    return table, {"intercept": intercept, "slope": slope}


def fit_as_binomial(table, seed):
    columns = {"dose": "dose", "events": "dead", "trials": "n"}
    fit = pywrap.fit_dose(table, **columns, **PLAIN, prior=PRIOR, direction="rising", seed=seed)
    return {name: fit.draws["posterior"][name].to_numpy() for name in PRIOR}


VARIANTS = [
    Variant(
        "wrong-binomial-for-tanks",
        simulate_tanks,
        fit_as_binomial,
        title="Correlated tanks fitted as binomial",
        is_misspecified=True,
    )
]
