"""Saved fits: their records, and their netCDF and checkpoint files."""
