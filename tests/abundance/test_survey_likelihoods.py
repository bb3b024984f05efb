"""Each type of survey's likelihood, in NumPy and in Stan, against direct summation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from pywrap.analyses.abundance.model import build_job
from pywrap.analyses.abundance.numerics import likelihood
from pywrap.analyses.abundance.numerics.checks import run_predictive_check
from pywrap.analyses.abundance.numerics.coordinates import Coordinates
from pywrap.analyses.abundance.numerics.likelihood import (
    compute_total_log_likelihood,
    iterate_chunks,
)
from pywrap.analyses.abundance.numerics.parameters import Parameters
from pywrap.analyses.abundance.numerics.survey import collapse_sites
from pywrap.analyses.abundance.spec import build_survey, list_prior_names
from pywrap.engine import compute_log_density
from tests.abundance.reference import assert_distribution, build_single_site, prepare_model
from tests.abundance.surveys import (
    MODELS,
    build_call,
    build_values,
    compute_count_joints,
    compute_occupancy_joints,
    sum_over_states,
)

SITE_TOLERANCE = 3e-4  # of the beta-binomial sum over N, in one site's log likelihood


def prepare_call(name, **changes):
    table, keywords = build_call(name)
    data, spec = prepare_model(table, **keywords | changes)
    return data, spec, build_survey(data, spec)


def draw_states(survey, parameters):
    states, rng = np.empty((len(parameters), survey.site_count)), np.random.default_rng(1)
    for chunk in iterate_chunks(survey, parameters):
        states[:, chunk.sites] = chunk.draw_states(rng)
    return states


@pytest.mark.parametrize("name", MODELS)
def test_log_likelihood_matches_direct_sum_before_and_after_collapsing(name):
    data, spec, survey = prepare_call(name)
    parameters = build_values(data, spec)
    expected = sum_over_states(survey, parameters)
    tolerance = SITE_TOLERANCE if "visit_sd" in parameters else 1e-6
    for arrays in (survey, collapse_sites(survey)):
        actual = compute_total_log_likelihood(arrays, parameters)
        assert actual == pytest.approx([expected], abs=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_stan_log_density_matches_direct_sum_and_priors(name):
    data, spec, survey = prepare_call(name)
    job, residuals = build_job(data, spec), []
    # Zero weights make the standardised effects the effects over their standard deviations.
    stan_data = {**job.data, "working_weight": np.zeros(job.data["n_sites"])}
    stan_data |= {name: np.zeros_like(job.data.get(name, 0)) for name in ("overlap", "crossing")}
    for seed in (0, 1):
        parameters = build_values(data, spec, seed=seed)
        values = {name: draws[0] for name, draws in parameters.values.items()}
        expected = sum_over_states(survey, parameters)
        for parameter, names in list_prior_names(data, spec).items():
            pairs = zip(names, values[parameter], strict=True)
            expected += sum(spec.priors[prior].compute_log_density(x) for prior, x in pairs)
        for prefix, clusters in (("detection_", data.detection_clusters), ("", data.clusters)):
            if clusters:
                sd = values[f"{prefix}cluster_sd"].repeat([c.level_count for c in clusters])
                expected += stats.norm.logpdf(values[f"{prefix}cluster_effect"], 0, sd).sum()
                values["standardised_effect"] = values[f"{prefix}cluster_effect"] / sd
        if "occupancy" in values:
            values |= {name: values[name][0] for name in ("occupancy", "detection")}
        else:
            values["log_abundance"] = np.log(values["abundance"][0])
        residuals.append(compute_log_density(job.program, stan_data, values)[0] - expected)
    assert residuals[0] == pytest.approx(residuals[1], abs=SITE_TOLERANCE)  # up to a constant


@given(
    size=st.sampled_from([0, 1, 5, 40, 700]),
    p=st.floats(0.03, 0.99),
    visit_count=st.integers(1, 10),
    mean_ratio=st.floats(0.5, 2),
    dispersion=st.sampled_from([1e-6, 0.02, 0.3, 2]),
    visit_sd=st.sampled_from([0.01, 0.3, 1, 2]),
)
def test_beta_binomial_sum_is_within_stated_error(
    size, p, visit_count, mean_ratio, dispersion, visit_sd
):
    rng, precision = np.random.default_rng(size), 1 / (visit_sd**2 * p * (1 - p))
    shapes, rate = (precision * p, precision * (1 - p)), mean_ratio * (size + 0.1)
    counts = rng.binomial(size, rng.beta(*shapes, visit_count))
    values = {"abundance": rate, "detection": p, "dispersion": dispersion, "visit_sd": visit_sd}
    parameters = Parameters({name: np.array([[x]], float) for name, x in values.items()})
    n = np.arange(counts.max(), rate * (4 + 25 * dispersion) + 200, dtype=int)
    log_terms = stats.nbinom.logpmf(n, 1 / dispersion, 1 / (1 + dispersion * rate))
    log_terms += stats.betabinom.logpmf(counts, n[:, None], *shapes).sum(axis=1)
    actual = compute_total_log_likelihood(build_single_site(counts), parameters)
    assert actual == pytest.approx([logsumexp(log_terms)], abs=SITE_TOLERANCE)


@pytest.mark.parametrize(
    ("name", "changes"),
    [("repeated", {"heterogeneity": "visit"}), ("removal", {}), ("lines-mixture", {})],
)
def test_draw_states_follows_conditional_distribution_of_abundance(name, changes):
    data, spec, survey = prepare_call(name, **changes)
    parameters = build_values(data, spec, draw_count=3000)
    joints = compute_count_joints(survey, parameters)
    for sizes, joint in zip(draw_states(survey, parameters).T, joints, strict=True):
        assert_distribution(sizes, np.log(joint + 1e-300))


@pytest.mark.parametrize(
    ("counts", "rate", "tolerance"),
    [([3, 0, 2], 6, 1e-6), ([30, 41, 25], 120, 1e-6), ([150, 210, 95], 700, SITE_TOLERANCE)],
    ids=["short-series", "long-series", "grid"],
)
def test_beta_binomial_sum_and_draws_match_direct_terms(counts, rate, tolerance):
    values = {"abundance": rate, "detection": 0.25, "dispersion": 0.1, "visit_sd": 0.5}
    parameters = Parameters({name: np.full((3000, 1), float(x)) for name, x in values.items()})
    n, precision, survey = np.arange(8000), 1 / (0.5**2 * 0.25 * 0.75), build_single_site(counts)
    log_terms = stats.betabinom.logpmf(counts, n[:, None], 0.25 * precision, 0.75 * precision)
    log_terms = log_terms.sum(axis=1) + stats.nbinom.logpmf(n, 10, 1 / (1 + 0.1 * rate))
    actual = compute_total_log_likelihood(survey, parameters)
    np.testing.assert_allclose(actual, logsumexp(log_terms), atol=tolerance, rtol=0)
    assert_distribution(draw_states(survey, parameters)[:, 0], log_terms)


def test_predictive_check_is_identical_in_parallel(monkeypatch):
    data, spec, survey = prepare_call("repeated")
    parameters = build_values(data, spec, draw_count=50)
    monkeypatch.setattr(likelihood, "MAX_CHUNK_ELEMENTS", 150)  # one site in each chunk
    streams = likelihood.RandomStreams(np.random.default_rng(1), is_partitioned=True)
    serial = run_predictive_check(survey, parameters, streams)
    monkeypatch.setattr(likelihood, "_MIN_PARALLEL_SECONDS", 0)
    parallel = run_predictive_check(survey, parameters, streams)
    np.testing.assert_array_equal(parallel.replicated, serial.replicated)
    empty_count = ((survey.total_counts == 0) & (survey.visit_counts > 0)).sum()
    assert (parallel.observed[:, 2] == empty_count).all()


def test_draw_states_follows_conditional_distribution_of_occupancy():
    data, spec, survey = prepare_call("occupancy-seasons")
    parameters = build_values(data, spec, draw_count=3000)
    sequences = draw_states(survey, parameters).reshape(3000, -1, 3) @ [4, 2, 1]
    for codes, joint in zip(
        sequences.T, compute_occupancy_joints(survey, parameters)[1], strict=True
    ):
        assert_distribution(codes, np.log(joint + 1e-300))


@pytest.mark.parametrize("name", ["repeated", "removal", "points", "occupancy-seasons"])
def test_draw_replicates_has_expected_mean(name):
    data, spec, survey = prepare_call(name)
    for chunk in iterate_chunks(survey, build_values(data, spec, draw_count=3000)):
        replicates = chunk.draw_replicates(np.random.default_rng(1))
        expected = chunk.compute_expected_counts()[0]
        error = np.sqrt(np.maximum(replicates.var(axis=0), expected) / 3000)
        assert (np.abs(replicates.mean(axis=0) - expected) <= 4.5 * error).all()


def test_site_heterogeneity_matches_moments_of_beta_distributed_detection():
    rate, p, sd, draw_count = 6.0, 0.4, 0.9, 200_000
    table = pd.DataFrame({"y1": [1, np.nan], "y2": [2, np.nan]})
    data, _ = prepare_model(table, count=["y1", "y2"])
    values = {"abundance": rate, "detection": p, "site_sd": sd}
    parameters = Parameters({k: np.full((draw_count, 1), x) for k, x in values.items()})
    unvisited, visited = iterate_chunks(data.survey, parameters)
    first, second = visited.draw_replicates(np.random.default_rng(1))[:, 0].T
    beta = stats.beta(1 / (sd**2 * (1 - p)), 1 / (sd**2 * p))
    for draws, expected in (
        (first, rate * p),
        (first * (first - 1), rate**2 * beta.moment(2)),
        (first * second, (rate + rate**2) * beta.moment(2)),
        (unvisited.draw_states(np.random.default_rng(2)).ravel(), rate),
    ):
        assert abs(draws.mean() - expected) < 4 * stats.sem(draws)


@pytest.mark.parametrize("name", ["repeated-binomial", "lines-mixture", "occupancy-seasons"])
def test_coordinates_have_inverse_and_jacobian(name):
    data, spec, survey = prepare_call(name, cluster=(), detection_cluster=())
    sizes = {name: len(priors) for name, priors in list_prior_names(data, spec).items()}
    coordinates, residuals = Coordinates(survey, sizes), []
    for seed in (0, 1):
        parameters = build_values(data, spec, seed=seed)
        point, steps = (
            coordinates.unconstrain_parameters(parameters),
            1e-6 * np.eye(coordinates.size),
        )
        constrained, log_jacobian = coordinates.constrain_points(np.vstack([point, point + steps]))
        values = np.hstack([constrained[name] for name in parameters.values])
        np.testing.assert_allclose(values[:1], np.hstack(list(parameters.values.values())))
        residuals.append(np.linalg.slogdet((values[1:] - values[0]) / 1e-6)[1] - log_jacobian[0])
    assert residuals[0] == pytest.approx(residuals[1], abs=1e-4)
