"""All that `prob`, `fit` and `learn` may use of the engine, beyond its public names."""

from __future__ import annotations

from collections.abc import Callable

from withgrad.errors import Refusal, probing, user_location
from withgrad.missing import CALLS, SKIPPED, Tally, tally
from withgrad.processors import thread_count
from withgrad.runtime.compiled import Compiled
from withgrad.wrapping import Wrapper

__all__ = [
    "CALLS",
    "SKIPPED",
    "Refusal",
    "Tally",
    "Wrapper",
    "arrays_written",
    "probing",
    "tally",
    "thread_count",
    "user_location",
]


def arrays_written(function: Callable[..., object]) -> int:
    """The most arrays of its caller's that a function has been compiled to write to."""
    variants = function.variants if isinstance(function, Compiled) else []
    return max((len(variant.written) for variant in variants), default=0)
