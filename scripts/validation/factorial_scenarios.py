"""Coverage and error rates of the default factorial call, at sizes that vary between data sets."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy import stats

import pywrap
from scripts.validation.harness import Scenario, Study, tabulate_median, tabulate_share

EFFECT_SIZES = (0, 1.5, 2, 3, 4)  # in standard errors


def build_full_factorial(factor_count, replicate_count=1):
    settings = list(product((-1, 1), repeat=factor_count)) * replicate_count
    return pd.DataFrame(settings, columns=list("ABCD"[:factor_count]))


def build_term_matrix(design, order=2):
    terms = [t for size in range(1, order + 1) for t in combinations(design.columns, size)]
    return pd.DataFrame({":".join(term): design[list(term)].prod(axis=1) for term in terms})


def fit_default(design, y, seed, factors=None, **keywords):
    table, factors = design.assign(y=y), list(factors or design.columns)
    return pywrap.fit_factorial(table, response="y", factors=factors, seed=seed, **keywords)


def find_covering(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def compute_width_ratio(table, half_width):
    """The median width, over that of the correct classical interval."""
    return float(np.median((table["upper"] - table["lower"]) / (2 * half_width)))


def fit_least_squares(x, y):
    """The effects of an orthogonal two-level design, and the half-width of their t intervals."""
    effects, df = 2 * (x.T @ y).to_numpy() / len(y), len(y) - x.shape[1] - 1
    sigma = np.sqrt(np.sum((y - y.mean() - x @ effects / 2) ** 2) / df)
    return effects, stats.t.isf(0.025, df) * 2 * sigma / np.sqrt(len(y))


def simulate_effects(rng, x, sizes):
    """Effects of `sizes` standard errors in the first columns of a random order, and an outcome."""
    indices, truth = rng.permutation(x.shape[1])[: len(sizes)], np.zeros(x.shape[1])
    truth[indices] = rng.choice([-2, 2], len(sizes)) * np.array(sizes) / np.sqrt(len(x))
    return indices, truth, rng.normal(20 + x @ truth / 2)


def measure_effect_sizes(rng, seed):
    design = build_full_factorial(*[(3, 2), (3, 3), (3, 6), (4, 1), (4, 2)][rng.integers(5)])
    x = build_term_matrix(design)
    indices, truth, y = simulate_effects(rng, x, EFFECT_SIZES)
    table = fit_default(design, y, seed).effects()
    covers, (effects, half_width) = find_covering(table, truth), fit_least_squares(x, y)
    index = indices[EFFECT_SIZES.index(3)]
    return {f"covers_{size}": covers[j] for size, j in zip(EFFECT_SIZES, indices, strict=True)} | {
        "found": table["real"][index],
        "found_by_least_squares": abs(effects[index]) > half_width,
        "width": compute_width_ratio(table, half_width),
    }


def measure_saturated(rng, seed):
    design = build_full_factorial(4)
    design, order = [(design, 4), (design.assign(E=design.prod(axis=1)), 2)][rng.integers(2)]
    indices, truth, y = simulate_effects(
        rng, build_term_matrix(design, order), rng.uniform(2, 5, 3)
    )
    table = fit_default(design, y, seed, order=order).effects()
    return {"coverage": find_covering(table, truth)[indices].mean()}


def measure_null(rng, seed):
    shapes = [(2, 3, 2), (3, 1, 2), (3, 3, 2), (4, 1, 2), (4, 1, 4)]
    factor_count, replicate_count, order = shapes[rng.integers(len(shapes))]
    design = build_full_factorial(factor_count, replicate_count)
    table = fit_default(design, rng.normal(20, 2, len(design)), seed, order=order).effects()
    return {"coverage": find_covering(table, 0).mean(), "claims": table["real_adjusted"].any()}


def measure_vague(rng, seed):
    design = build_full_factorial(4)
    x = build_term_matrix(design)
    _, truth, y = simulate_effects(rng, x, rng.uniform(0, 8, 4))
    table = fit_default(design, y, seed, prior="vague").effects()
    width = compute_width_ratio(table, fit_least_squares(x, y)[1])
    return {"coverage": find_covering(table, truth).mean(), "width": width}


def measure_schools(rng, seed):
    schools = build_full_factorial(3, rng.choice([2, 3, 3, 4]))
    school = np.repeat(schools.index, rng.integers(20, 41, len(schools)))
    y = rng.normal(rng.normal(60, 10 * 0.15**0.5, len(schools))[school], 10 * 0.85**0.5)
    design = schools.loc[school].assign(school=school)
    table = fit_default(design, y, seed, "ABC", cluster="school").effects()
    means = np.bincount(school, y) / np.bincount(school)
    return {
        "coverage": find_covering(table, 0).mean(),
        "claims": table["real_adjusted"].any(),
        "width": compute_width_ratio(
            table, fit_least_squares(build_term_matrix(schools), means)[1]
        ),
    }


def measure_split_plot(rng, seed):
    design = build_full_factorial(3, rng.integers(3, 7))
    x, plot = build_term_matrix(design), design.index // 4  # A is constant in each plot
    truth, plot_effects = rng.normal(0, 1, 6), rng.normal(0, rng.uniform(0.3, 2), plot.max() + 1)
    y = rng.normal(20 + x @ truth / 2 + plot_effects[plot])
    table = fit_default(design.assign(plot=plot), y, seed, "ABC", cluster="plot").effects()
    covers = find_covering(table, truth)
    return {"coverage": covers[1:].mean(), "other_coverage": covers[0]}


def measure_decimal_error(rng, seed):
    design = build_full_factorial(3, rng.choice([2, 3, 3, 4]))
    sigma, truth, row = rng.uniform(1, 8), rng.normal(0, 4, 6), rng.integers(len(design))
    y = rng.normal(50 + build_term_matrix(design) @ truth / 2, sigma).round(1)
    y[row] *= 10
    fit = fit_default(design, y, seed)
    is_named = any(note.code == "outlier" and f"row {row}," in note.text for note in fit.notes)
    return {"coverage": find_covering(fit.effects(), truth).mean(), "named": is_named}


def measure_counts(rng, seed):
    """The call does not say that the response is a count."""
    cells = pd.DataFrame(product((-1, 1), "pqr"), columns=["A", "B"])
    means, shape = rng.uniform(3, 30) * rng.lognormal(0, 0.4, 6), rng.uniform(2, 10)
    cell = np.repeat(cells.index, rng.integers(5, 13))
    y = rng.negative_binomial(shape, shape / (shape + means[cell]))
    low, high = means.reshape(2, 3)
    by_level, gain = (low + high) / 2, high - low
    truth = np.array([gain.mean(), *(by_level[1:] - by_level[0]), *(gain[1:] - gain[0])])
    return {
        "coverage": find_covering(fit_default(cells.loc[cell], y, seed).effects(), truth).mean()
    }


def measure_surface(rng, seed):
    """A central composite design at each level of a three-level factor."""
    axial = np.sqrt(2) * np.vstack([np.eye(2), -np.eye(2)])
    points = np.vstack([build_full_factorial(2), axial, np.zeros((rng.integers(1, 4), 2))])
    x, level = np.tile(points, (3, 1)), np.repeat(range(3), len(points))
    optimum, shifts = rng.uniform(-0.7, 0.7, 2), rng.normal(0, 1, 3)
    cross = rng.uniform(-0.5, 0.5)
    hessian = np.diag(rng.uniform(1, 3, 2)) + cross * (1 - np.eye(2))
    mean = 50 + shifts[level] - np.sum((x - optimum) @ hessian * (x - optimum), axis=1)
    design = pd.DataFrame({"A": x[:, 0], "B": x[:, 1], "C": np.array(list("pqr"))[level]})
    fit = fit_default(design, rng.normal(mean, rng.uniform(0.3, 1.5)), seed, numeric=["A", "B"])
    differences = [shifts[j] - shifts[i] for i, j in combinations(range(3), 2)]
    return {
        "coverage": find_covering(fit.optimum(), optimum).mean(),
        "other_coverage": find_covering(fit.contrasts("C"), differences).all(),
    }


STUDIES = [
    Study(
        "factorial-effect-sizes",
        [Scenario("16 to 48 rows, 5 to 41 residual df", measure_effect_sizes)],
        {f"Covers {size} SE": tabulate_share(f"covers_{size}") for size in EFFECT_SIZES}
        | {
            "Finds 3 SE": tabulate_share("found"),
            "Least squares finds it": tabulate_share("found_by_least_squares"),
            "Width ratio": tabulate_median("width", ".2f"),
        },
    ),
    Study(
        "factorial-coverage",
        [
            Scenario("Saturated 16 runs: 3 active terms of 2 to 5 SE", measure_saturated),
            Scenario("No true effect: 8 to 24 rows, 0 to 17 residual df", measure_null),
            Scenario('`prior="vague"`, unreplicated 2⁴', measure_vague),
            Scenario("16 to 32 schools, intraclass correlation 0.15, no effect", measure_schools),
            Scenario("Split plot: subplot effects; second, whole-plot", measure_split_plot),
            Scenario("One response of 16 to 32 is ten times too large", measure_decimal_error),
            Scenario("Overdispersed counts, 2 by 3", measure_counts),
            Scenario("A surface's optimum; second, all contrasts of 3 levels", measure_surface),
        ],
        {
            "Coverage": tabulate_share("coverage"),
            "Second coverage": tabulate_share("other_coverage"),
            "Claims an effect": tabulate_share("claims", if_failed=True),
            "Names the row": tabulate_share("named"),
            "Width ratio": tabulate_median("width", ".2f"),
        },
    ),
]
