"""From the arguments to coded runs and their blocks, in standard order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from pywrap.analyses.factorial.planning.factors import PlannedFactor
from pywrap.analyses.factorial.planning.fractions import MAX_FRACTION_FACTORS, find_fraction
from pywrap.analyses.factorial.planning.options import MAX_ROWS, DesignOptions
from pywrap.core.arrays import Array, Index
from pywrap.core.errors import InputError
from pywrap.core.formatting import format_count, format_list

MAX_FULL_RUNS = 4096
MAX_PLACKETT_BURMAN_RUNS = 100
MAX_COMPOSITE_FACTORS = 11


@dataclass(frozen=True)
class Layout:
    """The rows of a design. Each factor's levels are coded evenly from -1 to 1."""

    kind: str
    coded: Array  # (row, factor)
    block_index: Index
    factorial_run_count: int  # in one replicate
    word_counts: tuple[int, ...] = ()  # of a regular two-level design, indexed by word length
    alpha: float | None = None
    centre_point_count: int = 0

    @property
    def resolution(self) -> float:
        return next((j for j, count in enumerate(self.word_counts) if j and count), math.inf)


def build_layout(factors: Sequence[PlannedFactor], options: DesignOptions) -> Layout:
    """Blocks hold whole replicates as far as possible; the rest of `blocks` divides a replicate."""
    if options.runs is not None and options.resolution is not None:
        raise InputError(f"Give runs={options.runs} or resolution={options.resolution}, not both.")
    is_composite = options.kind == "central_composite"
    if not is_composite and (options.alpha is not None or options.inscribed):
        raise InputError(
            f"alpha and inscribed need kind='central_composite', got {options.kind!r}."
        )
    group_count = math.gcd(options.blocks, options.replicates)
    split_count, copy_count = options.blocks // group_count, options.replicates // group_count
    centres = _list_centre_points(factors, options)
    if is_composite:
        base = _build_composite(factors, options, split_count, len(centres) / copy_count)
    else:
        base = _build_factorial(factors, options, split_count)
    centre_count = len(centres) * options.blocks
    _validate_row_count(len(base.coded) * options.replicates + centre_count)
    offsets = np.arange(options.replicates)[:, None] // copy_count * split_count
    coded = np.vstack([*[base.coded] * options.replicates, *[centres] * options.blocks])
    block_index = np.append(
        offsets + base.block_index, np.repeat(np.arange(options.blocks), len(centres))
    )
    order = np.argsort(block_index, kind="stable")
    return replace(
        base, coded=coded[order], block_index=block_index[order], centre_point_count=centre_count
    )


def _build_factorial(
    factors: Sequence[PlannedFactor], options: DesignOptions, block_count: int
) -> Layout:
    level_counts = [len(factor.levels) for factor in factors]
    k, full_count = len(factors), math.prod(level_counts)
    kind, runs = options.kind, options.runs
    if options.resolution is not None and kind in ("full", "plackett_burman"):
        raise InputError(f"resolution={options.resolution} needs a fraction, got kind={kind!r}.")
    if kind == "fractional" and runs is None and options.resolution is None:
        raise InputError("kind='fractional' needs runs or resolution.")
    if kind != "plackett_burman" and runs is not None and runs > full_count:
        raise InputError(
            f"runs={runs} exceeds the {full_count} combinations of levels. Use replicates."
        )
    if kind in ("auto", "full") and options.resolution is None and runs in (None, full_count):
        if full_count > MAX_FULL_RUNS:
            raise InputError(
                f"A full factorial may have {MAX_FULL_RUNS:,} runs, and these factors need "
                f"{full_count:,}. For two-level factors, give runs or resolution."
            )
        if max(level_counts) > 2:
            return _build_mixed_factorial(level_counts, block_count)
        return _build_regular(k, full_count, block_count)
    if kind == "full":
        raise InputError(f"The full factorial has {full_count:,} runs, got runs={runs}.")
    _require_two_levels(factors, "A fraction or Plackett-Burman design")
    if options.resolution is not None:
        return _find_smallest_fraction(k, options.resolution, block_count)
    runs = runs or 4 * (k // 4 + 1)
    if runs <= k or runs % 4 or (kind == "fractional" and runs.bit_count() > 1):
        raise InputError(
            f"runs must exceed the {k} factors, and be a power of 2 (a fraction) or a multiple "
            f"of 4 (kind='plackett_burman'), got runs={runs} with kind={kind!r}."
        )
    if runs.bit_count() > 1:
        return _build_plackett_burman(k, runs, block_count)
    if runs > full_count:
        raise InputError(f"runs={runs} repeats all {full_count} combinations. Use replicates.")
    return _build_regular(k, runs, block_count)  # also the best Plackett-Burman of this size


def _build_regular(factor_count: int, run_count: int, block_count: int) -> Layout:
    is_full = run_count == 2**factor_count
    if not is_full and factor_count > MAX_FRACTION_FACTORS.get(run_count, 0):
        raise InputError(
            "A fraction may have 63 factors in up to 64 runs, "
            f"{MAX_FRACTION_FACTORS[128]} in 128 and {MAX_FRACTION_FACTORS[256]} in 256, got "
            f"{factor_count} factors in runs={run_count}."
        )
    if block_count.bit_count() > 1 or factor_count > run_count - block_count:
        valid = [2**j for j in range(12) if factor_count <= run_count - 2**j]
        raise _create_blocks_error(block_count, valid)
    fraction = find_fraction(factor_count, run_count, block_count)
    signs = fraction.build_signs(fraction.block_generators)
    return Layout(
        "full" if is_full else "fractional",
        fraction.build_signs(fraction.columns).astype(float),
        (signs != signs[0]) @ 2 ** np.arange(signs.shape[1]),
        run_count,
        fraction.count_words(),
    )


def _find_smallest_fraction(factor_count: int, resolution: int, block_count: int) -> Layout:
    for run_count in _list_run_counts(factor_count):
        if factor_count <= run_count - block_count:
            layout = _build_regular(factor_count, run_count, block_count)
            if layout.resolution >= resolution:
                return layout
    raise InputError(
        f"No design within the size limits has {factor_count} factors at resolution={resolution} "
        f"in {format_count(block_count, 'block')}. Lower resolution or blocks, or give runs."
    )


def _list_run_counts(factor_count: int) -> Iterator[int]:
    for run_count, max_count in MAX_FRACTION_FACTORS.items():
        if factor_count <= max_count and run_count < 2**factor_count:
            yield run_count
    if 2**factor_count <= MAX_FULL_RUNS:
        yield 2**factor_count


def _build_mixed_factorial(level_counts: Sequence[int], block_count: int) -> Layout:
    """The block is a sum of level indices modulo `block_count`, as in a Latin square."""
    counts = np.array(level_counts)
    valid = [b for b in range(1, counts.max() + 1) if b == 1 or np.sum(counts % b == 0) >= 2]
    if block_count not in valid:
        raise _create_blocks_error(block_count, valid)
    indices = np.indices(level_counts[::-1]).reshape(len(counts), -1).T[:, ::-1]
    block_index = indices[:, counts % block_count == 0].sum(axis=1) % block_count
    return Layout("full", 2 * indices / (counts - 1) - 1, block_index, len(indices))


def _build_plackett_burman(factor_count: int, run_count: int, block_count: int) -> Layout:
    """Choose each column of a Hadamard matrix to be least aliased with two-factor interactions."""
    from pydoe import pbdesign

    if run_count > MAX_PLACKETT_BURMAN_RUNS:
        raise InputError(
            f"A Plackett-Burman design may have {MAX_PLACKETT_BURMAN_RUNS} runs, got "
            f"runs={run_count}."
        )
    valid = [1, 2] if factor_count < run_count - 1 else [1]  # a spare column gives two blocks
    if block_count not in valid:
        raise _create_blocks_error(block_count, valid)
    matrix = np.asarray(pbdesign(run_count - 1), dtype=float)
    chosen, aliasing = list[int](), np.zeros(run_count - 1)
    for _ in range(factor_count + block_count - 1):
        column = int(aliasing.argmin())
        # The fourth power penalises one large correlation more than several small ones.
        aliasing += ((matrix.T @ (matrix[:, chosen] * matrix[:, [column]])) ** 4).sum(axis=1)
        aliasing[column] = np.inf
        chosen.append(column)
    block_index = (matrix[:, chosen[factor_count:]] > 0).sum(axis=1)
    return Layout("plackett_burman", matrix[:, chosen[:factor_count]], block_index, run_count)


def _build_composite(
    factors: Sequence[PlannedFactor], options: DesignOptions, block_count: int, centre_count: float
) -> Layout:
    """With blocks, the axial points are the last. `centre_count` is per block and replicate."""
    k = len(factors)
    _require_two_levels(factors, "A central composite design")
    if text_names := [repr(factor.name) for factor in factors if not factor.is_numeric]:
        raise InputError(
            "A central composite design needs numeric levels, got text in "
            f"{format_list(text_names)}."
        )
    if not 2 <= k <= MAX_COMPOSITE_FACTORS:
        raise InputError(
            f"A central composite design has 2 to {MAX_COMPOSITE_FACTORS} factors, got {k}."
        )
    cube_block_count = max(block_count - 1, 1)
    if cube_block_count.bit_count() > 1:
        raise InputError(
            "A replicate of a central composite design has 1 block, or 1 axial block and a power "
            f"of 2 of factorial blocks (2, 3, 5, ... in all), got {block_count} from blocks."
        )
    for run_count in _list_run_counts(k):
        if options.runs in (None, run_count) and k <= run_count - cube_block_count:
            cube = _build_regular(k, run_count, cube_block_count)
            first_block = cube.coded[cube.block_index == 0]
            is_orthogonal = not np.triu(first_block.T @ first_block, 1).any()
            if is_orthogonal and cube.resolution >= max(options.resolution or 5, 5):
                break
    else:
        raise InputError(
            f"No central composite design with runs={options.runs} and blocks={options.blocks} "
            f"estimates every interaction of {k} factors. Omit runs, or lower blocks."
        )
    block_size = run_count / cube_block_count
    named_distances = {
        "rotatable": run_count**0.25,
        # Each factor's mean square is then the same in every block.
        "orthogonal": (block_size * (k + centre_count / 2) / (block_size + centre_count)) ** 0.5,
        "face": 1.0,
    }
    if options.alpha == "orthogonal" and block_count == 1:
        raise InputError("alpha='orthogonal' needs blocks that divide a replicate, such as 2.")
    alpha = _parse_alpha(options.alpha, named_distances)
    if not centre_count and math.isclose(alpha**2, k, rel_tol=0.01):
        raise InputError(
            f"With alpha={alpha:.4g} all runs lie on one sphere, so the squared terms are not "
            "estimable. centre_points must be at least 1, got 0."
        )
    coded = np.vstack([cube.coded, np.kron(np.eye(k), [[-alpha], [alpha]])])
    return replace(
        cube,
        kind="central_composite",
        coded=coded / max(alpha, 1) if options.inscribed else coded,
        block_index=np.append(cube.block_index, [block_count - 1] * 2 * k),
        alpha=alpha,
    )


def _parse_alpha(alpha: str | float | None, named_distances: dict[str, float]) -> float:
    key = "rotatable" if alpha is None else str(alpha)
    try:
        value = named_distances.get(key) or float(key)
    except ValueError:
        value = math.nan
    if not 0.1 <= value <= 10:
        raise InputError(
            f"alpha must be {', '.join(named_distances)} or between 0.1 and 10, got {alpha!r}."
        )
    return value


def _list_centre_points(factors: Sequence[PlannedFactor], options: DesignOptions) -> Array:
    """One block's centre points. A text factor has no midpoint, so it takes each of its levels."""
    is_composite = options.kind == "central_composite"
    count = 3 * is_composite if options.centre_points is None else options.centre_points
    if not count:
        return np.empty((0, len(factors)))
    numeric_count = sum(factor.is_numeric for factor in factors)
    if not is_composite:
        _require_two_levels(factors, f"centre_points={count}")
        if numeric_count < 2:
            raise InputError(
                f"centre_points={count} needs 2 factors with numeric levels, got {numeric_count}. "
                "Give a single numeric factor its midpoint as a third level."
            )
    _validate_row_count(count * options.blocks * 2 ** (len(factors) - numeric_count))
    settings = product(*([0.0] if factor.is_numeric else [-1.0, 1.0] for factor in factors))
    return np.array(list(settings) * count)


def _require_two_levels(factors: Sequence[PlannedFactor], subject: str) -> None:
    for factor in factors:
        if len(factor.levels) > 2:
            raise InputError(
                f"{subject} needs two levels of each factor, got {len(factor.levels)} of "
                f"{factor.name!r}. Give its low and high levels, or use a full factorial."
            )


def _validate_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise InputError(
            f"A run sheet may have {MAX_ROWS:,} rows, and this one needs at least {row_count:,}. "
            "Lower runs, replicates or centre_points."
        )


def _create_blocks_error(block_count: int, valid_counts: Sequence[int]) -> InputError:
    return InputError(
        f"blocks would divide a replicate into {block_count}, but the counts that leave every "
        f"main effect orthogonal to blocks are: {', '.join(map(str, valid_counts))}. Set blocks "
        "to one of those times a divisor of replicates."
    )
