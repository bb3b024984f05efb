from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from pywrap.engine import Diagnostics, combine_diagnostics, compute_diagnostics
from pywrap.engine.diagnostics import compute_convergence

PASSING = Diagnostics(1.0, 900, 900, 0, max_treedepth_hits=40, min_ebfmi=0.3, draw_count=4000)
FAILING_VALUES = [
    {"max_rhat": 1.01},
    {"max_rhat": np.nan},
    {"min_ess_bulk": 400},
    {"min_ess_tail": 400},
    {"divergences": 1},
    {"max_treedepth_hits": 41},
    {"max_treedepth_hits": 11, "draw_count": 1000},
    {"min_ebfmi": 0.29},
    {"min_ebfmi": np.nan},
]


def simulate_autoregression(seed, chain_count, draw_count, correlation):
    noise = np.random.default_rng(seed).normal(size=(chain_count, draw_count))
    return lfilter([1], [1, -correlation], noise)


def test_compute_convergence_keeps_axes_of_each_quantity():
    draws = np.stack([simulate_autoregression(i, 4, 200, i / 7) for i in range(6)], axis=2)
    together = compute_convergence(draws.reshape(4, 200, 2, 3)).reshape(3, 6)
    np.testing.assert_allclose(together.T, [compute_convergence(draws[:, :, i]) for i in range(6)])


def test_compute_convergence_ignores_global_interval_setting():
    import arviz_base
    import arviz_stats

    draws = simulate_autoregression(1, 4, 500, 0.5)
    with arviz_base.rc_context({"stats.ci_prob": 0.5}):
        actual = compute_convergence(draws)
    tail = arviz_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(actual, [arviz_stats.rhat(draws), arviz_stats.ess(draws), tail])


def test_compute_diagnostics_fails_when_checks_are_undefined():
    mixed, constant = simulate_autoregression(1, 4, 1000, 0), np.ones((4, 1000))
    with_nan = mixed.copy()
    with_nan[2, 5] = np.nan
    assert compute_diagnostics([mixed, constant]).ok
    assert not compute_diagnostics([constant]).ok
    assert not compute_diagnostics([mixed, constant], allow_constants=False).ok
    assert not compute_diagnostics([mixed, with_nan]).ok
    assert not compute_diagnostics([mixed[:, :3]]).ok
    assert not compute_diagnostics([constant * np.arange(4)[:, None]]).ok


def test_compute_diagnostics_splits_single_chain():
    chain = simulate_autoregression(1, 1, 4001, 0)
    assert compute_diagnostics([chain]).ok
    assert "rhat" in compute_diagnostics([chain + np.linspace(0, 2, 4001)]).failed_checks


def test_compute_diagnostics_reads_sampler_statistics():
    draws = simulate_autoregression(1, 4, 1000, 0)
    energy = np.vstack([draws[:3], simulate_autoregression(2, 1, 1000, 0.95)])
    statistics = {"energy": energy, "treedepth": 6 + (draws > 2), "divergent": draws > 3}
    result = compute_diagnostics([draws], statistics, max_treedepth=7)
    expected_ebfmi = np.mean(np.diff(energy[3]) ** 2) / energy[3].var()
    assert result.min_ebfmi == pytest.approx(expected_ebfmi, rel=2e-3)
    assert (result.max_treedepth_hits, result.divergences) == ((draws > 2).sum(), (draws > 3).sum())
    assert list(result.failed_checks) == ["divergences", "treedepth", "ebfmi"]


@pytest.mark.parametrize("values", FAILING_VALUES)
def test_each_limit_fails_one_fit_and_its_combination(values):
    failing = replace(PASSING, **values)
    assert len(failing.failures) == 1
    assert combine_diagnostics([PASSING, failing, PASSING]).failures == failing.failures


def test_combine_diagnostics_accepts_records_without_nuts_statistics():
    assert combine_diagnostics([Diagnostics(1.0, 900, 900, 0), PASSING, PASSING]) == PASSING
