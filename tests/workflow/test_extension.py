"""One declaration of an option or a table reaches every interface, as docs/code-map.md says."""

import inspect
import json
from dataclasses import dataclass, replace
from typing import Annotated

import pandas as pd
import pytest

import pywrap
from pywrap.analyses.population.fit import PopulationFit
from pywrap.analyses.population.options import PopulationOptions
from pywrap.core.options import Option
from pywrap.core.outputs import Outputs
from pywrap.core.resources import DATA_DIRECTORY
from pywrap.workflow.entry import expose_options, run_analysis

OUTPUTS = Outputs(dict(PopulationFit.analysis.outputs.tables))


@dataclass(frozen=True, kw_only=True)
class ExtendedOptions(PopulationOptions):
    hectares: Annotated[float, Option("The area of the range.", bounds=(0, 1e9))] = 1.0


@OUTPUTS.register_table("density", "Animals per hectare", printed_columns=())
def compute_density(fit):
    return pd.DataFrame({"per_hectare": fit.size()["median"] / fit.options.hectares})


class ExtendedFit(PopulationFit):
    analysis = replace(PopulationFit.analysis, options_type=ExtendedOptions, outputs=OUTPUTS)


@expose_options(ExtendedOptions)
def fit_extended(table, **keywords) -> ExtendedFit:
    """Fit a population on a range of known area."""
    return run_analysis(ExtendedFit, table, keywords)


def test_new_option_is_documented_and_validated():
    assert inspect.signature(fit_extended).parameters["hectares"].default == 1
    assert "hectares : float, default 1.0\n    The area of the range." in fit_extended.__doc__
    with pytest.raises(pywrap.InputError, match="hectares must be between"):
        fit_extended(pywrap.example("impala"), hectares=-1)


def test_new_option_and_table_reach_command_and_files(command, tmp_path, monkeypatch):
    monkeypatch.setattr("pywrap.analyses.population.options.PopulationOptions", ExtendedOptions)
    monkeypatch.setattr("pywrap.analyses.population.fit.PopulationFit", ExtendedFit)
    monkeypatch.setattr(pywrap, "fit_population", fit_extended)
    result = command(
        "population", DATA_DIRECTORY / "impala.csv", "--hectares", 2, "--out", tmp_path
    )
    expected = [{"per_hectare": 33.5}]  # the median of N is 67
    loaded = pywrap.load(tmp_path / "fit.nc")
    assert "Animals per hectare" in result.out
    assert "hectares=2.0" in (tmp_path / "report.html").read_text()
    assert pd.read_csv(tmp_path / "density.csv").to_dict("records") == expected
    assert loaded.density().to_dict("records") == expected
    assert json.loads(loaded.to_json())["tables"]["density"] == expected
