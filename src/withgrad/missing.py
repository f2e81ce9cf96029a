"""Counts the NaNs that functions such as `np.nansum` pass over.

They are meant for missing data, but drop a NaN that the parameters made just as quietly. A fit
tells the two apart by the count, which data alone would keep constant.
"""

from __future__ import annotations

import threading

import numpy as np

CALLS, SKIPPED = 0, 1
# With these, a user's own code can drop a NaN. The comparisons do so only of a value with itself.
SELF_TESTS = frozenset({"equal", "not_equal"})
NAN_DROPPERS = SELF_TESTS | {"isnan", "isfinite", "fmax", "fmin"}
_RELAYS = tuple(
    f"withgrad.library.{name}"
    for name in "series. pandas_api. ufuncs. math_module.isnan math_module.isfinite".split()
)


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


def relays_tests(module: str, name: str) -> bool:
    """Whether a function of withgrad's applies `NAN_DROPPERS` only because the user asked."""
    return f"{module}.{name}".startswith(_RELAYS)


def note_tested(operation: str, *operands: np.ndarray) -> None:
    """Called, in both modes, where the user applies one of `NAN_DROPPERS` to computed values."""
    if tally.counts is not None:
        for x in operands:
            note_skipped(~np.isfinite(x) if operation == "isfinite" else np.isnan(x))
