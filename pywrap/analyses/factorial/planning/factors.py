"""The factors' names and levels, validated so that `fit_factorial` reads them back as given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pywrap.analyses.factorial.planning.options import DesignOptions
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.inputs.cells import fold_text, is_missing, parse_plain_numbers

MAX_FACTORS = 63
MAX_LEVELS = 20
RESERVED_COLUMNS = ("run", "standard_order", "block")
_LETTERS = "ABCDEFGHJKLMNOPQRSTUVWXYZ"  # I is the identity in a defining relation


@dataclass(frozen=True)
class PlannedFactor:
    """A factor's levels: numbers in increasing order, or text in the order given."""

    name: str
    levels: tuple[float, ...] | tuple[str, ...]

    @property
    def is_numeric(self) -> bool:
        return not isinstance(self.levels[0], str)

    def find_level_indices(self, coded: Array) -> Array:
        """The coded values -1 to 1 span the levels evenly. Centre points have a fraction."""
        return np.round((coded + 1) / 2 * (len(self.levels) - 1), 9)

    def decode_values(self, coded: Array) -> pd.Series[Any]:
        """The column of the run sheet."""
        indices = self.find_level_indices(coded)
        is_level = np.isin(indices, np.arange(len(self.levels)))
        values = np.array(self.levels)[np.where(is_level, indices, 0).astype(int)]
        if not self.is_numeric:
            return pd.Series(values)
        low, high = float(self.levels[0]), float(self.levels[-1])
        decimals = 4 - math.floor(math.log10(high - low))
        for row in np.flatnonzero(~is_level):  # centre and axial points
            values[row] = round(low + (high - low) * float(indices[row]), decimals) + 0.0
        return pd.Series(values.astype(int) if (values % 1 == 0).all() else values)


def parse_factors(options: DesignOptions) -> list[PlannedFactor]:
    """Validate `options.factors`, and the names of all the run sheet's columns."""
    given = options.factors
    count = given if isinstance(given, int) else len(given or ())
    if not 1 <= count <= MAX_FACTORS:
        raise InputError(f"factors must give 1 to {MAX_FACTORS} factors, got {count}.")
    if isinstance(given, int):
        given = list(_LETTERS[:count]) if count <= 25 else [f"F{j + 1}" for j in range(count)]
    seen = set(RESERVED_COLUMNS)
    for name in [*given, options.response]:
        if not (name.isprintable() and name.strip()) or name.strip()[0] in "=+-@#":
            raise InputError(
                f"A column name must be printable and not start with = + - @ or #, got {name!r}."
            )
        if fold_text(name) in seen:
            raise InputError(f"The run sheet would have two columns named {name!r}. Rename one.")
        seen.add(fold_text(name))
    for name in given:
        if set(name) & set(":,="):
            raise InputError(f"A factor's name must not contain : , or =, got {name!r}.")
    pairs = given.items() if isinstance(given, Mapping) else [(name, [-1, 1]) for name in given]
    return [_parse_levels(name.strip(), levels) for name, levels in pairs]


def _parse_levels(name: str, levels: object) -> PlannedFactor:
    if not isinstance(levels, list) or any(isinstance(x, list | dict) for x in levels):
        raise InputError(f"The levels of {name!r} must be a list such as [1, 2], got {levels!r}.")
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise InputError(f"Factor {name!r} must have 2 to {MAX_LEVELS} levels, got {len(levels)}.")
    labels = pd.Series(["" if x is None else str(x).strip() for x in levels], dtype="str")
    for label, missing in zip(labels, is_missing(labels), strict=True):
        if missing or not label.isprintable():
            reason = "would be read as a missing value" if missing else "is not printable"
            raise InputError(f"The level {label!r} of {name!r} {reason}. Rename it.")
    numbers = parse_plain_numbers(labels)
    is_numeric = not np.isnan(numbers).any()
    if is_numeric and np.abs(numbers).max() >= 1e15:
        raise InputError(f"The levels of {name!r} must be under 1e15 in size, got {levels!r}.")
    if len(set(numbers if is_numeric else map(fold_text, labels))) < len(levels):
        raise InputError(f"The levels of {name!r} must differ, ignoring case, got {levels!r}.")
    return PlannedFactor(name, tuple(np.sort(numbers).tolist() if is_numeric else labels))
