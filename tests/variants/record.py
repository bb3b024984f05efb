"""Record what the installed pywrap gives for each variant: record.py ANALYSIS [VARIANT ...].

It uses only the public interface, so it runs under any release. Each variant's saved fit and its
expected outputs go into tests/fixtures/format-<n>/. A variant that has a fixture, in any format,
is recorded again only if it is named. An existing fixture is never replaced.
"""

import contextlib
import io
import json
import runpy
import sys
import tempfile
from pathlib import Path

import xarray as xr

import pywrap
from pywrap.cli import main

FIXTURE_DIRECTORY = Path(__file__).parent.parent / "fixtures"


def build_arguments(keywords):
    """The command's options for the keywords of a fit."""
    arguments = []
    for name, value in keywords.items():
        option = name.replace("_", "-")
        if isinstance(value, bool):
            arguments.append(f"--{option}" if value else f"--no-{option}")
        elif isinstance(value, dict):
            arguments += [f"--{option}={key}={text}" for key, text in value.items()]
        else:
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
            arguments.append(f"--{option}={text}")
    return arguments


def run_command(analysis, table, keywords):
    """The exit status of the command, and the JSON that it prints."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        table.to_csv(path, index=False)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            status = main([analysis, str(path), *build_arguments(keywords), "--json"])
    return status, json.loads(output.getvalue() or "null")


def describe_fit(fit):
    """Everything that a fit shows, as JSON values."""
    return {
        "tables": {
            name: json.loads(table.to_json(orient="split", index=False, double_precision=15))
            for name, table in fit.tables(slow=True).items()
        },
        "figures": list(fit.figures()),
        "note_codes": [note.code for note in fit.notes],
        "answer": fit.answer(),
        "model": fit.model(),
        "priors": dict(fit.priors()),
    }


def record_variant(analysis, name, table, keywords, format_version):
    path = FIXTURE_DIRECTORY / f"format-{format_version}" / f"{analysis}-{name}.json"
    if path.exists():
        return
    path.parent.mkdir(exist_ok=True)
    status, document = run_command(analysis, table, keywords)
    expected = {"exit_status": status, "json_keys": list(document or [])}
    if status == 0:
        saved = getattr(pywrap, f"fit_{analysis}")(table, **keywords).save(path.with_suffix(".nc"))
        expected |= {"json_tables": list(document["tables"]), **describe_fit(pywrap.load(saved))}
    path.write_text(json.dumps(expected) + "\n")
    print(path.stem, "exit status", status, expected.get("note_codes", ""))


def find_format_version():
    with tempfile.TemporaryDirectory() as directory:
        path = pywrap.fit_population(pywrap.example("impala"), seed=1).save(f"{directory}/fit.nc")
        with xr.open_datatree(path) as tree:
            return tree.attrs["pywrap_format"]


if __name__ == "__main__":
    analysis, *names = sys.argv[1:]
    version = find_format_version()
    variants = runpy.run_path(str(Path(__file__).with_name(f"{analysis}.py")))["VARIANTS"]
    recorded = {path.stem for path in FIXTURE_DIRECTORY.glob("format-*/*.json")}
    for name in names or [name for name in variants if f"{analysis}-{name}" not in recorded]:
        record_variant(analysis, name, *variants[name], version)
