"""Runs the chunks of a threaded loop on the calling thread and a team of helpers."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import queue
import threading
import time

from withgrad.backends.cpu.functions import CANCELLED, CHUNK_COUNT, NEXT_CHUNK
from withgrad.backends.cpu.handoff import MAILBOX_WORDS, POSTING, PROGRESS_WORDS, SEEN, Handoff
from withgrad.processors import thread_count

_LONGEST_NAP = 0.01  # seconds
_Environment = ctypes.c_int64 * (CHUNK_COUNT + 1)
_Progress = ctypes.c_int64 * PROGRESS_WORDS
load_handoff = functools.cache(Handoff)


class _Job:
    def __init__(self, worker: int, environment: int, run: object) -> None:
        self.addresses = worker, environment, id(run)
        self.words = _Environment.from_address(environment)
        self.errors: dict[int, Exception] = {}

    def work(self) -> None:
        progress = _Progress()
        try:
            load_handoff().work(ctypes.addressof(progress), *self.addresses)
        except Exception as error:
            self.fail(progress[0], error)

    def fail(self, chunk: int, error: Exception) -> None:
        # Earlier chunks are already under way, and one of them may hold the first error.
        self.words[NEXT_CHUNK], self.errors[chunk] = self.words[CHUNK_COUNT], error


class _Helper(threading.Thread):
    def __init__(self, team: _Team) -> None:
        super().__init__(name="withgrad", daemon=True)
        self.team, self.asleep = team, False
        self.wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(self) -> None:
        team, progress = self.team, _Progress()
        while True:
            try:
                load_handoff().help(team.address, ctypes.addressof(progress))
            except Exception as error:
                team.jobs[0].fail(progress[0], error)
                load_handoff().leave(team.address)
            # In this order, either the helper sees a new posting or the caller sees it asleep.
            self.asleep = True
            if team.mailbox[0] & -POSTING == progress[SEEN]:
                self.wakeups.get()
            self.asleep = False


class _Team:
    """Helpers for one caller at a time. Another works alone, as the processors are in use."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.mailbox = (ctypes.c_int64 * MAILBOX_WORDS)()
        self.address = ctypes.addressof(self.mailbox)
        self.helpers: list[_Helper] = []
        self.jobs: dict[int, _Job] = {}  # the one in hand, claimed in one step

    def share(self, job: _Job) -> None:
        native = load_handoff()
        try:
            if self.jobs.setdefault(0, job) is not job:
                return job.work()
            native.post(self.address, *job.addresses)
            self._wake(min(self.size, job.words[CHUNK_COUNT] - 1))
            job.work()
            start = time.perf_counter()
            while not native.close(self.address, 0):
                time.sleep(min((time.perf_counter() - start) / 16, _LONGEST_NAP))
            del self.jobs[0]  # not in a `finally`, which Ctrl-C could itself cut short
        except BaseException:
            if self.jobs.get(0) is job:
                # The environment lives on the caller's stack, so no helper may outlast this call.
                job.words[CANCELLED] = 1
                try:
                    native.close(self.address, 1)
                finally:
                    del self.jobs[0]
            raise

    def _wake(self, count: int) -> None:
        for helper in self.helpers[:count]:
            if helper.asleep:
                helper.wakeups.put(None)
        if len(self.helpers) < count:
            with contextlib.suppress(RuntimeError):  # Python is exiting, so the caller does it all
                for _ in range(count - len(self.helpers)):
                    helper = _Helper(self)
                    helper.start()
                    self.helpers.append(helper)


@functools.cache
def _team(process: int, threads: int) -> _Team:
    # Keyed by process: a forked child has none of its parent's threads.
    return _Team(threads - 1)


def run_chunks(worker: int, environment: int, run: object) -> None:
    """Calls a native worker here and on other threads, until it has taken every chunk."""
    job = _Job(worker, environment, run)
    _team(os.getpid(), thread_count()).share(job)
    if job.errors:
        raise job.errors[min(job.errors)]
