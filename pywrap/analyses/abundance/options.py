"""The arguments of `fit_abundance` and of `pywrap abundance`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

from pywrap.components.families.counts import COUNT_FAMILIES
from pywrap.core.errors import InputError
from pywrap.core.options import Option, Options


@dataclass(frozen=True, kw_only=True)
class AbundanceOptions(Options):
    count: Annotated[
        Sequence[str],
        Option("The column of counts or, in a wide table, one column for each visit.", "count"),
    ]
    site: Annotated[
        str | None, Option("The column of sites. It is optional in a wide table.", "label")
    ] = None
    abundance: Annotated[
        Sequence[str],
        Option(
            "Covariates of abundance or occupancy, with one value for each site and season.",
            "covariate",
        ),
    ] = ()
    detection: Annotated[
        Sequence[str],
        Option(
            "Covariates of detection. In a wide table, name one column for each visit, in the "
            "order of the counts: wind1, wind2 and wind3 are one covariate.",
            "covariate",
        ),
    ] = ()
    area: Annotated[
        str | None,
        Option("Each site's area, to which its expected abundance is proportional.", "number"),
    ] = None
    family: Annotated[
        str,
        Option(
            'The distribution of abundance. "auto" estimates both overdispersion and excess zeros, '
            'with priors that favour the Poisson. "select" chooses one named family by its '
            "predictive check.",
            choices=("auto", "select", *COUNT_FAMILIES),
        ),
    ] = "auto"
    survey: Annotated[
        str | None,
        Option(
            "What the counts are: repeated counts if not given, 0/1 detections, removal passes, "
            "or counts in distance bands.",
            choices=("repeated", "occupancy", "removal", "distance"),
        ),
    ] = None
    season: Annotated[
        str | None, Option("The column of seasons, between which abundance may change.", "label")
    ] = None
    visit: Annotated[
        str | None,
        Option(
            "In a long table, the column that orders a site's rounds, passes or distance bands. "
            "By default, the order of its rows.",
            "label",
        ),
    ] = None
    heterogeneity: Annotated[
        Sequence[str] | bool | None,
        Option(
            'Which of "round", "visit", "site" and "season" detection may vary by, or False for '
            'none. By default, all that the survey supports if family is "auto", and otherwise '
            "none.",
        ),
    ] = None
    cluster: Annotated[
        Sequence[str],
        Option("Columns whose levels have random effects on abundance, outermost first.", "label"),
    ] = ()
    detection_cluster: Annotated[
        Sequence[str],
        Option(
            "Columns whose levels have random effects on detection, such as observers. In a wide "
            "table they are named like the covariates of detection.",
            "label",
        ),
    ] = ()
    breaks: Annotated[
        Sequence[float] | None, Option("Distance sampling: the edges of the bands, in metres.")
    ] = None
    length: Annotated[
        str | None,
        Option(
            "Distance sampling: the column of line lengths, in metres. Without it, sites are "
            "points.",
            "number",
        ),
    ] = None
    key: Annotated[
        str | None,
        Option(
            "Distance sampling: the detection function. By default the mixture of the other two, "
            "which allows for either shape; but half-normal if family is named.",
            choices=("half_normal", "hazard_rate", "mixture"),
        ),
    ] = None

    @property
    def uses_index(self) -> bool:
        return self.site is None

    @property
    def survey_kind(self) -> str:
        """The key of the survey's type. `breaks` alone implies distance sampling."""
        return self.survey or ("repeated" if self.breaks is None else "distance")

    def validate_combination(self) -> None:
        """Raise InputError if arguments are missing, or contradict each other."""
        if not self.count:
            raise InputError("Name the column of counts, or one column for each visit.")
        if self.site is None and (len(self.count) == 1 or self.season):
            raise InputError("Name the column of sites, so that visits to one site can be joined.")
        if self.visit and len(self.count) > 1:
            raise InputError("visit is for a long table. In a wide one, count gives the order.")
        keys = [name for name in (self.site, self.season, self.visit) if name]
        for named in (
            [*keys, *self.count],
            [*filter(None, [self.site]), *self.count, *self.abundance],
            [*self.count, *self.abundance, *self.cluster],
            [*self.count, *self.detection, *self.detection_cluster],
            [*self.count, *filter(None, [self.area, self.length])],
        ):
            if repeated := [name for name in named if named.count(name) > 1]:
                raise InputError(f"Column {repeated[0]!r} is named twice. Give it one role, once.")
        kind = self.survey_kind
        unused = ["area"] if kind == "distance" else ["breaks", "length", "key"]
        unused += ["area"] * (kind == "occupancy")
        for name in unused:
            if getattr(self, name) is not None:
                raise InputError(f"{name} does not apply to survey={kind!r}. Omit one of them.")
        if kind == "occupancy" and self.family != "auto":
            raise InputError(f"survey='occupancy' has no family of abundance, got {self.family!r}.")
        breaks = self.breaks or ()
        is_ascending = all(0 <= lower < upper < 1e9 for lower, upper in pairwise(breaks))
        if kind == "distance" and not (len(breaks) > 2 and is_ascending):
            raise InputError(
                "breaks must be the ascending, finite edges of at least 2 bands in metres, such "
                f"as 0, 25, 50, 100; got {self.breaks!r}."
            )
