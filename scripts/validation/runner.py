"""Run trials on worker processes, and append each result to its check's file as it finishes."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from pywrap.engine.parallel import start_worker_pool
from scripts.validation.harness import Check, Report, Trial


def read_trials(check: Check, directory: Path) -> pd.DataFrame:
    """The stored trials of `check`. A line that an interrupt truncated is not a trial."""
    path = directory / f"{check.name}.jsonl"
    trials = []
    for line in path.read_text().splitlines() if path.exists() else ():
        with suppress(json.JSONDecodeError):
            trials.append(json.loads(line))
    frame = pd.DataFrame(trials or None, columns=None if trials else ["scenario_index", "index"])
    return frame.sort_values(["scenario_index", "index"], ignore_index=True)


def run_checks(
    checks: Sequence[Check],
    directory: Path,
    *,
    run_count: int | None = None,
    worker_count: int = 1,
    resume: bool = False,
    timeout: float = float("inf"),
) -> None:
    """Run the trials of `checks`. After `timeout` seconds no new trial starts.

    The checks advance together, so a timeout leaves each with the same fraction of its trials.
    """
    directory.mkdir(parents=True, exist_ok=True)
    tasks = []
    for check in checks:
        if not resume:
            (directory / f"{check.name}.jsonl").unlink(missing_ok=True)
        stored = read_trials(check, directory)
        finished = set(zip(stored["scenario_index"], stored["index"], strict=True))
        count = 1 if isinstance(check, Report) else run_count or check.run_count
        tasks += [
            (index / count, check, scenario_index, index)
            for index in range(count)
            for scenario_index in range(check.scenario_count)
            if (scenario_index, index) not in finished
        ]
    tasks.sort(key=lambda task: task[0])
    deadline = time.monotonic() + timeout
    queue = takewhile(lambda _: time.monotonic() < deadline, tasks)
    pending = {}
    with (
        start_worker_pool(worker_count) as pool,
        tqdm(total=len(tasks), unit="fit", disable=None) as bar,
    ):
        while True:
            for _, check, *indices in islice(queue, 2 * worker_count - len(pending)):
                pending[pool.submit(check.run_trial, *indices)] = check, *indices
            if not pending:
                return
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                check, scenario_index, index = pending.pop(future)
                trial = future.result() | {"scenario_index": scenario_index, "index": index}
                _append_trial(directory / f"{check.name}.jsonl", trial)
                bar.update()


def _append_trial(path: Path, trial: Trial) -> None:
    with path.open("a") as stream:  # the newline comes first, to end any truncated line
        stream.write("\n" + json.dumps(trial, default=lambda value: value.item()))
