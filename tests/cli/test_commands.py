from importlib import import_module

import pandas as pd
import pytest

import pywrap
from pywrap.api.registry import get_options_type
from pywrap.core.options import Options, list_option_fields
from pywrap.core.resources import DATA_DIRECTORY
from tests import samples
from tests.processes import start_python
from tests.variants.record import build_arguments

BEEHIVE = ("dose", DATA_DIRECTORY / "beehive.csv", "--dose", "dose", "--events", "y")
IMPALA = ("population", DATA_DIRECTORY / "impala.csv")
TOO_FEW_DRAWS = ("--iter-sampling", 5, "--seed", 1)


@pytest.mark.parametrize("analysis", pywrap.ANALYSES)
def test_command_gives_same_json_as_library(analysis, command, tmp_path):
    table, keywords = samples.build_call(analysis)
    table.to_csv(path := tmp_path / "table.csv", index=False)
    result = command(analysis, path, *build_arguments(keywords), "--seed", 1, "--json")
    assert result.status == 0
    assert result.json()["diagnostics"]["ok"]
    assert result.out.strip() == samples.get_fit(analysis).to_json()


@pytest.mark.parametrize("analysis", pywrap.ANALYSES)
def test_variants_cover_every_option_of_analysis(analysis):
    """tests/test_release.py runs each variant through the command."""
    variants = import_module(f"tests.variants.{analysis}").VARIANTS
    covered = {name for _, keywords in variants.values() for name in keywords}
    fields = list_option_fields(get_options_type(analysis))
    assert {field.name for field in fields} - Options.__annotations__.keys() <= covered


def test_common_options_reach_sampler(command, tmp_path):
    settings = {
        "chains": 3,
        "iter_warmup": 600,
        "iter_sampling": 1500,
        "adapt_delta": 0.93,
        "max_treedepth": 9,
    }
    keywords = {**settings, "level": 0.8, "seed": 5, "prior": {"detection": "beta(2,2)"}}
    result = command(*IMPALA, *build_arguments(keywords), "--out", tmp_path)
    assert all(text in result.out.lower() for text in ("beta(2, 2)", "80% interval", "seed 5."))
    assert (
        settings.items()
        <= pywrap.load(tmp_path / "fit.nc").models["posterior"].run.settings.items()
    )


def test_sheet_option_selects_sheet(command, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "herds.xlsx") as writer:
        for name in ("impala", "waterbuck"):
            pywrap.example(name).to_excel(writer, sheet_name=name, index=False)
    assert command("population", path).status == 2
    result = command("population", path, "--sheet", "waterbuck", "--json")
    assert result.json()["tables"]["size"][0]["median"] == 235


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--level", 95], "level must be between 0 and 1, got 95"),
        (["--prior", "weak"], "got 'weak'"),
        (["--prior", "vague", "--prior", "slope=flat"], "Give --prior once"),
        (["--seed", -1], "seed must be between"),
        (["--trials", "n"], "no column named 'n'"),
        (["--by", "y", "--workers", 0], "workers must be between"),
        (["--p", "0.5,x"], "invalid comma-separated value"),
    ],
)
def test_bad_input_exits_2(arguments, message, command):
    result = command(*BEEHIVE, *arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_failed_checks_exit_3_without_estimates(command, tmp_path):
    result = command(*BEEHIVE, *TOO_FEW_DRAWS, "--json", "--out", tmp_path)
    assert result.status == 3
    assert not result.json()["diagnostics"]["ok"]
    assert not {"lethal_dose", "parameters"} & result.json()["tables"].keys()
    assert "checks failed" in (tmp_path / "report.html").read_text()
    with pytest.raises(pywrap.ConvergenceError):
        pywrap.load(tmp_path / "fit.nc").lethal_dose()


def test_failed_checks_still_print_exact_results(command):
    result = command(*IMPALA, "--above", 100, *TOO_FEW_DRAWS)
    assert result.status == 3
    assert "above 100 is 33%" in " ".join(result.out.split())


@pytest.mark.parametrize("analysis", pywrap.ANALYSES)
def test_help_lists_every_option(analysis, command):
    result = command(analysis, "--help")
    fields = list_option_fields(get_options_type(analysis))
    assert result.status == 0
    assert all(f"--{f.name.replace('_', '-')}" in result.out for f in fields if f.option.in_command)


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [(["--help"], {"numpy", "pandas"}), (BEEHIVE, {"plotnine", "formulaic", "h5py"})],
)
def test_command_defers_unneeded_imports(arguments, forbidden_modules):
    process = start_python("-X", "importtime", "-m", "pywrap", *arguments)
    imported = {line.split("|")[-1].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0
    assert "pywrap.cli" in imported
    assert not imported & forbidden_modules
