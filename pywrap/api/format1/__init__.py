"""The migration from format 1, which release 0.1.0 wrote.

Format 1 holds the call, the table and Stan's raw draws, but not the model. Each analysis's module
here recovers the Spec with a frozen copy of that release's rules, and labels the draws:

    migrate_fit(table, keywords, runs) -> Migration

Those rules must not follow later changes of default.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from pywrap.core.draws import Posterior, label_by_position
from pywrap.engine import Diagnostics, Run, RunRecord
from pywrap.storage.encoding import Arrays
from pywrap.storage.netcdf import Archive
from pywrap.storage.records import FittedModel, SavedFit


@dataclass(frozen=True)
class Migration:
    keywords: Mapping[str, Any]  # of the current options record
    # A Spec and a Posterior for each run, by the run's name. The main one is always present, with
    # an empty Posterior if nothing was sampled.
    models: Mapping[str, tuple[Any, Posterior]]


def migrate_archive(archive: Archive) -> SavedFit:
    record = archive.record
    table = _decode_table(record["table"], archive.arrays)
    runs = {
        name: _decode_run(run, archive.arrays, f"run{index}")
        for index, (name, run) in enumerate(record["runs"].items())
    }
    keywords = dict(record["options"])
    keywords |= keywords.pop("sampler")
    module = import_module(f"{__name__}.{archive.analysis}")
    migration: Migration = module.migrate_fit(table, keywords, runs)
    models = {}
    for name, (spec, posterior) in migration.models.items():
        if (run := runs.get(name)) is None:
            models[name] = FittedModel(spec)
        else:
            variables = posterior if run.record.diagnostics.ok else label_by_position(run.values)
            models[name] = FittedModel(spec, variables, run.statistics, run.record)
    return SavedFit(archive.analysis, migration.keywords, table, [], models, {})


def _decode_run(record: Mapping[str, Any], arrays: Arrays, prefix: str) -> Run:
    values, statistics = (
        {key: arrays[f"{prefix}.{part}.{key}"] for key in record[part]}
        for part in ("values", "statistics")
    )
    fields = {key: record[key] for key in ("program", "settings", "attempts", "cmdstan")}
    diagnostics = Diagnostics(**record["diagnostics"])
    return Run(values, statistics, RunRecord(diagnostics=diagnostics, **fields))


def _decode_table(record: list[dict[str, Any]], arrays: Arrays) -> pd.DataFrame:
    """The first entry is the index."""
    index, *columns = (_decode_column(c, arrays[f"column{i}"]) for i, c in enumerate(record))
    names = [column["name"] for column in record[1:]]
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index=index)


def _decode_column(record: Mapping[str, Any], stored: Any) -> Any:
    if "ordered" in record:
        return pd.Categorical.from_codes(stored, record["values"], record["ordered"])
    if "values" in record:  # a missing value has the code -1, which selects the last
        cells = np.array([*record["values"], None], dtype=object)[stored]
        return pd.Series(cells).infer_objects().array
    return stored
