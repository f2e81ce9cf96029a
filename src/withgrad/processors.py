"""How many threads withgrad may use."""

from __future__ import annotations

import os


def thread_count() -> int:
    """WITHGRAD_THREADS, or one thread for each processor this process may use."""
    chosen = os.environ.get("WITHGRAD_THREADS")
    if chosen and not chosen.isdecimal():
        raise ValueError(f"WITHGRAD_THREADS must be a whole number, not {chosen!r}")
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(int(chosen or usable or 1), 1)
