"""Coverage of the default dose-response call when the data depart from the plain model.

Every data set draws its own design: six or seven doubling doses and a control, a slope of 2 to 3
logits per ln dose, and a midpoint within 0.75 doublings of the middle dose.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, stats
from scipy.special import expit

import pywrap
from scripts.validation.harness import Scenario, Study, tabulate_median, tabulate_share

COUNTS = {"dose": "dose", "events": "dead", "trials": "n"}
PLAIN = {"link": "logit", "plateau": False, "background": "controls", "overdispersion": False}
FIT_NOTES = {"poor_fit", "overdispersion", "plateau", "dose_error"}
# Written independently of the package's links.
TOLERANCE_DISTRIBUTIONS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


def draw_tank_probabilities(rng, mean, correlation):
    concentration = 1 / correlation - 1
    return rng.beta(concentration * mean + 1e-300, concentration * (1 - mean) + 1e-300)


def draw_design(rng):
    """The doses, with 0 first; the ln dose of the curve's midpoint; and its slope."""
    dose_count = rng.integers(6, 8)
    midpoint = np.log(2) * ((dose_count - 1) / 2 + rng.uniform(-0.75, 0.75))
    return np.append(0, 2.0 ** np.arange(dose_count)), midpoint, rng.uniform(2, 3)


def compute_logs(doses):
    return np.log(doses, where=doses > 0, out=np.full(len(doses), -np.inf))


def measure_row(name, row, truth):
    """Whether an interval holds `truth`. A missing limit is unbounded, and covers on its side."""
    lower, upper = np.nan_to_num(row["lower"], nan=0), np.nan_to_num(row["upper"], nan=np.inf)
    return {
        f"{name}_covers": bool(lower <= truth <= upper),
        f"{name}_bound": bool(pd.notna(row["bound"])),
    }


def compare_widths(name, row, plain_row):
    """The ratio of two intervals' widths on the log scale."""
    width, plain_width = (np.log(each["upper"] / each["lower"]) for each in (row, plain_row))
    return {f"{name}_width": float(np.nan_to_num(width / plain_width, nan=np.inf))}


def run_assay_trial(
    rng, seed, *, plateau=1, tanks=4, subjects=40, variance=1, link="logit", floor=False
):
    """With `floor`, a tenth die untreated, and the control is typed as 0.001."""
    doses, midpoint, slope = draw_design(rng)
    doses, tolerance = np.repeat(doses, tanks), TOLERANCE_DISTRIBUTIONS[link]
    slope *= 0.7 if link == "cloglog" else 1
    size = round(subjects * rng.uniform(0.75, 1.25) / tanks)
    eta = tolerance.median() + slope * (compute_logs(doses) - midpoint)
    probability = 1 - (1 - 0.1 * floor) * (1 - plateau * tolerance.cdf(eta))
    if variance > 1:
        probability = draw_tank_probabilities(rng, probability, (variance - 1) / (size - 1))
    dead = rng.binomial(size, probability)
    table = pd.DataFrame({"dose": np.maximum(doses, 0.001 * floor), "dead": dead, "n": size})
    proportions = [0.5, 0.1, 0.99][: 3 if link == "cloglog" else 2]
    rows = pywrap.fit_dose(table, **COUNTS, seed=seed).lethal_dose(proportions).to_dict("records")
    result = {}
    for row in rows:
        offset = (tolerance.ppf(row["p"] / plateau) - tolerance.median()) / slope
        result |= measure_row(f"p{100 * row['p']:.0f}", row, np.exp(midpoint + offset))
    if (plateau, variance, link, floor) == (1, 1, "logit", False):
        plain = pywrap.fit_dose(table, **COUNTS, **PLAIN, seed=seed).lethal_dose(proportions)
        for name, row, plain_row in zip(("p50", "p10"), rows, plain.iloc, strict=True):
            result |= compare_widths(name, row, plain_row)
    return result


def run_fault_trial(rng, seed, *, dose_sd=0, is_mixed=False, is_contaminated=False):
    """Four tanks of 8 to 12 a dose, with a fault that the model does not describe.

    `dose_sd` is the error of each ln dose, which its tanks share. In a mixed population, 15% to 35%
    have an LD50 5 to 15 times as high. A contaminated tank, at a dose below the LD50, loses 70% to
    100% of the subjects that the dose leaves.
    """
    doses, midpoint, slope = draw_design(rng)
    resistant, log_ratio = is_mixed * rng.uniform(0.15, 0.35), np.log(rng.uniform(5, 15))
    midpoint -= resistant * log_ratio

    def compute_mortality(x):
        z = slope * (x - midpoint)
        return (1 - resistant) * expit(z) + resistant * expit(z - slope * log_ratio)

    delivered = compute_logs(doses) + rng.normal(0, dose_sd, len(doses))
    doses, delivered, size = np.repeat(doses, 4), np.repeat(delivered, 4), rng.integers(8, 13)
    probability = compute_mortality(delivered)
    if is_contaminated:
        tank = rng.choice(np.flatnonzero(delivered < midpoint))
        probability[tank] += (1 - probability[tank]) * rng.uniform(0.7, 1)
    table = pd.DataFrame({"dose": doses, "dead": rng.binomial(size, probability), "n": size})
    fit = pywrap.fit_dose(table, **COUNTS, p=[0.5, 0.1, 0.9], seed=seed)
    result = {"is_noted": bool(FIT_NOTES & {note.code for note in fit.notes})}
    for row in fit.lethal_dose().to_dict("records"):
        x = optimize.brentq(lambda x, p=row["p"]: compute_mortality(x) - p, -20, 20)
        result |= measure_row(f"p{100 * row['p']:.0f}", row, np.exp(x))
    return result


def run_runs_trial(rng, seed, *, run_count, strain_count=1, sd=0.35):
    """Each strain has its own runs, of one batch a dose. The second's LD50 is 1.5 times as high."""
    doses, midpoint, slope = draw_design(rng)
    size, parts = rng.integers(20, 41), []
    for run in range(run_count * strain_count):
        strain = run // run_count
        location = midpoint + strain * np.log(1.5) + rng.normal(0, sd)
        dead = rng.binomial(size, expit(slope * (compute_logs(doses) - location)))
        parts.append(pd.DataFrame({"strain": strain, "run": run, "dose": doses, "dead": dead}))
    table = pd.concat(parts, ignore_index=True).assign(n=size)
    group = "strain" if strain_count > 1 else None
    fit = pywrap.fit_dose(table, **COUNTS, replicate="run", group=group, seed=seed)
    row = fit.lethal_dose().iloc[0]
    result = measure_row("p50", row, np.exp(midpoint))
    new_ld50 = np.exp(midpoint + rng.normal(0, sd))
    result["new_covers"] = bool(row["new_lower"] <= new_ld50 <= row["new_upper"])
    if not sd:
        plain = pywrap.fit_dose(table, **COUNTS, **PLAIN, seed=seed).lethal_dose()
        result |= compare_widths("p50", row, plain.iloc[0])
    return result | (measure_row("ratio", fit.potency().iloc[0], 1.5) if group else {})


def run_strains_trial(rng, seed):
    """4 to 8 strains of 10 to 30 a dose, whose slopes and midpoints differ. 3% die untreated."""
    doses, midpoint, slope = draw_design(rng)
    count, size = rng.integers(4, 9), rng.integers(10, 31)
    midpoints, slopes = rng.normal([[midpoint], [slope]], [[0.5], [0.3]], (2, count))
    effect = expit(slopes[:, None] * (compute_logs(doses) - midpoints[:, None]))
    dead = rng.binomial(size, 0.03 + 0.97 * effect).ravel()
    strains = np.repeat(np.arange(count), len(doses))
    table = pd.DataFrame({"strain": strains, "dose": np.tile(doses, count), "dead": dead})
    fit = pywrap.fit_dose(table.assign(n=size), **COUNTS, group="strain", seed=seed)
    result = measure_row("p50", fit.lethal_dose().iloc[-1], np.exp(midpoints[-1]))
    result["uses_stan"] = bool(fit.models["posterior"].run.cmdstan)
    return result | measure_row("ratio", fit.potency().iloc[0], np.exp(midpoints[1] - midpoints[0]))


def run_cohort_trial(rng, seed):
    """45 to 75 animals with log-logistic lifetimes, counted every 12 hours until 96."""
    lt50, shape, size = rng.uniform(35, 65), rng.uniform(2, 4), rng.integers(45, 76)
    hours, lifetimes = 12 * np.arange(1, 9), lt50 * np.exp(rng.logistic(size=size) / shape)
    table = pd.DataFrame({"hours": hours, "dead": (lifetimes <= hours[:, None]).sum(axis=1)})
    columns = {"time": "hours", "events": "dead", "trials": "n", "seed": seed}
    row, plain = (
        pywrap.fit_dose(table.assign(n=size), **columns, **options).lethal_time().iloc[0]
        for options in ({}, PLAIN)
    )
    return measure_row("p50", row, lt50) | compare_widths("p50", row, plain)


def run_response_trial(rng, seed, *, is_count):
    """3 to 6 rows a dose. Half of the curves fall to 0, and the others to up to 20% of control."""
    doses, midpoint, slope = draw_design(rng)
    doses, floor = np.repeat(doses, rng.integers(3, 7)), max(0, rng.uniform(-0.2, 0.2))
    fraction = floor + (1 - floor) * expit(slope * (midpoint - compute_logs(doses)))
    mean = rng.uniform(20, 60) * fraction
    if is_count:
        shape = 1 / rng.uniform(0.03, 0.15)
        y = rng.negative_binomial(shape, shape / (shape + mean))
    else:
        y = rng.normal(mean, rng.uniform(0.08, 0.2) * mean * fraction ** -rng.uniform(0, 0.5))
    fit = pywrap.fit_dose(
        pd.DataFrame({"dose": doses, "y": y}), dose="dose", response="y", seed=seed
    )
    half, tenth = fit.effective_dose([0.5, 0.1]).iloc
    ec50, ec10 = np.exp(midpoint), np.exp(midpoint - np.log(9) / slope)
    return measure_row("p50", half, ec50) | measure_row("p10", tenth, ec10)


COLUMNS = {
    "LD50": tabulate_share("p50_covers"),
    "LD10": tabulate_share("p10_covers"),
    "LD50 is a bound": tabulate_share("p50_bound"),
}
WIDTH = {"Width: LD50": tabulate_median("p50_width")}
STUDIES = [
    Study(
        "dose-departures",
        [
            Scenario("None", run_assay_trial),
            Scenario("None; one batch a dose", partial(run_assay_trial, tanks=1)),
            Scenario("Plateau at 70%", partial(run_assay_trial, plateau=0.7)),
            Scenario("Plateau at 80%", partial(run_assay_trial, plateau=0.8)),
            Scenario(
                "One batch, twice the variance", partial(run_assay_trial, tanks=1, variance=2)
            ),
            Scenario("Cloglog, 100 a dose", partial(run_assay_trial, link="cloglog", subjects=100)),
        ],
        COLUMNS
        | {"LD99": tabulate_share("p99_covers")}
        | WIDTH
        | {"Width: LD10": tabulate_median("p10_width")},
    ),
    Study(
        "dose-runs",
        [
            Scenario("3 runs", partial(run_runs_trial, run_count=3)),
            Scenario("5 runs", partial(run_runs_trial, run_count=5)),
            Scenario(
                "Two strains, 3 runs each", partial(run_runs_trial, run_count=3, strain_count=2)
            ),
        ],
        {
            "LD50": tabulate_share("p50_covers"),
            "A new run's LD50": tabulate_share("new_covers"),
            "Ratio": tabulate_share("ratio_covers"),
        },
    ),
    Study(
        "dose-times",
        [Scenario("One cohort, counted 8 times", run_cohort_trial)],
        {
            "LT50": tabulate_share("p50_covers"),
            "LT50 is a bound": tabulate_share("p50_bound"),
            "Width": tabulate_median("p50_width"),
        },
    ),
    Study(
        "dose-responses",
        [
            Scenario("Sd grows with the mean", partial(run_response_trial, is_count=False)),
            Scenario("Overdispersed counts", partial(run_response_trial, is_count=True)),
        ],
        {name.replace("LD", "EC"): column for name, column in COLUMNS.items()}
        | {"EC10 is a bound": tabulate_share("p10_bound")},
    ),
    Study(
        "dose-other",
        [
            Scenario(
                "10% background, control typed as 0.001", partial(run_assay_trial, floor=True)
            ),
            Scenario("Tanks with 3 times the variance", partial(run_assay_trial, variance=3)),
            Scenario("3 runs that do not differ", partial(run_runs_trial, run_count=3, sd=0)),
        ],
        COLUMNS | WIDTH,
    ),
    Study(
        "dose-faults",
        [
            Scenario("Each dose is off by 20%", partial(run_fault_trial, dose_sd=0.2)),
            Scenario("A resistant minority", partial(run_fault_trial, is_mixed=True)),
            Scenario("One contaminated tank", partial(run_fault_trial, is_contaminated=True)),
            Scenario("Each dose is off by 10%", partial(run_fault_trial, dose_sd=0.1)),
        ],
        {f"LD{p}": tabulate_share(f"p{p}_covers") for p in (50, 10, 90)}
        | {"A note on the fit": tabulate_share("is_noted")},
    ),
    Study(
        "dose-strains",
        [Scenario("4 to 8 strains", run_strains_trial)],
        {
            "LD50": tabulate_share("p50_covers"),
            "Ratio": tabulate_share("ratio_covers"),
            "Sampled by Stan": tabulate_share("uses_stan"),
        },
        run_count=100,
    ),
]
