"""The notes on what an assay can and cannot tell."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pywrap.analyses.dose import check_tables, tables
from pywrap.analyses.dose.checks import compute_replicate_shift_p_value, detect_stimulation
from pywrap.analyses.dose.data import DoseData
from pywrap.analyses.dose.estimates import get_curves
from pywrap.analyses.dose.likelihood import detect_separation
from pywrap.analyses.dose.model import DoseResult
from pywrap.analyses.dose.text import format_estimate_name
from pywrap.core.arrays import Array, Mask
from pywrap.core.formatting import (
    format_interval,
    format_list,
    format_number,
    format_percent,
    format_probability,
)
from pywrap.core.notes import Note
from pywrap.stats.intervals import compute_summary_probabilities, summarize_draws

MAX_CONTROL_MORTALITY = 0.1  # see the note control_mortality
MIN_BACKGROUND = 0.02
MAX_PRIOR_SHIFT = 0.1  # in interval widths
MAX_VARIANCE_INFLATION = 1.5
DOSE_ERROR_THRESHOLD = 0.75  # a posterior probability
POOR_FIT_THRESHOLD = 0.02
REPLICATE_SHIFT_THRESHOLD = 0.05


def write_notes(fit: DoseResult) -> Iterator[Note]:
    """The notes that need no draws, then the others."""
    yield from fit.data.notes
    if tables.is_quantal(fit):
        yield from _write_control_notes(fit)
        yield from _write_design_notes(fit)
    if not fit.spec.is_plain:
        yield from _write_shape_notes(fit)
    yield from _write_estimate_notes(fit)
    yield from _write_check_notes(fit)


def _write_control_notes(fit: DoseResult) -> Iterator[Note]:
    data, spec, name = fit.data, fit.spec, format_estimate_name(fit)
    zero_dose = data.batches[data.batches.dose == 0]
    responses = zero_dose.count_responses(spec.falling_mask)
    if not zero_dose.control.any() and responses.any():
        yield Note(
            "zero_dose_on_curve",
            "On the linear scale dose 0 is a point on the curve. If those rows are controls, "
            f"background=True gives the {name} relative to them.",
        )
    responded, exposed = (
        np.bincount(zero_dose.curve, counts * zero_dose.control, data.curve_count)
        for counts in (responses, zero_dose.trials)
    )
    rates = [
        f"{responded[k] / exposed[k]:.0%} ({responded[k]:.0f} of {exposed[k]:.0f})"
        + f" for {data.groups[k]}" * (data.curve_count > 1 and not data.shares_controls[k])
        for k in np.flatnonzero(responded > MAX_CONTROL_MORTALITY * exposed + 1e-9)
    ]
    if rates:
        subject = "The controls' rate of non-events" if all(spec.falling) else "Control mortality"
        yield Note(
            "control_mortality",
            f"{subject} is {format_list(rates)}, above the {format_percent(MAX_CONTROL_MORTALITY)} "
            "that acute tests commonly accept, such as the OECD's on honeybees (guideline 213). "
            f"The {name} is corrected for it, but check your protocol's limit: the test may not be "
            "valid.",
        )
    if any(spec.background_of) and not all(spec.background_of):
        yield Note(
            "no_controls",
            f"The background{data.describe_curves(spec.background_index == 0)} is fixed at zero, "
            "as there are no controls. To share controls among curves, give them a group label "
            "of their own.",
        )


def _write_design_notes(fit: DoseResult) -> Iterator[Note]:
    data, spec = fit.data, fit.spec
    name, median_name = format_estimate_name(fit), format_estimate_name(fit, 0.5)
    if any(flags := [len(s) > 1 and any(detect_separation(s)) for s in data.series]):
        support = "the prior" if spec.slopes == "separate" else "the other curves and the prior"
        yield Note(
            "separation",
            f"The outcomes{data.describe_curves(flags)} are separated: a step, or a constant rate "
            "of 0 or 1, fits them perfectly. They do not bound the slope, so it depends on "
            f"{support}.{_describe_step(data, median_name)}",
        )
    flags = [
        bool(((s.events > 0) & (s.events < s.trials)).sum() < 2 <= s.trials.mean())
        for s in data.series
    ]
    if any(flags):
        yield Note(
            "few_partial_kills",
            f"Fewer than two doses{data.describe_curves(flags)} gave a partial kill (some "
            f"respond, but not all), so the slope, and any {name} but the {median_name}, is poorly "
            "determined. Test doses closer together.",
        )
    if any(spec.falling):
        yield Note(
            "falling_curve",
            f"Events{data.describe_curves(spec.falling)} fall as the dose rises, so the {name} is "
            "the dose that reduces them by p.",
        )


def _write_estimate_notes(fit: DoseResult) -> Iterator[Note]:
    data, level = fit.data, fit.options.level
    negative = (get_curves(fit).slope < 0).mean(axis=0)
    minority = np.minimum(negative, 1 - negative)
    if any(flags := minority > compute_summary_probabilities(level)[1]):
        yield Note(
            "slope_sign_uncertain",
            f"The sign of the slope{data.describe_curves(flags)} is uncertain (the less probable "
            f"sign has probability {'up to ' * (data.curve_count > 1)}"
            f"{format_probability(minority.max())}): these data do not show an effect of dose.",
        )
    estimates, name = tables.compute_main_table(fit), format_estimate_name(fit)
    is_bound, is_unreached = estimates["bound"].notna(), estimates["prob_not_reached"] > 0.5
    tested = "doses" if data.has_dose else "times"
    if len(rows := estimates[is_unreached]):
        yield Note(
            "not_reached",
            f"The curve{_describe_rows(data, rows)} probably levels off before an {name}. "
            'basis="range" gives the point that is p of the way to the plateau.',
        )
    if len(rows := estimates[is_bound & ~is_unreached]):
        classical = ", and any classical estimate is an extrapolation" * tables.is_quantal(fit)
        yield Note(
            "outside_tested_doses",
            f"The tested {tested}{_describe_rows(data, rows)} probably do not bracket the {name}, "
            f"so it is given as a bound{classical}. Extend the range of {tested}.",
        )
    if len(rows := estimates[~is_bound & (estimates["prob_outside"] > 1 - level)]):
        yield Note(
            "interval_extrapolates",
            f"An interval{_describe_rows(data, rows)} extends beyond the tested {tested}. That "
            "limit depends on the curve's assumed shape.",
        )


def _write_shape_notes(fit: DoseResult) -> Iterator[Note]:
    data, spec, curves, name = fit.data, fit.spec, get_curves(fit), format_estimate_name(fit)

    def describe_level(draws: Array, flags: Mask) -> str:
        summary = summarize_draws(draws[:, flags.argmax()], fit.options.level)
        return f", at {format_interval(*map(float, summary.values()))}" * int(flags.sum() == 1)

    shares = (curves.plateau < 1).mean(axis=0)
    if (flags := shares > 0.5).any():
        classical = " The classical table assumes no plateau." * tables.is_quantal(fit)
        yield Note(
            "plateau",
            f"The effect{data.describe_curves(flags)} levels off below 100% (probability "
            f"{format_probability(shares[flags].min())}){describe_level(curves.plateau, flags)}. "
            f"An {name} is still a proportion of all subjects.{classical}",
        )
    is_uncontrolled = np.isin(spec.background_index, spec.uncontrolled)
    if (flags := is_uncontrolled & (np.median(curves.background, axis=0) > MIN_BACKGROUND)).any():
        yield Note(
            "background_without_controls",
            f"The lowest doses{data.describe_curves(flags)} show a background rate"
            f"{describe_level(curves.background, flags)}, and the {name} is corrected for it. "
            "If a row is a control, give it dose 0.",
        )
    if data.is_response:
        change = np.column_stack([curves.compute_full_effect(k) for k in range(data.curve_count)])
        if (flags := (change <= 0).mean(axis=0) > (1 - fit.options.level) / 2).any():
            yield Note(
                "effect_uncertain",
                f"The asymptote{data.describe_curves(flags)} may not differ from the control: "
                'the data show no clear effect, so an ECp on the "range" basis means little.',
            )
    if not (spec.has_hormesis or tables.has_times(fit)) and any(flags := detect_stimulation(fit)):
        yield Note(
            "possible_hormesis",
            f"Low doses{data.describe_curves(flags)} differ from the controls in the direction "
            "opposite to the high doses, which this curve cannot do. Try hormesis=True.",
        )


def _write_check_notes(fit: DoseResult) -> Iterator[Note]:
    trials = fit.spec.select_informative(fit.data.batches).trials
    correlation = float(np.median(get_curves(fit).auxiliary)) * fit.spec.is_overdispersed
    inflation = 1 + (trials @ trials / trials.sum() - 1) * correlation
    if inflation > MAX_VARIANCE_INFLATION:
        yield Note(
            "overdispersion",
            f"Batches vary about {inflation:.1f} times as much as binomial counts would "
            f"(correlation {format_number(correlation, 2)} within a batch). The intervals allow "
            "for it.",
        )
    if (flags := get_curves(fit).dose_error.mean(axis=0) > DOSE_ERROR_THRESHOLD).any():
        yield Note(
            "dose_error",
            f"The batches of each dose{fit.data.describe_curves(flags)} agree with each other more "
            "than with the curve. Doses may have been prepared with error, or the curve may have "
            "another shape, as in a mixed population. The intervals allow for that scatter.",
        )
    if compute_replicate_shift_p_value(fit) < REPLICATE_SHIFT_THRESHOLD:
        yield Note(
            "replicate_shift",
            "Some replicates are more sensitive than others at every dose. The interval holds for "
            "these replicates together, not for new ones; name their column as cluster.",
        )
    if (p_value := check_tables.compute_goodness_of_fit(fit)["p_value"].min()) < POOR_FIT_THRESHOLD:
        yield Note(
            "poor_fit",
            "The data lie further from the curve than replicated data do (predictive p-value "
            f"{p_value:.3f}). Compare the links, and see predictive_check.",
        )
    sensitivity = check_tables.compute_prior_sensitivity(fit)
    shifts = sensitivity["shift"].abs()
    if len(rows := sensitivity[shifts > MAX_PRIOR_SHIFT]):
        yield Note(
            "prior_sensitive",
            f"An {format_estimate_name(fit)}{_describe_rows(fit.data, rows)} moves by "
            f"{shifts.max():.0%} of its "
            "interval's width when the prior's weight is halved or doubled. See prior_sensitivity.",
        )


def _describe_rows(data: DoseData, rows: pd.DataFrame) -> str:
    """The phrase that names the curves of a table's rows."""
    labels = set(rows["group"])
    return data.describe_curves(group in labels for group in data.groups)


def _describe_step(data: DoseData, name: str) -> str:
    """If a single curve steps from no events to all, a sentence with the two adjacent doses."""
    series = data.series[0]
    steps = np.flatnonzero(np.abs(np.diff(series.events / series.trials)) == 1)
    if data.curve_count > 1 or not steps.size:
        return ""
    low, high = series.dose[steps[0] : steps[0] + 2]
    return f" The data alone show only that the {name} is between {low:g} and {high:g}."
