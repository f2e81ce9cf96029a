"""The standard library's `statistics`."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable

import numpy as np

from withgrad.errors import Refusal
from withgrad.library.math_module import exact_sum
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.registry import implements


def _sample(data: Iterable[float], least: int = 1) -> Array:
    items = list(data)
    if len(items) < least:
        raise statistics.StatisticsError(f"this needs at least {least} data points")
    if core.is_numeric(items[0]) and (items[0].dtype != np.float64 or items[0].ndim):  # type: ignore[attr-defined]
        raise Refusal(
            "`statistics` rounds its result to the type of `data`, so withgrad takes only "
            "Python's numbers and float64 there",
            "convert the data to floats, or use NumPy's function",
        )
    return np.array(items, float)


def _mean(values: Array) -> float:
    total = exact_sum(values) if np.all(np.isfinite(values)) else np.sum(values)
    return float(total / len(values))


def _variance(values: Array, ddof: int) -> float:
    if not np.all(np.isfinite(values)):
        raise Refusal("withgrad's variances in `statistics` need finite `data`", "use np.var")
    deviations = values - _mean(values)
    lost = np.sum(deviations) ** 2 / len(values)  # what the rounding of the mean added
    return float((np.sum(deviations * deviations) - lost) / (len(values) - ddof))


@implements(statistics.mean)
def mean(data: Iterable[float]) -> float:
    return _mean(_sample(data))


@implements(statistics.fmean)
def fmean(data: Iterable[float]) -> float:
    values = _sample([float(x) for x in data])
    return float(exact_sum(values) / len(values))


@implements(statistics.median)
def median(data: Iterable[float]) -> float:
    values = _sample(data)
    if np.any(values != values):
        raise Refusal("statistics.median of a NaN depends on its place in `data`", "use np.median")
    return float(np.median(values))


@implements(statistics.variance)
def variance(data: Iterable[float]) -> float:
    return _variance(_sample(data, 2), 1)


@implements(statistics.pvariance)
def pvariance(data: Iterable[float]) -> float:
    return _variance(_sample(data), 0)


@implements(statistics.stdev)
def stdev(data: Iterable[float]) -> float:
    return math.sqrt(variance(data))


@implements(statistics.pstdev)
def pstdev(data: Iterable[float]) -> float:
    return math.sqrt(pvariance(data))
