"""pywrap's public call, in whichever checkout this interpreter has installed."""

import inspect
import json
import sys
from pathlib import Path

import pandas as pd
from serve import serve_requests

import pywrap

if __name__ == "__main__":
    call = json.loads(Path(sys.argv[2]).read_text())
    table, fit_table = pd.DataFrame(call["table"]), getattr(pywrap, f"fit_{call['analysis']}")
    # A baseline that lacks a switch back to the plain model fits that model anyway.
    accepted = inspect.signature(fit_table).parameters
    options = {name: value for name, value in call["options"].items() if name in accepted}

    def sample_posterior(draw_count, seed):
        # Shorter chains would fail the convergence checks.
        fit = fit_table(table, **options, seed=seed, iter_sampling=max(draw_count, 1000))
        if call["includes_unit_table"]:
            fit.rates()
        return fit.draws["posterior"]

    serve_requests(sample_posterior, is_checked=True)
