"""Per-unit quantities, computed from the draws of mu, beta and tau without Stan."""
