"""From data to a Spec: the structure, the family, the priors and the limits on size."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pywrap.analyses.factorial import selection
from pywrap.analyses.factorial.data import Adjustments, FactorialData, describe_values
from pywrap.analyses.factorial.design import count_terms
from pywrap.analyses.factorial.factors import CategoricalFactor
from pywrap.analyses.factorial.levels import validate_levels
from pywrap.analyses.factorial.options import FactorialOptions
from pywrap.analyses.factorial.priors import add_priors
from pywrap.analyses.factorial.regression import (
    MAX_COLUMNS,
    MAX_MATRIX_SIZE,
    MAX_TERMS,
    Predictor,
    Regression,
)
from pywrap.analyses.factorial.spec import FactorialSpec
from pywrap.components.clusters import is_nested, validate_clusters
from pywrap.core.errors import InputError

MAX_BLOCKS = 300
MAX_MIXED_MATRIX_SIZE = 5_000_000  # cells times columns, all of which every gradient reads
MAX_CLUSTER_LEVELS = 3000  # over all columns
MAX_INFERRED_CLUSTERS = 3
SUSPECTED_CLUSTER_P_VALUE = 0.001


def resolve_spec(data: FactorialData, options: FactorialOptions) -> FactorialSpec:
    """Choose the structure, the family and the priors, and reject a model beyond the limits."""
    for factor in data.design.factors:
        if isinstance(factor, CategoricalFactor):
            validate_levels(data.table, factor.name)
    terms = tuple(options.terms or ())
    predictor = Predictor(options.order, terms, options.intercept, options.standardise)
    _validate_term_count(data, predictor)
    blocked = Regression(data, predictor).blocked_chains if data.block_labels[1:] else []
    if any(len(chain.leading_term) == 1 for chain in blocked) and not options.is_sparse:
        data = data.apply_adjustments(Adjustments(block_is_cluster=True))
    _validate_groups(data)
    regression = Regression(data, predictor)
    validate_size(regression)
    if options.response is None:
        return FactorialSpec(predictor, adjustments=data.adjustments)
    if data.row_count < 3 and not (data.is_binary or options.declares_counts):
        raise InputError(
            f"Column {options.response!r} has only two values, which cannot separate an effect "
            "from noise. Replicate the runs."
        )
    is_measurement = not (data.is_binary or options.declares_counts)
    outliers = selection.find_outliers(regression) if is_measurement else ()
    if outliers and options.family == "auto":
        regression, outliers = _exclude_outliers(regression, outliers), ()
    spec = FactorialSpec(
        predictor,
        _choose_family(regression, options),
        adjustments=regression.data.adjustments,
        retained_outliers=tuple(sorted(outliers)),
    )
    if not data.clusters:
        spec = _choose_error_structure(spec, regression, options)
        regression = Regression(regression.data.apply_adjustments(spec.adjustments), predictor)
    for cluster in data.clusters:
        if cluster.level_count == data.row_count and spec.likelihood.auxiliary_name == "sigma":
            raise InputError(
                f"cluster column {cluster.column!r} differs in every row, so its effects cannot "
                "be separated from the residuals. Omit it."
            )
    return add_priors(spec, regression, options)


def _choose_error_structure(
    spec: FactorialSpec, regression: Regression, options: FactorialOptions
) -> FactorialSpec:
    """`spec` with any clusters that the call does not name or, failing those, unequal variances."""
    data = regression.data
    max_rows = MAX_MIXED_MATRIX_SIZE / regression.column_count
    allows_mixed = not options.is_sparse and regression.is_estimable.all()
    p_values = selection.find_clusters(regression)
    # A column that only numbers the settings cannot be told from an omitted interaction.
    clusters = [c for c in p_values if not is_nested(data.run_index, np.array(c.index))]
    clusters = clusters[:MAX_INFERRED_CLUSTERS]
    if clusters and allows_mixed and options.cluster is None:
        adjustments = replace(spec.adjustments, inferred_clusters=tuple(clusters))
        adjusted = data.apply_adjustments(adjustments)
        level_count = sum(cluster.level_count for cluster in adjusted.clusters)
        if level_count <= MAX_CLUSTER_LEVELS and len(adjusted.cell_row) <= max_rows:
            return replace(spec, adjustments=adjustments)
    suspects = (c.column for c, p in p_values.items() if p < SUSPECTED_CLUSTER_P_VALUE)
    spec = replace(spec, suspected_cluster=next(suspects, None))
    if allows_mixed and (options.family, spec.family, options.ridge) == ("auto", "normal", None):
        factor_index = selection.find_variance_factor(regression)
        return replace(spec, adjustments=replace(spec.adjustments, variance_factor=factor_index))
    return spec


def _validate_groups(data: FactorialData) -> None:
    if data.block_labels and not 2 <= len(data.block_labels) <= MAX_BLOCKS:
        raise InputError(
            f"Column {data.options.block!r} has {len(data.block_labels):,} different labels, and "
            f"there may be 2 to {MAX_BLOCKS} blocks. Merge them, or name the column as cluster."
        )
    validate_clusters(data.clusters)
    if (count := sum(cluster.level_count for cluster in data.clusters)) > MAX_CLUSTER_LEVELS:
        raise InputError(
            f"The cluster columns have {count:,} levels, and may have {MAX_CLUSTER_LEVELS:,}. "
            "Summarise each innermost cluster in one row."
        )


def _exclude_outliers(regression: Regression, outliers: tuple[int, ...]) -> Regression:
    """The regression without those rows. Raises InputError if the design needs them."""
    data = regression.data
    if regression.residual_df > len(outliers):
        adjustments = replace(data.adjustments, outlier_rows=outliers)
        reduced = Regression(data.apply_adjustments(adjustments), regression.predictor)
        if reduced.rank == regression.rank:
            return reduced
    rows = describe_values(data.table, data.outcome.name, outliers)
    raise InputError(
        f"The response is a gross outlier in {rows}, "
        "and the design cannot estimate the effects and the noise without it. Correct the value, "
        'lower the order or, if the value is right, set family="normal".'
    )


def _choose_family(regression: Regression, options: FactorialOptions) -> str:
    data = regression.data
    if data.is_binary:
        return "beta_binomial" if options.overdispersion and data.trials.max() > 1 else "binomial"
    if options.family != "auto":
        return options.family
    if options.exposure is not None:
        family = "negative_binomial"
    elif options.is_sparse or options.ridge is not None or isinstance(options.prior, Mapping):
        family = "normal"  # a prior in the outcome's units must not move to the log scale
    else:
        family = selection.select_family(regression)
    return "poisson" if family == "negative_binomial" and not options.overdispersion else family


def _validate_term_count(data: FactorialData, predictor: Predictor) -> None:
    factor_count = len(data.design.factors)
    if not predictor.terms and count_terms(factor_count, predictor.order) > MAX_TERMS:
        raise InputError(
            f"{factor_count} factors to order {predictor.order} make more than {MAX_TERMS:,} "
            "terms. Lower the order, or list the terms."
        )


def validate_size(regression: Regression) -> None:
    """Raise InputError if the model has no term, or too many."""
    data, predictor = regression.data, regression.predictor
    _validate_term_count(data, predictor)
    if predictor.standardise and not data.design.is_two_level:
        raise InputError("standardise=True needs factors of two levels. Omit it.")
    if (column_count := len(regression.requested_chains)) <= MAX_COLUMNS:
        for term in (chain.leading_term for chain in regression.dropped_chains):
            if len(set(term)) == 1:
                remedy = "Add axial points, or omit numeric" if term[1:] else "Omit a factor"
                raise InputError(
                    f"The design cannot separate {data.design.format_term(term)} from the terms, "
                    f"blocks and covariates before it. {remedy}."
                )
        if not regression.chains:
            raise InputError(
                "No term varies within a block, or at all, so no effect can be estimated. "
                "List other terms, or name the block as cluster."
            )
        column_count = regression.column_count
    max_size = MAX_MIXED_MATRIX_SIZE if data.is_binary or data.clusters else MAX_MATRIX_SIZE
    if column_count > MAX_COLUMNS or len(data.cell_row) * column_count > max_size:
        raise InputError(
            f"This model has {column_count:,} columns and {len(data.cell_row):,} distinct rows. "
            f"The limits are {MAX_COLUMNS} columns and {max_size:,} for their product. Lower the "
            "order, list the terms, or round or drop covariates."
        )
