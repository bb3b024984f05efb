"""The public functions have real signatures and documented parameters."""

import inspect
import re

import pytest

import pywrap
from pywrap.api.registry import get_fit_type


def list_public_functions():
    values = [getattr(pywrap, name) for name in pywrap.__all__]
    classes = [pywrap.Fit, pywrap.FitSet, *map(get_fit_type, pywrap.ANALYSES)]
    methods = [v for c in classes for name, v in vars(c).items() if not name.startswith("_")]
    return [value for value in [*values, *methods] if inspect.isfunction(value)]


@pytest.mark.parametrize("function", list_public_functions(), ids=lambda f: f.__name__)
def test_docstring_describes_every_parameter(function):
    docstring = inspect.getdoc(function)
    assert docstring
    assert inspect.signature(function) is not None  # its annotations can be evaluated
    entries = re.findall(r"^([\w, *]+?) : ", docstring, re.MULTILINE)
    documented = {name.strip(" *") for entry in entries for name in entry.split(",")}
    code = inspect.unwrap(function).__code__
    names = getattr(function, "__signature__", None)
    names = (
        names.parameters if names else code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    )
    assert set(names) - {"self", "fit"} <= documented


def test_fit_function_rejects_unknown_and_missing_keywords():
    table = pywrap.example("beehive")
    with pytest.raises(TypeError, match="unexpected keyword argument 'event'"):
        pywrap.fit_dose(table, dose="dose", event="y")
    with pytest.raises(TypeError, match="missing the keyword argument 'factors'"):
        pywrap.fit_factorial(table, response="y")
