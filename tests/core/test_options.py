from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

from pywrap import InputError
from pywrap.core.options import Option, Options


@dataclass(frozen=True, kw_only=True)
class ExampleOptions(Options):
    events: Annotated[str, Option("Events.", role="count")]
    unit: Annotated[str | None, Option("Units.", role="label")] = None
    covariates: Annotated[str | Sequence[str] | None, Option("More.", role="covariate")] = None
    link: Annotated[str, Option("The link.", choices=("logit", "probit"))] = "logit"
    p: Annotated[float | Sequence[float], Option("Proportions.", bounds=(0, 1))] = 0.5


def test_from_keywords_normalizes_to_saved_types():
    keywords = {"events": "y", "covariates": "x", "p": np.array([0.1, 0.9]), "seed": np.int64(3)}
    options = ExampleOptions.from_keywords(keywords)
    assert (options.covariates, options.p, type(options.seed)) == (("x",), (0.1, 0.9), int)
    assert ExampleOptions.from_keywords(options.to_keywords()) == options


def test_list_columns_filters_by_role():
    options = ExampleOptions.from_keywords({"events": "y", "unit": "u", "covariates": ["a", "b"]})
    assert options.list_columns() == ["y", "u", "a", "b"]
    assert options.list_columns("label", "count") == ["y", "u"]


def test_get_sampler_settings_holds_only_given_values():
    options = ExampleOptions.from_keywords({"events": "y", "chains": 2, "inits": [{"a": 1}] * 2})
    assert options.get_sampler_settings() == {"chains": 2, "inits": [{"a": 1}, {"a": 1}]}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"level": 95}, "level must be between 0 and 1, got 95"),
        ({"level": float("nan")}, "level must be between 0 and 1, got nan"),
        ({"p": [0.5, 1]}, "p must be between 0 and 1, got 1"),
        ({"chains": 2.5}, "chains must be an integer, got 2.5"),
        ({"seed": True}, "seed must be an integer, got True"),
        ({"link": "log"}, "link must be one of 'logit', 'probit', got 'log'"),
        ({"unit": ["a", "b"]}, "unit must be text"),
        ({"prior": 3}, "prior must be text or a mapping, got 3"),
        ({"prior": object()}, "must be text, a number or a list"),
    ],
)
def test_from_keywords_rejects_invalid_value(keywords, message):
    with pytest.raises(InputError, match=message):
        ExampleOptions.from_keywords({"events": "y", **keywords})
