"""Watching uncompiled code: the arrays it makes, and the first NaN."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from withgrad.eager.graph import INPUT, PICK, VIEW, Event, observers
from withgrad.errors import Location


@contextmanager
def _observing(observer: Callable[[Event], None]) -> Iterator[None]:
    token = observers.set((*observers.get(), observer))
    try:
        yield
    finally:
        observers.reset(token)


def _parts(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


class Allocation(NamedTuple):
    phase: str
    operation: str
    shape: tuple[int, ...]
    size: int
    location: Location


class AllocationLog(list[Allocation]):
    """The arrays made by the forward and backward passes, in order."""

    @property
    def largest(self) -> int:
        """The size of the largest array, in elements."""
        return max((entry.size for entry in self), default=0)

    def record(self, event: Event) -> None:
        if event.phase == "forward" and event.operation in (VIEW, PICK):
            return
        for array in _parts(event.result):
            if isinstance(array, np.ndarray):
                self.append(
                    Allocation(
                        event.phase, event.operation, array.shape, array.size, event.location
                    )
                )

    def __str__(self) -> str:
        rows = [
            f"{e.phase:<9}{e.operation:<10}{e.size:>9}  {e.shape!s:<12}"
            f"{e.location}  {e.location.text}"
            for e in self
        ]
        header = f"{'pass':<9}{'operation':<10}{'elements':>9}  {'shape':<12}source"
        return "\n".join(
            [header, *rows, f"{len(self)} arrays, the largest of {self.largest} elements"]
        )


@contextmanager
def allocations() -> Iterator[AllocationLog]:
    """Logs each array that uncompiled forward and backward passes make inside the block."""
    log = AllocationLog()
    with _observing(log.record):
        yield log


def _count_nan(values: tuple[Any, ...]) -> int:
    return sum(int(np.isnan(v).sum()) for v in values if v is not None and type(v) is not tuple)


def _raise_on_new_nan(event: Event) -> None:
    if event.operation in (VIEW, PICK) or not _count_nan(_parts(event.result)):
        return
    if event.operation is INPUT:
        cause = "a differentiated input holds NaN"
    elif _count_nan(event.operands):
        cause = f"`{event.operation}` was given NaN in the {event.phase} pass"
    else:
        cause = f"`{event.operation}` made a NaN in the {event.phase} pass"
    raise FloatingPointError(f"{cause}\n  {event.location.quoted()}")


@contextmanager
def detect_nan() -> Iterator[None]:
    """Raises FloatingPointError at the first tracked operation that gives a NaN.

    It names the operation, the pass and the source line. Compiled functions run uncompiled inside.
    """
    with _observing(_raise_on_new_nan):
        yield
