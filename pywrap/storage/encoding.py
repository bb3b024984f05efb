"""Models and tables as JSON values and numeric arrays, so that loading them runs no code."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pywrap.core.draws import Variable
from pywrap.engine import RunRecord
from pywrap.storage.records import FittedModel

type Arrays = dict[str, NDArray[Any]]


def add_array(arrays: Arrays, values: NDArray[Any]) -> str:
    """Store `values`, and return the key by which the JSON refers to them."""
    key = f"array{len(arrays)}"
    arrays[key] = values
    return key


def encode_models(models: Mapping[str, FittedModel[Any]], arrays: Arrays) -> dict[str, Any]:
    return {
        name: {
            "spec": convert_to_builtins(model.spec),
            "run": convert_to_builtins(model.run),
            "statistics": {key: add_array(arrays, x) for key, x in model.statistics.items()},
            "posterior": {
                key: {
                    "values": add_array(arrays, variable.values),
                    "coords": {d: convert_to_builtins(list(c)) for d, c in variable.coords.items()},
                }
                for key, variable in model.posterior.items()
            },
        }
        for name, model in models.items()
    }


def decode_models[SpecT](
    record: Mapping[str, Any], arrays: Mapping[str, Any], spec_type: type[SpecT]
) -> dict[str, FittedModel[SpecT]]:
    return {
        name: FittedModel(
            msgspec.convert(model["spec"], spec_type),
            {k: Variable(arrays[v["values"]], v["coords"]) for k, v in model["posterior"].items()},
            {key: arrays[array_key] for key, array_key in model["statistics"].items()},
            model["run"] and msgspec.convert(model["run"], RunRecord),
        )
        for name, model in record.items()
    }


def convert_to_builtins(value: Any) -> Any:
    """Dataclasses and NumPy values as JSON values."""
    return msgspec.to_builtins(value, enc_hook=lambda other: other.tolist())


def encode_table(table: pd.DataFrame, arrays: Arrays) -> dict[str, Any]:
    return {
        "index": _encode_column(table.index.to_series(), arrays),
        "columns": [{"name": str(name), **_encode_column(c, arrays)} for name, c in table.items()],
    }


def decode_table(record: Mapping[str, Any], arrays: Arrays) -> pd.DataFrame:
    columns = {column["name"]: _decode_column(column, arrays) for column in record["columns"]}
    index = pd.Index(_decode_column(record["index"], arrays))
    if index.dtype == object:
        index = index.map(_freeze_list)  # the labels of a MultiIndex
    return pd.DataFrame(columns, index=range(len(index))).set_axis(index)


def _encode_column(column: pd.Series[Any], arrays: Arrays) -> dict[str, Any]:
    """Numbers as they are; all else as codes into a list of labels, with -1 for missing."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufb":
        return {"values": add_array(arrays, column.to_numpy())}
    if isinstance(column.dtype, pd.CategoricalDtype):
        used = column.cat.remove_unused_categories().cat
        codes, labels = used.codes.to_numpy(), used.categories.tolist()
        kind = {"dtype": "category", "ordered": bool(used.ordered)}
    else:
        hashable = column.map(_freeze_list) if column.dtype == object else column
        codes, distinct = pd.factorize(hashable)
        labels, kind = distinct.tolist(), {"dtype": _name_dtype(column)}
    return {"codes": add_array(arrays, codes), "labels": list(map(_encode_label, labels)), **kind}


def _decode_column(record: Mapping[str, Any], arrays: Arrays) -> pd.Series[Any]:
    if "values" in record:
        return pd.Series(arrays[record["values"]])
    codes, labels = arrays[record["codes"]], record["labels"]
    if record["dtype"] == "category":
        return pd.Series(pd.Categorical.from_codes(codes, labels, record["ordered"]))
    cells = pd.Series([*labels, None], dtype=object).to_numpy()[codes]
    return pd.Series(cells, dtype=object).astype(record["dtype"])


def _name_dtype(column: pd.Series[Any]) -> str:
    """The dtype that restores a column. Dates and other objects come back as text."""
    dtype_by_kind = {"b": "boolean", "i": "Int64", "u": "UInt64", "f": "Float64"}
    return "str" if column.dtype == "str" else dtype_by_kind.get(column.dtype.kind, "object")


def _freeze_list(cell: Any) -> Any:
    return tuple(cell) if isinstance(cell, list) else cell


def _encode_label(label: Any) -> Any:
    if isinstance(label, tuple):
        return list(map(_encode_label, label))
    if isinstance(label, np.number | np.bool_):
        return label.item()
    return label if isinstance(label, int | float) else str(label)
