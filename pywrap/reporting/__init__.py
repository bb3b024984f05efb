"""Presenting a fit: the terminal, JSON, CSV, figures and the report. No statistics here."""
