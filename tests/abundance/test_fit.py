"""The posterior, its tables and its text, through the library and the command."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax

import pywrap
from pywrap.analyses.abundance.data import prepare_data
from pywrap.analyses.abundance.numerics.likelihood import compute_total_log_likelihood
from pywrap.analyses.abundance.numerics.parameters import Parameters
from scripts.simulate_frogs import simulate_survey
from tests.abundance.reference import LONG, get_case_path
from tests.monte_carlo import assert_mean, assert_quantile


def list_note_codes(fit):
    return [note.code for note in fit.notes]


def test_posterior_and_site_sizes_match_quadrature():
    fit = pywrap.fit_abundance(get_case_path("missing-visits"), **LONG, family="poisson", seed=1)
    log_rate, p, n = np.linspace(0.5, 4.5, 161), np.linspace(0.005, 0.995, 100), np.arange(200)
    prior_n = stats.poisson.pmf(n, np.exp(log_rate)[:, None])
    weight, likelihoods = stats.norm.pdf(log_rate, 0, 5)[:, None], []
    for _, counts in pd.read_csv(get_case_path("missing-visits")).groupby("site")["count"]:
        likelihood = stats.binom.pmf(counts.dropna(), n[:, None, None], p[:, None]).prod(axis=2)
        weight = weight * (prior_n @ likelihood)
        likelihoods.append(likelihood)
    weight /= weight.sum()

    assert_mean(np.log(fit.posterior["abundance"].values), weight.sum(axis=1) @ log_rate)
    assert_quantile(fit.posterior["detection"].values, weight[:, p < 0.6].sum(), 0.6)
    draws = fit.site_draws()
    # N is heavy-tailed, so the sample sd understates the error of its mean. Compare its CDF.
    for site, likelihood in zip(draws, likelihoods, strict=True):
        mass = ((prior_n.T @ (weight / (prior_n @ likelihood))) * likelihood).sum(axis=1)
        cdf = mass.cumsum()
        sizes = np.flatnonzero((cdf > 0.02) & (cdf < 0.98))
        assert len(sizes)
        for size in sizes:
            assert_mean(draws[site].to_numpy().reshape(4, -1) <= size, cdf[size])
    total = np.quantile(draws.sum(axis=1), [0.5, 0.025, 0.975], method="inverted_cdf")
    assert fit.size().loc[0, ["median", "lower", "upper"]].tolist() == total.tolist()
    assert list_note_codes(fit) == ["missed_visits", "unvisited_sites"]


@pytest.mark.parametrize(
    ("name", "abundance", "detection"),
    [("mallard", 0.34604, 0.64820), ("swiss_great_tit_2013", 10.4706, 0.61825)],
)
def test_posterior_centres_on_pcounts_estimates(reference, name, abundance, detection):
    path = reference(f"population/{name}.csv")
    fit = pywrap.fit_abundance(
        path, site="site", count=["y1", "y2", "y3"], family="poisson", seed=1
    )
    for parameter, estimate in (("abundance", abundance), ("detection", detection)):
        assert 0.4 < (fit.posterior[parameter].values < estimate).mean() < 0.6


@pytest.mark.parametrize(
    ("name", "minimum", "mean"), [("k-dependence", 61, 95 / 24), ("sparse-detections", 4, 0.1)]
)
def test_answer_opens_with_unidentified_size_for_sparse_data(name, minimum, mean):
    fit = pywrap.fit_abundance(get_case_path(name), **LONG, seed=1)
    assert repr(fit).startswith("These data do not identify N")
    assert f"at least {minimum}," in fit.answer()[1]
    assert list_note_codes(fit) == ["not_identified"]
    assert not fit.size()["identified"].any()
    expected = fit.parameters().set_index("parameter").loc["expected_count"]
    assert expected["lower"] < mean < expected["upper"]


@pytest.mark.parametrize("case", ["k-dependence", "sparse-detections"])
def test_posterior_matches_quadrature_along_unidentified_ridge(case):
    fit = pywrap.fit_abundance(get_case_path(case), **LONG, family="poisson", seed=1)
    # Midpoints of cells in log(abundance * detection) and logit(detection).
    edges = np.linspace(-7, 3, 201), np.linspace(-14, 10, 121)
    log_count, logit_p = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges))
    log_count, logit_p = log_count.reshape(-1, 1), logit_p.reshape(-1, 1)
    abundance = np.exp(log_count) / expit(logit_p)
    grid = Parameters({"abundance": abundance, "detection": expit(logit_p)})
    log_prior = stats.norm.logpdf(np.log(abundance), 0, 5) + stats.logistic.logpdf(logit_p)
    weight = softmax(log_prior[:, 0] + compute_total_log_likelihood(fit.data.survey, grid))

    draws = fit.draws["posterior"]
    for name, values, cuts in zip(
        ("expected_count", "detection"), (log_count, logit_p), edges, strict=True
    ):
        probabilities = weight @ (values < cuts)
        for target in (0.05, 0.5, 0.95):
            index = np.abs(probabilities - target).argmin()
            quantile = (expit if name == "detection" else np.exp)(cuts[index])
            assert_quantile(draws[name].to_numpy(), probabilities[index], quantile)


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ({"site": [1, 1, 2, 2], "count": [0, 0, 0, 0]}, "nothing was counted"),
        ({"site": [1, 2, 3, 4], "count": [3, 5, 2, 4]}, "no site was visited twice"),
        ({"site": [1, 1], "count": [3, 5]}, "likelihood ratio"),
    ],
)
def test_notes_give_reason_that_degenerate_survey_is_unidentified(table, reason):
    fit = pywrap.fit_abundance(pd.DataFrame(table), **LONG, seed=1)
    assert list_note_codes(fit) == ["not_identified"]
    assert reason in fit.notes[0].text


def test_revise_spec_selects_zero_inflated_family(zero_inflated_fit):
    families = zero_inflated_fit.families().set_index("family")
    assert zero_inflated_fit.family == families.index[0] == "zero_inflated"
    assert not families.loc["poisson", "passed"]
    assert families.loc["poisson", "upper"] < 204
    assert zero_inflated_fit.check()["passed"].all()
    assert zero_inflated_fit.size().loc[0, "lower"] < 204 < zero_inflated_fit.size().loc[0, "upper"]
    assert list_note_codes(zero_inflated_fit) == ["poisson_rejected"]
    assert "families" in zero_inflated_fit.tables()


def test_revise_spec_fits_no_other_family_if_poisson_passes(frog_fit):
    assert frog_fit.family == "poisson"
    assert list(frog_fit.tables()) == ["size", "check", "parameters"]
    assert len(frog_fit.models) == 1


def test_revise_spec_keeps_poisson_if_no_family_passes():
    # Identical counts at every site are underdispersed relative to all three families.
    fit = pywrap.fit_abundance(
        {"y1": [5] * 30, "y2": [5] * 30}, count=["y1", "y2"], family="select", seed=1
    )
    assert fit.family == "poisson"
    assert list_note_codes(fit) == ["poor_fit"]
    assert not fit.tables()["families"]["passed"].any()


def test_notes_report_collinear_covariates():
    table = pywrap.example("frogs_simulated").assign(cover=lambda t: 2 * t["reeds"])
    keywords = {"site": "pond", "count": "frogs", "family": "poisson", "seed": 1}
    fit = pywrap.fit_abundance(table, abundance=["reeds", "cover"], **keywords)
    assert "collinear" in list_note_codes(fit)


def test_revise_spec_keeps_requested_family_that_fails_check():
    fit = pywrap.fit_abundance(get_case_path("zero-inflated"), **LONG, family="poisson", seed=1)
    assert fit.answer()[0].startswith("The Poisson model does not fit")
    assert list_note_codes(fit) == ["poor_fit"]


def test_frog_example_matches_its_script():
    table = pywrap.example("frogs_simulated")
    np.testing.assert_array_equal(
        table["frogs"].astype(float), simulate_survey()[0]["frogs"].astype(float)
    )


def test_fit_recovers_simulated_values_in_original_units(frog_fit):
    true_sizes, size = simulate_survey()[1], frog_fit.size()
    assert pd.isna(size.loc[0, "site"])
    assert size.loc[0, "lower"] < true_sizes.sum() < size.loc[0, "upper"]
    assert ((size["lower"][1:] <= true_sizes) & (true_sizes <= size["upper"][1:])).mean() > 0.9
    assert (size["lower"] >= size["largest_count"]).all()
    parameters = frog_fit.parameters().set_index("parameter")
    for name, value in {
        "abundance_slope[reeds]": 0.015,
        "abundance_slope[fish[present]]": -0.7,
        "detection_slope[wind]": -0.4,
    }.items():
        assert parameters.loc[name, "lower"] < value < parameters.loc[name, "upper"]


def test_curves_use_original_units(frog_fit):
    wind = frog_fit.detection_curve("wind").iloc[[0, -1]]
    assert wind["value"].tolist() == pytest.approx([0, 5])
    truth = expit(0.9 - 0.4 * wind["value"])
    assert ((wind["lower"] < truth) & (truth < wind["upper"])).all()
    fish = frog_fit.abundance_curve("fish").set_index("level")["median"]
    assert np.log(fish["present"] / fish["absent"]) == pytest.approx(-0.7, abs=0.25)
    with pytest.raises(pywrap.InputError, match="Choose from 'reeds' and 'fish'"):
        frog_fit.plot_abundance("wind")


def test_prepare_data_is_invariant_to_units(frog_fit):
    table = pywrap.example("frogs_simulated")
    rescaled = table.assign(area=table["area"] * 1e4, reeds=table["reeds"] / 100 + 7)
    survey = prepare_data(rescaled, frog_fit.options).survey
    np.testing.assert_allclose(survey.x, frog_fit.data.survey.x, atol=1e-12)
    np.testing.assert_allclose(survey.area, frog_fit.data.survey.area)


def test_laplace_tuning_gives_few_gradients_per_effective_draw(frog_fit):
    # A whitened posterior needs about 3 leapfrog steps a draw, and its draws are anticorrelated.
    gradient_count = frog_fit.draws["sample_stats"]["n_steps"].sum().item()
    assert gradient_count / frog_fit.diagnostics.min_ess_bulk < 4


def test_fit_covers_total_for_counts_in_thousands():
    rng = np.random.default_rng(1)
    true_sizes, observer = rng.poisson(4000, 8), rng.choice(["Ann", "Bo"], 24)
    site = np.repeat(np.arange(8), 3)
    count = rng.binomial(true_sizes[site], np.where(observer == "Ann", 0.9, 0.8))
    table = pd.DataFrame({"site": site, "count": count, "observer": observer})
    fit = pywrap.fit_abundance(
        table, **LONG, detection="observer", family="poisson", seed=1, chains=2
    )
    assert fit.size().loc[0, "lower"] < true_sizes.sum() < fit.size().loc[0, "upper"]


def test_load_restores_family_and_comparison(zero_inflated_fit, tmp_path):
    loaded = pywrap.load(zero_inflated_fit.save(tmp_path / "fit.nc"))
    assert repr(loaded) == repr(zero_inflated_fit)
    pd.testing.assert_frame_equal(loaded.families(), zero_inflated_fit.families())


def test_families_elpd_matches_arviz(zero_inflated_fit):
    from arviz_stats import loo

    tree = zero_inflated_fit.to_arviz()
    assert tree["log_likelihood"]["count"].dims == ("chain", "draw", "site")
    assert loo(tree).elpd == pytest.approx(zero_inflated_fit.families().loc[0, "elpd"], abs=0.05)


def test_command_prints_json_and_rejects_invalid_table(command):
    result = command(
        "abundance", get_case_path("k-dependence"), "--site", "site", "--count", "count", "--json"
    )
    assert result.status == 0
    total, first = result.json()["tables"]["size"][:2]
    assert (total["site"], first["site"]) == (None, "marsh01")
    assert result.json()["notes"][0]["code"] == "not_identified"

    options = "--site site --count count --abundance canopy --detection wind"
    rejection = command("abundance", get_case_path("site-covariate-varies"), *options.split())
    assert rejection.status == 2
    assert all(word in rejection.err for word in ("oak2", "canopy", "oak3", "wind"))


def test_fit_and_repr_do_not_import_plotting_libraries():
    path = str(get_case_path("k-dependence"))
    code = (
        f"import pywrap, sys; repr(pywrap.fit_abundance({path!r}, **{LONG}))\n"
        "print({'plotnine', 'matplotlib', 'mizani'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
