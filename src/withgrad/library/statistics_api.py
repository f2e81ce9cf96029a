"""The standard library's `statistics`."""

from __future__ import annotations

import math
import statistics
from typing import Any

import numpy as np

from withgrad.ops.core import Array
from withgrad.ops.registry import implements


def _sample(data: Any, least: int = 1) -> Array:
    values = np.array(list(data), float)
    if len(values) < least:
        raise statistics.StatisticsError(f"this needs at least {least} data points")
    return values


@implements(statistics.mean, statistics.fmean)
def mean(data: Any) -> float:
    return float(np.mean(_sample(data)))


@implements(statistics.median)
def median(data: Any) -> float:
    return float(np.median(_sample(data)))


@implements(statistics.variance)
def variance(data: Any) -> float:
    return float(np.var(_sample(data, 2), ddof=1))


@implements(statistics.pvariance)
def pvariance(data: Any) -> float:
    return float(np.var(_sample(data)))


@implements(statistics.stdev)
def stdev(data: Any) -> float:
    return math.sqrt(variance(data))


@implements(statistics.pstdev)
def pstdev(data: Any) -> float:
    return math.sqrt(pvariance(data))
