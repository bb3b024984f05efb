"""Likelihood families, one record each."""
