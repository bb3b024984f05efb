"""Bayesian answers to four questions about counts, with hand-written Stan programs."""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi load on first use, so that `pywrap --help` does not import pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
