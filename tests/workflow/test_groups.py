import os
import signal
import threading
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import pywrap
from pywrap.storage.checkpoints import resume_seed
from tests.processes import kill_process_tree, start_python, wait_until

COLUMNS = {"dose": "dose", "events": "dead", "trials": "n"}
OPTIONS = ("--dose", "dose", "--events", "dead", "--trials", "n", "--by", "compound")


def simulate_screen(compounds):
    rng = np.random.default_rng(1)
    dose = np.tile(2.0 ** np.arange(6), compounds)
    names = np.repeat([f"{i:03d}" for i in range(compounds)], 6)
    dead = rng.binomial(20, 1 / (1 + (6 / dose) ** 2))
    return pd.DataFrame({"compound": names, "dose": dose, "dead": dead, "n": 20})


@pytest.fixture(scope="module")
def table():
    table = simulate_screen(16)
    table.loc[13, "dead"] = 25
    return table


@pytest.fixture(scope="module")
def fits(table):
    return pywrap.fit_dose(table, **COLUMNS, by="compound", seed=1, workers=2)


def test_by_reports_invalid_group_and_fits_others(fits):
    ((label, failure, reason),) = fits.failures.to_numpy()
    assert (label, failure) == ("002", "input")
    assert "'dead', row 13" in reason
    assert len(fits) == len(fits.lethal_dose()) == 15
    assert "Not fitted: 002" in repr(fits)


def test_by_equals_separate_fit_of_group(fits, table):
    separate = pywrap.fit_dose(table[table["compound"] == "004"], **COLUMNS, seed=1)
    assert fits["004"].draws.equals(separate.draws)
    for p in [(), ([0.1, 0.9],)]:
        joined = fits.lethal_dose(*p).query("compound == '004'")
        assert joined["median"].tolist() == separate.lethal_dose(*p)["median"].tolist()


def test_by_is_independent_of_worker_count(fits, table):
    serial = pywrap.fit_dose(table, **COLUMNS, by="compound", seed=1, workers=1)
    assert serial.to_json() == fits.to_json()


def test_by_raises_when_every_group_fails(table):
    with pytest.raises(pywrap.InputError, match=r"No group could be fitted.*weak"):
        pywrap.fit_dose(table[:12], **COLUMNS, by="compound", prior="weak", workers=1)


def test_by_resumes_after_kill(command, tmp_path):
    simulate_screen(30).to_csv(path := tmp_path / "screen.csv", index=False)
    out = tmp_path / "out"
    process = start_python("-m", "pywrap", "dose", path, *OPTIONS, "--out", out, TMPDIR=tmp_path)
    wait_until(lambda: len(list(out.glob("groups/*.npz"))) >= 3, process)
    kill_process_tree(process)
    done = {file: file.stat().st_mtime_ns for file in out.glob("groups/*.npz")}
    assert len(done) < 30
    assert command("dose", path, *OPTIONS, "--out", out).status == 0
    assert all(file.stat().st_mtime_ns == when for file, when in done.items())
    assert len(list(out.glob("groups/*.npz"))) == len(pd.read_csv(out / "lethal_dose.csv")) == 30
    assert "by compound" in (out / "report.html").read_text()


def test_checkpoint_is_ignored_after_data_change(tmp_path):
    def estimate_ld50(table):
        fits = pywrap.fit_dose(table, **COLUMNS, by="compound", checkpoint=tmp_path)
        return fits.lethal_dose()["median"].item()

    assert estimate_ld50(simulate_screen(1).eval("dose = dose * 10")) == pytest.approx(
        10 * estimate_ld50(simulate_screen(1)), rel=0.03
    )


def test_checkpoint_is_ignored_after_level_order_change(tmp_path):
    def estimate_effect(order):
        levels = pd.Categorical(["old", "new"] * 8, order, ordered=True)
        y = 4 * (levels == "new") + np.random.default_rng(1).normal(size=16)
        table = pd.DataFrame({"A": levels, "B": [0, 0, 1, 1] * 4, "y": y, "batch": "x"})
        keywords = {"by": "batch", "checkpoint": tmp_path, "seed": 1}
        fits = pywrap.fit_factorial(table, response="y", factors=["A", "B"], **keywords)
        return fits.effects().set_index("term").loc["A", "median"]

    assert estimate_effect(["new", "old"]) < -2
    assert estimate_effect(["old", "new"]) > 2


@pytest.mark.parametrize("kept_share", [0, 0.5, 0.999])
def test_by_refits_truncated_checkpoint(kept_share, tmp_path):
    keywords = {**COLUMNS, "by": "compound", "checkpoint": tmp_path, "workers": 1}
    expected = pywrap.fit_dose(simulate_screen(2), **keywords).to_json()
    path = next(tmp_path.glob("*.npz"))
    size = path.stat().st_size
    os.truncate(path, int(kept_share * size))
    assert pywrap.fit_dose(simulate_screen(2), **keywords).to_json() == expected
    assert path.stat().st_size == size


def test_resume_seed_replaces_empty_file_but_not_foreign_one(tmp_path):
    (tmp_path / "seed").touch()
    assert [resume_seed(tmp_path, 7), resume_seed(tmp_path, 8)] == [7, 7]
    (tmp_path / "seed").write_text("barley")
    with pytest.raises(pywrap.InputError, match="not a seed"):
        resume_seed(tmp_path, 9)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGHUP])
def test_workers_exit_with_parent(signal_number, tmp_path):
    simulate_screen(200).to_csv(path := tmp_path / "screen.csv", index=False)
    (temporary_directory := tmp_path / "tmp").mkdir()
    process = start_python("-m", "pywrap", "dose", path, *OPTIONS, TMPDIR=temporary_directory)
    wait_until(lambda: list(temporary_directory.glob("*/*.npz")), process)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal_number)
    process.communicate(timeout=60)  # returns once no descendant holds the pipes open
    assert len(children) >= 2
    assert not [child for child in psutil.wait_procs(children, 5)[1] if child.status() != "zombie"]
    assert process.returncode == (130 if signal_number == signal.SIGHUP else -signal.SIGKILL)
    wait_until(lambda: not list(temporary_directory.rglob("*.npz")), timeout=30)
    wait_until(lambda: not list(temporary_directory.iterdir()), timeout=30)


def test_by_on_dask_survives_killed_worker(fits, table, command, tmp_path):
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
        env={"TMPDIR": str(tmp_path)},
    )  # fmt: skip
    with cluster, Client(cluster) as client:
        worker_pid = next(iter(client.run(os.getpid).values()))
        finished_at_kill = []

        def kill_after_first_group():
            for _ in range(12_000):
                if finished := len(list(tmp_path.glob("groups/*.npz"))):
                    finished_at_kill.append(finished)
                    return os.kill(worker_pid, signal.SIGKILL)
                time.sleep(0.01)

        killer = threading.Thread(target=kill_after_first_group, daemon=True)
        killer.start()
        cluster_fits = pywrap.fit_dose(
            table, **COLUMNS, by="compound", seed=1, client=client, checkpoint=tmp_path / "groups"
        )
        killer.join()
        table[:12].to_csv(tmp_path / "two.csv", index=False)
        address = ("--scheduler", cluster.scheduler_address)
        result = command("dose", tmp_path / "two.csv", *OPTIONS, *address, "--json")
    assert finished_at_kill[0] < 15
    assert cluster_fits.to_json() == fits.to_json()
    assert [row["compound"] for row in result.json()["tables"]["lethal_dose"]] == ["000", "001"]
