"""Benchmarks: `peers` times pywrap beside other samplers, and `features` times whole commands."""
