import pytest

import pywrap
from tests.population.reference import IMPALA


@pytest.fixture(scope="package")
def impala():
    return pywrap.fit_population(IMPALA, seed=1)
