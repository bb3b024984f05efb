"""The arguments of `fit_dose`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pywrap.components.links import LINKS
from pywrap.core.errors import InputError
from pywrap.core.options import Option, Options, Role

SLOPE_CODES = {"separate": 1, "common": 2, "pooled": 3}  # as in logistic.stan
RESPONSE_FAMILY_CODES = {  # as in response_curve.stan
    "normal": 1,
    "student_t": 2,
    "lognormal": 3,
    "poisson": 4,
    "negative_binomial": 5,
}
LOGARITHM_BASES = {"10": 10.0, "2": 2.0, "e": math.e}


@dataclass(frozen=True, kw_only=True)
class DoseOptions(Options):
    """The arguments of `fit_dose`."""

    dose: Annotated[
        str | None,
        Option(
            "The column of doses. On the log scale, 0 is a control. Optional with time.", "dose"
        ),
    ] = None
    events: Annotated[
        str | None, Option("The column of events, such as deaths: counts, or 0 and 1.", "count")
    ] = None
    survivors: Annotated[
        str | None, Option("The column of subjects without the event.", "count")
    ] = None
    trials: Annotated[
        str | None,
        Option(
            "The column of subjects exposed. Not needed if each row is one subject, or if both "
            "events and survivors are named.",
            "count",
        ),
    ] = None
    response: Annotated[
        str | None,
        Option("The column of a measurement or a count, in place of events.", "number"),
    ] = None
    time: Annotated[
        str | None,
        Option("The column of times at which the same subjects' events were counted.", "number"),
    ] = None
    start: Annotated[
        str | None,
        Option(
            "The column of each interval's start. Events are then those in (start, time], not "
            "cumulative, and a row whose time is infinite holds the survivors.",
            "number",
        ),
    ] = None
    independent: Annotated[
        bool, Option("The dose is a time, and each row counts different subjects.")
    ] = False
    group: Annotated[str | None, Option("Fit a curve to each label of this column.", "label")] = (
        None
    )
    replicate: Annotated[
        str | None, Option("The column that names each row's tank, cage or run.", "label")
    ] = None
    cluster: Annotated[
        Sequence[str] | bool | None,
        Option(
            "Columns whose rows share a random shift of the curve, such as a run; outermost "
            "first. If not given, a replicate that spans several doses.",
            "label",
        ),
    ] = None
    family: Annotated[
        str,
        Option(
            "The likelihood of a response. auto is the negative binomial for counts, and otherwise "
            "a normal whose sd may grow with the mean.",
            choices=("auto", *RESPONSE_FAMILY_CODES),
        ),
    ] = "auto"
    scale: Annotated[
        str,
        Option("The scale of dose on which the predictor is linear.", choices=("log", "linear")),
    ] = "log"
    logged: Annotated[
        int | str | None,
        Option("The doses are already logarithms, to this base.", choices=LOGARITHM_BASES),
    ] = None
    link: Annotated[
        str | None,
        Option(
            "The link function, or the average over all of them. If not given, the average; but "
            "the logit under a vague prior, or for a response with hormesis.",
            choices=(*LINKS, "average"),
        ),
    ] = None
    p: Annotated[
        float | Sequence[float],
        Option("The proportion of each LDp to report, such as 0.9 for the LD90.", metavar="P[,P]"),
    ] = 0.5
    reference: Annotated[
        str | None,
        Option("The group in the denominator of ratios; the first if not given.", metavar="GROUP"),
    ] = None
    slopes: Annotated[
        str | None,
        Option(
            "How the slopes of several curves are related. If not given, they are partially "
            "pooled when the curves are comparable.",
            choices=SLOPE_CODES,
        ),
    ] = None
    direction: Annotated[
        str | None,
        Option(
            "Whether the outcome rises or falls with dose; inferred if not given.",
            choices=("rising", "falling"),
        ),
    ] = None
    background: Annotated[
        bool | str | None,
        Option(
            "Estimate the rate of events without a dose. If not given, it is estimated from "
            "controls, and presumed small for a curve that has none; controls fixes it at 0 for "
            "such a curve. Turning it off omits the controls.",
            choices=("True", "False", "controls"),
        ),
    ] = None
    plateau: Annotated[
        bool | str,
        Option(
            "Whether the curve levels off before the effect is complete. auto averages over both.",
            choices=("True", "False", "auto"),
        ),
    ] = "auto"
    hormesis: Annotated[
        bool, Option("Allow low doses to stimulate, with prior probability 1/2.")
    ] = False
    overdispersion: Annotated[
        bool | None,
        Option(
            "Allow extra-binomial or extra-Poisson variation. If not given, it is allowed, and "
            "presumed small."
        ),
    ] = None

    def list_columns(self, *roles: Role) -> list[str]:
        """Logarithms do not have the dose role, in which the reader turns "control" into 0."""
        if self.cluster is True:
            raise InputError("cluster must name columns, or be False, got True.")
        return [] if roles == ("dose",) and self.logged else super().list_columns(*roles)

    def list_cluster_columns(self) -> list[str]:
        """The columns that `cluster` names or, if it is not given, the candidate replicate."""
        if self.cluster is None:
            return [self.replicate] if self.replicate else []
        return [] if isinstance(self.cluster, bool) else list(self.cluster)
