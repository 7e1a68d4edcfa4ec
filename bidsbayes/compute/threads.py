"""Threads over independent blocks of work.

Kernels are serial and release the GIL. Work is cut into blocks whose size does not depend on the number
of threads, so neither do the results.
"""

import multiprocessing
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

from threadpoolctl import ThreadpoolController

from bidsbayes.compute.allocation import available_cores


@cache
def _native_pools() -> Any:
    # Finding the loaded libraries takes tens of milliseconds.
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, whose idle workers would otherwise spin against ours."""
    with _native_pools().limit(limits=1, user_api="blas"):
        yield


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int | None
) -> list[Result]:
    """Apply ``function`` to each item, on ``n_threads`` threads (default: every available core)."""
    items = list(items)
    workers = min(n_threads or available_cores(), len(items))
    if workers <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))


def blocks(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most ``size`` that cover ``range(length)``."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def process_map(function: Callable[[Any], Any], items: Sequence[Any], n_processes: int | None) -> list[Any]:
    """Map work that holds the interpreter's lock, in order, over processes if there is more than one."""
    workers = min(n_processes or available_cores(), len(items))
    alone = partial(_without_blas_threads, function)
    if workers < 2:
        return alone(items)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("forkserver")) as pool:
        with without_main_script():
            parts = pool.map(alone, [items[part] for part in blocks(len(items), min(16, -(-len(items) // 8)))])
        return [result for part in parts for result in part]


@contextmanager
def without_main_script() -> Iterator[None]:
    """Processes that start inside do not import the user's script, which would run again if it had no guard."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _without_blas_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    with serial_blas():
        return [*map(function, items)]
