"""Shrunk rates: many units' events out of trials, partly pooled and ranked."""
