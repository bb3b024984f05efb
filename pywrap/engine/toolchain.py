"""Find a CmdStan that is new enough, or install a pinned one into the cache."""

import os
import platform
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from pywrap.core.errors import ToolchainError
from pywrap.engine.system import (
    Workspace,
    get_cache_directory,
    is_flag_set,
    lock_path,
    log_progress,
)

MINIMUM_VERSION = (2, 37)
PINNED_VERSION = "2.39.0"

_REMEDY = "set CMDSTAN to the directory of a built CmdStan {}.{} or later".format(*MINIMUM_VERSION)


@dataclass(frozen=True)
class Toolchain:
    """A CmdStan directory and the make that builds with it."""

    cmdstan: Path
    make: str
    managed: bool  # installed by pywrap, with its own compiler

    @property
    def version(self) -> str:
        return ".".join(map(str, _read_version(self.cmdstan)))

    def get_environment(self) -> dict[str, str]:
        """What a build adds to the user's environment."""
        return {"CMDSTAN": str(self.cmdstan), "MAKE": self.make}

    def compute_fingerprint(self) -> str:
        """Text that changes whenever the same source would compile to something else."""
        local = self.cmdstan / "make" / "local"
        parts = [str(self.cmdstan), self.version, local.read_text() if local.exists() else ""]
        parts += [os.environ.get(name, "") for name in ("CXXFLAGS", "CPPFLAGS", "LDFLAGS")]
        if not self.managed and (compiler := shutil.which(os.environ.get("CXX", "c++"))):
            parts += [os.path.realpath(compiler), str(Path(compiler).stat().st_mtime)]
        return "\n".join(parts)


def find_toolchain() -> Toolchain:
    """The user's CmdStan if it is new enough; otherwise the managed one, installed on first use."""
    _require_supported_platform()
    for directory in _list_user_installations():
        if _read_version(directory) >= MINIMUM_VERSION and (directory / "bin" / "stanc").exists():
            return Toolchain(directory.resolve(), os.environ.get("MAKE", "make"), managed=False)
    prefix = get_cache_directory() / f"cmdstan-{PINNED_VERSION}"
    if not prefix.is_dir():
        _install_toolchain(prefix)
    return Toolchain(prefix / "bin" / "cmdstan", str(prefix / "bin" / "make"), managed=True)


def _require_supported_platform() -> None:
    """Raise ToolchainError on Windows, which lacks the process groups that chains run in."""
    if platform.system() == "Windows":
        raise ToolchainError(
            "pywrap does not run on Windows itself. Install WSL with `wsl --install`, and run "
            "pywrap inside it."
        )


def _list_user_installations() -> list[Path]:
    directories = sorted(
        (Path.home() / ".cmdstan").glob("cmdstan-*"), key=_read_version, reverse=True
    )
    configured = os.environ.get("CMDSTAN")
    return [Path(configured).expanduser(), *directories] if configured else directories


def _read_version(cmdstan: Path) -> tuple[int, ...]:
    makefile = cmdstan / "makefile"
    text = makefile.read_text() if makefile.is_file() else ""
    match = re.search(r"^CMDSTAN_VERSION\s*:?=\s*(\d+)\.(\d+)\.(\d+)", text, re.MULTILINE)
    return tuple(map(int, match.groups())) if match else ()


def _install_toolchain(prefix: Path) -> None:
    if is_flag_set("PYWRAP_NO_DOWNLOAD"):
        raise ToolchainError(
            "No usable CmdStan was found, and PYWRAP_NO_DOWNLOAD forbids downloading one. "
            f"Unset it, or {_REMEDY}."
        )
    with lock_path(prefix):
        if prefix.is_dir():  # another process installed it while we waited
            return
        for abandoned in prefix.parent.glob("installing-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        log_progress(
            f"downloading CmdStan {PINNED_VERSION} and a C++ compiler from conda-forge, once "
            f"(about 210 MB; 1 GB on disk) into {prefix}"
        )
        log = prefix.with_name("install.log")
        with (
            Workspace.create(prefix.parent, "installing-") as workspace,
            log.open("w") as stream,
        ):
            staging = workspace.directory
            spec = {"PYWRAP_CMDSTAN_SPEC": f"cmdstan =={PINNED_VERSION}"}
            if not workspace.run_script("download.py", staging, stream, spec, progress=True):
                raise ToolchainError(
                    "Could not download CmdStan from conda-forge. Check the network and the free "
                    "disk space and try again; or set PYWRAP_CONDA_CHANNEL to a mirror; or "
                    f"{_REMEDY}. The full log is {log}."
                )
            _configure_make(staging / "prefix", prefix)
            (staging / "prefix").rename(prefix)


def _configure_make(staged: Path, prefix: Path) -> None:
    """Point CmdStan's make at its compiler and TBB, with no conda activation.

    make cannot hold a space in a path, so these are relative to CmdStan's directory. Only the
    run path is absolute, and it reaches the linker quoted.
    """
    compiler = min([*staged.glob("bin/*-c++"), *staged.glob("bin/*-clang++")]).name
    run_path = shlex.quote(str(prefix / "lib")).replace("$", "$$").replace("#", r"\#")
    local = staged / "bin" / "cmdstan" / "make" / "local"
    settings = local.read_text() + (
        f"\nCXX=../{compiler}\n"
        "O=2\n"  # compiles sooner than CmdStan's 3, and samples as fast
        "CPPFLAGS+=-DNDEBUG\n"
        "TBB_INC=../../include\n"
        "TBB_LIB=../../lib\n"
        f"LDFLAGS_TBB=-L../../lib $(LDFLAGS_TBB_DTAGS) -Xlinker -rpath -Xlinker {run_path}\n"
    )
    local.write_text(settings)
