"""Writing results loses none of the user's files, and mixes no two runs."""

import os
import subprocess
import sys
import tarfile

import pandas as pd
import pytest

import pywrap
from pywrap.core.resources import DATA_DIRECTORY
from pywrap.reporting import directory
from pywrap.reporting.ownership import MANIFEST_NAME, find_own_files
from pywrap.storage.checkpoints import remove_stale_checkpoints
from tests import samples
from tests.variants.record import FIXTURE_DIRECTORY

IMPALA = ("population", DATA_DIRECTORY / "impala.csv", "--seed", 1)
ASSAY_OPTIONS = ("--dose", "dose", "--events", "dead", "--trials", "n")


@pytest.fixture
def released_output(tmp_path):
    """assay.csv, and the directories `single` and `grouped` that release 0.1.0 wrote."""
    with tarfile.open(FIXTURE_DIRECTORY / "output-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def read_files(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


def test_out_names_foreign_files_before_fitting(command, tmp_path, forbid_sampling):
    forbid_sampling()
    expected = {"parameters.csv": b"mine", "report.html": b"<p>mine", "plot.png": b"mine"}
    for name, content in expected.items():
        (tmp_path / name).write_bytes(content)
    result = command(*IMPALA, "--out", tmp_path)
    assert (result.status, result.out) == (2, "")
    assert all(word in result.err for word in [*expected, "--overwrite"])
    assert read_files(tmp_path) == expected


def test_overwrite_replaces_only_conflicting_files(command, tmp_path):
    for name in ("parameters.csv", "unrelated.csv"):
        (tmp_path / name).write_text("mine")
    assert command(*IMPALA, "--out", tmp_path, "--overwrite").status == 0
    assert "rhat" in (tmp_path / "parameters.csv").read_text()
    assert (tmp_path / "unrelated.csv").read_text() == "mine"


@pytest.mark.parametrize("method", ["save", "report"])
def test_single_file_replaces_only_own_kind(method, tmp_path):
    write, path = getattr(samples.get_fit("population"), method), tmp_path / "data.csv"
    path.write_text("count\n3\n")
    with pytest.raises(pywrap.InputError, match=r"data\.csv.*overwrite"):
        write(path)
    assert path.read_text() == "count\n3\n"
    write(path, overwrite=True)
    path.chmod(0o600)
    write(path)
    assert path.stat().st_size > 10_000
    assert path.stat().st_mode & 0o777 == 0o600


def test_write_directory_deletes_only_unedited_files_of_earlier_run(tmp_path):
    directory.write_directory(tmp_path, dict.fromkeys("abcd", b"1"), overwrite=False)
    (tmp_path / "a").chmod(0o600)
    (tmp_path / "c").write_bytes(b"edited")
    with pytest.raises(pywrap.InputError, match="changed since"):
        directory.write_directory(tmp_path, {"c": b"2"}, overwrite=False)
    directory.write_directory(tmp_path, {"a": b"2"}, overwrite=False)
    assert read_files(tmp_path).keys() == {"a", "c", MANIFEST_NAME}
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_write_directory_reruns_after_interruption(tmp_path, monkeypatch):
    def write_until_interrupted(path, content, write=directory.write_atomically):
        if path.name == "b":
            raise KeyboardInterrupt
        write(path, content)

    directory.write_directory(tmp_path, dict.fromkeys("ab", b"1"), overwrite=False)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(directory, "write_atomically", write_until_interrupted)
        directory.write_directory(tmp_path, dict.fromkeys("ab", b"2"), overwrite=False)
    directory.write_directory(tmp_path, dict.fromkeys("ab", b"3"), overwrite=False)
    assert [(tmp_path / name).read_bytes() for name in "ab"] == [b"3", b"3"]


@pytest.mark.parametrize("name", ["single", "grouped"])
def test_find_own_files_recognises_released_output(name, released_output):
    out = released_output / name
    expected = read_files(out).keys()
    pd.DataFrame({"a": [1]}).to_csv(out / "potency.csv", encoding="utf-8-sig")
    (out / "plot_check.png").write_bytes(b"Matplotlib")
    assert find_own_files(out).keys() == expected


def test_find_own_files_excludes_edited_released_table(released_output):
    path = released_output / "single" / "size.csv"
    pd.read_csv(path).assign(median=5000).to_csv(path, index=False, encoding="utf-8-sig")
    assert "size.csv" not in find_own_files(path.parent)


def test_out_leaves_only_latest_run_in_released_directories(command, released_output):
    grouped_call = ("dose", released_output / "assay.csv", *ASSAY_OPTIONS, "--by", "strain")
    single, grouped = released_output / "single", released_output / "grouped"
    seed, single_names = int((grouped / "groups/seed").read_text()), read_files(single).keys()
    assert command(*grouped_call, "--out", grouped, "--json").json()["seed"] == seed
    assert len(list(grouped.glob("groups/*.npz"))) == 2
    assert command(*grouped_call, "--out", single).status == 0
    assert read_files(single).keys() == read_files(grouped).keys()
    assert command(*IMPALA, "--out", grouped).status == 0
    assert {path.name for path in grouped.iterdir()} == {*single_names, MANIFEST_NAME}


@pytest.mark.parametrize("file", ["size.csv", "-"])
def test_out_never_replaces_input(file, tmp_path):
    (path := tmp_path / "size.csv").write_text("count\n3\n4\n")
    arguments = [sys.executable, "-m", "pywrap", "population", file, "--out", ".", "--overwrite"]
    with path.open() as stream:
        result = subprocess.run(arguments, cwd=tmp_path, stdin=stream, capture_output=True)
    assert result.returncode == 2
    assert b"input file" in result.stderr
    assert os.listdir(tmp_path) == ["size.csv"]  # noqa: PTH208
    assert path.read_text() == "count\n3\n4\n"


def test_out_accepts_working_directory_with_standard_input(tmp_path):
    (path := tmp_path / "herd.csv").write_text("count\n15\n20\n21\n")
    arguments = [sys.executable, "-m", "pywrap", "population", "-", "--out", "."]
    with path.open() as stream:
        subprocess.run(arguments, cwd=tmp_path, stdin=stream, capture_output=True, check=True)
    assert {"herd.csv", "report.html", "size.csv"} <= read_files(tmp_path).keys()


def test_out_expands_home_before_protecting_input(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (path := tmp_path / "size.csv").write_text("count\n3\n4\n")
    assert "input file" in command("population", path, "--out=~", "--overwrite").err


def test_remove_stale_checkpoints_keeps_seed_without_checkpoints(tmp_path):
    (tmp_path / "seed").write_text("20240501")
    remove_stale_checkpoints(tmp_path, set())
    assert (tmp_path / "seed").read_text() == "20240501"
