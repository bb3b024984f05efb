"""The fit of one group of `by=`, as a worker computes it."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

import pywrap
from pywrap.core.errors import ConvergenceError, InputError, StanError, ToolchainError
from pywrap.core.notes import Note
from pywrap.core.options import Options
from pywrap.engine import Diagnostics
from pywrap.inputs import LoadedTable
from pywrap.inputs.columns import find_column
from pywrap.storage.checkpoints import deserialize_models, serialize_models
from pywrap.workflow.fit import Fit
from pywrap.workflow.pipeline import create_fit, restore_fit

type Columns = dict[Any, list[Any]]  # a small table, cheaper to send and keep than a DataFrame


@dataclass(frozen=True)
class GroupResult:
    tables: dict[str, Columns] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    diagnostics: Diagnostics | None = None
    failure: tuple[str, str] | None = None  # its kind, and the reason


@dataclass(frozen=True)
class Group:
    fit_type: type[Fit[Any, Any, Any]]
    source: LoadedTable
    options: Options

    def compute_checkpoint_name(self) -> str:
        """A hash of all that affects the draws, so that stale ones are never resumed."""
        table = self.source.frame
        names = self.options.list_columns()
        columns = [find_column(table, n) for n in names] or [c for _, c in table.items()]
        content = [(column.name, column.tolist(), _describe_dtype(column)) for column in columns]
        key = (pywrap.__version__, self.fit_type.analysis.name, self.options.to_keywords(), content)
        return f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.npz"

    def restore_checkpoint(self, checkpoint: bytes | None) -> Fit[Any, Any, Any] | None:
        """The fit in a checkpoint, or None if that is absent or damaged."""
        models = checkpoint and deserialize_models(checkpoint, self.fit_type.analysis.spec_type)
        return restore_fit(self.fit_type, self.source, self.options, models) if models else None


def _describe_dtype(column: pd.Series[Any]) -> object:
    """A categorical's order decides which level is high, so it is part of the data."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.categories.tolist(), column.cat.ordered
    return None


def fit_group(group: Group, checkpoint: bytes | None) -> tuple[GroupResult, bytes | None]:
    """The group's result and, if it was sampled, a new checkpoint. Only the toolchain raises."""
    # The workers already occupy the cores, and the draws do not depend on this setting.
    serial_options = replace(group.options, parallel_chains=1)
    try:
        restored, failure = group.restore_checkpoint(checkpoint), None
        try:
            fit = restored or create_fit(group.fit_type, group.source, serial_options)
        except ConvergenceError as error:
            fit, failure = error.fit, ("convergence", str(error))
        tables = {key: table.to_dict("list") for key, table in fit.tables().items()}
        result = GroupResult(tables, fit.notes, fit.diagnostics, failure)
    except InputError as error:
        return GroupResult(failure=("input", str(error))), None
    except Exception as error:
        if isinstance(error, ToolchainError) and not isinstance(error, StanError):
            raise
        return GroupResult(failure=("error", f"{type(error).__name__}: {error}")), None
    return result, None if restored or failure else serialize_models(fit.models)
