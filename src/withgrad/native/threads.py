"""Runs the chunks of a threaded loop on a pool of threads."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from withgrad.native.functions import CANCELLED


def thread_count() -> int:
    """WITHGRAD_THREADS, or one thread for each processor this process may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("WITHGRAD_THREADS") or usable or 1)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Keyed by process: a forked child has none of its parent's threads.
    return ThreadPoolExecutor(64, "withgrad")


def run_chunks(work: Callable[[], None], environment: int, chunks: int) -> None:
    """Calls `work`, which takes chunks until none is left, here and on other threads."""
    pool, helpers = _pool(os.getpid()), []
    try:
        for _ in range(min(thread_count(), chunks) - 1):
            helpers.append(pool.submit(work))
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException:
        # The environment lives on the caller's stack, so no helper may outlast this call.
        ctypes.c_int64.from_address(environment + 8 * CANCELLED).value = 1
        wait([helper for helper in helpers if not helper.cancel()])
        raise
