"""One package for each analysis, all with the same modules. None imports another."""
