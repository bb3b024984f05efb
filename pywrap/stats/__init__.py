"""Statistics on plain arrays: intervals, checks, cross-validation, reweighting, proposals."""
