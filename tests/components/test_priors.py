import numpy as np
import pytest
from scipy import stats

from pywrap import InputError
from pywrap.components.priors import UNIT, parse_prior, resolve_priors

SCIPY_DISTRIBUTIONS = {
    "normal(1, 2)": stats.norm(1, 2),
    "Half-Cauchy(2.5)": stats.cauchy(0, 2.5),
    "student_t(4, 1, 2)": stats.t(4, 1, 2),
    "lognormal(-1, 2)": stats.lognorm(2, scale=np.exp(-1)),
    "exponential(3)": stats.expon(scale=1 / 3),
    "gamma(2, 3)": stats.gamma(2, scale=1 / 3),
    "beta(2,5)": stats.beta(2, 5),
    "flat": stats.uniform(),
}


@pytest.mark.parametrize("text", SCIPY_DISTRIBUTIONS)
def test_prior_log_density_matches_scipy_up_to_constant(text):
    x = np.array([0.1, 0.4, 0.9])
    np.testing.assert_allclose(
        np.diff(parse_prior(text).compute_log_density(x)),
        np.diff(SCIPY_DISTRIBUTIONS[text].logpdf(x)),
    )
    assert parse_prior(str(parse_prior(text))) == parse_prior(text)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("weak", '"default", "vague"'),
        ({"q": "beta(1, 1)"}, "no prior named 'q'"),
        ({"p": "normal(0, 1)"}, "Use one of: beta"),
        ({"p": "beta(0, 1)"}, "above zero"),
        ({"p": "beta(1)"}, r"beta\(a, b\)"),
        ({"p": "weibull(1, 1)"}, "Cannot read"),
    ],
)
def test_resolve_priors_rejects_invalid_choice(choice, message):
    with pytest.raises(InputError, match=message):
        resolve_priors(choice, default={"p": "beta(1, 1)"}, vague={}, families={"p": UNIT})
