"""The exceptions that a call can raise."""

from typing import Any


class InputError(ValueError):
    """The data or the arguments cannot be used. The message names the cause and the remedy."""


class ToolchainError(RuntimeError):
    """Stan could not be found, built or run. The message gives the remedy."""


class StanError(ToolchainError):
    """A compiled program failed on these data."""


class ConvergenceError(RuntimeError):
    """The sampler's checks failed.

    Parameters
    ----------
    message : str
        The checks that failed, and the remedy.
    fit : Fit, optional
        The failed fit. It gives the diagnostics, the draws, and any results that need no draws.
    """

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit
