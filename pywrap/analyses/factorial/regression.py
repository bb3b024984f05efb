"""The design matrix: an intercept, the columns of each term, curvature, covariates and blocks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import helmert, orth
from scipy.special import expit

from pywrap.analyses.factorial.data import FactorialData, group_rows
from pywrap.analyses.factorial.design import AliasChain, Term, build_term_columns
from pywrap.analyses.factorial.levels import Signs
from pywrap.analyses.factorial.options import MAX_FACTORS
from pywrap.components.clusters import is_nested
from pywrap.core.arrays import Array, Index, Mask
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_list
from pywrap.inputs.cells import match_column_names

MAX_TERMS = 50_000  # before aliased terms are merged
MAX_COLUMNS = 600
MAX_MATRIX_SIZE = 100_000_000  # cells times columns


@dataclass(frozen=True)
class Predictor:
    """Which columns the linear predictor has. It is part of the Spec."""

    order: int
    terms: tuple[str, ...] = ()  # if given, these replace all terms up to `order`
    intercept: bool = True
    standardise: bool = False


@dataclass(frozen=True)
class Regression:
    """A predictor applied to an experiment."""

    data: FactorialData
    predictor: Predictor

    @cached_property
    def requested_chains(self) -> list[AliasChain]:
        design = self.data.design
        names, numeric = [factor.name for factor in design.factors], design.numeric_factors
        listed = dict.fromkeys(parse_term(text, names, numeric) for text in self.predictor.terms)
        return design.group_aliases(listed or design.list_terms(self.predictor.order))

    @cached_property
    def blocked_chains(self) -> list[AliasChain]:
        """The chains that are confounded with blocks, and have no column."""
        return [c for c in self.requested_chains if self._is_constant_in_blocks(c.leading_term)]

    def list_blocked_terms(self) -> list[Term]:
        """The terms that are confounded with blocks, including those of a higher order."""
        terms = [chain.leading_term for chain in self.blocked_chains]
        if self.data.block_labels:
            requested = {term for chain in self.requested_chains for term in chain.terms}
            others = (c for c in self.data.design.all_chains if requested.isdisjoint(c.terms))
            terms += [c.leading_term for c in others if self._is_constant_in_blocks(c.leading_term)]
        return terms

    @cached_property
    def chains(self) -> list[AliasChain]:
        omitted = {*self.blocked_chains, *self.dropped_chains}
        return [chain for chain in self.requested_chains if chain not in omitted]

    @cached_property
    def dropped_chains(self) -> list[AliasChain]:
        """Unless every factor has two levels, the chains that earlier ones leave inestimable."""
        design, dropped = self.data.design, list[AliasChain]()
        if design.is_two_level:
            return dropped
        run = self.data.cell_run
        x = np.column_stack([np.ones(len(run)), design.is_centre_point[run], self.nuisance_columns])
        basis = orth(x)
        for chain in (c for c in self.requested_chains if c not in self.blocked_chains):
            columns = design.build_columns(design.runs, chain.leading_term)[run]
            left, sizes, _ = np.linalg.svd(columns - basis @ (basis.T @ columns), False)
            if np.sum(sizes > 1e-6) < columns.shape[1]:
                dropped.append(chain)
            else:
                basis = np.hstack([basis, left])
        return dropped

    @property
    def terms(self) -> list[Term]:
        return [chain.leading_term for chain in self.chains]

    @property
    def term_names(self) -> list[str]:
        return [self.data.design.format_term(term) for term in self.terms]

    @cached_property
    def contrast_labels(self) -> list[list[str]]:
        """For each term, a label for each of its effects. A term has as many columns."""
        return [self.data.design.label_contrasts(term) for term in self.terms]

    @cached_property
    def term_index(self) -> Index:
        """The term of each effect, and of each coefficient."""
        return np.repeat(np.arange(len(self.chains)), list(map(len, self.contrast_labels)))

    @property
    def effect_names(self) -> list[str]:
        """For example "water", or "variety[b - a]" where a term has several effects."""
        pairs = zip(self.term_names, self.contrast_labels, strict=True)
        return [f"{name}[{x}]" if labels[1:] else name for name, labels in pairs for x in labels]

    @property
    def coefficient_names(self) -> list[str]:
        """For example "water", or "variety[1]" for a factor's first Helmert contrast."""
        pairs = zip(self.term_names, map(len, self.contrast_labels), strict=True)
        return [f"{name}[{i + 1}]" if n > 1 else name for name, n in pairs for i in range(n)]

    @cached_property
    def arm_signs(self) -> Array:
        """Each run's side of each effect, as (run, effect)."""
        return np.hstack([self.data.design.assign_arms(term) for term in self.terms])

    @cached_property
    def column_slices(self) -> dict[str, slice]:
        """The columns of each kind that this model has, keyed by the name of their prior."""
        sizes = {
            "intercept": int(self.predictor.intercept),
            "coefficients": len(self.term_index),
            "curvature": int(self.data.design.is_centre_point.any()),
            "covariates": len(self.data.covariates.terms),
            "blocks": len(self.data.block_labels[1:]),
        }
        stops = np.cumsum(list(sizes.values())).tolist()
        return {
            name: slice(stop - size, stop)
            for (name, size), stop in zip(sizes.items(), stops, strict=True)
            if size
        }

    @property
    def column_count(self) -> int:
        return int(max(columns.stop for columns in self.column_slices.values()))

    def build_factor_columns(self, settings: Signs) -> Array:
        """The leading columns, which the factors determine. The others have mean zero."""
        design, terms = self.data.design, [()] * self.predictor.intercept + self.terms
        coded = np.nan_to_num(settings.astype(float))
        if self.predictor.standardise:
            runs, counts = design.runs, design.replicate_counts
            mean = np.average(runs, axis=0, weights=counts)
            coded = (coded - mean) / np.sqrt(counts @ (runs - mean) ** 2 / (counts.sum() - 1))
        if design.is_two_level:
            columns = build_term_columns(coded, terms)
        else:
            columns = np.hstack([design.build_columns(settings, term) for term in terms])
        if "curvature" in self.column_slices:
            return np.column_stack([columns, design.find_centre_points(settings)])
        return columns

    @cached_property
    def block_contrasts(self) -> Array:
        """Centred orthonormal Helmert contrasts, under which one prior treats all blocks alike."""
        contrasts = helmert(max(len(self.data.block_labels), 1)).T
        means = np.bincount(self.data.block_index) @ contrasts / self.data.row_count
        return np.asarray(contrasts - means)

    @cached_property
    def nuisance_columns(self) -> Array:
        """The covariates and block contrasts of each cell."""
        rows = self.data.cell_row
        blocks = self.block_contrasts[self.data.block_index[rows]]
        return np.hstack([self.data.covariates.matrix[rows], blocks])

    @cached_property
    def matrix(self) -> Array:
        """The design matrix, with a row for each cell."""
        factor_columns = self.build_factor_columns(self.data.design.runs)
        return np.hstack([factor_columns[self.data.cell_run], self.nuisance_columns])

    @property
    def rank(self) -> int:
        return self.column_count - int(self._null_space.shape[1])

    @property
    def residual_df(self) -> int:
        return self.data.row_count - self.rank

    @property
    def is_estimable(self) -> Mask:
        """Which coefficients the data alone determine, given the model's other columns."""
        is_estimable = np.sum(self._null_space**2, axis=1) < 1e-8
        return np.asarray(is_estimable[self.column_slices["coefficients"]])

    def find_separated_terms(self) -> Mask:
        """Which terms have no finite maximum-likelihood coefficient, for a binary outcome.

        Newton steps converge to zero at a maximum, and keep their length where there is none.
        """
        x, events, trials = self.matrix, self.data.cell_totals, self.data.cell_sizes
        jitter = 1e-11 * np.eye(self.column_count)
        beta = np.linalg.lstsq(x, np.log((events + 0.5) / (trials - events + 0.5)))[0]
        for _ in range(12):
            p = expit(x @ beta)
            information = x.T @ (x * (trials * p * (1 - p))[:, None]) + jitter
            step = np.linalg.lstsq(information, x.T @ (events - trials * p), rcond=1e-13)[0]
            beta += step
        return np.asarray(np.abs(step) > 0.01)[self.column_slices["coefficients"]]

    @cached_property
    def _null_space(self) -> Array:
        values, vectors = np.linalg.eigh(self.matrix.T @ self.matrix)
        return np.asarray(vectors[:, values < 1e-10 * values[-1]])

    def _is_constant_in_blocks(self, term: Term) -> bool:
        if not self.data.block_labels:
            return False
        design, block = self.data.design, self.data.block_index[self.data.cell_row]
        if not all(design.factors[j].is_two_level for j in term):
            columns = design.build_columns(design.runs, term)
            return is_nested(block, group_rows(columns.T)[0][self.data.cell_run])
        column = build_term_columns(design.runs, [term])[self.data.cell_run, 0]
        # Centre points are zero, so they do not count as variation.
        return bool(np.all(abs(np.bincount(block, column)) == np.bincount(block, abs(column))))


def parse_term(text: str, factor_names: Sequence[str], numeric: Collection[int] = ()) -> Term:
    """The factor indices of a term such as "PA:IT" or, for a `numeric` factor, "time^2"."""
    for j in numeric:
        if match_column_names(text, [f"{factor_names[j]}^2"]):
            return j, j
    parts = [text] if match_column_names(text, factor_names) else str(text).split(":")
    matches = [match_column_names(part.strip(), factor_names) for part in parts]
    term = {indices[0] for indices in matches if len(indices) == 1}
    if len(term) < len(parts):
        raise InputError(
            f"Cannot read the term {text!r}. Write a factor, or different factors joined by "
            f"colons. The factors are {format_list(factor_names, MAX_FACTORS)}."
        )
    return tuple(sorted(term))


def compute_triangular_factor(x: Array) -> Array:
    """The R of a QR decomposition: it has the cross-products of `x`, in few rows."""
    return np.asarray(np.linalg.qr(x, mode="r"))
