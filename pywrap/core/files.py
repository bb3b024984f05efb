"""Atomic file writes."""

import os
import secrets
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Replace `path` only once all of `content` is written, and keep its permissions."""
    path = path.expanduser().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".pywrap-{secrets.token_hex(8)}.partial")
    try:
        with partial_path.open("xb") as stream:
            with suppress(FileNotFoundError):  # before any content, so a private file stays so
                os.fchmod(stream.fileno(), path.stat().st_mode)
            stream.write(content)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
