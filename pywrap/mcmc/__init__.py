"""A Metropolis-Hastings sampler for studying chains, and plots for any draws."""
