"""`fit_dose` and its result."""

from typing import Any

from pywrap.analyses.dose import check_tables, checks, model, notes, tables, text
from pywrap.analyses.dose.choices import resolve_spec
from pywrap.analyses.dose.data import DoseData, prepare_data
from pywrap.analyses.dose.options import DoseOptions
from pywrap.analyses.dose.plots import plot_check, plot_curves
from pywrap.analyses.dose.spec import DoseSpec
from pywrap.inputs import TableSource
from pywrap.workflow.analysis import Analysis
from pywrap.workflow.entry import expose_options, run_analysis
from pywrap.workflow.fit import Fit


class DoseFit(Fit[DoseOptions, DoseData, DoseSpec]):
    """Fitted dose-response curves."""

    analysis = Analysis(
        name="dose",
        title="Dose-response",
        options_type=DoseOptions,
        spec_type=DoseSpec,
        prepare_data=prepare_data,
        resolve_spec=resolve_spec,
        build_job=model.build_job,
        label_draws=model.label_draws,
        outputs=tables.OUTPUTS,
        write_answer=text.write_answer,
        write_notes=notes.write_notes,
        describe_model=text.describe_model,
        describe_priors=text.describe_priors,
        compute_pointwise=checks.compute_pointwise,
    )

    lethal_dose = tables.compute_lethal_doses
    effective_dose = tables.compute_effective_doses
    lethal_time = tables.compute_lethal_times
    benchmark_dose = tables.compute_benchmark_doses
    model_probabilities = tables.compute_model_probabilities
    potency = tables.compute_potency
    parallelism = check_tables.compute_parallelism
    classical = check_tables.compute_classical
    curve = tables.compute_curve
    predictive_check = check_tables.compute_predictive_check
    goodness_of_fit = check_tables.compute_goodness_of_fit
    prior_sensitivity = check_tables.compute_prior_sensitivity
    compare_links = check_tables.compare_links
    compare_slopes = check_tables.compare_slopes
    plot = plot_curves
    plot_check = plot_check


@expose_options(DoseOptions)
def fit_dose(table: TableSource, **keywords: Any) -> DoseFit:
    """Fit dose-response curves, and estimate doses such as the LD50 or the EC10.

    Name `events` or `survivors`, with `trials` unless each row is one subject; or name both; or
    name a `response`. A prior may be given for each name that the fit's `priors()` lists.

    Examples
    --------
    >>> fit = pywrap.fit_dose(pywrap.example("beehive"), dose="dose", events="y", seed=1)
    >>> table = fit.lethal_dose([0.5, 0.9])
    """
    return run_analysis(DoseFit, table, keywords)
