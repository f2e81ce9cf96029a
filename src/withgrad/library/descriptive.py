"""Stand-ins for the summary statistics and transforms of `scipy.stats`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special as sp
from scipy import stats

from withgrad.errors import Refusal
from withgrad.library.basics import Axes, as_axes, as_floats, merged_last, span, with_axis
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, stop, where
from withgrad.ops.registry import implements
from withgrad.ops.routines import LIGHT, gives_way_to


def _sample(a: ArrayLike, axis: Axes) -> Array:
    a = as_floats(np.atleast_1d(a))
    if a.size == 0 or (isinstance(axis, tuple) and len(axis) == 0):
        raise Refusal("withgrad's scipy.stats takes no empty sample, and no empty `axis`")
    return a


def _along_one_axis(a: ArrayLike, axis: Axes) -> tuple[Array, int]:
    a = _sample(a, axis)
    return (
        (merged_last(a, as_axes(axis, a.ndim)), a.ndim - len(axis))
        if isinstance(axis, tuple)
        else with_axis(a, axis)
    )


@implements(stats.entropy)
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Axes = 0) -> Array:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    if qk is not None and core.is_scalar(qk):  # a Python number does not widen float32
        qk = np.full_like(_sample(pk, axis), qk)
    if qk is None:
        terms = sp.entr(_normalised(_sample(pk, axis), axis))
    else:
        terms = sp.rel_entr(
            *[
                _normalised(x, axis)
                for x in np.broadcast_arrays(_sample(pk, axis), _sample(qk, axis))
            ]
        )
    total = np.sum(terms, axis)
    return total if base is None else total / float(np.log(base))


def _normalised(weights: ArrayLike, axis: Axes) -> Array:
    return weights / np.sum(weights, axis, keepdims=True)


def _mean(a: Array, axis: Axes, weights: ArrayLike | None) -> Array:
    """Unlike NumPy, SciPy broadcasts the weights against the data, whatever the axis."""
    if weights is None:
        return np.mean(_sample(a, axis), axis)
    if np.ndim(weights) == 0:
        raise Refusal("withgrad's means take an array as `weights`", "leave equal weights out")
    a, weights = np.broadcast_arrays(_sample(a, axis), _sample(weights, axis))
    return np.sum(a * weights, axis) / np.sum(weights, axis)


@implements(stats.gmean)
def gmean(a: ArrayLike, axis: Axes = 0, *, weights: ArrayLike | None = None) -> Array:
    return np.exp(_mean(np.log(as_floats(a)), axis, weights))


@implements(stats.hmean)
def hmean(a: ArrayLike, axis: Axes = 0, *, weights: ArrayLike | None = None) -> Array:
    a = as_floats(a)
    return 1.0 / _mean(1.0 / where(a < 0, np.nan, a), axis, weights)


@implements(stats.trim_mean)
def trim_mean(a: ArrayLike, proportiontocut: float, axis: Axes = 0) -> Array:
    a, axis = _along_one_axis(a, axis)
    cut = int(proportiontocut * a.shape[axis]) if 0 <= proportiontocut <= 1 else -1
    if not 0 <= 2 * cut < a.shape[axis]:
        raise Refusal("withgrad's trim_mean needs a `proportiontocut` from 0 to less than a half")
    middle = np.mean(span(np.sort(a, axis), axis, cut, a.shape[axis] - cut), axis)
    return where(np.any(a != a, axis), np.nan, middle)


@implements(stats.sem)
def sem(a: ArrayLike, axis: Axes = 0, ddof: int = 1) -> Array:
    a, axis = _along_one_axis(a, axis)
    spread = np.std(a, axis, ddof=ddof) / a.shape[axis] ** 0.5
    return spread if a.shape[axis] > 1 else np.nan * spread


@implements(stats.iqr)
@gives_way_to(stats.iqr, LIGHT)
def iqr(x: ArrayLike, axis: Axes = None, rng: Any = (25, 75)) -> Array:
    x, (low, high) = _sample(x, axis), sorted(rng)
    return np.percentile(x, float(high), axis) - np.percentile(x, float(low), axis)


@implements(stats.median_abs_deviation)
def median_abs_deviation(x: ArrayLike, axis: Axes = 0, *, scale: ArrayLike = 1.0) -> Array:
    x = _sample(x, axis)
    divisor = float(sp.ndtri(0.75)) if isinstance(scale, str) and scale == "normal" else scale
    return np.median(abs(x - np.median(x, axis, keepdims=True)), axis) / divisor


@implements(stats.zscore)
def zscore(a: ArrayLike, axis: Axes = 0, ddof: int = 0) -> Array:
    a = as_floats(a) if np.ndim(a) == 0 else _sample(a, axis)
    centre, spread = np.mean(a, axis, keepdims=True), np.std(a, axis, ddof=ddof, keepdims=True)
    is_constant = spread <= np.finfo(a.dtype).eps * abs(centre)
    return (a - centre) / where(is_constant | (spread == np.inf), np.nan, spread)


@implements(stats.skew)
def skew(a: ArrayLike, axis: Axes = 0, bias: bool = True) -> Array:
    a, axis = _along_one_axis(a, axis)
    value, n = np.mean(zscore(a, axis) ** 3, axis), a.shape[axis]
    return value if bias or n <= 2 else value * ((n * (n - 1)) ** 0.5 / (n - 2))


@implements(stats.kurtosis)
def kurtosis(a: ArrayLike, axis: Axes = 0, fisher: bool = True, bias: bool = True) -> Array:
    a, axis = _along_one_axis(a, axis)
    excess, n = np.mean(zscore(a, axis) ** 4, axis) - 3.0, a.shape[axis]
    if not bias and n > 3:
        excess = ((n + 1) * excess + 6.0) * ((n - 1) / ((n - 2) * (n - 3)))
    return excess if fisher else excess + 3.0


class Correlation(NamedTuple):
    statistic: Array
    pvalue: Array


@implements(stats.pearsonr)
def pearsonr(x: ArrayLike, y: ArrayLike) -> Correlation:
    x, y = as_floats(x), as_floats(y)
    if x.ndim != 1 or x.shape != y.shape or len(x) < 3:
        raise Refusal(
            "withgrad's pearsonr needs `x` and `y` to be vectors of one length, at least 3"
        )
    x, y = [v / np.max(abs(stop(v))) for v in (x, y)]  # whose squares then cannot overflow
    value, half = np.mean(zscore(x) * zscore(y)), len(x) / 2 - 1
    r = graft(np.clip(value, -1, 1), value)
    return Correlation(r, 2.0 * sp.betainc(half, half, 0.5 * (1.0 - abs(r))))


_FLOAT32_RANKS = stats.rankdata(np.ones(1, np.float32)).dtype  # which changed in SciPy 1.18


@implements(stats.rankdata)
@gives_way_to(stats.rankdata, LIGHT)
def rankdata(a: ArrayLike) -> Array:
    values = np.ravel(a)
    ordered = np.sort(values)
    ends = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    ranks = where(np.any(values != values), np.nan, 0.5 * (ends + 1))
    return ranks.astype(_FLOAT32_RANKS) if values.dtype == np.float32 else ranks


@implements(stats.boxcox)
def boxcox(x: ArrayLike, lmbda: ArrayLike | None = None) -> Array:
    if lmbda is None:
        raise Refusal("withgrad's boxcox does not estimate `lmbda`", "make it a parameter")
    return sp.boxcox(x, lmbda)
