"""What a type checker sees. mypy checks this file, and an unneeded `ignore` is an error."""

from typing import assert_type

import pandas as pd

import pywrap
from pywrap.analyses.dose.fit import DoseFit


def check_fit_function_types(table: pd.DataFrame) -> None:
    fit = pywrap.fit_dose(table, dose="dose", events="y", level=0.9)
    assert_type(fit, DoseFit)
    assert_type(fit.lethal_dose([0.5, 0.9]), pd.DataFrame)
    assert_type(pywrap.fit_dose(table, dose="dose", events="y", by="strain"), pywrap.FitSet)
    pywrap.fit_dose(table, dose="dose", event="y")  # type: ignore[call-overload]
    pywrap.fit_dose(table, dose="dose", level="high")  # type: ignore[call-overload]
