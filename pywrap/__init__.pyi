from .analyses.abundance.fit import fit_abundance as fit_abundance
from .analyses.dose.fit import fit_dose as fit_dose
from .analyses.factorial.fit import audit_design as audit_design
from .analyses.factorial.fit import fit_factorial as fit_factorial
from .analyses.factorial.planning.plan import create_design as create_design
from .analyses.population.fit import fit_population as fit_population
from .analyses.rates.fit import fit_rates as fit_rates
from .api.examples import example as example
from .api.loading import load as load
from .api.registry import ANALYSES as ANALYSES
from .core.errors import ConvergenceError as ConvergenceError
from .core.errors import InputError as InputError
from .core.errors import ToolchainError as ToolchainError
from .core.notes import Note as Note
from .inputs import read_table as read_table
from .mcmc.metropolis import metropolis as metropolis
from .mcmc.plots import plot_autocorrelation as plot_autocorrelation
from .mcmc.plots import plot_histograms as plot_histograms
from .mcmc.plots import plot_pairs as plot_pairs
from .mcmc.plots import plot_trace as plot_trace
from .mcmc.proposals import Proposal as Proposal
from .mcmc.proposals import hessian_walk as hessian_walk
from .mcmc.proposals import random_walk as random_walk
from .workflow.fit import Fit as Fit
from .workflow.fitset import FitSet as FitSet

__version__: str
