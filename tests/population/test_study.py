"""scripts/raftery.py gives each figure of the impala and waterbuck study."""

import runpy
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "raftery.py"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The script's variables, from shorter chains. The figures are built but not rendered."""
    saved = []
    with pytest.MonkeyPatch.context() as patch:
        output_directory = tmp_path_factory.mktemp("raftery")
        patch.setattr(
            "sys.argv", ["raftery.py", "--out", str(output_directory), "--iterations", "8000"]
        )
        patch.setattr("plotnine.ggplot.save", lambda plot, path, **_: saved.append((path, plot)))
        return {**runpy.run_path(str(SCRIPT)), "saved": {path.stem: plot for path, plot in saved}}


@pytest.mark.parametrize(
    ("herd", "z", "sizes", "relative", "other_priors"),
    [
        ("impala", 1.60238618e-7, [37, 67, 30, 1297], 47.29, [[54, 271], [47, 108]]),
        ("waterbuck", 3.44287011e-9, [122, 235, 95, 4795], 155.5, [[178, 921], [148, 341]]),
    ],
)
def test_study_gives_exact_posterior(study, herd, z, sizes, relative, other_priors):
    fit = study["fits"][herd]
    row = fit.size().loc[0]
    assert np.exp(row["log_z"]) == pytest.approx(z, rel=5e-9, abs=0)
    assert row[["mode", "median", "lower", "upper"]].tolist() == sizes
    assert float(f"{row['relative']:.4g}") == relative
    table = fit.sensitivity().set_index("detection_prior")
    actual = table.loc[["beta(2, 2)", "beta(5, 5)"], ["median", "upper"]]
    assert actual.to_numpy().tolist() == other_priors


def test_study_gives_tail_probabilities_and_truncation_error(study):
    truncation = study["truncation"]
    assert truncation["P(N > 100)"].tolist() == pytest.approx([0.3326097, 0.9576623], abs=1e-7)
    assert truncation["truncated at 1000"].tolist() == pytest.approx(
        [0.3107036, 0.9518959], abs=1e-7
    )
    assert truncation["P(N > 1000)"].tolist() == pytest.approx([0.032432, 0.119886], abs=1e-6)


def test_study_fails_only_poisson_beta_proposal(study):
    checks = study["checks"]
    assert checks["passed"].tolist() == (checks["sampler"] != "poisson").tolist()


def test_converged_chains_match_exact_probability(study):
    converged = study["estimates"].query("sampler != 'poisson'")
    assert len(converged) == 4
    assert (abs(converged["mean"] - converged["exact"]) < 4 * converged["std"] / np.sqrt(10)).all()


def test_study_saves_every_figure(study):
    assert len(study["saved"]) == 2 * (1 + 3 * 3) + 1
    plot = study["saved"]["exceedance_by_chain"]
    exact = plot.data.groupby("herd")["exact"].first()
    assert exact.tolist() == pytest.approx([0.3326097, 0.9576623], abs=1e-7)
    assert plot.data["sampler"].tolist() == ["poisson", "ridge", "stan"] * 2
    assert plot.labels.y == "P(N > 100)"
