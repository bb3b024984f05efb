import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pywrap.stats.cross_validation import compare_models, compute_leave_one_out


def test_leave_one_out_matches_closed_form_of_normal_mean():
    rng = np.random.default_rng(1)
    y = rng.normal(size=20)
    mean = rng.normal(y.mean(), 20**-0.5, 4000)
    log_likelihood = stats.norm.logpdf(y, mean[:, None])
    elpd, pareto_k = compute_leave_one_out(log_likelihood)
    expected = stats.norm.logpdf(y, (y.sum() - y) / 19, np.sqrt(1 + 1 / 19))
    assert (abs(elpd - expected) < 5 * log_likelihood.std(axis=0) / np.sqrt(4000)).all()
    assert pareto_k.max() < 0.7


def test_leave_one_out_keeps_order_of_repeated_observations():
    log_likelihood = -np.random.default_rng(1).gamma([1, 2, 3], 0.1, (1000, 3))
    order = [2, 0, 2, 1, 0]
    expected = np.array(compute_leave_one_out(log_likelihood))[:, order]
    np.testing.assert_array_equal(compute_leave_one_out(log_likelihood[:, order]), expected)


@pytest.mark.parametrize("tied_count", [60, 94, 95, 96, 300, 999])
def test_leave_one_out_accepts_tied_tail(tied_count):
    log_likelihood = -np.random.default_rng(1).uniform(0, 1, 1000)
    log_likelihood[:tied_count] = -1
    elpd, _ = compute_leave_one_out(log_likelihood[:, None])
    # The ratios are bounded, so the unsmoothed harmonic mean is accurate.
    assert elpd.item() == pytest.approx(-np.log(np.exp(-log_likelihood).mean()), abs=0.01)


def test_leave_one_out_flags_impossible_observation():
    log_likelihood = np.append(-np.inf, -np.random.default_rng(1).uniform(size=999))
    elpd, pareto_k = compute_leave_one_out(log_likelihood[:, None])
    assert elpd.item() == -np.inf
    assert np.isnan(pareto_k.item())


def test_compare_models_counts_nan_pareto_k_as_unreliable():
    (row,) = compare_models({"a": (np.zeros(4), np.array([0.1, 0.9, np.nan, np.inf]))}, "model")
    assert row["unreliable"] == 3


def test_compare_models_treats_weights_as_repeated_observations():
    models = {"a": np.array([-1.0, -2]), "b": np.array([-0.5, -2.1])}
    weighted = compare_models({m: (e, 0 * e) for m, e in models.items()}, "m", np.array([2, 3]))
    repeated = compare_models({m: (e.repeat([2, 3]), np.zeros(5)) for m, e in models.items()}, "m")
    assert [row["m"] for row in weighted] == ["b", "a"]
    pd.testing.assert_frame_equal(pd.DataFrame(weighted), pd.DataFrame(repeated))
