"""The three kinds of factor: two-level, categorical and numeric.

A setting holds one coded value for each factor. NaN stands for the mean over a factor's levels or,
for a numeric factor, for its centre. `power` is 2 in a numeric factor's quadratic term, else 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert

from pywrap.core.arrays import Array

type Level = str | float


def format_difference(level: Level, reference: Level) -> str:
    """For example "b - a", or "1 - (-1)"."""
    return (
        f"{level} - ({reference})" if str(reference).startswith("-") else f"{level} - {reference}"
    )


@dataclass(frozen=True)
class Factor:
    """A two-level factor, coded -1 and +1, with 0 at a centre point. Levels are the user's."""

    name: str
    low: Level
    high: Level
    centre: Level | None = None

    @property
    def is_two_level(self) -> bool:
        return type(self) is Factor

    @property
    def grid(self) -> Array:
        """The coded values at which means and contrasts are reported."""
        return np.array([-1.0, 1.0])

    def get_level(self, value: float) -> Level:
        if value == 0 and self.centre is not None:
            return self.centre
        return self.low if value < 0 else self.high

    def describe_levels(self) -> str:
        return f"{self.name} {self.low} to {self.high}"

    def build_basis(self, values: Array, power: int) -> Array:
        """The factor's columns in a term, as (setting, column)."""
        return np.nan_to_num(values)[:, None] ** power

    def list_contrasts(self, power: int) -> dict[str, Array]:
        """The weights on `grid` of each of the factor's effects, by label."""
        return {format_difference(self.high, self.low): np.sign(self.grid)}

    def assign_arms(self, values: Array, power: int) -> Array:
        """Each setting's side of each contrast: -1, +1, or 0 for neither."""
        return np.sign(values)[:, None]


@dataclass(frozen=True, kw_only=True)
class CategoricalFactor(Factor):
    """Three or more unordered levels, coded by their index."""

    levels: tuple[Level, ...]

    @property
    def grid(self) -> Array:
        return np.arange(len(self.levels), dtype=float)

    def get_level(self, value: float) -> Level:
        return self.levels[int(value)]

    def describe_levels(self) -> str:
        return f"{self.name} {', '.join(map(str, self.levels))}"

    def build_basis(self, values: Array, power: int) -> Array:
        """Orthogonal Helmert contrasts of mean square 1, so that one prior treats levels alike."""
        count = len(self.levels)
        return np.asarray((values[:, None] == self.grid) @ helmert(count).T * -np.sqrt(count))

    def list_contrasts(self, power: int) -> dict[str, Array]:
        first, *others = np.eye(len(self.levels))
        pairs = zip(self.levels[1:], others, strict=True)
        return {format_difference(level, self.low): row - first for level, row in pairs}

    def assign_arms(self, values: Array, power: int) -> Array:
        contrasts = np.array(list(self.list_contrasts(power).values()))
        return np.asarray(contrasts.T[values.astype(int)])


@dataclass(frozen=True)
class NumericFactor(Factor):
    """A quantity with a linear and a quadratic term, coded -1 at `low` and +1 at `high`."""

    @property
    def grid(self) -> Array:
        return np.array([-1.0, 0.0, 1.0])

    def decode(self, values: Array) -> Array:
        """From coded values to the user's units."""
        low, high = float(self.low), float(self.high)
        return (low + high) / 2 + values * (high - low) / 2

    def get_level(self, value: float) -> Level:
        level = float(f"{self.decode(np.asarray(value)):.10g}")
        return int(level) if level.is_integer() else level

    def list_contrasts(self, power: int) -> dict[str, Array]:
        if power == 1:
            return super().list_contrasts(power)
        label = format_difference(f"mean({self.low}, {self.high})", self.get_level(0))
        return {label: np.array([0.5, -1, 0.5])}

    def assign_arms(self, values: Array, power: int) -> Array:
        return super().assign_arms(values if power == 1 else np.abs(values) - 0.5, power)
