"""Runs the chunks of a threaded loop on a pool of threads."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from withgrad.native.functions import CANCELLED, NEXT_CHUNK

_SIGNAL_DELAY = 0.1  # seconds; a blocked wait is not woken by a signal on every platform


def thread_count() -> int:
    """WITHGRAD_THREADS, or one thread for each processor this process may use."""
    chosen = os.environ.get("WITHGRAD_THREADS")
    if chosen and not chosen.isdecimal():
        raise ValueError(f"WITHGRAD_THREADS must be a whole number, not {chosen!r}")
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(chosen or usable or 1)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Keyed by process: a forked child has none of its parent's threads.
    return ThreadPoolExecutor(64, "withgrad")


def run_chunks(work: Callable[[int], None], environment: int, chunks: int) -> None:
    """Calls `work` here and on other threads. It takes chunks, noting each at the address given."""
    words = (ctypes.c_int64 * 2).from_address(environment)
    errors: dict[int, Exception] = {}
    helpers: list[Future[None]] = []

    def take_chunks() -> None:
        current = ctypes.c_int64()
        try:
            work(ctypes.addressof(current))
        except Exception as error:
            # Earlier chunks are already under way, and one of them may hold the first error.
            words[NEXT_CHUNK], errors[current.value] = chunks, error

    try:
        with contextlib.suppress(RuntimeError):  # Python is exiting, so this thread does it all
            for _ in range(min(thread_count(), chunks) - 1):
                helpers.append(_pool(os.getpid()).submit(take_chunks))
        take_chunks()
        while wait([h for h in helpers if not h.cancel()], _SIGNAL_DELAY).not_done:
            pass
    except BaseException:
        # The environment lives on the caller's stack, so no helper may outlast this call.
        words[CANCELLED] = 1
        wait([helper for helper in helpers if not helper.cancel()])
        raise
    if errors:
        raise errors[min(errors)]
