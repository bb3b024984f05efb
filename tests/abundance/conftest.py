import pytest

import pywrap
from tests.abundance.reference import LONG, get_case_path


@pytest.fixture(scope="package")
def frog_fit():
    return pywrap.fit_abundance(
        pywrap.example("frogs_simulated"),
        site="pond",
        count="frogs",
        abundance=["reeds", "fish"],
        detection="wind",
        area="area",
        family="select",
        seed=1,
    )


@pytest.fixture(scope="package")
def zero_inflated_fit():
    return pywrap.fit_abundance(get_case_path("zero-inflated"), **LONG, family="select", seed=1)
