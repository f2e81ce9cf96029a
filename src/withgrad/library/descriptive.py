"""Stand-ins for the summary statistics and transforms of `scipy.stats`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import special as sp
from scipy import stats

from withgrad.library.basics import as_floats, span, with_axis
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, where
from withgrad.ops.registry import implements


@implements(stats.entropy)
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Array:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    if qk is None:
        terms = sp.entr(_normalised(pk, axis))
    else:
        terms = sp.rel_entr(*[_normalised(x, axis) for x in np.broadcast_arrays(pk, qk)])
    total = np.sum(terms, axis)
    return total if base is None else total / float(np.log(base))


def _normalised(weights: Any, axis: Any) -> Array:
    return as_floats(weights) / np.sum(weights, axis, keepdims=True)


@implements(stats.gmean)
def gmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Array:
    return np.exp(np.average(np.log(as_floats(a)), axis, weights))


@implements(stats.hmean)
def hmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Array:
    a = as_floats(a)
    return 1.0 / np.average(1.0 / where(a < 0, np.nan, a), axis, weights)


@implements(stats.trim_mean)
def trim_mean(a: Any, proportiontocut: Any, axis: Any = 0) -> Array:
    a, axis = with_axis(as_floats(a), axis)
    cut = int(proportiontocut * a.shape[axis])
    if 2 * cut > a.shape[axis]:
        raise ValueError("Proportion too big.")
    middle = np.mean(span(np.sort(a, axis), axis, cut, a.shape[axis] - cut), axis)
    return where(np.any(a != a, axis), np.nan, middle)


@implements(stats.sem)
def sem(a: Any, axis: Any = 0, ddof: Any = 1) -> Array:
    a, axis = with_axis(a, axis)
    return np.std(a, axis, ddof=ddof) / a.shape[axis] ** 0.5


@implements(stats.iqr)
def iqr(x: Any, axis: Any = None, rng: Any = (25, 75)) -> Array:
    return np.percentile(x, max(rng), axis) - np.percentile(x, min(rng), axis)


@implements(stats.median_abs_deviation)
def median_abs_deviation(x: Any, axis: Any = 0, *, scale: Any = 1.0) -> Array:
    x = as_floats(x)
    divisor = float(sp.ndtri(0.75)) if isinstance(scale, str) and scale == "normal" else scale
    return np.median(abs(x - np.median(x, axis, keepdims=True)), axis) / divisor


@implements(stats.zscore)
def zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Array:
    a = as_floats(a)
    centre, spread = np.mean(a, axis, keepdims=True), np.std(a, axis, ddof=ddof, keepdims=True)
    is_constant = spread <= np.finfo(a.dtype).eps * abs(centre)
    return (a - centre) / where(is_constant, np.nan, spread)


@implements(stats.skew)
def skew(a: Any, axis: Any = 0, bias: bool = True) -> Array:
    a, axis = with_axis(a, axis)
    value, n = np.mean(zscore(a, axis) ** 3, axis), a.shape[axis]
    return value if bias or n <= 2 else value * ((n * (n - 1)) ** 0.5 / (n - 2))


@implements(stats.kurtosis)
def kurtosis(a: Any, axis: Any = 0, fisher: bool = True, bias: bool = True) -> Array:
    a, axis = with_axis(a, axis)
    excess, n = np.mean(zscore(a, axis) ** 4, axis) - 3.0, a.shape[axis]
    if not bias and n > 3:
        excess = ((n + 1) * excess + 6.0) * ((n - 1) / ((n - 2) * (n - 3)))
    return excess if fisher else excess + 3.0


class Correlation(NamedTuple):
    statistic: Array
    pvalue: Array


@implements(stats.pearsonr)
def pearsonr(x: Any, y: Any) -> Correlation:
    x, y = as_floats(x), as_floats(y)
    if x.ndim != 1 or x.shape != y.shape or len(x) < 3:
        raise ValueError("withgrad's pearsonr needs two vectors of one length, at least 3")
    value, half = np.mean(zscore(x) * zscore(y)), len(x) / 2 - 1
    r = graft(np.clip(value, -1, 1), value)
    return Correlation(r, 2.0 * sp.betainc(half, half, 0.5 * (1.0 - abs(r))))


_FLOAT32_RANKS = stats.rankdata(np.ones(1, np.float32)).dtype  # which changed in SciPy 1.18


@implements(stats.rankdata)
def rankdata(a: Any) -> Array:
    values = np.ravel(a)
    ordered = np.sort(values)
    ends = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    ranks = where(np.any(values != values), np.nan, 0.5 * (ends + 1))
    return ranks.astype(_FLOAT32_RANKS) if values.dtype == np.float32 else ranks


@implements(stats.boxcox)
def boxcox(x: Any, lmbda: Any) -> Array:
    return sp.boxcox(x, lmbda)
