"""Decides whether the training loop runs compiled."""

from __future__ import annotations

import functools
import math
import time
import warnings
from typing import Any

import numpy as np

import withgrad as wg
from withgrad.learn.loop import Job, Progress, advance

_MOST_BOXES_AT_ONCE = 24  # a larger composite is compiled only when that will pay for itself
_COMPILE_SECONDS_PER_BOX = 0.25


class _Architecture:
    """Each has its own `jit`, because one that sees a size change makes it a run-time value."""

    def __init__(self) -> None:
        self.advance = wg.jit(advance)
        self.seconds_uncompiled = 0.0
        self.pace: tuple[Any, int] = None, 1  # the last kind of run, and the stride that it reached


@functools.lru_cache(maxsize=32)
def _architecture(signature: Any) -> _Architecture:
    return _Architecture()


class Advancer:
    """Calls `advance` for one run of `total` updates. `compile` is as for `fit`."""

    def __init__(self, job: Job, total: int, compile: bool | None) -> None:
        self.job, self.total, self.compile = job, total, compile
        self.architecture = _architecture((job.plan.signature(), job.batch_size))
        boxes = len(job.plan.whole.nodes)
        is_large = compile is None and boxes > _MOST_BOXES_AT_ONCE
        self.cost = boxes * _COMPILE_SECONDS_PER_BOX if is_large else 0.0
        self.seconds_left = 0.0

    def first_stride(self) -> int:
        """How many updates to start with. All, if a like run shows that it takes a moment."""
        kind, stride = self.architecture.pace
        return stride if kind == self._kind() and stride >= self.total else 1

    def note_stride(self, stride: int) -> None:
        self.architecture.pace = self._kind(), stride

    def _kind(self) -> Any:
        held_out = None if self.job.validation is None else len(self.job.validation[0])
        return self.job.X.shape, held_out, self.compile

    def __call__(self, progress: Progress, until: int, *buffers: Any) -> Progress:
        arguments: Any = (self.job, progress, np.array([until]), *buffers)
        known = self.architecture
        if self.compile is not False and known.seconds_uncompiled + self.seconds_left >= self.cost:
            try:
                progress = known.advance(*arguments, by_rows=not self.job.plan.needs_batch)
                known.seconds_uncompiled = math.inf
                return progress
            except wg.CompileError as error:
                if self.compile:
                    raise
                self.compile = False
                notice = f"training uncompiled, which is slow (compile=False hides this): {error}"
                warnings.warn(notice, RuntimeWarning, stacklevel=5)
        start, updates = time.perf_counter(), until - progress.counts[0]
        with np.errstate(all="ignore"):  # what overflows is reported once, as divergence
            progress = advance(*arguments, by_rows=False)
        seconds = time.perf_counter() - start
        known.seconds_uncompiled += seconds
        self.seconds_left = seconds / updates * (self.total - until)
        return progress
