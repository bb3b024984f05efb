"""The directory in which `by=` keeps each group's models, so that a run can resume."""

import io
import json
import re
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pywrap.core.errors import InputError
from pywrap.core.files import write_atomically
from pywrap.storage import encoding
from pywrap.storage.records import FittedModel

_CHECKPOINT_NAME = re.compile(r"[0-9a-f]{32}\.npz")
_SEED_NAME = "seed"


def serialize_models(models: Mapping[str, FittedModel[Any]]) -> bytes:
    arrays: encoding.Arrays = {}
    record = json.dumps(encoding.encode_models(models, arrays)).encode()
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, record=np.frombuffer(record, np.uint8), **arrays)
    return buffer.getvalue()


def deserialize_models(content: bytes, spec_type: type) -> dict[str, FittedModel[Any]] | None:
    """The models in a checkpoint, or None if it is damaged."""
    try:
        with np.load(io.BytesIO(content)) as arrays:
            return encoding.decode_models(json.loads(arrays["record"].tobytes()), arrays, spec_type)
    except zipfile.BadZipFile, EOFError, OSError, KeyError, ValueError, RuntimeError:
        return None


def resume_seed(directory: Path, new_seed: int) -> int:
    """The seed of the run that was started in `directory`; else record and return `new_seed`."""
    path = directory / _SEED_NAME
    if path.exists() and not _is_seed_file(path):
        raise InputError(f"{path} is not a seed that pywrap wrote. Move it, or give seed.")
    if path.exists() and (digits := path.read_bytes().strip(b"\0\n")):
        return int(digits)
    write_atomically(path, str(new_seed).encode())
    return new_seed


def remove_stale_checkpoints(directory: Path, current_names: Collection[str]) -> None:
    """Delete the checkpoints of other runs. If none is current, delete the seed too."""
    paths = [path for path in directory.glob("*.npz") if _CHECKPOINT_NAME.fullmatch(path.name)]
    for path in paths:
        if path.name not in current_names:
            path.unlink()
    if paths and not current_names:  # only checkpoints show that the seed is pywrap's
        if _is_seed_file(directory / _SEED_NAME):
            (directory / _SEED_NAME).unlink()
        with suppress(OSError):
            directory.rmdir()  # succeeds only if it is empty


def _is_seed_file(path: Path) -> bool:
    """It holds a seed or, after a power failure, nothing or zero bytes."""
    return path.is_file() and bool(re.fullmatch(rb"\d{0,9}[\0\n]*", path.read_bytes()))
