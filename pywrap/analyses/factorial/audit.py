"""The design's structure, as tables and text. Nothing here needs an outcome."""

from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pywrap.analyses.factorial.design import AliasChain, Design, Term
from pywrap.analyses.factorial.levels import Signs
from pywrap.analyses.factorial.regression import MAX_COLUMNS, MAX_MATRIX_SIZE, Regression
from pywrap.core.arrays import Array
from pywrap.core.formatting import format_count, format_list, format_number
from pywrap.core.notes import Note

MIN_LISTED_CORRELATION = 0.1  # between two contrasts, for `partial_aliases`
MIN_NOTED_CORRELATION = 0.3  # for the note "partial_aliasing"
MAX_LISTED_EMPTY_CELLS = 256
_NUMERALS = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII")


def build_settings_table(
    design: Design, settings: Signs, values: Mapping[str, NDArray[Any]]
) -> pd.DataFrame:
    """A table of each factor's level, in the user's labels, followed by the columns `values`."""
    levels = {
        f"{factor.name} (factor)" if factor.name in values else factor.name: [
            factor.get_level(sign) for sign in column.tolist()
        ]
        for factor, column in zip(design.factors, settings.T, strict=True)
    }
    return pd.DataFrame({**levels, **values})


def build_cells_table(design: Design) -> pd.DataFrame:
    empty = _find_empty_cells(design)
    kinds = [
        *np.where(design.is_centre_point, "centre", "corner" if design.is_two_level else "run"),
        *["empty"] * len(empty),
    ]
    row_counts = np.append(design.replicate_counts, np.zeros(len(empty))).astype(int)
    values = {"rows": row_counts, "kind": np.array(kinds)}
    return build_settings_table(design, np.vstack([design.runs, empty]), values)


def build_design_table(regression: Regression) -> pd.DataFrame:
    design = regression.data.design
    cell_count = design.fraction_size << len(design.generators)
    properties = {
        "kind": design.kind,
        "factors": len(design.factors),
        "rows": regression.data.row_count,
        "runs": len(design.corners),
        "rows in a run": _format_replication(design),
        "defining relation": _format_defining_relation(design, 255) or "none",
        "resolution": _format_resolution(design) or "none",
        "empty cells": (design.fraction_size - len(design.corners)) * ("incomplete" in design.kind),
        "centre points": _count_centre_points(design),
        "blocks": len(regression.data.block_labels),
        "rank of all terms": f"{len(design.corners)} of {max(cell_count, len(design.corners))}",
        "rank of the model": f"{regression.rank} of {regression.column_count}",
    }
    values = list(map(str, properties.values()))
    return pd.DataFrame({"property": list(properties), "value": values})


def build_aliases_table(regression: Regression) -> pd.DataFrame:
    design, blocked = regression.data.design, regression.blocked_chains
    chains, correlation = _correlate_contrasts(regression)
    names = [design.format_term(chain.leading_term) for chain in chains]
    rows, unfitted = [], [False] * (len(blocked) + len(regression.dropped_chains))
    estimable = np.bincount(regression.term_index, regression.is_estimable) > 0
    for i, is_estimable in enumerate([*estimable, *unfitted]):
        partial_aliases = [
            f"{correlation[i, j]:+.2f} {names[j]}"
            for j in np.argsort(-np.abs(correlation[i]).round(6), kind="stable")
            if j != i and abs(correlation[i, j]) >= MIN_LISTED_CORRELATION
        ]
        aliases = design.list_aliases(chains[i]) + ["blocks"] * (chains[i] in blocked)
        rows.append(
            (names[i], " = ".join(aliases), format_list(partial_aliases), bool(is_estimable))
        )
    return pd.DataFrame(rows, columns=["term", "aliases", "partial_aliases", "estimable"])


def correlate_terms(design: Design, terms: list[Term]) -> Array:
    """The correlations of the terms' columns over the rows; zero for a constant column.

    For terms of several columns, it is that of their most correlated pair.
    """
    parts = [design.build_columns(design.runs, term) for term in terms]
    columns, starts = np.hstack(parts), np.cumsum([0, *(part.shape[1] for part in parts[:-1])])
    columns -= np.average(columns, axis=0, weights=design.replicate_counts)
    columns /= np.maximum(np.sqrt(design.replicate_counts @ columns**2), 1e-6)
    correlation = columns.T * design.replicate_counts @ columns
    if columns.shape[1] > len(terms):
        correlation = np.maximum.reduceat(np.maximum.reduceat(abs(correlation), starts), starts, 1)
    return np.asarray(correlation)


def describe_design(design: Design) -> str:
    k = len(design.factors)
    fraction = {1: "half fraction", 2: "quarter fraction"}.get(
        len(design.generators), f"2^({k}-{len(design.generators)}) fraction"
    )
    kind = {
        "regular fraction": f"a {fraction}",
        "full factorial": "a full factorial",
        "response-surface design": "a response-surface design",
        "incomplete factorial": "an incomplete factorial",
        "incomplete fraction": f"an incomplete {fraction}",
    }.get(design.kind, "a non-regular orthogonal array, as Plackett and Burman's are,")
    replication = _format_replication(design)
    text = (
        f"The design is {kind} in {format_count(k, 'factor')}: {len(design.corners):,} runs of "
        f"{replication} row{'s' * (replication != '1')} each"
    )
    if design.is_centre_point.any():
        text += f", and {format_count(_count_centre_points(design), 'centre point')}"
    if design.kind.endswith("fraction"):
        text += f". Its defining relation is {_format_defining_relation(design, 7)}"
    return text + (f", of resolution {_format_resolution(design)}." if design.resolution else ".")


def list_design_notes(regression: Regression) -> Iterator[Note]:
    design, chains = regression.data.design, regression.chains
    if shared := [design.format_chain(c) for c in chains if len(c.lowest_order_terms) > 1]:
        yield Note(
            "aliased",
            f"The design cannot distinguish these terms: {format_list(shared, 4)}. Each chain has "
            "one estimate, under its first name, which may belong to any of them.",
        )
    if mixed := [c for c in chains if len(c.terms) > len(c.lowest_order_terms)]:
        lowest, *_, highest = map(design.format_term, mixed[0].terms)
        yield Note(
            "aliased_with_higher",
            f"Higher-order interactions are aliased with {format_count(len(mixed), 'estimate')}; "
            f"for example, {highest} with {lowest}. The answer assumes that they are small.",
        )
    if regression.data.adjustments.block_is_cluster:
        yield Note(
            "block_as_cluster",
            f"A factor never varies within a level of {regression.data.options.block}, so that "
            "column was fitted as a cluster. Fixed blocks would absorb the factor's effect.",
        )
    if blocked := regression.list_blocked_terms():
        names = format_list(map(design.format_term, blocked))
        yield Note(
            "confounded_with_blocks", f"Blocks are confounded with {names}: there is no estimate."
        )
    if regression.dropped_chains:
        names = format_list(design.format_term(c.leading_term) for c in regression.dropped_chains)
        yield Note(
            "not_estimable",
            f"The design cannot separate {names} from the terms fitted, so the model omits them. "
            "If they are not negligible, they bias the other estimates.",
        )
    if len(empty := _find_empty_cells(design)):
        yield Note(
            "empty_cells",
            f"{design.fraction_size - len(design.corners):,} of the {design.fraction_size:,} "
            f"settings had no run, starting with {design.format_setting(empty[0])}. So the full "
            f"model has rank {len(design.corners):,} of {design.fraction_size:,}, and "
            f"{regression.is_estimable.sum()} of the {len(regression.term_index)} effects fitted "
            "are estimable if the omitted terms are zero. "
            "Predictions for those settings are extrapolated.",
        )
    if not regression.is_estimable.all():
        names = format_list(np.array(regression.effect_names)[~regression.is_estimable])
        yield Note(
            "not_estimable",
            f"The model has {regression.column_count} columns but rank {regression.rank}, so the "
            f"data alone do not determine {names}. Their estimates depend on the prior; a lower "
            "order or more runs would identify them.",
        )
    contrasts, correlation = _correlate_contrasts(regression)
    sizes = np.abs(np.triu(correlation, 1))[: len(chains)].round(6)
    if sizes.max() >= MIN_NOTED_CORRELATION:
        pair = np.unravel_index(sizes.argmax(), sizes.shape)
        names = format_list(design.format_term(contrasts[i].leading_term) for i in pair)
        yield Note(
            "partial_aliasing",
            f"Some contrasts are partly aliased, none more than {names} (correlation "
            f"{correlation[pair]:.2f}), so one's effect can be mistaken for the other's.",
        )


def _find_empty_cells(design: Design) -> Signs:
    """The first settings missing from an incomplete design, within its own fraction."""
    k = len(design.factors)
    if not design.kind.startswith("incomplete"):
        return np.empty((0, k), dtype=np.int8)
    if not design.is_two_level:
        if design.generators or design.fraction_size > MAX_MATRIX_SIZE // 1000:
            return np.empty((0, k))
        grid, observed_runs = design.build_grid(range(k)), set(map(tuple, design.corners))
        return grid[[tuple(row) not in observed_runs for row in grid]][:MAX_LISTED_EMPTY_CELLS]
    # Each generator ends in a distinct factor, which the generator's other factors determine.
    basic = sorted(set(range(k)) - {word[-1] for word in design.generators})
    max_count = len(design.corners) + MAX_LISTED_EMPTY_CELLS
    basic_settings = list(islice(product((-1, 1), repeat=len(basic)), max_count))
    settings = np.zeros((len(basic_settings), k), dtype=np.int8)
    settings[:, basic] = basic_settings
    for word in design.generators:
        settings[:, word[-1]] = design.compute_sign(word) * settings[:, list(word[:-1])].prod(1)
    observed = {run.tobytes() for run in design.corners}
    return settings[[row.tobytes() not in observed for row in settings]][:MAX_LISTED_EMPTY_CELLS]


def _correlate_contrasts(regression: Regression) -> tuple[list[AliasChain], Array]:
    """The model's contrasts and any other two-factor ones, and their correlations over the rows."""
    design = regression.data.design
    chains = [*regression.chains, *regression.blocked_chains, *regression.dropped_chains]
    terms = {term for chain in chains for term in chain.terms}
    extra = [c for c in design.all_chains if len(c.leading_term) <= 2 and terms.isdisjoint(c.terms)]
    max_count = min(MAX_COLUMNS, MAX_MATRIX_SIZE // len(design.runs))
    chains += extra[: max(max_count - len(chains), 0)]
    return chains, correlate_terms(design, [chain.leading_term for chain in chains])


def _count_centre_points(design: Design) -> int:
    return int(design.replicate_counts[design.is_centre_point].sum())


def _format_defining_relation(design: Design, max_words: int) -> str:
    """For example "I = +A:B:C"; empty if no product of factors is constant."""
    words = [
        ("-" if design.compute_sign(word) < 0 else "+") + design.format_term(word)
        for word in design.words[:max_words]
    ]
    omitted_count = 2 ** len(design.generators) - 1 - len(words)
    suffix = f" and {omitted_count:,} more words" if omitted_count else ""
    return " = ".join(["I", *words]) + suffix if words else ""


def _format_resolution(design: Design) -> str:
    value = design.resolution
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{format_number(value)} (generalised)"
    return _NUMERALS[value - 1] if value <= len(_NUMERALS) else str(value)


def _format_replication(design: Design) -> str:
    counts = design.replicate_counts[~design.is_centre_point].astype(int)
    return f"{counts.min():,}" + f" to {counts.max():,}" * bool(np.ptp(counts))
