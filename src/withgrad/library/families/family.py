"""The standard form of a `scipy.stats` distribution: location 0, scale 1, valid parameters.

Every formula takes its argument and then the shape parameters. `stats_api` handles the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from withgrad.ops.core import Array

Formula = Callable[..., Array]


@dataclass(frozen=True)
class Family:
    """A method whose formula is left out is not supported."""

    log_density: Formula
    cdf: Formula | None = None
    sf: Formula | None = None
    mean: Formula | None = None
    var: Formula | None = None
    entropy: Formula | None = None
    ppf: Formula | None = None  # SciPy's own search serves the discrete families
    isf: Formula | None = None
    logcdf: Formula | None = None  # given where the logarithm of the tail would underflow
    logsf: Formula | None = None
    shapes: tuple[str, ...] = ()
    valid: Formula | None = None  # by default, every shape must be positive
    support: Formula = lambda *shapes: (None, None)  # None for an infinite end
    open_below: bool = False  # whether the lower end itself, and infinity, lie outside
    discrete: bool = False


def positive(*shapes: Array) -> tuple[float, None]:
    return 0.0, None


def unit_interval(*shapes: Array) -> tuple[float, float]:
    return 0.0, 1.0
