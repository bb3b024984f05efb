"""The audit of a design, and covariate balance. Nothing here needs Stan."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import pywrap
from pywrap.analyses.factorial.balance import RANDOMISATION_COUNT
from tests.factorial.designs import (
    audit_table,
    build_column,
    build_full,
    build_plackett_burman,
    get_notes,
)


def get_properties(result):
    return dict(result.design().to_numpy())


@given(st.integers(0, 10_000))
def test_aliases_match_brute_force_on_random_fraction(seed):
    rng = np.random.default_rng(seed)
    table = build_full("ABCD")
    words = [":".join(w) for size in (2, 3, 4) for w in combinations("ABCD", size)]
    for name, word in zip(
        "EFG", rng.choice(words, rng.integers(1, 4), replace=False), strict=False
    ):
        table[name] = rng.choice([-1, 1]) * build_column(table, word)
    table = table.loc[rng.permutation(table.index.repeat(rng.integers(1, 3, 16)))]
    result, names = audit_table(table, table.columns), list(table.columns)

    terms = [w for size in range(1, 8) for w in combinations(range(len(names)), size)]
    signs = table.to_numpy()
    products = {":".join(names[j] for j in w): signs[:, w].prod(axis=1) for w in terms}
    constant = {f"{x[0]:+d}"[0] + word for word, x in products.items() if np.ptp(x) == 0}
    assert set(get_properties(result)["defining relation"].split(" = ")[1:]) == constant
    shortest = min(word.count(":") + 1 for word in constant)
    assert get_properties(result)["resolution"] == {3: "III", 4: "IV", 5: "V"}[shortest]

    listed = []
    for lead, aliases in result.aliases()[["term", "aliases"]].to_numpy():
        for alias in filter(None, aliases.split(" = ")):
            sign = -1 if alias[0] == "-" else 1
            assert (sign * products[alias.lstrip("-")] == products[lead]).all()
            listed.append(alias.lstrip("-"))
        listed.append(lead)
    # Every term of the model is in exactly one chain.
    assert all(listed.count(word) == 1 for word in products if word.count(":") < 2)


def test_audit_reports_partial_aliasing_of_plackett_burman():
    result = audit_table(build_plackett_burman("ABCDE"), "ABCDE", order=1)
    assert get_properties(result)["kind"] == "non-regular orthogonal array"
    assert get_properties(result)["resolution"].startswith("3.67")
    partial = result.aliases().partial_aliases[0]
    assert partial.count("0.33") == 6  # each two-factor term that does not hold A
    assert "partial_aliasing" in get_notes(result)


def test_cells_lists_empty_cells_within_the_fraction():
    table = build_full("ABC").assign(D=lambda t: -build_column(t, "A:B:C"))
    cells = audit_table(table[1:], "ABCD").cells()
    empty = cells[cells["kind"] == "empty"]
    assert empty[list("ABCD")].to_numpy().tolist() == [table.iloc[0].tolist()]


def test_aliases_marks_term_confounded_with_blocks():
    table = build_full("ABC", 2).assign(day=lambda t: build_column(t, "A:B"))
    result = audit_table(table, "ABC", block="day")
    row = result.aliases().set_index("term").loc["A:B"]
    assert (row["aliases"], row["estimable"]) == ("blocks", False)
    assert "A:B" in get_notes(result)["confounded_with_blocks"]


def test_audit_rejects_tables_that_need_a_response(command, tmp_path):
    build_full("ABC").to_csv(path := tmp_path / "plan.csv", index=False)
    result = command("factorial", path, "--factors", "A,B,C", "--json")
    assert result.status == 0
    assert set(result.json()["tables"]) == {"aliases", "design", "cells", "balance"}
    plan = audit_table(path, "ABC")
    assert list(plan.sections()) == ["Units", "Confounding", "Balance"]
    for method in (plan.effects, plan.settings, plan.activity, plan.lenth, plan.compare_orders):
        with pytest.raises(pywrap.InputError, match="Name a response"):
            method()


def test_balance_matches_exact_permutation_distribution():
    x = np.random.default_rng(1).normal(size=12) + np.tile([0, 1], 6)
    row = audit_table(build_full("A", 6).assign(x=x), "A", covariates=["x"]).balance().iloc[0]
    z = (x - x.mean()) / x.std(ddof=1)
    assert row["difference"] == approx(z[1::2].mean() - z[::2].mean())
    every = np.abs([2 * z[list(high)].mean() for high in combinations(range(12), 6)])
    for actual, exact in [
        (row["p_value"], np.mean(every >= abs(row["difference"]) - 1e-9)),
        (0.95, np.mean(every <= row["chance_limit"])),
    ]:
        error = np.sqrt(exact * (1 - exact) / RANDOMISATION_COUNT)
        assert actual == approx(exact, abs=4 * error + 2 / len(every))


@pytest.mark.parametrize("copies", [100, 2000], ids=["permuted", "normal limit"])
def test_balance_rerandomises_within_blocks(copies):
    table = build_full("AB", copies)
    table["site"] = table.index // (2 * copies)
    table["x"] = 10 * table["site"] + np.random.default_rng(2).normal(size=len(table))
    actual = audit_table(table, "AB", covariates=["x"], block="site").balance()
    within = table.groupby("site")["x"].std().mean() / table["x"].std()
    # A 95% point from 1,000 draws has a relative error of 3%.
    assert actual["chance_limit"].to_numpy() == approx(1.96 * within / np.sqrt(copies), rel=0.12)


def test_notes_name_imbalanced_covariate():
    table = build_full("AB", 20)
    noise = pd.DataFrame(np.random.default_rng(3).normal(size=(80, 2)), columns=["age", "size"])
    table = table.join(noise).assign(age=lambda t: t["age"] + t["B"])
    text = get_notes(audit_table(table, "AB", covariates=["age", "size"]))["imbalance"]
    assert text.startswith("age differs between the arms of B")
