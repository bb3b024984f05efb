"""Units that cover the range of the marginal program, and builders for other tests."""

import numpy as np
from scipy import special

from pywrap.analyses.rates.numerics.families import BinomialKernel
from pywrap.analyses.rates.numerics.population import Units
from pywrap.components.priors import parse_prior

PRIORS = {
    "mu": parse_prior("normal(0, 5)"),
    "beta": parse_prior("normal(0, 2.5)"),
    "tau": parse_prior("exponential(1)"),
}


def build_units(events, trials, covariates=None, baseline=None, family=BinomialKernel):
    count = len(events)
    design = np.column_stack([np.ones(count), *([] if covariates is None else [covariates])])
    baseline = np.zeros(count) if baseline is None else np.asarray(baseline, float)
    return Units(np.array(events, float), np.array(trials, float), baseline, design, family)


def simulate_units(count, mu, tau, trial_range, slopes=(), offset_sd=0.0):
    rng = np.random.default_rng(1)
    trials = np.round(np.exp(rng.uniform(*np.log(trial_range), count))).astype(np.int64)
    covariates, baseline = rng.normal(size=(count, len(slopes))), rng.normal(0, offset_sd, count)
    logits = baseline + mu + covariates @ np.array(slopes) + rng.normal(0, tau, count)
    return build_units(rng.binomial(trials, special.expit(logits)), trials, covariates, baseline)


def simulate_eventless_group():
    """Two units have an indicator and no events, so its coefficient depends on its prior."""
    units, in_group = simulate_units(300, -1, 0.3, (20, 200), [0.4]), np.arange(300) < 2
    covariates = np.column_stack([units.design[:, 1], in_group])
    return build_units(units.events * ~in_group, units.trials, covariates)


UNIT_SETS = {
    "no events": build_units([0, 0, 0], [14, 630, 9]),
    "only events": build_units([5e9, 7], [5e9, 7]),
    "one unit": build_units([3], [10]),
    "no trials to billions": simulate_units(8, -3, 1, (0.1, 5e9)),
    "tau near 0": simulate_units(8, 1, 1e-5, (1e7, 5e9)),
    "tau of 6": simulate_units(20, 0, 6, (1, 1e4)),
    "rates near 0": simulate_units(15, -19, 1, (1e7, 5e9)),
    "rates near 1": simulate_units(15, 12, 0.5, (1e4, 1e7)),
    "two modes": build_units([2e4, 2e4, 2e4, 2e4, 42], [1e5, 1e5, 1e5, 1e5, 80]),
    "offset": simulate_units(12, 0, 0.3, (10, 500), offset_sd=1),
    "covariates": simulate_units(12, -1, 0.5, (3, 300), [0.5, -1]),
    "compressed patterns": simulate_units(300, -2, 0.4, (10, 1000), [0.5]),
    "eventless group": simulate_eventless_group(),
}
