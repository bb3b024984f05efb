"""The entry points: `fit_factorial`, and `audit_design` for a design that has no outcome yet."""

from collections.abc import Sequence
from typing import Any

from pywrap.analyses.factorial import check_tables, estimates, model, tables, text
from pywrap.analyses.factorial.choices import resolve_spec
from pywrap.analyses.factorial.conclusion import write_conclusion
from pywrap.analyses.factorial.data import FactorialData, prepare_data
from pywrap.analyses.factorial.options import FactorialOptions
from pywrap.analyses.factorial.plots import (
    plot_aliases,
    plot_arm_check,
    plot_balance,
    plot_interactions,
    plot_run_check,
)
from pywrap.analyses.factorial.predictive import compute_pointwise
from pywrap.analyses.factorial.residual_plots import (
    plot_half_normal,
    plot_qq,
    plot_residuals,
    plot_surface,
)
from pywrap.analyses.factorial.sections import write_sections
from pywrap.analyses.factorial.spec import FactorialSpec
from pywrap.inputs import TableSource
from pywrap.workflow.analysis import Analysis
from pywrap.workflow.entry import expose_options, run_analysis
from pywrap.workflow.fit import Fit


class FactorialFit(Fit[FactorialOptions, FactorialData, FactorialSpec]):
    """The result of `fit_factorial` or `audit_design`."""

    analysis = Analysis(
        name="factorial",
        title="Factorial experiment",
        options_type=FactorialOptions,
        spec_type=FactorialSpec,
        prepare_data=prepare_data,
        resolve_spec=resolve_spec,
        build_job=model.build_job,
        label_draws=model.label_draws,
        outputs=estimates.OUTPUTS,
        write_answer=text.write_answer,
        write_notes=text.write_notes,
        describe_model=text.describe_model,
        describe_priors=text.describe_priors,
        compute_pointwise=compute_pointwise,
        write_sections=write_sections,
    )

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.data = self.data.apply_adjustments(self.spec.adjustments)

    design = tables.summarize_design
    cells = tables.list_cells
    aliases = tables.list_aliases
    balance = tables.compute_balance
    effects = estimates.compute_effects
    importance = estimates.compute_importance
    means = estimates.compute_means
    contrasts = estimates.compute_contrasts
    optimum = estimates.compute_optimum
    conditional_effects = estimates.compute_conditional_effects
    residuals = check_tables.compute_residuals
    settings = tables.compute_settings
    curvature = tables.compute_curvature
    activity = tables.compute_activity
    lenth = tables.compute_lenth
    check_by_run = check_tables.check_runs
    check_by_arm = check_tables.check_arms
    compare_orders = check_tables.compare_orders
    sensitivity = check_tables.compute_sensitivity
    plot_interactions = plot_interactions
    plot_aliases = plot_aliases
    plot_balance = plot_balance
    plot_check = plot_run_check
    plot_check_by_arm = plot_arm_check
    plot_residuals = plot_residuals
    plot_qq = plot_qq
    plot_half_normal = plot_half_normal
    plot_surface = plot_surface
    conclusion = write_conclusion
    sections = write_sections


@expose_options(FactorialOptions)
def fit_factorial(table: TableSource, **keywords: Any) -> FactorialFit:
    """Estimate the effects of factors, and rank their settings.

    The table has a row for each experimental unit. The priors that can be set are `intercept`,
    `coefficients`, `covariates`, `blocks`, `curvature`, `cluster_sd`, and `sigma` or `dispersion`.
    `prior="sparse"` gives the coefficients a spike and slab.

    Examples
    --------
    >>> schools = pywrap.example("schools_simulated")
    >>> fit = pywrap.fit_factorial(schools, response="grade", factors=["PA", "IT", "SPBP"])
    >>> effects = fit.effects()
    """
    return run_analysis(FactorialFit, table, keywords)


def audit_design(
    table: TableSource,
    *,
    factors: Sequence[str],
    covariates: Sequence[str] | None = None,
    block: str | None = None,
    order: int = 2,
    terms: Sequence[str] | None = None,
    level: float = 0.95,
    seed: int | None = None,
) -> FactorialFit:
    """Find a design's runs, aliases and covariate balance. It needs no outcome, and no Stan.

    Parameters
    ----------
    table : DataFrame, mapping of columns, path or open file
        The design, with a row for each experimental unit.
    factors : sequence of str
        Columns with two or more levels each, in any coding.
    covariates : sequence of str, optional
        Columns measured before treatment, to check for balance.
    block : str, optional
        The column of blocks.
    order : int, default 2
        The highest order of interaction.
    terms : sequence of str, optional
        The terms to audit instead of all up to `order`, such as "PA:IT".
    level : float, default 0.95
        The fraction of re-randomisations within each `chance_limit`.
    seed : int, optional
        The same seed gives the same re-randomisations. Drawn if not given.

    Returns
    -------
    FactorialFit
        With the tables `design`, `cells`, `aliases` and `balance`.
    """
    return fit_factorial(
        table,
        factors=factors,
        covariates=covariates,
        block=block,
        order=order,
        terms=terms,
        level=level,
        seed=seed,
    )
