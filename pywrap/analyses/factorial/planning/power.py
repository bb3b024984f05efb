"""What least squares can estimate from a layout: correlations of terms, and the power of tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from scipy.linalg import khatri_rao

from pywrap.analyses.factorial.planning.factors import PlannedFactor
from pywrap.analyses.factorial.planning.layout import Layout
from pywrap.analyses.factorial.planning.options import PowerOptions
from pywrap.core.arrays import Array
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list
from pywrap.inputs.cells import match_column_names

type Term = tuple[int, ...]  # factor indices; (j, j) is a square

TARGET_POWER = 0.8  # of `detectable_effect`
MAX_COLUMNS = 2100  # before aliased terms are merged; all pairs of 63 factors are within it
_RIDGE, _RANK_TOLERANCE = 1e-10, 1e-6  # relative to the row count


@dataclass(frozen=True)
class LinearModel:
    """Fixed blocks, and each term's columns, scaled so that a coefficient is an effect."""

    columns: dict[str, Array]
    block_columns: Array  # indicators, which also span the intercept

    @cached_property
    def information(self) -> dict[str, Array]:
        """Each term's cross-products, after projecting out the blocks and all other terms."""
        # With a small ridge, one inverse gives every Schur complement even if the rank is short.
        ridge = _RIDGE * len(self.block_columns)
        inverse = np.linalg.inv(self._cross_products + ridge * np.eye(len(self._cross_products)))
        stops = np.cumsum([x.shape[1] for x in self.columns.values()])
        return {
            name: np.linalg.inv(inverse[start:stop, start:stop]) - ridge * np.eye(stop - start)
            for name, start, stop in zip(self.columns, [0, *stops], stops, strict=False)
        }

    @cached_property
    def residual_df(self) -> int:
        return len(self.block_columns) - self.compute_rank(self._cross_products)

    def compute_rank(self, cross_products: Array) -> int:
        tolerance = _RANK_TOLERANCE * len(self.block_columns)
        return int(np.sum(np.linalg.eigvalsh(cross_products) > tolerance))

    @cached_property
    def _cross_products(self) -> Array:
        matrix = np.hstack([*self.columns.values(), self.block_columns])
        return np.asarray(matrix.T @ matrix)


def build_model(
    factors: Sequence[PlannedFactor], layout: Layout, order: int, term_names: Sequence[str] = ()
) -> LinearModel:
    """The terms named, or all up to `order`. An alias chain is kept under its first term."""
    names, is_composite = [factor.name for factor in factors], layout.kind == "central_composite"
    sizes = range(1, min(order, len(names)) + 1)
    _validate_column_count(0 if term_names else sum(math.comb(len(names), n) for n in sizes))
    terms = [_parse_term(text, names, is_composite) for text in term_names] or [
        *(term for size in sizes for term in combinations(range(len(names)), size)),
        *((j, j) for j in range(len(names)) if is_composite and order > 1),
    ]
    _validate_column_count(sum(math.prod(len(factors[j].levels) - 1 for j in t) for t in terms))
    contrasts = [_build_contrasts(f, x) for f, x in zip(factors, layout.coded.T, strict=True)]
    has_curvature = layout.centre_point_count > 0 and not is_composite
    is_centre = (layout.coded == 0).any(axis=1) & has_curvature
    blocks = np.eye(layout.block_index.max() + 1)[layout.block_index]
    columns, seen = {}, {np.ones((~is_centre).sum()).tobytes()}
    for term in sorted(terms, key=len):
        x = reduce(khatri_rao, (contrasts[j].T for j in term)).T
        corners = x[~is_centre]
        key = (corners * np.sign(corners.flat[np.abs(corners).argmax()]) + 0.0).tobytes()
        if key not in seen:
            seen.add(key)
            is_square = len(set(term)) < len(term)
            name = f"{names[term[0]]}^2" if is_square else ":".join(names[j] for j in term)
            # As in the audit, centre points do not identify a term confounded with blocks.
            is_blocked = x.shape[1] == 1 and np.allclose(abs(blocks.T @ x), blocks.T @ abs(x))
            columns[name] = x if is_square else x / 2 * (not is_blocked)
    if not columns:
        raise InputError(f"Every term of terms={list(term_names)} is aliased with the mean.")
    if has_curvature:
        columns["(curvature)"] = is_centre[:, None].astype(float)
    return LinearModel(columns, blocks)


def select_model(
    factors: Sequence[PlannedFactor], layout: Layout, options: PowerOptions
) -> LinearModel:
    """The model that `options` names, or the default one."""
    if options.order is not None or options.terms:
        return build_model(factors, layout, options.order or 1, options.terms or ())
    if layout.kind != "plackett_burman":
        model = build_model(factors, layout, 2)
        if model.residual_df or layout.kind == "central_composite":
            return model
    return build_model(factors, layout, 1)


def compute_power_table(model: LinearModel, options: PowerOptions) -> pd.DataFrame:
    """The power of each term's F test; with one degree of freedom, of the two-sided t test."""
    if not model.residual_df:
        raise InputError(
            f"The model leaves no residual degrees of freedom in {len(model.block_columns)} rows, "
            "so no test has a power. Add replicates, centre_points or runs, or name fewer terms."
        )
    rows, noncentralities = [], dict[int, float]()
    for name, information in model.information.items():
        df = model.compute_rank(information)
        error = power = detectable = math.nan
        if df:
            # The least favourable contrast, where a factor has several levels.
            error = options.sd / math.sqrt(information.diagonal().min())
            test = (df, model.residual_df, options.level)
            power = _compute_f_power(min(options.effect / error, 1e6) ** 2, *test)
            if df not in noncentralities:
                noncentralities[df] = _solve_noncentrality(*test)
            detectable = error * math.sqrt(noncentralities[df])
        rows.append((name, df, model.residual_df, float(options.effect), power, detectable))
    columns = ["term", "df", "residual_df", "effect", "power", "detectable_effect"]
    return pd.DataFrame(rows, columns=columns)


def build_correlation_table(model: LinearModel) -> pd.DataFrame:
    """The columns of the audit's `aliases`, for a design that has more than two levels."""
    centred = {name: x - x.mean(axis=0) for name, x in model.columns.items()}
    # Terms of several columns occur in full factorials only, where all terms are orthogonal.
    single = pd.DataFrame({name: x[:, 0] for name, x in centred.items() if x.shape[1] == 1})
    correlations, rows = single.corr(), []
    for name, x in centred.items():
        others = correlations[name].drop(name) if name in correlations else pd.Series()
        partial = [f"{r:+.2f} {other}" for other, r in others.items() if abs(r) >= 0.1]
        rank = model.compute_rank(model.information[name])
        is_blocked = bool(np.abs(model.block_columns.T @ x).max() > 1e-9)
        partial += ["blocks"] * (is_blocked and rank > 0)
        rows.append((name, "blocks" * (rank == 0), format_list(partial), rank == x.shape[1]))
    return pd.DataFrame(rows, columns=["term", "aliases", "partial_aliases", "estimable"])


def _build_contrasts(factor: PlannedFactor, coded: Array) -> Array:
    """Each level against the last, or the coded value itself for two levels."""
    level_count = len(factor.levels)
    if level_count == 2:
        return coded[:, None]
    contrasts = np.vstack([np.eye(level_count - 1), -np.ones(level_count - 1)])
    return np.asarray(contrasts[factor.find_level_indices(coded).astype(int)])


def _parse_term(text: str, names: Sequence[str], allows_squares: bool) -> Term:
    is_square = allows_squares and text.endswith("^2")
    parts = [text.removesuffix("^2")] if is_square else text.split(":")
    indices = {j for part in parts for j in match_column_names(part, names)}
    if len(indices) < len(parts):
        raise InputError(
            f"terms must be factors, or different factors joined by colons, got {text!r}. "
            f"The factors are {format_list(names)}."
        )
    return tuple(sorted(indices)) * (1 + is_square)


def _validate_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"A model may have {MAX_COLUMNS:,} columns, got {column_count:,}. Lower order, or "
            "name terms."
        )


def _compute_f_power(noncentrality: float, df: int, residual_df: int, level: float) -> float:
    critical = special.fdtri(df, residual_df, level)
    # SciPy's noncentral F is undefined at a noncentrality of exactly 0.
    return float(stats.ncf.sf(critical, df, residual_df, max(noncentrality, 1e-12)))


def _solve_noncentrality(df: int, residual_df: int, level: float) -> float:
    """The noncentrality at which the power is `TARGET_POWER`."""

    def compute_shortfall(noncentrality: float) -> float:
        return TARGET_POWER - _compute_f_power(noncentrality, df, residual_df, level)

    if compute_shortfall(0) <= 0:
        return 0.0
    upper = next((10.0**j for j in range(1, 10) if compute_shortfall(10.0**j) < 0), None)
    return math.inf if upper is None else float(optimize.brentq(compute_shortfall, 0, upper))
