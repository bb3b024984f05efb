"""Each exported program runs without pywrap, and the example of changing one works."""

import json
import re
import subprocess
import sys
from pathlib import Path

import cmdstanpy
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pywrap.core.resources import list_programs
from pywrap.engine import get_executable

DOCS_PAGE = Path(__file__).parents[1] / "docs" / "stan.md"


@pytest.mark.parametrize("program", list_programs())
def test_exported_program_samples_from_command_line(program, command, tmp_path):
    assert command("stan", tmp_path).status == 0
    exported = tmp_path / f"{program}.stan"
    assert "#include" not in exported.read_text()
    # The cache is keyed by code, so the export shares the executable of the package's program.
    executable = get_executable(exported)
    assert executable == get_executable(program)
    arguments = ["sample", "num_warmup=100", "num_samples=50", "random", "seed=1"]
    arguments += ["data", f"file=examples/{program}.json"]
    subprocess.run([executable, *arguments], cwd=tmp_path, check=True, capture_output=True)
    draws = pd.read_csv(tmp_path / "output.csv", comment="#")
    assert len(draws) == 50
    assert draws.notna().all(axis=None)
    assert draws["lp__"].nunique() > 25


def test_documented_change_compiles_and_alters_only_effect_distribution(command, tmp_path):
    directory = tmp_path / "programs"
    assert command("stan", directory).status == 0
    [code] = re.findall(r"```python\n(.*?)```", DOCS_PAGE.read_text(), re.DOTALL)
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "Divergences: 0" in result.stdout

    data = json.loads((directory / "examples" / "hierarchical_binomial.json").read_text())
    original = cmdstanpy.CmdStanModel(exe_file=get_executable("hierarchical_binomial"))
    changed = cmdstanpy.CmdStanModel(exe_file=directory / "robust_rates")
    residuals = []
    for tau in (0.1, 0.4):
        effect = np.linspace(-0.5, 0.8, data["J"])
        point = {"mu": -1, "beta": [], "tau": tau, "effect": effect}
        before, after = (m.log_prob(point, data)["lp__"].item() for m in (original, changed))
        expected = stats.t.logpdf(effect, 4, scale=tau) - stats.norm.logpdf(effect, scale=tau)
        residuals.append(after - before - expected.sum())
    assert residuals[0] == pytest.approx(residuals[1], abs=1e-3)  # `~` drops a constant


def test_export_does_not_overwrite_changed_program(command, tmp_path):
    assert command("stan", tmp_path).status == command("stan", tmp_path).status == 0
    (tmp_path / "logistic.stan").write_text("// changed")
    assert command("stan", tmp_path).status == 2
    assert (tmp_path / "logistic.stan").read_text() == "// changed"
