"""The server side of the protocol of `scripts.benchmarks.contenders`.

A server is started with a model's name and a data file. Each line of its input requests one fit,
and it responds with the seconds taken and draws shaped (chain, draw, parameter).
"""

import json
import sys
import time
from pathlib import Path

import numpy as np


def read_arguments():
    """The model's name and its data."""
    data = json.loads(Path(sys.argv[2]).read_text())
    return sys.argv[1], {k: np.array(v) if isinstance(v, list) else v for k, v in data.items()}


def check_convergence(draws):
    """Compute the statistics that pywrap computes for every fit."""
    from arviz_stats.base import array_stats

    series = np.moveaxis(draws, 2, 0)
    array_stats.rhat(series)
    array_stats.ess(series, method="bulk")
    array_stats.ess(series, method="tail", prob=(0.05, 0.95))


def serve_requests(sample_posterior, *, is_checked=False):
    """Respond with `sample_posterior(draw_count, seed)`, a mapping from name to draws.

    `is_checked` says that it computes R-hat and ESS itself.
    """
    for line in sys.stdin:
        request = json.loads(line)
        start = time.perf_counter()
        posterior = sample_posterior(request["draw_count"], request["seed"])
        arrays = [np.atleast_3d(posterior[name]) for name in request["parameters"]]
        draws = np.concatenate(arrays, axis=2)
        if not is_checked:
            check_convergence(draws)
        response = {"seconds": time.perf_counter() - start, "draws": draws.tolist()}
        Path(request["response_path"]).write_text(json.dumps(response))
        print("\nfinished", flush=True)
