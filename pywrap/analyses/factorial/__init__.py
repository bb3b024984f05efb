"""Two-level factorial experiments: the design, its effects, and the best settings."""
