"""The dose axis, and the batches of subjects that every model is fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from pywrap.core.arrays import Array, Index, Mask


@dataclass(frozen=True)
class DoseAxis:
    """The scale x on which the predictor is linear: a logarithm of the dose, or the dose."""

    base: float | None  # None on the linear scale
    x_name: str  # "ln(conc)"
    dose_name: str  # "conc"

    @property
    def log_base(self) -> float:
        """The change in ln(dose) per unit of x; 0 on the linear scale."""
        return math.log(self.base or 1)

    def convert_to_dose(self, x: Array) -> Array:
        with np.errstate(over="ignore"):
            return x if self.base is None else np.power(self.base, x)

    def convert_to_x(self, dose: Array) -> Array:
        """The x of each dose; on the log scale, 0 for a dose of 0."""
        if self.base is None:
            return dose
        return np.log(np.where(dose == 0, 1, dose)) / math.log(self.base)


@dataclass(frozen=True)
class Batches:
    """Sets of subjects that were dosed together, as parallel arrays.

    With times, a batch is a cohort's subjects at risk in one interval. For a `response`, it is one
    row, with the value as `events` and 1 trial.
    """

    curve: Index
    dose: Array  # 0 for controls
    x: Array  # 0 for controls
    control: Mask
    replicate: Index  # distinguishes the batches of one curve and dose
    events: Array
    trials: Array
    unit: Index  # the combination of a curve and cluster levels
    start: Array  # of the interval (start, time]; 0 without times
    time: Array  # 1 without times

    @classmethod
    def create(cls, curve: Index, dose: Array, x: Array, control: Mask, **others: Any) -> Self:
        """Batches in which the fields that are not given take neutral values."""
        neutral = {
            "replicate": 0,
            "events": 0.0,
            "trials": 1.0,
            "unit": 0,
            "start": 0.0,
            "time": 1.0,
        }
        arrays = {name: np.broadcast_to(v, len(curve)) for name, v in (neutral | others).items()}
        return cls(curve, dose, x, control, **arrays)

    def __len__(self) -> int:
        return len(self.curve)

    def __getitem__(self, index: Index | Mask | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def sort_into_runs(self, *names: str) -> tuple[Index, Index]:
        """The order by curve, dose and the named fields, and the start of each run of equals."""
        others = [getattr(self, name) for name in reversed(names)]
        keys = np.array([*others, self.x, ~self.control, self.curve])
        order = np.lexsort(keys)
        return order, find_run_starts(keys[:, order])

    def sum_counts(self, *names: str) -> Self:
        """The totals of each curve, dose and named field, with a curve's controls first."""
        order, starts = self.sort_into_runs(*names)
        return replace(
            self[order[starts]],
            events=np.add.reduceat(self.events[order], starts),
            trials=np.add.reduceat(self.trials[order], starts),
        )

    def count_responses(self, falling: Mask) -> Array:
        """The events, or the non-events on a falling curve. `falling` is indexed by curve."""
        return np.where(falling[self.curve], self.trials - self.events, self.events)


def find_run_starts(keys: Array | Index) -> Index:
    """The first index of each run of equal columns in `keys`, shaped (key, element)."""
    return np.flatnonzero(np.append(True, np.diff(keys).any(axis=0)))
