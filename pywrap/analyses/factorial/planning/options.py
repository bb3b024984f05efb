"""The arguments of `create_design` and of `power`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from pywrap.core.options import Option

MAX_ROWS = 10_000
MAX_BLOCKS = 300
KINDS = ("auto", "full", "fractional", "plackett_burman", "central_composite")


@dataclass(frozen=True)
class DesignOptions:
    """The arguments of `create_design`, and the options of `pywrap design`."""

    factors: Annotated[
        Mapping[str, Any] | Sequence[str] | int,
        Option(
            "A mapping from each factor's name to its levels; or names, or their count, for the "
            "levels -1 and 1. In the command: heat=150,190 glue=pva,epoxy, or A,B,C, or 3."
        ),
    ]
    runs: Annotated[
        int | None,
        Option(
            "The runs in one replicate, without centre and axial points. All combinations of "
            "levels if not given.",
            bounds=(2, MAX_ROWS),
        ),
    ] = None
    blocks: Annotated[int, Option("The number of blocks in all.", bounds=(1, MAX_BLOCKS))] = 1
    _: KW_ONLY
    kind: Annotated[
        str,
        Option(
            "With auto, fewer runs than the full factorial give a fraction if they are a power "
            "of 2, and otherwise a Plackett-Burman design.",
            choices=KINDS,
        ),
    ] = "auto"
    resolution: Annotated[
        int | None,
        Option("Instead of runs: the smallest fraction of this resolution.", bounds=(3, 12)),
    ] = None
    replicates: Annotated[int, Option("Copies of each run.", bounds=(1, MAX_ROWS))] = 1
    centre_points: Annotated[
        int | None,
        Option(
            "Centre points in each block, at each combination of the text factors' levels. If not "
            "given, 3 in a central composite design and none in any other.",
            bounds=(0, MAX_ROWS),
        ),
    ] = None
    alpha: Annotated[
        str | float | None,
        Option(
            "Central composite: the coded distance of the axial points, as a number or as "
            "rotatable (if not given), orthogonal (to the blocks) or face.",
            metavar="ALPHA",
        ),
    ] = None
    inscribed: Annotated[
        bool, Option("Central composite: shrink the design until the given levels are its limits.")
    ] = False
    response: Annotated[str, Option("The name of the empty column for the outcome.")] = "response"
    randomise: Annotated[bool, Option("Whether to shuffle the runs within each block.")] = True
    seed: Annotated[
        int | None,
        Option("The same seed gives the same order. Drawn if not given.", bounds=(0, 2**31 - 1)),
    ] = None


@dataclass(frozen=True, kw_only=True)
class PowerOptions:
    """The arguments of `power`, which are also options of `pywrap design`."""

    effect: Annotated[
        float, Option("The effect to detect: high minus low.", bounds=(0, float("inf")))
    ] = 1.0
    sd: Annotated[
        float, Option("The standard deviation between replicate runs.", bounds=(0, float("inf")))
    ] = 1.0
    level: Annotated[float, Option("One minus the size of each test.", bounds=(0, 1))] = 0.95
    order: Annotated[
        int | None,
        Option(
            "The highest order of interaction in the model. If not given, 2 where the design can "
            "test that model, and otherwise 1.",
            bounds=(1, 12),
        ),
    ] = None
    terms: Annotated[
        Sequence[str] | None,
        Option("The model's terms instead of all up to order, such as A:B.", metavar="A,A:B"),
    ] = None
