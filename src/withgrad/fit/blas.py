"""Keeps BLAS from waking its threads for small matrices, where they cost more than they save."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

_in_charge = threading.Lock()  # the limit is the whole process's, so one caller sets it at a time


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextlib.contextmanager
def _set_to(libraries: list[Any], counts: list[int], then: list[int]) -> Iterator[None]:
    try:
        for library, count in zip(libraries, counts):
            library.set_num_threads(count)
        yield
    finally:
        for library, count in zip(libraries, then):
            library.set_num_threads(count)


@contextlib.contextmanager
def limited(threads: int) -> Iterator[Callable[[], Any]]:
    """Caps BLAS's threads. It gives a context manager that lifts the cap for a while."""
    if not _in_charge.acquire(blocking=False):
        yield contextlib.nullcontext
        return
    try:
        libraries = _libraries()
        usual = [library.num_threads for library in libraries]
        capped = [min(count, threads) for count in usual]
        with _set_to(libraries, capped, usual):
            yield lambda: _set_to(libraries, usual, capped)
    finally:
        _in_charge.release()
