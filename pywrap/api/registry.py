"""The analyses by name. Each is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pywrap.core.options import Options

if TYPE_CHECKING:
    from pywrap.workflow.fit import Fit

# Each name is a package in `pywrap.analyses`, a command, and the suffix of a `fit_` function.
ANALYSES = {
    "dose": "lethal doses, such as the LD50, from dose-response counts",
    "rates": "shrunk rates and ranks of many units, from events in trials or over an exposure",
    "factorial": "effects and best settings from a factorial experiment",
    "population": "the size of one population, from repeated counts",
    "abundance": "abundance at many sites, from repeated counts at each",
}


def get_fit_type(name: str) -> type[Fit[Any, Any, Any]]:
    """The result class of an analysis. Its `analysis` attribute has the rest."""
    module = import_module(f"pywrap.analyses.{name}.fit")
    fit_type: type[Fit[Any, Any, Any]] = getattr(module, f"{name.capitalize()}Fit")
    return fit_type


def get_options_type(name: str) -> type[Options]:
    """The options record of an analysis, without importing its numerics."""
    module = import_module(f"pywrap.analyses.{name}.options")
    options_type: type[Options] = getattr(module, f"{name.capitalize()}Options")
    return options_type
