"""The default model against least squares: wide priors, multiplicity, outliers and more levels."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import pywrap
from pywrap import InputError
from pywrap.analyses.factorial.optimum import maximize_quadratic
from tests.factorial.designs import (
    audit_table,
    build_full,
    fit_table,
    get_case_path,
    get_draws,
    get_effects,
    get_notes,
    resolve_model,
    simulate_outcome,
)
from tests.monte_carlo import assert_mean, assert_quantile

PROCESS = ["heat", "time", "salt"]


@pytest.fixture(scope="module")
def three_levels():
    return fit_table(get_case_path("three-levels"), ["variety", "water"], "yield", block="rep")


def build_central_composite():
    points = [*product((-1, 1), repeat=2), (1.4, 0), (-1.4, 0), (0, 1.4), (0, -1.4), *[(0, 0)] * 4]
    return pd.DataFrame(points, columns=["A", "B"])


def test_npk_matches_least_squares(reference):
    result = fit_table(reference("factorial/npk.csv"), "NPK", block="block")
    for term, (lower, upper) in {"N": (2.1214, 9.1119), "K": (-7.4786, -0.4881)}.items():
        assert_quantile(2 * get_draws(result, "coefficient", term=term), 0.025, lower)
        assert_quantile(2 * get_draws(result, "coefficient", term=term), 0.975, upper)
    table = get_effects(result)
    assert table.index[table["real"]].tolist() == ["N", "K"]
    assert table.index[table["real_adjusted"]].tolist() == ["N"]
    assert "N:P:K" in get_notes(result)["confounded_with_blocks"]


@pytest.mark.parametrize("prior", ["default", "vague"])
@pytest.mark.parametrize("factors", ["ABC", "ABCD"], ids=["1 df", "5 df"])
def test_wide_prior_gives_t_quartiles(factors, prior):
    table = simulate_outcome(build_full(factors), {"A": 1.5, "B": 6})
    x = np.column_stack([table[list(factors)], np.ones(len(table))])
    x = np.unique(np.einsum("ni,nj->nij", x, x).reshape(len(x), -1), axis=1)
    df = len(x) - x.shape[1]
    error = np.sqrt(np.linalg.lstsq(x, table.y)[1][0] / df / len(x))
    draws = get_draws(fit_table(table, factors, prior=prior), "coefficient", term="A")
    quartile = table.y @ table.A / len(x) + stats.t.ppf(0.75, df) * error
    # With 1 df the priors trim the outer 10% of the tails.
    assert_mean(draws <= quartile, 0.75, slack=0.04 * (df == 1))


def test_saturated_design_takes_only_sigma_from_sparsity():
    table = simulate_outcome(build_full("ABCD"), {"A": 1.2, "B": 5})
    result = fit_table(table, "ABCD", order=4)
    for row in result.lenth().itertuples():
        assert_mean(2 * get_draws(result, "coefficient", term=row.term), row.least_squares)
    half_width = (result.effects()["upper"] - result.effects()["lower"]).mean() / 2
    assert half_width == approx(result.lenth()["margin"][0], rel=0.1)
    assert result.effects().query("real_adjusted")["term"].tolist() == ["B"]

    vague = fit_table(table, "ABCD", order=4, prior="vague")
    assert not vague.effects()["real"].any()
    assert "rests on the prior" in get_notes(vague)["saturated"]
    assert "unresolved" in vague.conclusion()[0]


def test_lenth_excludes_effects_at_its_cutoff():
    """The effects are 1, 1, 2, 4, 7, 15 and 15, and the cutoff is 3.75 * 4 = 15."""
    table = fit_table(get_case_path("lenth-tie"), "ABC", order=3).lenth()
    assert table["pse"].tolist() == approx([1.5 * np.median([1, 1, 2, 4, 7])] * 7)


def test_default_excludes_and_names_decimal_error(tmp_path):
    result = fit_table(get_case_path("decimal-slip"), PROCESS)
    assert "row 11, where 'y' is 499" in get_notes(result)["outlier"]
    for term, expected in {"heat": 5.74, "time": 4.77}.items():
        assert_mean(2 * get_draws(result, "coefficient", term=term), expected, slack=0.005)
    assert result.residuals()["order"].tolist() == [*range(1, 10), *range(11, 25)]
    loaded = pywrap.load(result.save(tmp_path / "fit.nc"))
    assert (loaded.notes, loaded.answer()) == (result.notes, result.answer())


def test_student_t_keeps_and_names_decimal_error():
    result = fit_table(get_case_path("decimal-slip"), PROCESS, family="student_t")
    assert result.data.row_count == 24
    assert "row 11" in get_notes(result)["outlier"]
    assert get_effects(result).loc["heat", "median"] == approx(5.74, abs=0.4)


def test_fit_rejects_outlier_that_saturated_design_needs():
    table = build_full("ABCD").assign(y=np.random.default_rng(1).normal(50, 2, 16))
    table.loc[5, "y"] *= 10
    with pytest.raises(InputError, match="gross outlier in row 5"):
        fit_table(table, "ABCD", order=4)
    assert resolve_model(table, "ABCD", order=4, family="normal")[1].retained_outliers == (5,)


def test_selection_keeps_normal_data_and_skewed_tails():
    rng, design = np.random.default_rng(1), build_full("ABC", 4)
    normal = [
        resolve_model(design.assign(y=rng.normal(50, 8, 32).round()), "ABC")[1] for _ in range(50)
    ]
    skewed = [resolve_model(design.assign(y=rng.lognormal(0, 1, 32)), "ABC")[1] for _ in range(50)]
    assert sum(spec.family == "normal" for spec in normal) >= 48
    assert sum(spec.family == "lognormal" for spec in skewed) >= 35
    assert sum(bool(spec.adjustments.outlier_rows) for spec in normal + skewed) <= 2


def test_three_levels_match_least_squares(three_levels):
    table = three_levels.table
    y = pd.to_numeric(table["yield"])
    residuals = y - y.groupby([table.variety, table.water]).transform("mean")
    residuals -= residuals.groupby(table.rep).transform("mean")
    means, error = y.groupby(table.variety).mean(), np.sqrt(residuals @ residuals / 10 / 6)
    assert three_levels.means("variety")["median"].tolist() == approx(means.array, abs=0.1 * error)
    effects = three_levels.effects().query("term == 'variety'")
    assert effects["contrast"].tolist() == ["v2 - v1", "v3 - v1"]
    assert effects["median"].tolist() == approx(means.array[1:] - means["v1"], abs=0.15 * error)

    contrasts = three_levels.contrasts("variety")
    assert contrasts["contrast"].tolist() == ["v2 - v1", "v3 - v1", "v3 - v2"]
    tukey = stats.studentized_range.ppf(0.95, 3, 10) * error
    assert ((contrasts["upper"] - contrasts["lower"]) / 2).mean() == approx(tukey, rel=0.08)

    cells = y.groupby([table.variety, table.water]).mean().unstack()
    gains = cells["high"] - cells["low"]
    conditional = three_levels.conditional_effects("water", "variety")["median"]
    assert conditional.tolist() == approx(gains.array, abs=0.25 * error)
    p_value = stats.f.sf(gains.var() / 4 / error**2, 2, 10)
    assert three_levels.importance()["tail_probability"].iloc[-1] == approx(p_value, abs=0.04)
    assert three_levels.residuals()["residual"].tolist() == approx(residuals.array, abs=0.2 * error)


def test_report_marks_unresolved_effects_and_omits_lenth(tmp_path):
    result = fit_table(simulate_outcome(build_full("AB", 4), {"A": 4}), "AB")
    page = result.report(tmp_path / "report.html").read_text()
    assert re.search(r"<td[^>]*>unresolved</td>", page)
    assert "Lenth" not in page
    assert "lenth" in result.tables()


def test_orthogonal_array_omits_inestimable_interactions():
    table = pd.DataFrame(product(range(3), repeat=2), columns=["A", "B"])
    plan = audit_table(pd.concat([table.assign(C=(table.A + table.B) % 3)] * 2), "ABC")
    assert "A:B, A:C and B:C" in get_notes(plan)["not_estimable"]
    assert plan.aliases()["estimable"].tolist() == [True] * 3 + [False] * 3


def test_chem_react_matches_rsm(reference):
    factors = ["time", "temp"]
    result = fit_table(
        reference("factorial/chem_react.csv"), factors, numeric=factors, block="block"
    )
    expected = [0.93254, 0.57771, 0.125, -1.3086, -0.93344]
    for draws, value in zip(
        np.moveaxis(get_draws(result, "coefficient"), 2, 0), expected, strict=True
    ):
        assert_mean(draws, value)
    assert result.optimum()["median"].tolist() == approx([86.861, 176.67], abs=0.03)
    assert result.optimum()["prob_maximum"][0] > 0.99


@pytest.mark.parametrize(("sign", "kind"), [(-1, "maximum"), (1, "saddle")])
def test_optimum_distinguishes_maximum_from_saddle(sign, kind):
    table = build_central_composite()
    mean = 20 - 3 * (table.A - 0.4) ** 2 + sign * 2 * (table.B + 0.3) ** 2
    table["y"] = np.random.default_rng(1).normal(mean, 0.1)
    result = fit_table(table, "AB", numeric=["A", "B"])
    optimum = result.optimum()
    assert optimum[f"prob_{kind}"][0] > 0.99
    assert optimum["median"].tolist() == approx([0.4, -0.3 if sign < 0 else 1.4], abs=0.05)
    assert ("extend them" in result.conclusion()[-1]) == (kind == "saddle")
    cells = result.plot_surface().data
    assert cells.loc[cells["mean"].idxmax(), ["x", "y"]].tolist() == approx(
        optimum["median"].array, abs=0.05
    )


def test_maximize_quadratic_matches_scipy():
    rng = np.random.default_rng(1)
    gradient, root = rng.normal(size=(20, 3)), rng.normal(size=(20, 3, 3))
    hessian = -root @ root.mT
    actual = maximize_quadratic(gradient, hessian, -np.ones(3), np.ones(3))
    for g, h, x in zip(gradient, hessian, actual, strict=True):
        best = optimize.minimize(
            lambda v, g=g, h=h: -g @ v - v @ h @ v / 2, np.zeros(3), bounds=[(-1, 1)] * 3
        )
        assert g @ x + x @ h @ x / 2 == approx(-best.fun, abs=1e-4)


def test_fit_rejects_surface_without_axial_points():
    table = build_central_composite().query("abs(A) != 1.4 and abs(B) != 1.4")
    with pytest.raises(InputError, match=r"B\^2.*Add axial points"):
        fit_table(table.assign(y=np.arange(8.0)), "AB", numeric=["A", "B"])


def test_residual_plots_show_residuals_and_effects(three_levels):
    standardised = three_levels.residuals()["standardised"]
    assert three_levels.plot_residuals().data["standardised"].tolist() == [*standardised] * 2
    assert three_levels.plot_qq().data["standardised"].tolist() == sorted(standardised)
    points = three_levels.plot_half_normal().data
    assert points["size"].is_monotonic_increasing
    assert points["quantile"].tolist() == approx(stats.halfnorm.ppf((np.arange(5) + 0.5) / 5))


def fit_plan(plan, compute_mean, directory):
    """Write the run sheet, fill in its response, and fit the file."""
    plan.write(path := directory / "runs.csv")
    sheet = pd.read_csv(path)
    sheet[plan.fit_keywords["response"]] = np.random.default_rng(1).normal(compute_mean(sheet), 0.1)
    sheet.to_csv(path, index=False)
    return pywrap.fit_factorial(path, **plan.fit_keywords, seed=1)


def test_fit_reads_completed_mixed_level_plan(tmp_path):
    factors = {"variety": ["Ada", "Bo", "Cy"], "nitrogen": [0, 30, 60, 90]}
    plan = pywrap.create_design(factors, replicates=2, blocks=2, seed=1)
    result = fit_plan(plan, lambda t: 2 * (t.variety == "Cy") + t.nitrogen / 30, tmp_path)
    effects = result.effects().set_index("contrast")["median"][:5].to_dict()
    expected = {"Bo - Ada": 0, "Cy - Ada": 2, "30 - 0": 1, "60 - 0": 2, "90 - 0": 3}
    assert effects == approx(expected, abs=4 * 0.1 * np.sqrt(2 / 6))


def test_fit_reads_completed_composite_plan(tmp_path):
    factors = {"heat": [150, 190], "soak": [10, 20]}
    plan = pywrap.create_design(factors, kind="central_composite", blocks=2, seed=1)
    result = fit_plan(
        plan, lambda t: -((t.heat - 175) ** 2) / 100 - (t.soak - 14) ** 2 / 5, tmp_path
    )
    assert result.optimum()["median"].tolist() == approx([175, 14], rel=0.01)
    assert result.effects()["contrast"][0] == "190 - 150"
