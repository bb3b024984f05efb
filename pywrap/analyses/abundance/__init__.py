"""Abundance at many sites from repeated counts: the N-mixture model (Royle 2004)."""
