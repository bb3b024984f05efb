"""The numerics of the N-mixture model, on plain arrays."""
