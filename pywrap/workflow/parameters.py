"""The table of parameters that every analysis registers."""

from pywrap.mcmc.summary import summarize_parameters as summarize_parameters

PARAMETERS_CAPTION = "The model's parameters, with the sampler's checks on each"
