"""Calibration and simulation studies, which write the tables of the docs."""
