"""Split a table into groups, and fit them on worker processes or a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import pandas as pd
from tqdm import tqdm

from pywrap.core.errors import ConvergenceError, InputError, StanError
from pywrap.core.files import write_atomically
from pywrap.core.options import GroupOptions, Options
from pywrap.engine.parallel import start_worker_pool
from pywrap.engine.progress import is_progress_shown
from pywrap.engine.system import get_core_count
from pywrap.inputs import LoadedTable
from pywrap.inputs.columns import drop_missing_rows, factorize_labels, find_similar_labels
from pywrap.storage.checkpoints import resume_seed
from pywrap.workflow.fit import Fit
from pywrap.workflow.fitset import FitSet, Partition
from pywrap.workflow.group import GroupResult, fit_group

type Task = Future[tuple[GroupResult, bytes | None]]
type Submit = Callable[..., Task]

MAX_GROUPS = 100_000


def fit_groups(
    fit_type: type[Fit[Any, Any, Any]],
    source: LoadedTable,
    options: Options,
    grouping: GroupOptions,
) -> FitSet:
    by = str(grouping.by)
    table, missing_notes = drop_missing_rows(source.frame, [], labels=[by])
    notes = [*source.notes, *missing_notes, *find_similar_labels(table, [by])]
    codes, labels = factorize_labels(table, by)
    if len(labels) > MAX_GROUPS:
        raise InputError(
            f"Column {by!r} has {len(labels):,} groups, and the limit is {MAX_GROUPS:,}. "
            "Split the table, or check that this is the intended column."
        )
    positions = pd.Series(codes).groupby(codes).indices
    if not options.list_columns():  # an analysis that finds its own column must not find this one
        table = table.loc[:, [str(c).strip().casefold() != by.strip().casefold() for c in table]]
    seeded_options = options.ensure_seed()
    directory = None if grouping.checkpoint is None else Path(grouping.checkpoint).expanduser()
    if options.seed is None and directory is not None:
        seeded_options = replace(options, seed=resume_seed(directory, seeded_options.seed or 0))
    partition = Partition(
        fit_type,
        replace(source, frame=table, notes=[]),
        seeded_options,
        {label: positions[code] for code, label in enumerate(labels)},
        directory,
    )
    with _start_workers(grouping, len(labels)) as (submit, worker_count):
        progress = tqdm(
            _iterate_results(partition, submit, 3 * worker_count),
            total=len(labels),
            unit="fit",
            delay=2,
            mininterval=0.2 if is_progress_shown() else 10,
        )
        results = dict(progress)
    fits = FitSet(partition, by, {label: results[label] for label in labels}, notes)
    if not any(result.tables for result in results.values()):
        label, failure, reason = fits.failures.iloc[0]
        message = f"No group could be fitted. For {label!r}: {reason}"
        if failure == "convergence":
            raise ConvergenceError(message, fits)
        raise (InputError if failure == "input" else StanError)(message)
    return fits


def _iterate_results(
    partition: Partition, submit: Submit, max_pending: int
) -> Iterator[tuple[str, GroupResult]]:
    """At most `max_pending` groups are submitted at once, which bounds the memory used."""
    waiting = iter(partition.rows)
    pending: dict[Task, tuple[str, Path]] = {}
    finished: SimpleQueue[Task] = SimpleQueue()
    while True:
        for label in islice(waiting, max_pending - len(pending)):
            group, path = partition.get_group(label)
            task = submit(fit_group, group, path.read_bytes() if path.exists() else None)
            pending[task] = label, path
            task.add_done_callback(finished.put)
        if not pending:
            return
        task = finished.get()
        label, path = pending.pop(task)
        result, checkpoint = task.result()
        if checkpoint is not None:
            write_atomically(path, checkpoint)
        yield label, result


@contextmanager
def _start_workers(grouping: GroupOptions, group_count: int) -> Iterator[tuple[Submit, int]]:
    """A function that submits a task, and the number of tasks that can run at once."""
    if (client := grouping.client) is not None:
        # Not Dask's executor, which fails a task whose worker dies as its result is fetched.
        yield partial(client.submit, pure=False), max(4, sum(client.nthreads().values()))
        return
    worker_count = min(group_count, grouping.workers or get_core_count())
    with start_worker_pool(worker_count) as executor:
        yield executor.submit, worker_count
