"""The Stan programs and example tables that ship with the package."""

import re
from pathlib import Path

# A wheel has stan/ and data/ inside the package; a checkout has them beside it.
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "stan").is_dir() else _PACKAGE_DIRECTORY.parent
STAN_DIRECTORY = _ROOT / "stan"
DATA_DIRECTORY = _ROOT / "data"
_INCLUDE = re.compile(r"^[ \t]*#include\s+[\"<]?([^\s\">]+)[\">]?", re.MULTILINE)


def list_programs() -> list[str]:
    """The names of the Stan programs."""
    return sorted(path.stem for path in STAN_DIRECTORY.glob("*.stan"))


def read_program_source(path: Path) -> str:
    """A Stan file with its includes expanded, so that it compiles in any directory."""

    def read_include(match: re.Match[str]) -> str:
        sibling = path.parent / match[1]
        return read_program_source(sibling if sibling.exists() else STAN_DIRECTORY / match[1])

    return _INCLUDE.sub(read_include, path.read_text(encoding="utf-8"))
