"""The posterior against quadrature and published answers, and the tables made from it."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit, logsumexp

import pywrap
from tests.dose.assays import (
    DEFAULTS,
    PLAIN,
    STRAINS,
    TOLERANCE_DISTRIBUTIONS,
    build_assay,
    compute_grid_quantiles,
    fit_assay,
    get_draws,
    get_notes,
)
from tests.monte_carlo import assert_mean, assert_quantile

QUANTILES = (0.025, 0.5, 0.975)


@pytest.fixture(scope="module")
def plain_fit():
    return fit_assay(PLAIN, p=[0.5, 0.9])


@pytest.fixture(scope="module")
def strain_fit():
    return fit_assay(STRAINS.replace("field", "$x_1$"), group="strain")


def build_default_grid(table, intercepts, slopes):
    """The default log prior, each dose's probability and ln LD50, over intercept and slope."""
    x = np.log(table["dose"][table["dose"] > 0].to_numpy())
    intercept, slope = np.meshgrid(intercepts, slopes, indexing="ij")
    x_sd = np.unique(x).std()
    prior = stats.t.logpdf(intercept, 4, 0, 5) + stats.t.logpdf(slope, 4, 0, 3 / x_sd)
    probability = expit(intercept[..., None] + slope[..., None] * (x - x.mean()))
    return prior, probability, x.mean() - intercept / slope


def assert_ld50(fit, log_ld50, log_posterior):
    for p, x in zip(
        QUANTILES, compute_grid_quantiles(log_ld50, log_posterior, QUANTILES), strict=True
    ):
        assert_quantile(get_draws(fit, "ld50"), p, np.exp(x))


def test_ld50_under_separation_matches_quadrature():
    table = PLAIN.assign(y=[0, 0, 8, 8, 8], n=8)
    u = np.linspace(-5, 6, 400) + 1e-3  # an even grid in asinh reaches the long tails
    prior, probability, ld50 = build_default_grid(table, np.sinh(u), np.sinh(u))
    posterior = prior + stats.binom.logpmf(table["y"], 8, probability).sum(axis=-1)
    fit = fit_assay(table)
    assert_ld50(fit, ld50, posterior + np.log(np.outer(np.cosh(u), np.cosh(u))))
    assert 2 < fit.lethal_dose().lower[0] < fit.lethal_dose().upper[0] < 4
    assert {"separation", "few_partial_kills"} <= get_notes(fit).keys()
    assert "between 2 and 4" in get_notes(fit)["separation"]


def test_ld50_with_background_matches_quadrature():
    table = build_assay([0, 1, 2, 4, 8, 16], [5, 6, 11, 17, 25, 29], 30)
    prior, probability, ld50 = build_default_grid(
        table, np.linspace(-3, 2, 71), np.linspace(0.3, 6, 73)
    )
    background = np.linspace(0.005, 0.595, 60)[:, None, None]
    treated = stats.binom.logpmf(
        table["y"][1:], 30, 1 - (1 - background[..., None]) * (1 - probability)
    )
    control = stats.binom.logpmf(5, 30, background) + stats.beta.logpdf(background, 1, 4)
    assert_ld50(fit_assay(table), ld50, prior + control + treated.sum(axis=-1))


def test_ld50_with_overdispersion_matches_quadrature():
    table = build_assay(np.repeat([1, 2, 4, 8], 2), [0, 5, 2, 9, 7, 14, 11, 15], 15)
    prior, probability, ld50 = build_default_grid(
        table, np.linspace(-3, 3, 71), np.linspace(-1, 6, 72)
    )
    correlation = stats.beta.ppf(np.linspace(0.005, 0.995, 100), 0.5, 3)[:, None, None, None]
    concentration = 1 / correlation - 1
    counts = stats.betabinom.logpmf(
        table["y"], 15, concentration * probability, concentration * (1 - probability)
    )
    assert_ld50(fit_assay(table, overdispersion=True), ld50, prior + counts.sum(axis=-1))


def test_leave_one_out_and_prior_sensitivity_match_quadrature(plain_fit):
    prior, probability, ld50 = build_default_grid(
        PLAIN, np.linspace(-2, 2, 150), np.linspace(0.3, 4, 151)
    )
    y = PLAIN["y"].to_numpy()
    likelihood = stats.binom.logpmf(y, 20, probability).sum(axis=-1)
    posterior = (prior + likelihood - logsumexp(prior + likelihood))[..., None]
    loo_terms = [
        -logsumexp(posterior - np.log(p), axis=(0, 1)) for p in (probability, 1 - probability)
    ]
    links = plain_fit.compare_links().set_index("link")
    assert set(links.index) >= {"logit", "probit", "cloglog"}
    # The Monte Carlo error of this sum is about 0.03.
    assert links.elpd["logit"] == approx(y @ loo_terms[0] + (20 - y) @ loo_terms[1], abs=0.12)

    tight = fit_assay(PLAIN, prior={"intercept": "normal(-1, 0.5)", "slope": "flat"})
    prior = stats.norm.logpdf(np.linspace(-2, 2, 150), -1, 0.5)[:, None]
    for power, row in zip((0.5, 1, 2), tight.prior_sensitivity().itertuples(), strict=True):
        exact = compute_grid_quantiles(ld50, power * prior + likelihood, 0.5)
        # The sd of ln LD50 is 0.14, and reweighting leaves over 1,000 effective draws.
        assert np.log(row.median) == approx(exact, abs=4 * 1.25 * 0.14 / 1000**0.5)
    assert "prior_sensitive" in get_notes(tight).keys() - get_notes(plain_fit).keys()


def test_lethal_dose_gives_quantiles_of_draws(plain_fit):
    ld90 = np.exp((np.log(9) - get_draws(plain_fit, "intercept")) / get_draws(plain_fit, "slope"))
    row = plain_fit.lethal_dose().iloc[1]
    assert [row.lower, row["median"], row.upper] == approx(np.quantile(ld90, QUANTILES), rel=2e-3)
    assert row.prob_outside == approx((ld90 > 16).mean())
    far = plain_fit.lethal_dose([0.001, 0.999])
    assert far.bound.tolist() == ["below", "above"]
    assert far.bound_dose.tolist() == [1, 16]
    assert far[["lower", "median", "upper"]].isna().to_numpy().tolist() == [[1, 1, 0], [0, 1, 1]]


def test_ld50_keeps_precision_for_doses_far_from_zero():
    table = PLAIN.assign(dose=np.exp(PLAIN["dose"]))  # so that the grid's x is the dose itself
    prior, probability, ld50 = build_default_grid(
        table, np.linspace(-2, 4, 401), np.linspace(0.05, 1, 403)
    )
    posterior = prior + stats.binom.logpmf(PLAIN["y"], PLAIN["n"], probability).sum(axis=-1)
    far = fit_assay(PLAIN.assign(dose=1e8 + PLAIN["dose"]), scale="linear")
    for p, x in zip(QUANTILES, compute_grid_quantiles(ld50, posterior, QUANTILES), strict=True):
        assert_quantile(get_draws(far, "ld50") - 1e8, p, x)


def test_lethal_dose_is_invariant_to_logarithm_base_and_direction(plain_fit):
    logged = fit_assay(PLAIN.assign(dose=np.log10(PLAIN["dose"])), logged=10).lethal_dose()
    # Both sides carry Monte Carlo error.
    assert_mean(get_draws(plain_fit, "ld50") < logged["median"][0], 0.5, slack=0.015)
    assert logged.log_median.tolist() == approx(np.log10(logged["median"]).tolist())
    falling = fit_assay(PLAIN.assign(y=20 - PLAIN["y"]))
    assert "falling_curve" in get_notes(falling)
    ld90 = np.exp((np.log(9) - get_draws(plain_fit, "intercept")) / get_draws(plain_fit, "slope"))
    assert_mean(ld90 < falling.lethal_dose(0.9)["median"][0], 0.5, slack=0.015)


@pytest.mark.parametrize(("y", "side"), [(0, "above"), (20, "below")])
@pytest.mark.parametrize("model", [{}, DEFAULTS], ids=["plain", "default"])
def test_lethal_dose_is_bound_when_none_or_all_respond(y, side, model):
    row = fit_assay(PLAIN.assign(y=y), **model).lethal_dose().iloc[0]
    assert row.bound == side
    assert row[f"prob_{side}"] > 0.99


def test_potency_gives_ratio_of_draws(strain_fit):
    lab, field = np.moveaxis(get_draws(strain_fit, "ld50"), -1, 0)
    row = strain_fit.potency().iloc[0]
    assert row.reference == "lab"
    expected = np.quantile(field / lab, QUANTILES)
    assert [row.lower, row["median"], row.upper] == approx(expected, rel=2e-3)
    assert strain_fit.potency(reference="$x_1$")["median"][0] == approx(1 / row["median"], rel=2e-3)


def test_potency_of_resistant_strain_has_only_lower_limit():
    resistant = pd.concat([PLAIN.assign(strain="lab"), PLAIN.assign(y=0, strain="field")])
    fit = fit_assay(resistant, group="strain")
    row = fit.potency().iloc[0]
    assert fit.answer()[1].startswith("The LD50 ratio of field to lab is over ")
    assert row.bound == "above"
    assert row.lower > 16 / 5.5
    assert np.isnan([row["median"], row.upper]).all()


def test_parallelism_and_compare_slopes_detect_different_slopes():
    table = build_assay(
        [1, 2, 4, 8, 16] * 2, [0, 8, 50, 92, 99, 30, 41, 50, 61, 69], 100, g=list("aaaaabbbbb")
    )
    fit = fit_assay(table, group="g")
    assert fit.parallelism().p_value[0] < 1e-6
    worst = fit.compare_slopes().iloc[-1]
    assert worst.slopes == "common"
    assert worst.difference < -4 * worst.difference_se


def test_predictive_check_flags_only_poor_fit(plain_fit):
    table = plain_fit.predictive_check()
    assert table.events.between(table.lower, table.upper).all()
    assert "poor_fit" in get_notes(
        fit_assay(PLAIN.assign(y=[1, 16, 3, 19, 12]), overdispersion=False)
    )
    assert "poor_fit" not in get_notes(plain_fit)


def test_to_arviz_keeps_row_order():
    table = STRAINS[:6].iloc[::-1]
    fit = fit_assay(table)
    tree = fit.to_arviz()
    assert tree["observed_data"]["events"].to_numpy().tolist() == table["y"].tolist()
    control = stats.binom.logpmf(1, 20, get_draws(fit, "background"))
    assert tree["log_likelihood"]["events"][..., -1].to_numpy() == approx(control)


def test_loaded_fit_gives_same_tables(strain_fit, tmp_path):
    loaded = pywrap.load(strain_fit.save(tmp_path / "fit.nc"))
    for name, table in strain_fit.tables().items():
        pd.testing.assert_frame_equal(loaded.tables()[name], table)


def test_default_ld50_is_within_half_a_standard_error_of_published(reference):
    finney = fit_assay(reference("dose/finney71.csv"), **DEFAULTS).lethal_dose()
    assert finney["median"][0] == approx(4.8289, abs=0.2496 / 2)
    budworm = fit_assay(
        reference("dose/budworm.csv"), dose="log2_dose", logged=2, group="sex", **DEFAULTS
    )
    assert budworm.lethal_dose().set_index("group").log_median["F"] == approx(
        3.2636, abs=0.2298 / 2
    )


@pytest.mark.parametrize(
    ("link", "mean", "sd"),
    [("logit", 34.3, 2.90), ("probit", 19.81, 1.49), ("cloglog", 22.11, 1.78)],
)
def test_beetle_slope_matches_quadrature_and_published(reference, link, mean, sd):
    table = pd.read_csv(reference("dose/beetles.csv"))
    slope = get_draws(
        fit_assay(table, dose="log10_dose", logged=10, link=link, prior="vague"), "slope"
    )
    x = table["log10_dose"].to_numpy()
    intercept, b = np.meshgrid(np.linspace(-1, 2, 150), np.linspace(10, 55, 150))
    probability = TOLERANCE_DISTRIBUTIONS[link].cdf(
        intercept[..., None] + b[..., None] * (x - x.mean())
    )
    weights = stats.binom.pmf(table["y"], table["n"], probability).prod(axis=-1)
    exact = np.average(b, weights=weights)
    variance = np.average((b - exact) ** 2, weights=weights)
    assert_mean(slope, exact)
    assert_mean((slope - exact) ** 2, variance)
    # The published figures come from one BUGS run, and are good to about a tenth of an sd.
    assert [exact, variance**0.5] == approx([mean, sd], abs=0.12 * sd)


def test_bioassay_ld50_matches_published(reference):
    fit = fit_assay(reference("dose/bioassay.csv"), dose="log_dose", logged="e", prior="vague")
    for p, expected in zip(QUANTILES, (-0.276, -0.112, 0.103), strict=True):
        assert_quantile(get_draws(fit, "ld50"), p, np.exp(expected))


def test_earthworm_ld50_and_plateau_match_published(reference):
    fit = fit_assay(reference("dose/earthworms.csv"), **DEFAULTS)
    assert fit.lethal_dose()["median"][0] == approx(0.2924, abs=0.084 / 2)
    assert fit.curve([0])["median"][0] == approx(0.605, abs=0.085 / 2)  # the plateau's se


@pytest.mark.parametrize("model", [{}, DEFAULTS], ids=["plain", "default"])
def test_fit_converges_on_separation_in_thousands_of_subjects(model):
    row = fit_assay(PLAIN.assign(y=[0, 0, 1000, 1000, 1000], n=1000), **model).lethal_dose().iloc[0]
    assert 2 < row.lower < row["median"] < row.upper < 4


def test_fit_dose_reads_word_control_as_zero_dose():
    fit = fit_assay(STRAINS[:6].assign(dose=["control", 1, 2, 4, 8, 16]))
    assert fit.data.batches.control.tolist() == [True] + [False] * 5
