"""The N-mixture model by direct summation over N, and shared test data."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logit, logsumexp

from pywrap.analyses.abundance.data import prepare_data
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.analyses.abundance.numerics.survey import Protocol, Survey
from pywrap.analyses.abundance.options import AbundanceOptions
from pywrap.analyses.abundance.spec import resolve_spec
from pywrap.components.families.counts import COUNT_FAMILIES
from pywrap.core.draws import stack_scalars
from pywrap.engine.diagnostics import compute_convergence
from tests.monte_carlo import MAX_STANDARD_ERRORS

LONG = {"site": "site", "count": "count"}
COVARIATES = {"abundance": "x", "detection": "w", "area": "area"}
AUXILIARY_VALUES = {"poisson": (), "negative_binomial": 0.4, "zero_inflated": 0.3}


def get_case_path(name):
    return Path(__file__).parent / "cases" / f"sites-{name}.csv"


def prepare_model(table, **keywords):
    """The Data and the Spec of a call."""
    options = AbundanceOptions.from_keywords(keywords)
    data = prepare_data(table, options)
    return data, resolve_spec(data, options)


def prepare_survey(table, **keywords):
    return prepare_model(table, **keywords)[0].survey


def build_repeated_survey(site, count, w, area):
    site, count = np.array(site, int), np.array(count, float)
    none = np.empty((len(area), 0), int), np.empty((len(site), 0), int)
    visit, weight = np.arange(len(site)) - np.searchsorted(site, site), np.ones(len(area))
    return Survey(site, count, visit, none[0] * 1.0, w, *none, area, weight, Protocol())


def build_single_site(counts):
    return build_repeated_survey([0] * len(counts), counts, np.empty((len(counts), 0)), np.ones(1))


def build_parameters(
    abundance, detection, x=(), w=(), *, family="poisson", auxiliary=None, draw_count=1
):
    """The same values in every draw."""
    values = {
        "abundance": abundance,
        "detection": detection,
        "abundance_slope": x,
        "detection_slope": w,
        COUNT_FAMILIES[family].auxiliary_name: auxiliary or AUXILIARY_VALUES[family],
    }
    arrays = {name: np.array(value, float, ndmin=1) for name, value in values.items()}
    return Parameters({name: np.tile(x, (draw_count, 1)) for name, x in arrays.items() if x.size})


def compute_log_joints(survey, parameters):
    """At each site and for the first draw, log P(N, counts) for N = 0, 1, 2, ..."""
    values, none = {name: draws[0] for name, draws in parameters.values.items()}, np.zeros(0)
    rates = (
        values["abundance"] * survey.area * np.exp(survey.x @ values.get("abundance_slope", none))
    )
    p = expit(logit(values["detection"]) + survey.w @ values.get("detection_slope", none))
    dispersion, zero_inflation = (
        values.get(k, none).sum() for k in ("dispersion", "zero_inflation")
    )
    log_joints = []
    for index, rate in enumerate(rates):
        count, site_p = survey.count[survey.site == index], p[survey.site == index]
        n = np.arange(int(count.max(initial=0) * 4 + rate * (2 + 40 * dispersion) + 300))
        if dispersion:
            log_prior = stats.nbinom.logpmf(n, 1 / dispersion, 1 / (1 + dispersion * rate))
        else:
            log_prior = stats.poisson.logpmf(n, rate)
        if zero_inflation:
            log_prior += np.log1p(-zero_inflation)
            log_prior[0] = np.logaddexp(log_prior[0], np.log(zero_inflation))
        log_joints.append(log_prior + stats.binom.logpmf(count, n[:, None], site_p).sum(axis=1))
    return log_joints


def sum_over_abundance(survey, parameters):
    """Each site's log likelihood, for the first draw."""
    return np.array([logsumexp(joint) for joint in compute_log_joints(survey, parameters)])


def assert_distribution(draws, log_weights):
    """The Kolmogorov distance is under the value that 1 sample in 100,000 exceeds."""
    expected = np.cumsum(np.exp(log_weights - logsumexp(log_weights)))
    actual = np.cumsum(np.bincount(draws.astype(int), minlength=len(expected))) / len(draws)
    assert np.abs(actual - expected).max() < 2.47 / np.sqrt(len(draws))


def simulate_mixed_table():
    """Counts from 0 to thousands, in shuffled rows, with missed visits and an unvisited site."""
    rng = np.random.default_rng(5)
    area = np.array([0.01, 0.01, 0.1, 0.1, 0.3, 1, 4, 9, 40, 400, 0.2])
    site = np.repeat(np.arange(len(area)), 3)
    x, w = rng.normal(size=len(area)), rng.normal(size=len(site))
    count = rng.binomial(rng.poisson(20 * area)[site], expit(0.3 * w)).astype(float)
    count[[7, 15, 16, 25, 30, 31, 32]] = np.nan
    table = pd.DataFrame({"site": site, "count": count, "x": x[site], "w": w, "area": area[site]})
    return table.sample(frac=1, random_state=1)


def simulate_discrete_table(site_count=200):
    """Small counts and two-valued covariates, so that many sites are identical."""
    rng = np.random.default_rng(6)
    site = np.repeat(np.arange(site_count), 2)
    x, area = rng.integers(0, 2, site_count), rng.integers(1, 3, site_count)
    w = rng.integers(0, 2, len(site))
    count = rng.binomial(rng.poisson(0.6 * area)[site], 0.5 + 0.2 * w).astype(float)
    count[rng.random(len(site)) < 0.2] = np.nan
    return pd.DataFrame({"site": site, "count": count, "x": x[site], "w": w, "area": area[site]})


def assert_same_posterior(first, second):
    """Each quantity has the same share of draws below each pooled quartile."""
    draws = [stack_scalars(fit.posterior)[1] for fit in (first, second)]
    for limit in np.quantile(np.hstack(draws), [0.25, 0.5, 0.75], axis=(0, 1)):
        below = [1.0 * (x < limit) for x in draws]
        variance = sum(x.var(axis=(0, 1)) / compute_convergence(x)[1] for x in below)
        difference = below[0].mean(axis=(0, 1)) - below[1].mean(axis=(0, 1))
        assert (np.abs(difference) < MAX_STANDARD_ERRORS * np.sqrt(variance)).all()


PASSES = {"site": "site", "count": ["pass1", "pass2", "pass3"]}


def read_case(name):
    return pd.read_csv(get_case_path(name))


def list_note_codes(fit):
    return [note.code for note in fit.notes]


def assert_covers(row, truth):
    assert row["lower"] <= truth <= row["upper"]
