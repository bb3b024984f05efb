import json

import pytest

from pywrap.core.resources import STAN_DIRECTORY
from pywrap.engine import Job, get_executable


@pytest.fixture
def job():
    """The shortest program with its example data, compiled and with no tuning."""
    program = "hierarchical_binomial"
    get_executable(program)
    data = json.loads((STAN_DIRECTORY / "examples" / f"{program}.json").read_text())
    return Job(program, data, variables=["mu", "tau"])
