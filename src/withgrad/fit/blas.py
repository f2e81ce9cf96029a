"""Keeps BLAS from waking its threads for small matrices, where they cost more than they save."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

from threadpoolctl import LibController, ThreadpoolController

_limit_lock = threading.Lock()  # the limit is the whole process's, so one caller sets it at a time


@functools.cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextlib.contextmanager
def _set_to(libraries: list[LibController], counts: list[int], then: list[int]) -> Iterator[None]:
    try:
        for library, count in zip(libraries, counts):
            library.set_num_threads(count)
        yield
    finally:
        for library, count in zip(libraries, then):
            library.set_num_threads(count)


@contextlib.contextmanager
def limited(threads: int) -> Iterator[Callable[[], contextlib.AbstractContextManager[None]]]:
    """Caps BLAS's threads. It gives a context manager that lifts the cap for a while."""
    if not _limit_lock.acquire(blocking=False):
        yield contextlib.nullcontext
        return
    try:
        libraries = _libraries()
        usual = [library.num_threads for library in libraries]
        capped = [min(count, threads) for count in usual]
        with _set_to(libraries, capped, usual):
            yield lambda: _set_to(libraries, usual, capped)
    finally:
        _limit_lock.release()
