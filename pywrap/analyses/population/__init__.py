"""The size of one population, from repeated counts with unknown detection (Raftery 1988)."""
