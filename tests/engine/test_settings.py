"""Merging and escalating settings, with no Stan."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from pywrap import InputError
from pywrap.engine import Job, run_job
from pywrap.engine.settings import merge_settings

COVARIANCE = np.array([[1.0, 0.5], [0.5, 4.0]])
TUNING = {
    "inits": lambda rng: {"x": rng.normal(size=2)},
    "inv_metric": COVARIANCE,
    "iter_warmup": 100,
    "adapt_init_phase": 100,
}


def record_attempts(create_statistics, settings=None, drift=0):
    """Run a fake sampler, and return the run and the settings of each attempt."""
    attempts = []

    def sample_normal(program, data, *, seed, settings, variables):
        attempts.append(settings)
        x = np.random.default_rng(seed).normal(size=(4, settings["iter_sampling"]))
        return {"x": x + drift * np.arange(4)[:, None], **create_statistics(x, settings)}

    job = Job("fake", {}, TUNING, sampler=sample_normal)
    return run_job(job, seed=1, settings=settings), attempts


def test_merge_settings_draws_distinct_repeatable_inits():
    def list_inits(seed):
        return [tuple(item["x"]) for item in merge_settings(TUNING, {"chains": 6}, seed)["inits"]]

    assert len(set(list_inits(1))) == 6
    assert list_inits(1) == list_inits(1) != list_inits(2)


def test_merge_settings_cycles_list_of_inits():
    inits = [{"x": 1}, {"x": 2}]
    assert merge_settings({"inits": inits}, {"chains": 3}, 1)["inits"] == [*inits, inits[0]]


def test_merge_settings_rejects_shared_inits_from_job():
    with pytest.raises(TypeError, match="differ between chains"):
        merge_settings({"inits": {"x": 1}}, {}, 1)


@pytest.mark.parametrize(
    ("overrides", "metric", "inv_metric", "iter_warmup"),
    [
        ({}, "dense_e", COVARIANCE, 100),
        ({"metric": "dense_e"}, "dense_e", COVARIANCE, 100),
        ({"metric": "diag_e"}, "diag_e", [1, 4], 500),
        ({"metric": "unit_e", "iter_warmup": 50}, "unit_e", None, 50),
        ({"inv_metric": [2, 3]}, None, [2, 3], 500),
        ({"inv_metric": [2, 3], "metric": "diag_e"}, "diag_e", [2, 3], 500),
        ({"inits": 0.5}, "dense_e", COVARIANCE, 500),
    ],
)
def test_merge_settings_drops_invalidated_tuning(overrides, metric, inv_metric, iter_warmup):
    settings = merge_settings(TUNING, overrides, 1)
    assert (settings.get("metric"), settings["iter_warmup"]) == (metric, iter_warmup)
    np.testing.assert_array_equal(settings.get("inv_metric"), inv_metric)


def test_merge_settings_reconciles_adaptation():
    disabled = merge_settings(TUNING, {"adapt_engaged": False}, 1)
    assert [name for name in disabled if name.startswith("adapt")] == ["adapt_engaged"]
    tuning = {"adapt_engaged": False, "iter_warmup": 0, "step_size": 0.5}
    enabled = merge_settings(tuning, {"adapt_delta": 0.9}, 1)
    assert enabled == {"chains": 4, "iter_warmup": 500, "iter_sampling": 1000, "adapt_delta": 0.9}


def test_merge_settings_rejects_unknown_name():
    with pytest.raises(InputError, match="draws is not a sampler setting"):
        merge_settings({}, {"draws": 5}, 1)


def test_run_job_records_json_values_for_sampler_without_statistics():
    run, _ = record_attempts(lambda x, settings: {}, {"step_size": np.array([0.1] * 4)})
    record = asdict(run.record)
    assert json.loads(json.dumps(record, allow_nan=False)) == record
    assert (run.record.diagnostics.ok, run.record.cmdstan, run.statistics) == (True, "", {})


def test_run_job_raises_adapt_delta_after_divergences():
    run, attempts = record_attempts(lambda x, settings: {"divergent__": x > 3})
    assert (run.record.diagnostics.ok, run.record.attempts) == (False, 4)
    assert [s["adapt_delta"] for s in attempts] == [0.8, 0.95, 0.99, 0.999]
    assert {s["iter_sampling"] for s in attempts} == {1000}


def test_run_job_lengthens_unmixed_chains_twice():
    run, attempts = record_attempts(lambda x, settings: {}, drift=1)
    assert not run.record.diagnostics.ok
    assert [s["iter_sampling"] for s in attempts] == [1000, 3000, 9000]


@pytest.mark.parametrize(
    ("settings", "drift", "expected"),
    [
        ({}, 0, [None, 12]),
        ({"max_treedepth": 3}, 0, [3, 10, 12]),
        ({"max_treedepth": 3}, 1, [3] * 3),
    ],
)
def test_run_job_raises_tree_depth_after_saturation(settings, drift, expected):
    def saturate_depth(x, settings):
        return {"treedepth__": np.full(x.shape, min(11, settings.get("max_treedepth", 10)))}

    _, attempts = record_attempts(saturate_depth, settings, drift)
    assert [s.get("max_treedepth") for s in attempts] == expected


def test_run_job_restores_full_warmup_after_low_ebfmi():
    def create_energy(x, settings):
        return {"energy__": x.cumsum(axis=1) if "adapt_init_phase" in settings else x}

    run, attempts = record_attempts(create_energy)
    assert run.record.diagnostics.ok
    assert [s["iter_warmup"] for s in attempts] == [100, 500]
