"""Plan an experiment: its runs, their order, and what they can estimate."""
