"""Counts the NaNs that functions such as `np.nansum` pass over.

They are meant for missing data, but drop a NaN that the parameters made just as quietly. A fit
tells the two apart by the count, which data alone would keep constant.
"""

from __future__ import annotations

import threading

import numpy as np

CALLS, SKIPPED = 0, 1


class Tally(threading.local):
    """Compiled code counts only if `tally` is among its arguments, so other code pays nothing."""

    def __init__(self) -> None:
        self.counts: np.ndarray | None = None  # None unless a fit is running on this thread


tally = Tally()


def note_skipped(is_nan: np.ndarray) -> None:
    """Called, in both modes, by each function that drops or replaces these entries."""
    if tally.counts is not None:
        tally.counts[CALLS] += 1
        tally.counts[SKIPPED] += np.sum(is_nan)
