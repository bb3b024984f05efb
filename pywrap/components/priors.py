"""Priors written as text, such as "normal(0, 2.5)", and their form in Stan's data."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list

type PriorChoice = str | Mapping[str, str]  # "default", "vague", or parameter -> distribution

_ARGUMENTS = {
    "flat": (),
    "normal": ("location", "scale"),
    "cauchy": ("location", "scale"),
    "student_t": ("df", "location", "scale"),
    "lognormal": ("location", "scale"),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "beta": ("a", "b"),
}
# The families that suit each range of a parameter. Its bounds truncate them.
REAL = ("normal", "cauchy", "student_t", "flat")
POSITIVE = (*REAL, "lognormal", "exponential", "gamma")
UNIT = ("beta",)


@dataclass(frozen=True)
class Prior:
    family: str
    arguments: tuple[float, ...] = ()

    def __str__(self) -> str:
        inside = ", ".join(f"{argument:g}" for argument in self.arguments)
        return f"{self.family}({inside})" if inside else self.family

    @property
    def is_proper(self) -> bool:
        return self.family != "flat"

    def encode_for_stan(self) -> list[float]:
        """The four numbers that `prior_lpdf` reads, in stan/functions/priors.stan."""
        code = {
            "flat": [0],
            "normal": [1],
            "student_t": [2],
            "cauchy": [2, 1],
            "lognormal": [3],
            "gamma": [4],
            "exponential": [4, 1],
            "beta": [5],
        }[self.family]
        return [*map(float, code), *self.arguments, 0.0, 0.0, 0.0][:4]

    def compute_log_density(self, x: Array) -> Array:
        """The log density up to a constant, for reweighting draws."""
        code, a, b, c = self.encode_for_stan()
        match code:
            case 1:
                return -0.5 * ((x - a) / b) ** 2
            case 2:
                return -0.5 * (a + 1) * np.log1p(((x - b) / c) ** 2 / a)
            case 3:
                return -np.log(x) - 0.5 * ((np.log(x) - a) / b) ** 2
            case 4:
                return (a - 1) * np.log(x) - b * x
            case 5:
                return (a - 1) * np.log(x) + (b - 1) * np.log1p(-x)
        return np.zeros_like(x)

    def match_normal(self, x: Array) -> tuple[float, Array]:
        """The location and precision of the normal with this gradient at `x`, for a `REAL` one."""
        code, a, b, c = self.encode_for_stan()
        match code:
            case 1:
                return a, np.full_like(x, b**-2)
            case 2:
                return b, (a + 1) / (a * c**2 + (x - b) ** 2)
        return 0.0, np.zeros_like(x)


def parse_prior(text: str, parameter: str = "a parameter") -> Prior:
    """Parse a distribution. The prefix "half_" sets the location to 0."""
    match = re.fullmatch(r"\s*(half[_-]?)?(\w+)\s*(?:\((.*)\))?\s*", str(text).lower())
    if not match or match[2] not in _ARGUMENTS:
        forms = (f"{name}({', '.join(a)})" if a else name for name, a in _ARGUMENTS.items())
        raise InputError(
            f"Cannot read the prior {text!r} for {parameter}. Write one of: {'; '.join(forms)}."
        )
    family, names = match[2], _ARGUMENTS[match[2]]
    try:
        values = [float(word) for word in match[3].split(",")] if match[3] else []
    except ValueError:
        values = [math.nan]
    if match[1] and "location" in names and len(values) == len(names) - 1:
        values.insert(names.index("location"), 0.0)
    if len(values) != len(names) or not all(
        math.isfinite(value) and (value > 0 or name == "location")
        for name, value in zip(names, values, strict=True)
    ):
        raise InputError(
            f"Cannot use the prior {text!r} for {parameter}. Write {family}({', '.join(names)}) "
            "with finite numbers, all but a location above zero."
        )
    return Prior(family, tuple(values))


def resolve_priors(
    choice: PriorChoice,
    *,
    default: Mapping[str, str],
    vague: Mapping[str, str],
    families: Mapping[str, Collection[str]] | None = None,
) -> dict[str, Prior]:
    """The prior in force on each parameter.

    `vague`, like a user's mapping, need only name the parameters that differ from `default`.
    `families` limits what a parameter accepts; unlisted ones accept REAL.
    """
    if isinstance(choice, str):
        if choice not in ("default", "vague"):
            name, text = next(iter(default.items()))
            raise InputError(
                f'prior must be "default", "vague", or a distribution for each parameter '
                f'named, such as {{"{name}": "{text}"}}, got {choice!r}.'
            )
        named = {**default, **(vague if choice == "vague" else {})}
        return {name: parse_prior(text, name) for name, text in named.items()}
    priors = {name: parse_prior(text, name) for name, text in default.items()}
    for name, text in choice.items():
        if name not in default:
            raise InputError(
                f"This model has no prior named {name!r}. Its priors are {format_list(default)}."
            )
        priors[name] = parse_prior(text, name)
        allowed = (families or {}).get(name, REAL)
        if priors[name].family not in allowed:
            raise InputError(
                f"The prior for {name} cannot be {text!r}. Use one of: {', '.join(allowed)}."
            )
    return priors
