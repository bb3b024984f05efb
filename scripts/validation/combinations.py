"""Every pair of an analysis's features must work, or be refused with an InputError.

Each pair is first validated alone, without sampling. The accepted pairs are then covered by few
calls, each of which combines many features.
"""

import json
import multiprocessing
import tempfile
from contextlib import nullcontext, suppress
from functools import partial
from itertools import combinations, product
from pathlib import Path
from unittest.mock import patch

import numpy as np

import pywrap
from pywrap.engine import Diagnostics
from pywrap.workflow.analysis import Analysis
from scripts.validation.combination_cases import CASES
from scripts.validation.harness import ANSWERED, REFUSED, Report, Summary, capture_outcome

GROUPING = [{"by": "batch"}, {"by": "batch", "client": "dask"}]
SHORT_CHAINS = {"iter_warmup": 40, "iter_sampling": 100, "max_treedepth": 5}


class SamplingStartedError(Exception):
    """Ends a call that has passed validation."""


def build_call(analysis, keywords):
    """The table and all the keywords of a call. With `by`, the table is one group."""
    case, rng = CASES[analysis], np.random.default_rng(1)
    keywords = case.keywords | keywords | {"seed": 1, "chains": 2}
    keywords |= SHORT_CHAINS if case.has_short_chains else {}
    return case.simulate(rng, keywords).assign(batch=0), keywords


def validate_call(analysis, keywords):
    """Raise what the call would raise before it samples."""
    table, keywords = build_call(
        analysis, {k: v for k, v in keywords.items() if k not in ("by", "client")}
    )
    with (
        patch.object(Analysis, "sample_model", side_effect=SamplingStartedError),
        suppress(SamplingStartedError),
    ):
        getattr(pywrap, f"fit_{analysis}")(table, **keywords)


def run_call(analysis, keywords, client=None):
    """Fit and compute every output. A saved fit or a group's checkpoint must restore them."""
    table, keywords = build_call(analysis, keywords)
    fit_table = partial(getattr(pywrap, f"fit_{analysis}"), table)
    with tempfile.TemporaryDirectory() as directory:
        if "by" in keywords:
            keywords |= {"workers": 1, "client": keywords.get("client") and client}
            fits = fit_table(**keywords, checkpoint=directory)
            assert fits.failures.empty, fits.failures.to_string()
            json.loads(fits.to_json())
            fit, expected = fits["0"], fits.parameters().query("batch == '0'")
            np.testing.assert_allclose(fit.parameters()["median"], expected["median"])
        else:
            fit = fit_table(**keywords)
        loaded = pywrap.load(fit.save(Path(directory) / "fit.nc"))
    loaded.computed_tables.clear()
    assert repr(loaded) == repr(fit)
    for key, frame in json.loads(loaded.to_json())["tables"].items():
        assert len(frame) == len(getattr(fit, key)()), key
    assert "plot" in loaded.figures()
    assert "log_likelihood" in loaded.to_arviz().children


def cover_pairs(pairs, is_valid):
    """Greedy sets of features that hold every pair, have no other pair, and pass `is_valid`."""
    allowed, uncovered = set(map(frozenset, pairs)), dict.fromkeys(map(frozenset, pairs))
    features = sorted({feature for pair in pairs for feature in pair})
    while uncovered:
        chosen, candidates = sorted(next(iter(uncovered))), features
        while gains := {
            feature: gain
            for feature in candidates
            if (added := {frozenset((feature, other)) for other in chosen}) <= allowed
            and (gain := len(added & uncovered.keys()))
        }:
            best = max(gains, key=gains.get)
            candidates = [feature for feature in candidates if feature != best]
            chosen += [best] * is_valid([*chosen, best])
        for pair in combinations(chosen, 2):
            uncovered.pop(frozenset(pair), None)
        yield sorted(chosen)


def sweep_pairs(analysis, client):
    """The counts of pairs by outcome, the reasons for refusal, and the calls that failed."""
    case = CASES[analysis]
    # The checks are waived in this process only, which has Dask's workers but not those of `by`.
    dimensions = [*case.dimensions, GROUPING[1:] if case.has_short_chains else GROUPING]
    indices = [[(i, j) for j in range(len(features))] for i, features in enumerate(dimensions)]

    def merge_keywords(features):
        return {k: v for i, j in sorted(features) for k, v in dimensions[i][j].items()}

    def validate_features(features):
        return capture_outcome(partial(validate_call, analysis, merge_keywords(features)))

    pairs = [pair for both in combinations(indices, 2) for pair in product(*both)]
    results = {pair: validate_features(pair) for pair in pairs}
    accepted = [pair for pair in pairs if results[pair]["outcome"] != REFUSED]
    calls = list(cover_pairs(accepted, lambda x: validate_features(x)["outcome"] != REFUSED))
    failed_pairs, failures = set(), []
    for features in calls:
        keywords = merge_keywords(features)
        with patch.object(Diagnostics, "ok", True) if case.has_short_chains else nullcontext():
            result = capture_outcome(partial(run_call, analysis, keywords, client))
        if result["outcome"] != ANSWERED:
            failed_pairs |= set(combinations(features, 2))
            failures.append(f"{analysis} {keywords}: {result['reason']}")
    row = {
        "Analysis": analysis,
        "Chains": "short" if case.has_short_chains else "checked",
        "Pairs": len(pairs),
        "Worked": len(accepted) - len(failed_pairs),
        "Refused": len(pairs) - len(accepted),
        "Failed": len(failed_pairs),
        "Calls": len(calls),
        "Failed calls": len(failures),
    }
    refusals = [(merge_keywords(pair), x["reason"]) for pair, x in results.items() if "reason" in x]
    return {"row": row, "failures": failures, "refusals": refusals}


class Sweep(Report):
    """A report with a row for each analysis. `compute` takes its name and a Dask client."""

    scenario_count = len(CASES)

    def run_trial(self, scenario_index, index):
        from distributed import Client

        # A child process would inherit loky's start method, which it cannot find.
        multiprocessing.set_start_method("spawn", force=True)
        settings = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
        analysis, case = list(CASES.items())[scenario_index]
        with Client(
            host="127.0.0.1", protocol="tcp://", processes=not case.has_short_chains, **settings
        ) as client:
            return self.compute(analysis, client)

    def summarize(self, trials):
        return Summary(list(trials["row"]), [x for each in trials["failures"] for x in each])


STUDIES = [Sweep("combinations-pairs", sweep_pairs)]
