import os
from dataclasses import replace
from pathlib import Path

import arviz
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pywrap
from pywrap.storage import encoding
from tests import samples
from tests.processes import start_python


@pytest.fixture
def saved_path(tmp_path):
    return samples.get_fit("population").save(tmp_path / "fit.nc")


@pytest.mark.parametrize("analysis", pywrap.ANALYSES)
def test_load_restores_fit_without_sampling_or_resolving(
    analysis, tmp_path, forbid_sampling, monkeypatch
):
    fit = samples.get_fit(analysis)
    path = fit.save(tmp_path / "fit.nc")
    forbid_sampling()
    changed_defaults = replace(fit.analysis, resolve_spec=lambda *_: pytest.fail("Spec resolved"))
    monkeypatch.setattr(type(fit), "analysis", changed_defaults)
    loaded = pywrap.load(path)
    assert repr(loaded) == repr(fit)
    assert (loaded.options, loaded.spec) == (fit.options, fit.spec)
    assert loaded.draws.equals(fit.draws)
    expected_tables = fit.tables(slow=True)
    stored_tables = loaded.tables(slow=True)
    loaded.computed_tables.clear()
    for tables in (stored_tables, loaded.tables(slow=True)):
        assert list(tables) == list(expected_tables)
        for key, table in tables.items():
            pd.testing.assert_frame_equal(table, expected_tables[key], check_index_type=False)
    assert loaded.figures().keys() == fit.figures().keys()
    assert len(arviz.summary(arviz.from_netcdf(path))) >= 2


@pytest.mark.parametrize("analysis", pywrap.ANALYSES)
def test_save_omits_unnamed_columns_index_and_unused_categories(analysis, tmp_path):
    table, keywords = samples.build_call(analysis)
    table = table.set_axis([f"patient {i}" for i in range(len(table))])
    for name in table.select_dtypes("str"):
        table[name] = table[name].astype("category").cat.add_categories("withdrawn patient")
    table.iloc[-1, -1] = None  # so that a note names this row
    table = table.assign(remark="secret remark", salary=987654321)
    path = getattr(pywrap, f"fit_{analysis}")(table, **keywords, seed=1).save(tmp_path / "fit.nc")
    content = path.read_bytes()
    for secret in (b"patient", b"secret remark", b"salary", np.int64(987654321).tobytes()):
        assert secret not in content


def test_load_shows_saved_table_after_its_function_changes(saved_path):
    fit = pywrap.load(saved_path)
    fit.computed_tables["size"] = fit.size().assign(median=-1)
    assert pywrap.load(fit.save(saved_path)).size()["median"].item() == -1


def test_encode_table_round_trips_every_dtype():
    table = pd.DataFrame(
        {
            "text": ["a", None, "NA"],
            "mixed": [1.5, "x", None],
            "lists": [["a"], [], ["b", "c"]],
            "flag": [True, False, True],
            "nullable_flag": pd.array([True, None, False]),
            "identifier": pd.array([2**62 + 1, None, 2**62 + 2]),
            "ordered": pd.Categorical(["low", "high", None], ["low", "high"], ordered=True),
            "number": [np.inf, np.nan, 1.0],
        },
        index=[4, 4, 9],
    )
    arrays = {}
    record = encoding.encode_table(table, arrays)
    pd.testing.assert_frame_equal(encoding.decode_table(record, arrays), table)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("analysis", pywrap.ANALYSES)
def test_to_arviz_supports_loo_and_summary(analysis):
    fit = samples.get_fit(analysis)
    tree = fit.to_arviz()
    kind = "f" if analysis == "factorial" else "i"  # only that sample's outcome is not a count
    for group in ("observed_data", "posterior_predictive"):
        assert [values.dtype.kind for values in tree[group].values()] == [kind]
    assert np.isfinite(arviz.loo(tree).elpd)
    summary = arviz.summary(tree, kind="diagnostics", round_to="none")
    parameters = fit.parameters().set_index("parameter")
    shared = parameters.index.intersection(summary.index)
    assert len(shared) >= 2
    np.testing.assert_allclose(summary.loc[shared, "r_hat"], parameters.loc[shared, "rhat"])


def test_to_arviz_supports_plots():
    tree = samples.get_fit("rates").to_arviz()
    for plot in (arviz.plot_trace, arviz.plot_ppc_rootogram):
        assert plot(tree, backend="matplotlib").viz["figure"].item().axes


def test_save_keeps_earlier_file_when_killed(saved_path):
    expected = saved_path.read_bytes()
    script = (
        "import resource, signal, sys, pywrap; fit = pywrap.load(sys.argv[1]); fit.tables();"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL);"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)); fit.save(sys.argv[1])"
    )
    process = start_python("-c", script, saved_path, PYTHONDONTWRITEBYTECODE=1)
    process.communicate()
    assert process.returncode < 0
    assert [path.stat().st_size for path in saved_path.parent.glob(".*.partial")] == [999]
    assert saved_path.read_bytes() == expected


def test_save_keeps_earlier_file_and_no_other_when_write_fails(saved_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    expected = saved_path.read_bytes()
    monkeypatch.setattr(Path, "replace", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        samples.get_fit("population").save(saved_path)
    assert [path.read_bytes() for path in saved_path.parent.iterdir()] == [expected]


def test_load_asks_for_upgrade_on_newer_format(saved_path):
    with h5py.File(saved_path, "r+") as file:
        file.attrs["pywrap_format"] = 99
    with pytest.raises(pywrap.InputError, match="Upgrade pywrap"):
        pywrap.load(saved_path)


def test_load_rejects_damaged_file(saved_path):
    intact = saved_path.read_bytes()
    with h5py.File(saved_path, "r+") as file:
        file["pywrap/arrays"][100] ^= 1
    foreign = bytes(xr.Dataset({"x": 1}).to_netcdf(engine="h5netcdf"))
    for content in (saved_path.read_bytes(), intact[: len(intact) // 2], b"dose,y\n", b"", foreign):
        saved_path.write_bytes(content)
        with pytest.raises(pywrap.InputError, match="damaged, or is not a fit"):
            pywrap.load(os.fspath(saved_path))


def test_save_omits_index_labels_from_reading_notes(tmp_path):
    table = pd.DataFrame({"dose": ["control", 1, 2, 4, 8], "dead": [0, 2, 7, 14, 19], "n": 20})
    table.index = [f"patient {i}" for i in range(5)]
    fit = pywrap.fit_dose(table, dose="dose", events="dead", trials="n", seed=1)
    assert "patient 0" in fit.notes[0].text
    assert b"patient" not in fit.save(tmp_path / "fit.nc").read_bytes()
    assert pywrap.load(tmp_path / "fit.nc").notes[0].code == "control_label"


def test_encode_table_round_trips_multi_index():
    table, arrays = pd.DataFrame({"y": [1, 2]}, index=[["a", "b"], [1, 2]]), {}
    decoded = encoding.decode_table(encoding.encode_table(table, arrays), arrays)
    assert decoded.index.tolist() == [("a", 1), ("b", 2)]
