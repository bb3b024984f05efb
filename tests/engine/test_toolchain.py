import os
import shutil
import socket
from pathlib import Path

import pytest

from pywrap import ToolchainError
from pywrap.engine import build
from pywrap.engine.toolchain import PINNED_VERSION, Toolchain, find_toolchain
from tests.processes import (
    is_running,
    kill_process_tree,
    list_descendants,
    start_python,
    wait_until,
)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with no CmdStan and an empty cache."""
    directory = tmp_path / "a user, (new)"
    directory.mkdir()
    monkeypatch.setenv("HOME", str(directory))
    for name in ("CMDSTAN", "PYWRAP_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return directory


def create_fake_cmdstan(directory, version):
    (directory / "bin").mkdir(parents=True)
    (directory / "bin" / "stanc").touch()
    (directory / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    return directory


def test_find_toolchain_prefers_user_cmdstan_if_new_enough(home, monkeypatch):
    monkeypatch.setenv("PYWRAP_NO_DOWNLOAD", "1")
    monkeypatch.setenv("CMDSTAN", str(create_fake_cmdstan(home / "old", "2.36.0")))
    with pytest.raises(ToolchainError, match=r"PYWRAP_NO_DOWNLOAD.*CMDSTAN"):
        find_toolchain()
    create_fake_cmdstan(home / ".cmdstan" / "cmdstan-2.38.0", "2.38.0")
    create_fake_cmdstan(home / ".cmdstan" / "cmdstan-2.100.0", "2.100.0")
    assert find_toolchain().version == "2.100.0"
    monkeypatch.setenv("CMDSTAN", str(create_fake_cmdstan(home / "named", "2.37.0")))
    assert find_toolchain().version == "2.37.0"


def test_find_toolchain_gives_remedy_without_network(home, monkeypatch):
    monkeypatch.delenv("PYWRAP_NO_DOWNLOAD", raising=False)
    with socket.socket() as closed_socket:  # bound but not listening, so it refuses connections
        closed_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "PYWRAP_CONDA_CHANNEL", f"http://127.0.0.1:{closed_socket.getsockname()[1]}/c"
        )
        with pytest.raises(ToolchainError, match=r"Check the network.*CMDSTAN.*install\.log"):
            find_toolchain()
    assert not [path for path in home.rglob("pywrap/*") if path.is_dir()]


def test_find_toolchain_gives_remedy_for_unusable_cache(home, monkeypatch):
    monkeypatch.delenv("PYWRAP_NO_DOWNLOAD", raising=False)
    (home / "file").touch()
    monkeypatch.setenv("PYWRAP_CACHE", str(home / "file" / "cache"))
    with pytest.raises(ToolchainError, match="Set PYWRAP_CACHE"):
        find_toolchain()


def test_get_executable_recompiles_for_code_or_toolchain_only(home, monkeypatch):
    built = []

    def record_compile(name, source, toolchain, target, workspace):
        built.append(source)
        target.touch()

    monkeypatch.setattr(build, "_compile_source", record_compile)
    toolchain = Toolchain(create_fake_cmdstan(home / "one", "2.39.0"), "make", managed=True)
    monkeypatch.setattr(build, "find_toolchain", lambda: toolchain)
    program, part = home / "model.stan", home / "part.stan"
    program.write_text("functions {\n  #include part.stan\n}")
    part.write_text('print("a//b", 1);')
    assert build.get_executable(program) == build.get_executable(program)
    part.write_text('/* new */ print("a//b",  // comment\n  1);')
    build.get_executable(program)
    assert len(built) == 1
    part.write_text('print("a//c", 1);')
    build.get_executable(program)
    toolchain = Toolchain(create_fake_cmdstan(home / "two", "2.40.0"), "make", managed=True)
    build.get_executable(program)
    assert built == [f'functions {{\nprint("a//{letter}", 1);\n}}' for letter in "bcc"]


def test_build_programs_precompiles_header_for_many_missing_programs(home, monkeypatch):
    calls = []
    toolchain = Toolchain(create_fake_cmdstan(home / "one", "2.39.0"), "make", managed=True)
    monkeypatch.setattr(build, "find_toolchain", lambda: toolchain)
    monkeypatch.setattr(build, "_compile_source", lambda *arguments: arguments[3].touch())
    monkeypatch.setattr(build, "_precompile_header", lambda *arguments: calls.append(arguments))
    programs = [home / f"model{i}.stan" for i in range(5)]
    for program in programs:
        program.touch()
    build.build_programs(programs[:1])
    assert not calls
    assert all(path.exists() for path in build.build_programs(programs))
    build.build_programs(programs)
    assert len(calls) == 1
    assert not any(home.rglob("precompiling-*"))


def test_get_executable_uses_bundled_program_only_while_source_is_unchanged(home, monkeypatch):
    monkeypatch.setenv("PYWRAP_NO_DOWNLOAD", "1")
    monkeypatch.setattr(build, "BUNDLE_DIRECTORY", home)
    (program := home / "model.stan").write_text("model { }")
    (bundled := build.get_bundled_path(program)).touch()
    assert build.get_executable(program) == bundled
    assert build.get_cmdstan_version(program) == PINNED_VERSION
    program.write_text("model { target += 1; }")
    with pytest.raises(ToolchainError, match="No usable CmdStan"):
        build.get_executable(program)


def test_find_toolchain_requires_wsl_on_windows(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    with pytest.raises(ToolchainError, match="WSL"):
        find_toolchain()


def test_get_executable_names_log_of_failed_compile(tmp_path):
    (tmp_path / "broken.stan").write_text("parameters { real x }")
    with pytest.raises(ToolchainError, match=r"broken\.stan.*The full log is") as caught:
        build.get_executable(tmp_path / "broken.stan")
    log = Path(str(caught.value).rpartition("log is ")[2].rstrip("."))
    assert "Syntax error" in log.read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["broken.stan"]


@pytest.mark.skipif("PYWRAP_NO_DOWNLOAD" in os.environ, reason="it downloads the toolchain")
def test_first_run_survives_sigkill_and_concurrent_starts(home, tmp_path):
    """Installs and builds, under a home with a space and no compiler on the path."""
    script = (
        "from pathlib import Path; import sys; from pywrap import engine;"
        "print(engine.run_job(engine.Job(Path(sys.argv[1]), {}), seed=1).record.diagnostics.ok)"
    )
    (program := home / "unit.stan").write_text("parameters { real x; } model { target += -x * x; }")
    (tools := tmp_path / "tools").mkdir()
    for tool in ("sh", "echo", "uname", "rm", "mkdir", "cut", "tr", "grep", "sed"):
        (tools / tool).symlink_to(shutil.which(tool))

    def start_fit():
        return start_python("-c", script, program, PATH=tools, TMPDIR=tmp_path)

    installing = start_fit()
    wait_until(lambda: any(home.glob(".cache/pywrap/installing-*/packages/*")), installing)
    kill_process_tree(installing)
    building = start_fit()
    wait_until(lambda: list_descendants(building, "cc1plus"), building)
    compilers = list_descendants(building)
    building.kill()
    building.communicate()
    wait_until(lambda: not any(map(is_running, compilers)), timeout=10)

    outputs = [process.communicate() for process in [start_fit(), start_fit(), start_fit()]]
    assert [out for out, _ in outputs] == ["True\n"] * 3, outputs
    assert sum("compiling" in err for _, err in outputs) == 1
    assert not any(home.glob(".cache/pywrap/installing-*"))
    assert sorted(path.name for path in home.iterdir()) == [".cache", "unit.stan"]
    shutil.rmtree(home)  # a gigabyte
