"""Convert files and data frames to validated columns."""

from pywrap.inputs.loading import LoadedTable, TableSource, load_table, read_table

__all__ = ["LoadedTable", "TableSource", "load_table", "read_table"]
