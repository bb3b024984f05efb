"""The tuning of the Stan programs. It affects speed, and not the posterior."""
