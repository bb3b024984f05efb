"""Install a Python from conda-forge: fetch_python.py VERSION PREFIX.

`scripts/environment` runs this with whichever Python the machine has.
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def install_python(version: str, prefix: str) -> None:
    packages = await solve(
        [os.environ.get("PYWRAP_CONDA_CHANNEL", "conda-forge")],
        [f"python {version}.* *_cp{version.replace('.', '')}"],  # not the free-threaded build
        gateway=Gateway(cache_dir=Path("index").resolve()),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(packages, prefix, cache_dir=Path("packages").resolve(), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_python(*sys.argv[1:]))
