"""Convert Parquet files and in-memory tables to pandas, without loss of integer precision."""

import io
from collections.abc import Mapping
from typing import Any

import pandas as pd

from pywrap.core.errors import InputError
from pywrap.inputs.request import ColumnRequest, check_row_count


def read_parquet(content: bytes, request: ColumnRequest) -> pd.DataFrame:
    """Read a Parquet file, with the index that pandas stored in it, if any."""
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        check_row_count(file.metadata.num_rows)
        header = file.schema_arrow.names
        names = [header[index] for index in request.select_columns(header, file.metadata.num_rows)]
        table = file.read(None if names == header else names, use_pandas_metadata=True)
        return _convert_arrow(table)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read the Parquet file ({error}). Save it again.") from error


def convert_frame(source: Any, request: ColumnRequest) -> pd.DataFrame:
    """Convert a mapping of columns, a series, or any frame that narwhals supports."""
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, pd.Series):
        return source.to_frame()
    if isinstance(source, Mapping):
        return _convert_mapping(source)
    import narwhals

    frame = narwhals.from_native(source, pass_through=True, allow_series=True)
    if isinstance(frame, narwhals.Series):
        frame = frame.to_frame()
    elif isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    elif hasattr(source, "__arrow_c_stream__") and frame is source:
        import pyarrow

        frame = narwhals.from_native(pyarrow.table(source))
    if not isinstance(frame, narwhals.DataFrame):
        raise InputError(
            "The table must be a data frame, a dict of columns, a path or an open file, "
            f"got {type(source).__name__}."
        )
    names = [frame.columns[index] for index in request.select_columns(frame.columns, len(frame))]
    return _convert_arrow(frame[:, names].to_arrow())


def _convert_arrow(table: Any) -> pd.DataFrame:
    import pyarrow

    # By default, integers with nulls become floats, and identifiers above 2**53 collide.
    nullable_types = {
        column.type: pd.UInt64Dtype() if column.type == pyarrow.uint64() else pd.Int64Dtype()
        for column in table.columns
        if pyarrow.types.is_integer(column.type) and column.null_count
    }
    frame: pd.DataFrame = table.to_pandas(types_mapper=nullable_types.get)
    return frame


def _convert_mapping(source: Mapping[Any, Any]) -> pd.DataFrame:
    def convert_column(values: Any) -> Any:
        if hasattr(values, "__arrow_c_stream__") and not isinstance(values, pd.Series):
            import pyarrow

            return _convert_arrow(pyarrow.table({"": pyarrow.chunked_array(values)}))[""].array
        # A list with None would become floats.
        has_none = isinstance(values, list | tuple) and any(value is None for value in values)
        return pd.array(values) if has_none else values

    try:
        return pd.DataFrame({name: convert_column(values) for name, values in source.items()})
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Cannot make a table of the dict ({error}). Give a list of the same length for each "
            "column."
        ) from error
