import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from pywrap.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """reference("dose/finney71.csv") is the path of a published data set, which we may not ship."""

    def get_path(name):
        directory = os.environ.get("PYWRAP_REFERENCE_DATA")
        if not directory:
            pytest.skip("PYWRAP_REFERENCE_DATA does not name the directory of published data sets")
        path = Path(directory).resolve() / name
        assert path.exists(), f"{name} is missing from PYWRAP_REFERENCE_DATA"
        return path

    return get_path


@pytest.fixture
def command(capsys):
    """command("dose", path, ...) runs the command here: .status, .out, .err and .json()."""

    def run_command(*arguments):
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        out, err = capsys.readouterr()
        return SimpleNamespace(
            status=status,
            out=out,
            err=" ".join(err.split()),
            json=lambda: json.loads(out, parse_constant=pytest.fail),
        )

    return run_command


@pytest.fixture
def forbid_sampling(monkeypatch):
    """After forbid_sampling(), the test fails if any model is sampled."""
    return lambda: monkeypatch.setattr(
        "pywrap.workflow.analysis.run_job", lambda *_, **__: pytest.fail("A model was sampled")
    )
