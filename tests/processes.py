"""Start, inspect and kill Python child processes."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil


def start_python(*arguments, **environment):
    """Start this interpreter with `arguments`, and capture its output."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_until(condition, process=None, timeout=180):
    """The first true value of `condition()`. `process`, if given, must stay alive until then."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)
    return value


def list_descendants(process, name=""):
    """The live descendants of `process` whose names contain `name`."""
    try:
        return [p for p in psutil.Process(process.pid).children(recursive=True) if name in p.name()]
    except psutil.NoSuchProcess:
        return []


def is_running(process):
    """Whether a psutil process exists and is not a zombie."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_process_tree(process):
    """Send SIGKILL to `process` and its descendants, so that none can clean up."""
    for member in [*list_descendants(process), process]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.communicate()
