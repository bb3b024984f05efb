"""Build the platform wheel, which holds every compiled program: python -m scripts.build_wheel."""

import argparse
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from pywrap.core.resources import list_programs
from pywrap.engine import build, find_toolchain

ROOT = Path(__file__).resolve().parents[1]
IS_MACOS = sys.platform == "darwin"
# conda-forge's compilers target these system versions.
PLATFORM_TAG = f"{'macosx_11_0' if IS_MACOS else 'manylinux_2_17'}_{platform.machine()}"
LIBRARIES = (
    ("libtbb.12.dylib", "libc++.1.dylib")
    if IS_MACOS
    else ("libtbb.so.12", "libstdc++.so.6", "libgcc_s.so.1")
)
_STAN_MATH = "bin/cmdstan/stan/lib/stan_math"
# Each licence's name in the wheel, and its pattern in the toolchain.
LICENCES = {
    "cmdstan": "bin/cmdstan/LICENSE",
    "stan": "bin/cmdstan/stan/LICENSE.md",
    "stan-math": f"{_STAN_MATH}/LICENSE.md",
    **{name: f"{_STAN_MATH}/licenses/{name}-*" for name in ("boost", "eigen", "sundials", "tbb")},
} | (
    {}
    if IS_MACOS
    else {
        "gcc-runtime-gpl-3": f"{_STAN_MATH}/lib/eigen_*/COPYING.GPL",
        "gcc-runtime-exception": "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION",
    }
)


def run_command(*arguments):
    subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)


def copy_relocatable(source, target, prefix):
    """Copy a binary without its symbols, and make it load its libraries from its own directory."""
    shutil.copy(source, target)
    if IS_MACOS:
        run_command("strip", "-x", target)
        run_command("install_name_tool", "-add_rpath", "@loader_path", target)
        run_command("codesign", "--force", "--sign", "-", target)
    else:
        run_command(next(prefix.glob("bin/*-strip")), target)
        run_command(Path(sys.executable).with_name("patchelf"), "--set-rpath", "$ORIGIN", target)


def bundle_programs(directory):
    toolchain = find_toolchain()
    if not toolchain.managed:
        sys.exit(f"The wheel needs pywrap's own toolchain, got {toolchain.cmdstan}. Unset CMDSTAN.")
    prefix, names = toolchain.cmdstan.parents[1], list_programs()
    (directory / "licences").mkdir(parents=True)
    for name, executable in zip(names, build.build_programs(names), strict=True):
        copy_relocatable(executable, directory / build.get_bundled_path(name).name, prefix)
    for name in LIBRARIES:
        copy_relocatable(prefix / "lib" / name, directory / name, prefix)
    for name, pattern in LICENCES.items():
        shutil.copy(next(prefix.glob(pattern)), directory / "licences" / f"{name}.txt")


def build_wheel(output_directory):
    """Add the programs to the pure wheel, and tag it for this platform."""
    with tempfile.TemporaryDirectory() as name:
        staging = Path(name)
        run_command(sys.executable, "-m", "build", "--wheel", "--outdir", staging, ROOT)
        wheel = next(staging.glob("*.whl"))
        run_command(sys.executable, "-m", "wheel", "unpack", "--dest", staging / "tree", wheel)
        tree = next((staging / "tree").iterdir())
        bundle_programs(tree / "pywrap" / build.BUNDLE_DIRECTORY.name)
        metadata = next(tree.glob("*.dist-info/WHEEL"))
        text = metadata.read_text().replace("none-any", f"none-{PLATFORM_TAG}")
        metadata.write_text(text.replace("Root-Is-Purelib: true", "Root-Is-Purelib: false"))
        output_directory.mkdir(parents=True, exist_ok=True)
        run_command(sys.executable, "-m", "wheel", "pack", "--dest-dir", output_directory, tree)
    return output_directory / wheel.name.replace("none-any", f"none-{PLATFORM_TAG}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="default: dist")
    path = build_wheel(parser.parse_args().out)
    print(f"{path} ({path.stat().st_size / 1e6:.1f} MB)")
