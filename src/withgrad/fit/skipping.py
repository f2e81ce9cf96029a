"""Keeps a fit from losing observations to functions that skip NaN, such as pandas' sums.

Missing data are skipped alike at every point. So where more is skipped than at the start, the
parameters have made a NaN, and the point is outside the function's domain.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from withgrad.extend import CALLS, SKIPPED, tally
from withgrad.fit.parameters import Parameters

_PROBES = 30


def has_grown(counts: np.ndarray, expected: np.ndarray) -> bool:
    """Counts from different numbers of calls cannot be compared, unless nothing is missing."""
    return counts[SKIPPED] > expected[SKIPPED] and (
        counts[CALLS] == expected[CALLS] or expected[SKIPPED] == 0
    )


class MissingValues:
    """The `tally` of skipped NaNs for one model: at its start, and in its latest run."""

    def __init__(self) -> None:
        self.latest = np.zeros(2)
        self.expected: np.ndarray | None = None
        self.start_lost_some = False

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        outer, tally.counts = tally.counts, np.zeros(2)
        try:
            yield
            self.latest = tally.counts
        finally:
            tally.counts = outer

    def has_grown(self) -> bool:
        """Whether the latest run lost observations. It also notes if the start must have."""
        if self.expected is None:
            return False
        if self.latest[CALLS] == self.expected[CALLS]:
            self.start_lost_some |= has_grown(self.expected, self.latest)
        return has_grown(self.latest, self.expected)

    def expect(self, evaluate: Callable[[np.ndarray], object], parameters: Parameters) -> None:
        """Takes the latest run as the start's. If it skipped any, looks for a point with fewer."""
        self.expected = self.latest
        if not self.expected[SKIPPED]:
            return
        start, rng = parameters.values, np.random.default_rng(0)
        for k in range(_PROBES):
            changed = start * 4 ** rng.uniform(-1, 1, len(start))
            if k % 2:
                changed = np.where(start == 0, 1.0, start) * rng.normal(size=len(start))
            x = np.where(rng.random(len(start)) < 0.5, changed, start)
            inside = (parameters.low < x) & (x < parameters.high)
            with contextlib.suppress(Exception):  # the function need not make sense there
                evaluate(np.where(inside, x, start))
                self.has_grown()
        self.check_start()

    def check_start(self) -> None:
        if self.start_lost_some:
            raise ValueError(
                "at the start, the parameters make NaNs that are skipped as if they were missing "
                "data (as by pandas' sums, or np.nansum), so withgrad would fit only some of the "
                "observations: choose a start at which every term is defined"
            )
