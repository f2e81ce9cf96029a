"""Decides whether the training loop runs compiled."""

from __future__ import annotations

import functools
import math
import time
import warnings

import numpy as np

import withgrad as wg
from withgrad.learn.loop import Job, Progress, advance
from withgrad.learn.wiring import Array

_MOST_BOXES_AT_ONCE = 24  # a larger composite is compiled only when that will pay for itself
_COMPILE_SECONDS_PER_BOX = 0.25


class _Architecture:
    """Each has its own `jit`, because one that sees a size change makes it a run-time value."""

    def __init__(self) -> None:
        self.advance = wg.jit(advance)
        self.seconds_uncompiled = 0.0
        self.last_run: tuple[object, int] = None, 1  # its kind, and the stride that it reached


@functools.lru_cache(maxsize=32)
def _architecture(signature: tuple[object, ...]) -> _Architecture:
    return _Architecture()


class LoopRunner:
    """Calls `advance` for one run of `total` updates. `compile` is as for `fit`."""

    def __init__(self, job: Job, total: int, compile: bool | None) -> None:
        self.job, self.total, self.compile = job, total, compile
        self.architecture = _architecture((job.plan.signature(), job.batch_size))
        boxes = len(job.plan.whole.nodes)
        is_large = compile is None and boxes > _MOST_BOXES_AT_ONCE
        self.compile_seconds = boxes * _COMPILE_SECONDS_PER_BOX if is_large else 0.0
        self.seconds_left = 0.0

    def first_stride(self) -> int:
        """How many updates to start with. All, if a like run shows that it takes a moment."""
        kind, stride = self.architecture.last_run
        return stride if kind == self._kind() and stride >= self.total else 1

    def note_stride(self, stride: int) -> None:
        self.architecture.last_run = self._kind(), stride

    def _kind(self) -> tuple[object, ...]:
        held_out = None if self.job.validation is None else len(self.job.validation[0])
        return self.job.X.shape, held_out, self.compile

    def __call__(
        self, progress: Progress, until: int, order: Array, history: Array, rng: np.random.Generator
    ) -> Progress:
        arguments = (self.job, progress, np.array([until]), order, history, rng)
        architecture = self.architecture
        if (
            self.compile is not False
            and architecture.seconds_uncompiled + self.seconds_left >= self.compile_seconds
        ):
            try:
                progress = architecture.advance(*arguments, by_rows=not self.job.plan.needs_batch)
                architecture.seconds_uncompiled = math.inf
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
        architecture.seconds_uncompiled += seconds
        self.seconds_left = seconds / updates * (self.total - until)
        return progress
