import numpy as np
import pandas as pd
import pytest

from pywrap.components.design import build_covariates, encode_covariates
from pywrap.core.errors import InputError

TABLE = pd.DataFrame({"area": [1.0, 2, 6, 3], "soil": ["sand", "clay", "sand", "loam"]})


def test_build_covariates_matches_standardised_treatment_contrasts():
    covariates = build_covariates(TABLE, ["soil", "area"])
    assert covariates.terms == ["soil[loam]", "soil[sand]", "area"]
    assert covariates.sources == ["soil", "soil", "area"]
    expected = [[-0.25, -0.25, -0.25, 0.75], [0.5, -0.5, 0.5, -0.5], np.r_[-2, -1, 3, 0] / 3.5**0.5]
    np.testing.assert_allclose(covariates.matrix.T, expected)


def test_build_covariates_is_invariant_to_units():
    rescaled = build_covariates(TABLE.assign(area=TABLE["area"] * 1e4 + 3), ["area"])
    np.testing.assert_allclose(rescaled.matrix, build_covariates(TABLE, ["area"]).matrix)


def test_build_covariates_preserves_order_of_many_columns():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(5, 12))).add_prefix("c")
    expected = (table - table.mean()) / table.std(ddof=0)
    np.testing.assert_allclose(build_covariates(table, list(table)).matrix, expected)


@pytest.mark.parametrize("name", ["a + b", "{1 / 0}", "log(x)", "a`b", "x1"])
def test_build_covariates_treats_names_as_data(name):
    covariates = build_covariates(TABLE.rename(columns={"area": name}), [name, "soil"])
    assert covariates.terms[0] == name
    assert covariates.centre[0] == 3


def test_build_covariates_returns_empty_matrix_for_no_columns():
    assert build_covariates(TABLE, []).matrix.shape == (4, 0)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1", "2", "<1", "4"], "row 2: '<1'"),
        ([1, None, 2, 3], "row 1: an empty cell is missing"),
        ([2, 2, 2, 2], "never varies"),
        (list("aaaa"), "never varies"),
    ],
)
def test_build_covariates_rejects_invalid_column(values, message):
    with pytest.raises(InputError, match=message):
        build_covariates(TABLE.assign(area=values), ["area"])


def test_encode_covariates_reproduces_fitted_rows():
    covariates = build_covariates(TABLE, ["soil", "area"])
    np.testing.assert_allclose(encode_covariates(covariates, TABLE[2:3]), covariates.matrix[2:3])


def test_encode_covariates_rejects_unseen_level():
    with pytest.raises(InputError, match=r"'peat' is a level new .* 'clay', 'loam' and 'sand'"):
        encode_covariates(build_covariates(TABLE, ["soil"]), pd.DataFrame({"soil": ["peat"]}))
