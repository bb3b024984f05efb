"""`create_design` against published patterns, exact properties and least squares."""

import inspect
import shlex
from itertools import combinations, product

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import pywrap
from pywrap import InputError, create_design
from pywrap.analyses.factorial.planning.options import DesignOptions, PowerOptions
from pywrap.core.options import list_option_fields

# (runs, factors): the counts of words of length 3, 4, ... in the minimum-aberration design, from
# Chen, Sun and Wu (1993) up to 64 runs and from Xu (2009) above.
PUBLISHED_PATTERNS = {
    (16, 5): [0, 0, 1],
    (16, 6): [0, 3, 0, 0],
    (16, 8): [0, 14, 0, 0, 0, 1],
    (16, 9): [4, 14, 8, 0, 4, 1, 0],
    (16, 12): [16, 39, 48, 48, 48],
    (32, 7): [0, 1, 2, 0, 0],
    (32, 9): [0, 6, 8, 0, 0],
    (32, 10): [0, 10, 16, 0, 0],
    (32, 11): [0, 25, 0, 27, 0],
    (32, 21): [40, 220, 641, 1608],
    (32, 28): [112, 707, 3024],
    (64, 8): [0, 0, 2, 1, 0],
    (64, 13): [0, 14, 28, 24, 24],
    (64, 20): [0, 125, 256, 480],
    (64, 24): [0, 365, 0, 4138],
    (128, 11): [0, 0, 6, 6, 2, 1],
    (128, 15): [0, 7, 32, 52, 40],
    (128, 29): [0, 266, 945, 3472],
    (256, 17): [0, 0, 34, 68, 68],
    (256, 23): [0, 20, 172, 450],
}
MIXED = {"variety": ["Ada", "Bo", "Cy"], "nitrogen": [0, 30, 90], "water": ["no", "yes"]}
MIXED_INTERACTION = (
    "(1 * (variety == 'Ada') - (variety == 'Bo')) * (1 * (nitrogen == 0) - (nitrogen == 30)) / 2"
)
COMPOSITE = {"kind": "central_composite"}


def get_settings(plan):
    return plan.sheet()[plan.fit_keywords["factors"]].to_numpy(dtype=float)


def count_constant_products(settings, order, block=None):
    """The terms of `order` that are constant over all rows, or within the first block."""
    rows = settings if block is None else settings[block == 1]
    terms = np.array(list(combinations(range(rows.shape[1]), order)))
    return int((np.ptp(rows[:, terms].prod(axis=2), axis=0) == 0).sum())


def build_quadratic_columns(x):
    pairs = [x[:, i] * x[:, j] for i in range(x.shape[1]) for j in range(i + 1)]
    return np.column_stack([np.ones(len(x)), x, *pairs])


@pytest.mark.parametrize(("runs", "factor_count"), PUBLISHED_PATTERNS)
def test_fraction_has_published_word_length_pattern(runs, factor_count):
    expected = PUBLISHED_PATTERNS[runs, factor_count]
    plan = create_design(factor_count, runs)
    assert plan.word_lengths()["words"].tolist()[: len(expected)] == expected
    assert [count_constant_products(get_settings(plan), n) for n in (3, 4)] == expected[:2]


@pytest.mark.parametrize("factor_count", range(5, 16))
def test_fraction_of_16_runs_matches_exhaustive_search(factor_count):
    def count_words(generators):
        words = [0]
        for j, generator in enumerate(generators):
            words += [word ^ generator ^ (16 << j) for word in words]
        return np.bincount(np.bitwise_count(words), minlength=factor_count + 1)[3:].tolist()

    interactions = [column for column in range(16) if column.bit_count() > 1]
    expected = min(map(count_words, combinations(interactions, factor_count - 4)))
    assert create_design(factor_count, 16).word_lengths()["words"].tolist() == expected


@pytest.mark.parametrize(
    ("factor_count", "resolution", "expected_runs"),
    [(7, 3, 8), (8, 3, 16), (8, 4, 16), (9, 4, 32), (4, 5, 16), (8, 5, 64), (12, 5, 256)],
)
def test_resolution_selects_smallest_fraction(factor_count, resolution, expected_runs):
    assert len(create_design(factor_count, resolution=resolution).sheet()) == expected_runs


@pytest.mark.parametrize("runs", range(4, 101, 4))
def test_plackett_burman_is_balanced_and_orthogonal(runs):
    factor_count = min(runs - 1, 63)
    x = get_settings(create_design(factor_count, runs, kind="plackett_burman"))
    x = np.column_stack([np.ones(runs), x])
    np.testing.assert_array_equal(x.T @ x, runs * np.eye(factor_count + 1))


def test_plackett_burman_reports_partial_aliases_of_one_third():
    plan = create_design(7, 12)
    assert plan.kind == "plackett_burman"
    assert plan.aliases()["partial_aliases"].str.match(r"[+-]0\.33 ").all()
    assert "partial_aliasing" in [note.code for note in plan.notes]


def test_plackett_burman_avoids_fully_aliased_columns():
    assert count_constant_products(get_settings(create_design(20, 40)), 3) == 0


def test_aliases_are_identities_of_run_sheet():
    plan = create_design(6, 16)
    sheet, table = plan.sheet(), plan.aliases()
    assert len(table) == 6 + 7
    for term, aliases in zip(table["term"], table["aliases"], strict=True):
        for alias in aliases.split(" = "):
            names = [*term.split(":"), *alias.removeprefix("-").split(":")]
            assert (sheet[names].prod(axis=1) == (-1 if alias[0] == "-" else 1)).all()


@pytest.mark.parametrize("runs", [8, 16, 32])
def test_every_feasible_blocking_is_orthogonal_to_main_effects(runs):
    for factor_count, blocks in product(range(runs.bit_length() - 1, runs), [2, 4, 8, 16]):
        if factor_count <= runs - blocks:
            plan = create_design(factor_count, runs, blocks)
            groups = plan.sheet().groupby("block")[plan.fit_keywords["factors"]]
            assert groups.size().tolist() == [runs // blocks] * blocks
            assert not groups.sum().to_numpy().any()


@pytest.mark.parametrize(
    ("factor_count", "blocks", "expected"),  # confounded terms of order 2, 3, ...
    [(3, 2, [0, 1]), (4, 4, [1, 2, 0]), (5, 4, [0, 2, 1, 0]), (6, 8, [0, 4, 3]), (7, 8, [0, 0, 7])],
)
def test_blocks_of_full_factorial_confound_highest_orders(factor_count, blocks, expected):
    plan = create_design(factor_count, blocks=blocks)
    x, block = get_settings(plan), plan.sheet()["block"].to_numpy()
    assert [count_constant_products(x, 2 + j, block) for j in range(len(expected))] == expected
    assert ("confounded_with_blocks" in [note.code for note in plan.notes]) == (expected[0] > 0)


def test_blocks_hold_whole_replicates_of_mixed_factorial():
    sheet = create_design(MIXED, blocks=3, replicates=3).sheet()
    for _, block in sheet.groupby("block"):
        settings = block[list(MIXED)].itertuples(index=False, name=None)
        assert sorted(settings) == sorted(product(*MIXED.values()))


@pytest.mark.parametrize(("factors", "runs", "blocks"), [(MIXED, None, 3), (9, 12, 2)])
def test_incomplete_blocks_balance_every_factor(factors, runs, blocks):
    plan = create_design(factors, runs, blocks)
    sheet = plan.sheet()
    for name in plan.fit_keywords["factors"]:
        counts = pd.crosstab(sheet["block"], sheet[name]).to_numpy()
        assert len(counts) == blocks
        assert np.ptp(counts) == 0


def test_centre_points_take_each_level_of_text_factor_in_each_block():
    factors = {"heat": [190, 150], "soak": [0.1, 0.2], "glue": ["pva", "epoxy"]}
    sheet = create_design(factors, blocks=2, centre_points=2).sheet()
    centres = sheet[sheet["heat"] == 170]
    assert (centres["soak"] == 0.15).all()
    assert pd.crosstab(centres["block"], centres["glue"]).to_numpy().tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize(("factor_count", "cube_runs"), [(2, 4), (3, 8), (5, 16), (8, 64)])
def test_central_composite_is_rotatable(factor_count, cube_runs):
    x = build_quadratic_columns(get_settings(create_design(factor_count, **COMPOSITE)))
    assert len(x) == cube_runs + 2 * factor_count + 3
    points = np.random.default_rng(1).normal(size=(50, factor_count))
    z = build_quadratic_columns(points / np.linalg.norm(points, axis=1, keepdims=True))
    variances = np.diag(z @ np.linalg.inv(x.T @ x) @ z.T)
    np.testing.assert_allclose(variances, variances[0], rtol=2e-4)  # levels have 4 decimals


@pytest.mark.parametrize(
    ("factor_count", "blocks", "replicates"), [(2, 2, 1), (3, 3, 2), (5, 5, 1)]
)
def test_orthogonal_alpha_makes_blocks_orthogonal_to_surface(factor_count, blocks, replicates):
    plan = create_design(
        factor_count, blocks=blocks, replicates=replicates, alpha="orthogonal", **COMPOSITE
    )
    x = pd.DataFrame(build_quadratic_columns(get_settings(plan)))
    means = x.groupby(plan.sheet()["block"]).mean()
    np.testing.assert_allclose(means, np.tile(x.mean(), (blocks, 1)), atol=1e-4)
    assert plan.aliases()["estimable"].all()


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"alpha": 2}, [-10, 0, 10, 20, 30]),
        ({"alpha": "face"}, [0, 10, 20]),
        ({"alpha": "2", "inscribed": True}, [0, 5, 10, 15, 20]),
    ],
)
def test_axial_points_are_in_factor_units(keywords, expected):
    plan = create_design({"salt": [0, 20], "heat": [1, 2]}, **COMPOSITE, **keywords)
    assert sorted(set(plan.sheet()["salt"])) == expected
    assert ("axial_outside_levels" in [note.code for note in plan.notes]) == (expected[0] < 0)


def test_seed_determines_order_within_blocks():
    plan = create_design(4, blocks=2)
    sheet = plan.sheet()
    pd.testing.assert_frame_equal(sheet, create_design(4, blocks=2, seed=plan.seed).sheet())
    assert sheet["run"].tolist() == list(range(1, 17))
    assert sheet["block"].is_monotonic_increasing
    standard = create_design(4, blocks=2, randomise=False).sheet()
    np.testing.assert_array_equal(
        sheet.sort_values("standard_order").iloc[:, 1:], standard.iloc[:, 1:]
    )


def test_run_order_is_uniform_over_seeds():
    orders = [tuple(create_design(2, seed=seed).sheet()["standard_order"]) for seed in range(240)]
    counts = pd.Series(orders).value_counts()
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001


def test_power_matches_noncentral_t():
    table = create_design(3, replicates=2).power(3, 2, level=0.9)
    df, error = 16 - 7, 2 * 2 / np.sqrt(16)
    critical = stats.t.ppf(0.95, df)

    def compute_power(effect):
        return stats.nct.sf(critical, df, effect / error) + stats.nct.sf(
            critical, df, -effect / error
        )

    assert table["residual_df"].tolist() == [df] * 6
    np.testing.assert_allclose(table["power"], compute_power(3), rtol=1e-6)
    np.testing.assert_allclose(compute_power(table["detectable_effect"]), 0.8, rtol=1e-6)


@pytest.mark.parametrize(
    ("keywords", "others", "term", "tested", "unit_effect"),
    [
        (
            {"factors": list("ABDE"), "blocks": 2, "centre_points": 2},
            "C(block) + (A + B + D + E)**2",
            "(curvature)",
            "I(A**2)",
            "A**2",
        ),
        (
            {"factors": 2, "blocks": 2, **COMPOSITE},
            "C(block) + A*B + I(B**2)",
            "A^2",
            "I(A**2)",
            "A**2",
        ),
        (
            {"factors": MIXED, "blocks": 2, "replicates": 2},
            "C(block) + variety + C(nitrogen) * water + variety:water",
            "variety:nitrogen",
            "variety:C(nitrogen)",
            MIXED_INTERACTION,
        ),
        (
            {"factors": MIXED, "blocks": 3},
            "C(block) + variety + C(nitrogen) * water + variety:water",
            "variety:nitrogen",
            "variety:C(nitrogen)",
            MIXED_INTERACTION,
        ),
    ],
)
def test_power_matches_simulated_least_squares(keywords, others, term, tested, unit_effect):
    plan, count = create_design(**keywords, seed=1), 40_000
    sheet = plan.sheet().assign(response=0.0)
    noise = np.random.default_rng(1).normal(scale=2, size=(len(sheet), count))
    y = 4 * sheet.eval(unit_effect, engine="python").to_numpy(dtype=float)[:, None] + noise
    sums, dfs = [], []
    for formula in (others, f"{others} + {tested}"):
        x = smf.ols(f"response ~ {formula}", sheet).exog
        coefficients, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-10)
        sums.append(((y - x @ coefficients) ** 2).sum(axis=0))
        dfs.append(len(sheet) - rank)
    df = dfs[0] - dfs[1]
    rejected = (sums[0] - sums[1]) / df / (sums[1] / dfs[1]) > stats.f.ppf(0.95, df, dfs[1])
    row = plan.power(4, 2).set_index("term").loc[term]
    assert (row["df"], row["residual_df"]) == (df, dfs[1])
    assert row["power"] == pytest.approx(rejected.mean(), abs=4 * rejected.std() / count**0.5)


def test_power_omits_term_confounded_with_blocks():
    plan = create_design(4, blocks=4, centre_points=1)
    table = plan.power()
    blocked = plan.aliases().query("not estimable")["term"].tolist()
    assert len(blocked) == 1
    assert table.loc[table["power"].isna(), "term"].tolist() == blocked


def test_power_needs_residual_df():
    assert create_design(5, 16).power()["residual_df"].tolist() == [10] * 5
    saturated = create_design(7, 8)
    assert "no_residual_df" in [note.code for note in saturated.notes]
    with pytest.raises(InputError, match="no residual degrees of freedom"):
        saturated.power()
    assert saturated.power(terms=["A", "B", "B:A"])["term"].tolist() == ["A", "B", "A:B"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"factors": 10**9}, "1 to 63 factors"),
        ({"factors": 40}, "full factorial may have 4,096 runs"),
        ({"factors": 30, "runs": 128}, "29 in 128"),
        ({"factors": 12, "runs": 512}, "runs=512"),
        ({"factors": 20, "runs": 104}, "may have 100 runs"),
        ({"factors": 8, "runs": 8}, "must exceed the 8 factors"),
        ({"factors": 5, "runs": 10}, "multiple of 4"),
        ({"factors": 3, "runs": 16}, "Use replicates"),
        ({"factors": 4, "runs": 8, "kind": "full"}, "has 16 runs"),
        ({"factors": 4, "runs": 8, "resolution": 4}, "not both"),
        ({"factors": 40, "resolution": 5}, "resolution=5"),
        ({"factors": 10, "replicates": 10_000}, "10,000 rows"),
        ({"factors": 4, "blocks": 3}, "are: 1, 2, 4, 8"),
        ({"factors": 7, "runs": 8, "blocks": 2}, r"are: 1\."),
        ({"factors": MIXED, "blocks": 2}, "are: 1, 3"),
        ({"factors": MIXED, "runs": 8}, "got 3 of 'variety'"),
        ({"factors": {"a": [1, 2], "b": ["x", "y"]}, "centre_points": 2}, "numeric levels, got 1"),
        ({"factors": {"a": [1, 2], "b": ["x", "y"]}, **COMPOSITE}, "text in 'b'"),
        ({"factors": 5, "runs": 8, **COMPOSITE}, "estimates every interaction"),
        ({"factors": 2, "centre_points": 0, **COMPOSITE}, "one sphere"),
        ({"factors": 2, "alpha": "wide", **COMPOSITE}, "alpha must be"),
        ({"factors": 2, "alpha": 2}, "need kind='central_composite'"),
        ({"factors": ["a", "A "]}, "two columns named"),
        ({"factors": ["a", "run"]}, "two columns named"),
        ({"factors": ["=a", "b"]}, "not start with"),
        ({"factors": ["a:b"]}, "must not contain"),
        ({"factors": {"a": ["NA", "EU"]}}, "missing value"),
        ({"factors": {"a": ["1", "1.0"]}}, "must differ"),
        ({"factors": {"a": "xy"}}, "must be a list"),
        ({"factors": 3, "blocks": 0}, "blocks must be between"),
    ],
)
def test_create_design_rejects_invalid_arguments(keywords, message):
    with pytest.raises(InputError, match=message):
        create_design(**keywords)


def test_write_keeps_labels_as_spreadsheet_text(tmp_path):
    plan = create_design({"a": ["=1+1", "@b"], "b": ["-", "+"], "c": [-2.5, 1]}, randomise=False)
    plan.write(tmp_path / "runs.csv")
    plan.write(tmp_path / "runs.xlsx")
    lines = (tmp_path / "runs.csv").read_text("utf-8-sig").splitlines()
    assert lines[:2] == ["run,standard_order,a,b,c,response", "1,1,'=1+1,-,-2.5,"]
    row = openpyxl.load_workbook(tmp_path / "runs.xlsx").active[2]
    assert [cell.value for cell in row] == [1, 1, "=1+1", "-", -2.5, None]
    assert row[2].data_type == "s"


def test_command_replaces_file_only_with_overwrite(command, tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("results")
    result = command("design", "--factors", "A,B", "--out", path)
    assert (result.status, result.out, path.read_text()) == (2, "", "results")
    assert command("design", "--factors", "A,B", "--out", path, "--overwrite").status == 0
    assert len(pd.read_csv(path)) == 4


@pytest.mark.parametrize("factors", [["a=1,2", "a=3,4"], ["a=1,2,b=3,4"], ["a=1"]])
def test_command_rejects_malformed_factors(factors, command):
    assert command("design", "--factors", *factors).status == 2


def test_command_gives_same_json_as_library(command):
    arguments = "--factors heat=150,190 B,C,D,E --runs 8 --replicates 2 --seed 3 --sd 2 --json"
    factors = {"heat": [150, 190]} | {name: [-1, 1] for name in "BCDE"}
    plan = create_design(factors, 8, replicates=2, seed=3)
    result = command("design", *arguments.split())
    assert result.out.strip() == plan.to_json(sd=2)
    assert list(result.json()["tables"]) == ["sheet", "aliases", "word_lengths", "power"]


def test_options_records_determine_signatures_and_help(command):
    help_text = command("design", "--help").out
    functions = {DesignOptions: create_design, PowerOptions: create_design(2).power}
    for record_type, function in functions.items():
        names = [field.name for field in list_option_fields(record_type)]
        assert set(inspect.signature(function).parameters) == set(names)
        assert all(f"{name} : " in function.__doc__ for name in names)
        assert all(f"--{name.replace('_', '-')}" in help_text for name in names)


@pytest.mark.parametrize(
    ("suffix", "arguments"),
    [
        ("csv", "--runs 16 --blocks 2 --centre-points 1"),
        ("xlsx", "--runs 12 --replicates 2 --blocks 2"),
    ],
)
def test_completed_sheet_is_analysed_by_suggested_command(suffix, arguments, command, tmp_path):
    path = tmp_path / f"runs.{suffix}"
    factors = ["oven heat=150,190", "soak=0.5,1.5", "glue=epoxy,résine", "clamp=-,+", "E"]
    planned = command(
        "design", "--factors", *factors, *arguments.split(), "--seed", 1, "--out", path
    )
    sheet = pd.read_csv(path) if suffix == "csv" else pd.read_excel(path, engine="openpyxl")
    noise = np.random.default_rng(1).normal(size=len(sheet))
    signal = sheet["oven heat"] / 4 + 6 * (sheet["clamp"] == "+") + 3 * sheet["block"]
    sheet["response"] = signal + noise
    (sheet.to_csv if suffix == "csv" else sheet.to_excel)(path, index=False)

    result = command(*shlex.split(planned.out.splitlines()[-1])[1:], "--seed", 1, "--json")
    assert result.status == 0
    effects = pd.DataFrame(result.json()["tables"]["effects"]).set_index("term")
    expected = {"oven heat": 10, "soak": 0, "glue": 0, "clamp": 6, "E": 0}
    standard_error = 2 / np.sqrt(16)
    assert effects["median"][list(expected)].to_dict() == pytest.approx(
        expected, abs=4 * standard_error
    )
    assert pywrap.read_table(path)["run"].tolist() == list(range(1, 25))
