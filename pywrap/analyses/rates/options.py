"""The arguments of `fit_rates` and `pywrap rates`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pywrap.core.options import Option, Options

MAX_TRIALS = 10**12  # of one unit


@dataclass(frozen=True, kw_only=True)
class RatesOptions(Options):
    events: Annotated[str, Option("The column of event counts.", role="count")]
    trials: Annotated[
        str | None, Option("The column of trials. Without it, each row is one trial.", role="count")
    ] = None
    exposure: Annotated[
        str | None,
        Option("In place of trials: the column of person-years, area or hours.", role="number"),
    ] = None
    expected_count: Annotated[
        str | None,
        Option(
            "In place of trials: the column of expected events, for standardised ratios.",
            role="number",
        ),
    ] = None
    unit: Annotated[
        str | None,
        Option("The column of labels. Rows with the same label are one unit.", role="label"),
    ] = None
    cluster: Annotated[
        str | Sequence[str],
        Option("Columns of the groups that hold the units, outermost first.", role="label"),
    ] = ()
    population: Annotated[
        str | None,
        Option(
            '"robust" allows for outliers among the units and for rates that follow size, and is '
            'the default unless prior is "vague".',
            choices=("robust", "normal"),
        ),
    ] = None
    overdispersion: Annotated[
        bool, Option("Estimate the variation between a unit's rows. False sums them.")
    ] = True
    better: Annotated[str, Option("Which rates rank first.", choices=("high", "low"))] = "high"
    top: Annotated[
        int | None, Option("Add the probability of being among this many best.", metavar="K")
    ] = None
    threshold: Annotated[
        float | None, Option("Add the probability of exceeding this rate.", metavar="RATE")
    ] = None
    covariates: Annotated[
        str | Sequence[str],
        Option("Columns to adjust for. They may vary within a unit.", role="covariate"),
    ] = ()
    log_trials: Annotated[bool, Option("Also adjust for the log of a unit's trials.")] = False
    expected: Annotated[
        str | None,
        Option("The column of expected rates, whose logit or log is an offset.", role="rate"),
    ] = None
    truth: Annotated[
        str | None, Option("The column of later rates, to score the pooling against.", role="rate")
    ] = None
    later_events: Annotated[
        str | None, Option("The column of later events, to score the pooling on.", role="count")
    ] = None
    later_trials: Annotated[
        str | None, Option("The column of the trials of the later events.", role="count")
    ] = None
    future: Annotated[
        int | None, Option("Predict each unit's events in this many more trials.", metavar="N")
    ] = None
    explicit: Annotated[
        bool, Option("Sample every unit in Stan. It is slower, and the posterior is the same.")
    ] = False

    @property
    def uses_index(self) -> bool:
        return self.unit is None

    @property
    def denominator(self) -> str | None:
        """The column of trials, exposures or expected events."""
        return self.trials or self.exposure or self.expected_count

    @property
    def denominator_name(self) -> str:
        """The argument that names that column, which is also its name in the tables."""
        return (
            "exposure" if self.exposure else "expected_count" if self.expected_count else "trials"
        )

    @property
    def log_trials_term(self) -> str:
        """The name of the covariate that `log_trials` adds."""
        return f"log({self.denominator or 'trials'})"
