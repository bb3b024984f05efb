"""Run Python functions on every core."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from threadpoolctl import threadpool_limits
from tqdm import TMonitor

from pywrap.engine.system import Workspace, exit_with_parent, get_core_count

_WORKER_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYWRAP_NO_PROGRESS"), "1"
)
_worker_tasks: list[Callable[[], Any]] = []  # filled in a worker only


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, for a function that spends its time in NumPy on large arrays, outside the GIL."""
    iterator, core_count = iter(items), get_core_count()
    first_items = list(islice(iterator, core_count))
    if len(first_items) < 2:
        yield from map(function, chain(first_items, iterator))
        return
    with ThreadPoolExecutor(len(first_items)) as pool:
        yield from pool.map(function, chain(first_items, iterator), buffersize=2 * core_count)


def run_in_parallel[T](tasks: Iterable[Callable[[], T]]) -> list[T]:
    """The result of each task, in order, from forked processes. Put the longest first.

    A fork shares the imported libraries and the fit, which a new interpreter loads in two seconds.
    A task may be a closure, but its result must be picklable and its side effects may be lost. The
    tasks run in this process where forking is unsafe: outside Linux, or beside other threads, as
    in a notebook or in a worker.
    """
    task_list = list(tasks)
    worker_count = min(len(task_list), get_core_count())
    if worker_count < 2 or not _is_fork_safe():
        return [task() for task in task_list]
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(
        worker_count, context, _start_worker, (task_list, os.getpid())
    ) as pool:
        try:
            # Python warns of the native threads of OpenBLAS and Arrow, which both handle a fork.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                results = pool.map(_run_task, range(len(task_list)))
            return list(results)
        except BaseException:
            pool.kill_workers()
            raise


@contextmanager
def start_worker_pool(worker_count: int) -> Iterator[Executor]:
    """New single-threaded interpreters for many tasks. Leaving the context kills them."""
    import loky

    # A killed worker cannot delete its temporary files, so they go in a directory of ours.
    with Workspace.create() as workspace:
        environment = {**_WORKER_ENVIRONMENT, "TMPDIR": str(workspace.directory)}
        executor = loky.ProcessPoolExecutor(
            worker_count, env=environment, initializer=exit_with_parent, initargs=(os.getpid(),)
        )
        try:
            yield executor
        finally:
            executor.shutdown(kill_workers=True)


def _is_fork_safe() -> bool:
    """A lock that another thread holds would stay locked in the child."""
    threads = [thread for thread in threading.enumerate() if not isinstance(thread, TMonitor)]
    is_daemon = multiprocessing.current_process().daemon  # it may not have children
    return sys.platform == "linux" and threads == [threading.current_thread()] and not is_daemon


def _start_worker(tasks: list[Callable[[], Any]], parent_pid: int) -> None:
    _worker_tasks[:] = tasks
    os.environ["PYWRAP_NO_PROGRESS"] = "1"  # the workers' bars would overwrite each other
    # The thread pools of OpenMP and of Polars, with which CmdStanPy reads draws if it is installed,
    # deadlock after a fork.
    threadpool_limits(1)
    sys.modules["polars"] = None  # type: ignore[assignment]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)  # the parent reports an interrupt
    exit_with_parent(parent_pid)


def _run_task(index: int) -> Any:
    return _worker_tasks[index]()
