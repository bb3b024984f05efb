"""Install CmdStan and its compiler into the directory given. Run as a child process.

A child has its own event loop, which a notebook would otherwise refuse, and can be killed.
"""

import asyncio
import os
import sys
import traceback
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def download_toolchain(directory: Path) -> None:
    packages = await solve(
        [os.environ.get("PYWRAP_CONDA_CHANNEL", "conda-forge")],
        [os.environ["PYWRAP_CMDSTAN_SPEC"]],
        gateway=Gateway(cache_dir=directory / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    megabytes = sum(package.size or 0 for package in packages) / 1e6
    print(f"pywrap: fetching {len(packages)} packages, {megabytes:.0f} MB", file=sys.stderr)
    await install(
        packages,
        target_prefix=directory / "prefix",
        cache_dir=directory / "packages",
        # The compiler's own settings break on a path with a space, and the directory is about
        # to be renamed, so the packages are not told where they really are.
        alternative_target_prefix="/nonexistent/pywrap",
        show_progress=True,
    )


if __name__ == "__main__":
    try:
        asyncio.run(download_toolchain(Path(sys.argv[1])))
    except Exception as error:
        traceback.print_exception(error, file=sys.stdout)  # standard output is the log
        sys.exit(1)
