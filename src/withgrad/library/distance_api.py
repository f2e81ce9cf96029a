"""Stand-ins for `scipy.spatial.distance`. Each metric compares vectors along the last axis."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import distance

from withgrad.errors import Refusal
from withgrad.library.basics import as_floats, asarray, length_of
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, stop, where
from withgrad.ops.registry import implements
from withgrad.ops.routines import HEAVY, gives_way_to


def _total(terms: Array, w: Any) -> Array:
    if w is None:
        return np.sum(terms, -1)
    if np.ndim(w) != 1 or len(w) != terms.shape[-1]:
        raise Refusal("withgrad's distances take one weight in `w` for each coordinate")
    if np.any(asarray(w) < 0):
        raise ValueError("Input weights should be all non-negative")
    return np.sum(terms * asarray(w, np.float64), -1)


def _sqeuclidean(u: Array, v: Array, w: Any = None) -> Array:
    return _total(np.square(u - v), w)


def _euclidean(u: Array, v: Array, w: ArrayLike | None = None) -> Array:
    return np.sqrt(_sqeuclidean(u, v, w))


def _cityblock(u: Array, v: Array, w: Any = None) -> Array:
    return _total(abs(u - v), w)


def _chebyshev(u: Array, v: Array) -> Array:
    gaps = abs(u - v)
    if np.any(gaps != gaps):
        raise Refusal("SciPy's chebyshev may or may not skip a NaN in the points", "use np.max")
    return np.max(gaps, -1)


def _minkowski(u: Array, v: Array, p: Any = 2, w: Any = None) -> Array:
    if not 0 < p < np.inf:
        raise Refusal("withgrad's minkowski needs a finite `p` above 0", "use chebyshev for inf")
    return _total(abs(u - v) ** p, w) ** (1.0 / p)


def _cosine(u: Array, v: Array, w: Any = None) -> Array:
    if u.shape[-1] != v.shape[-1]:
        raise ValueError("the vectors must have the same length")
    value = 1.0 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))
    return graft(np.clip(value, 0.0, 2.0), value)


def _correlation(u: Array, v: Array) -> Array:
    return _cosine(u - np.mean(u, -1, keepdims=True), v - np.mean(v, -1, keepdims=True))


def _mahalanobis(u: Array, v: Array, VI: ArrayLike = ()) -> Array:
    offsets, VI = u - v, np.atleast_2d(VI)
    if VI.shape != (offsets.shape[-1],) * 2:
        raise Refusal(
            "withgrad's mahalanobis needs `VI`, with a row and column for each coordinate"
        )
    return np.sqrt(np.sum((offsets @ VI) * offsets, -1))


_METRICS: dict[str, Any] = {
    metric.__name__.lstrip("_"): metric
    for metric in (
        *(_sqeuclidean, _euclidean, _cityblock, _chebyshev),
        *(_minkowski, _cosine, _correlation, _mahalanobis),
    )
}


_TAKERS = {
    "w": ("sqeuclidean", "euclidean", "cityblock", "minkowski", "cosine"),
    "p": ("minkowski",),
    "VI": ("mahalanobis",),
}


def _vectors(u: ArrayLike, v: ArrayLike, in_floats: bool = True) -> list[Array]:
    pair = [asarray(x) for x in (u, v)]
    if pair[0].ndim != 1 or pair[1].ndim != 1:
        raise ValueError("Input vector should be 1-D.")
    if len(pair[0]) == 0:
        raise Refusal("withgrad's distances need a coordinate in `u` and `v`")
    return [as_floats(x) for x in pair] if in_floats else pair


@implements(distance.sqeuclidean)
def sqeuclidean(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> Array:
    u, v = _vectors(u, v)
    return _sqeuclidean(u, v, w)


@implements(distance.minkowski)
def minkowski(u: ArrayLike, v: ArrayLike, p: float = 2, w: ArrayLike | None = None) -> Array:
    u, v = _vectors(u, v, False)
    offsets = np.asarray_chkfinite(as_floats(u - v))
    if w is not None:
        np.asarray_chkfinite(w)
    if w is None and p == 2:
        return float(length_of(offsets))
    scale = np.max(abs(stop(offsets)))  # so that no power overflows
    scale = where(scale > 0, scale, 1.0)
    return scale * _minkowski(offsets / scale, 0.0, p, w)


@implements(distance.euclidean)
def euclidean(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> Array:
    return minkowski(u, v, 2, w)


@implements(distance.cityblock)
def cityblock(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> Array:
    u, v = _vectors(u, v, False)
    return _cityblock(u, v, w)


@implements(distance.chebyshev)
def chebyshev(u: ArrayLike, v: ArrayLike) -> Array:
    u, v = _vectors(u, v, False)
    return _chebyshev(u, v)


@implements(distance.cosine)
def cosine(u: ArrayLike, v: ArrayLike, w: ArrayLike | None = None) -> Array:
    if w is None and np.bool_ in (asarray(u).dtype, asarray(v).dtype):
        raise Refusal(
            "SciPy's cosine takes the length of any vector of booleans for 0 or 1",
            "convert it with .astype(float)",
        )
    u, v = _vectors(u, v)
    return _cosine(u, v, w)


@implements(distance.correlation)
def correlation(u: ArrayLike, v: ArrayLike) -> Array:
    u, v = _vectors(u, v)
    return _correlation(u, v)


@implements(distance.mahalanobis)
def mahalanobis(u: ArrayLike, v: ArrayLike, VI: ArrayLike) -> Array:
    u, v = _vectors(u, v, False)
    return _mahalanobis(u, v, VI)


def _measure(metric: str, u: Array, v: Array, **given: ArrayLike | None) -> Array:
    if not isinstance(metric, str) or metric not in _METRICS:
        raise Refusal("withgrad does not support this `metric`", f"use {', '.join(_METRICS)}")
    options = {name: given[name] for name in given if given[name] is not None}
    for name in options:
        if metric not in _TAKERS[name]:
            raise Refusal(f"withgrad's metric {metric} does not take `{name}`", "leave it out")
    return _METRICS[metric](u, v, **options)


def _points(x: ArrayLike) -> Array:
    x = asarray(x, np.float64)
    if x.ndim != 2:
        raise ValueError("the points must be a 2-dimensional array")
    return x


@implements(distance.cdist)
def cdist(
    XA: ArrayLike,
    XB: ArrayLike,
    metric: str = "euclidean",
    *,
    w: ArrayLike | None = None,
    p: float | None = None,
    VI: ArrayLike | None = None,
) -> Array:
    XA, XB = _points(XA), _points(XB)
    if XA.shape[1] != XB.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    return _measure(metric, XA[:, None], XB, w=w, p=p, VI=VI)


@implements(distance.pdist)
@gives_way_to(distance.pdist, when=lambda X, *args, **options: len(X) >= HEAVY // 4)
def pdist(
    X: ArrayLike,
    metric: str = "euclidean",
    *,
    w: ArrayLike | None = None,
    p: float | None = None,
    VI: ArrayLike | None = None,
) -> Array:
    X = _points(X)
    first, second = np.triu_indices(len(X), 1)
    return _measure(metric, X[first], X[second], w=w, p=p, VI=VI)


@implements(distance.squareform)
def squareform(X: ArrayLike, *, checks: bool = True) -> Array:
    X = asarray(X)
    if X.ndim == 2 and len(X) == X.shape[1]:
        if checks and (np.any(X != X.T) or np.any(np.diagonal(X) != 0)):
            raise ValueError("a distance matrix must be symmetric, with a diagonal of zeros")
        return X[np.triu_indices(len(X), 1)]
    if X.ndim == 0:
        raise Refusal("withgrad's squareform takes a vector or matrix as `X`", "use np.atleast_1d")
    n = int((2 * len(X)) ** 0.5) + 1
    if X.ndim != 1 or n * (n - 1) != 2 * len(X):
        raise ValueError("squareform takes a square matrix, or a vector with one entry per pair")
    upper = np.zeros((n, n), X.dtype)
    upper[np.triu_indices(n, 1)] = X
    return upper + upper.T
