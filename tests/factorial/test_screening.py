"""Box and Meyer's probabilities and Lenth's method, which need no sampling."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

from pywrap.analyses.factorial import screening
from pywrap.analyses.factorial.regression import Regression
from tests.factorial.designs import build_column, build_full, build_plackett_burman, resolve_model

X = [f"X{i}" for i in range(1, 16)]


def build_regression(table, factors, response="y"):
    data, spec = resolve_model(table, factors, response, order=1)
    return Regression(data, spec.predictor)


def compute_activity(data, *prior):
    return dict(screening.compute_box_meyer(data, *prior).to_numpy())


@pytest.mark.parametrize(
    ("file", "factors", "response", "prior", "published"),
    [
        (
            "reactor_pb12",
            "ABCDE",
            "y",
            (0.25, 1.6, 3),
            {"none": 0.025, "A": 0.011, "B": 0.964, "C": 0.009, "D": 0.899, "E": 0.577},
        ),
        (
            "injection_moulding",
            ["blk", *"ABCDEFGH"],
            "y",
            (0.25, 2, 3),
            {"A": 0.781, "C": 1, "E": 0.987, "H": 0.318, "blk": 0.045},
        ),
        ("box_meyer_1986", X, "y1", (0.2, 2.49, 1), {"X1": 0.24, "X2": 1, "X4": 1, "X8": 0.983}),
    ],
)
def test_box_meyer_matches_published_probabilities(
    reference, file, factors, response, prior, published
):
    table = pd.read_csv(reference(f"factorial/{file}.csv"))
    actual = compute_activity(build_regression(table, factors, response), *prior)
    assert {name: round(actual[name], 3) for name in published} == published


@pytest.mark.parametrize(("response", "pse"), [("y2", 0.225), ("y4", 0.114375)])
def test_lenth_matches_published_pseudo_standard_errors(reference, response, pse):
    table = pd.read_csv(reference("factorial/box_meyer_1986.csv"))
    assert screening.compute_lenth(build_regression(table, X, response), 0.95)[
        "pse"
    ].to_numpy() == approx(pse)


def test_box_meyer_matches_marginal_likelihoods():
    table = pd.concat([build_plackett_burman("ABCD")] * 2, ignore_index=True)[:17]
    y = table["A"] + 0.5 * build_column(table, "A:B") + np.random.default_rng(1).normal(size=17)
    sets = [members for size in range(5) for members in combinations("ABCD", size)]
    contrasts = np.linalg.svd(np.ones((1, 17)))[2][1:]  # which remove the mean
    scores = []
    for members in sets:
        terms = [":".join(term) for size in (1, 2) for term in combinations(members, size)]
        x = contrasts @ np.reshape([build_column(table, term) for term in terms], (-1, 17)).T
        covariance = np.eye(16) + 1.5**2 * x @ x.T
        distance = contrasts @ y @ np.linalg.solve(covariance, contrasts @ y)
        prior = len(members) * np.log(0.3 / 0.7)
        scores.append(prior - np.linalg.slogdet(covariance)[1] / 2 - 8 * np.log(distance))
    weights = special.softmax(scores)
    expected = {name: weights @ [name in members for members in sets] for name in "ABCD"}
    actual = compute_activity(build_regression(table.assign(y=y), "ABCD"), 0.3, 1.5, 2)
    assert actual == approx({"none": weights[0], **expected})


def test_lenth_uses_every_contrast():
    table = build_full("ABCD")
    table["y"] = 3 * build_column(table, "A:C") + np.random.default_rng(1).normal(size=16)
    actual = screening.compute_lenth(build_regression(table, "ABCD"), 0.95)
    effects = np.array([build_column(table, term) @ table["y"] / 8 for term in actual["term"]])
    size = np.abs(effects)
    pse = 1.5 * np.median(size[size < 2.5 * 1.5 * np.median(size)])
    assert len(actual) == 15
    assert actual["least_squares"].to_numpy() == approx(effects)
    assert actual["margin"].to_numpy() == approx(stats.t(5).ppf(0.975) * pse)
    assert actual.set_index("term").loc["A:C", "active"]
