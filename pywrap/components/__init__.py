"""Model components that several analyses share: priors, links, families, design matrices."""
