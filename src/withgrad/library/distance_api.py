"""Stand-ins for `scipy.spatial.distance`. Each metric compares vectors along the last axis."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial import distance

from withgrad.library.basics import as_floats, asarray
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft
from withgrad.ops.registry import implements


def _total(terms: Array, w: Any) -> Array:
    if w is None:
        return np.sum(terms, -1)
    if np.any(asarray(w) < 0):
        raise ValueError("Input weights should be all non-negative")
    return np.sum(terms * asarray(w), -1)


def _sqeuclidean(u: Array, v: Array, w: Any = None) -> Array:
    return _total(np.square(u - v), w)


def _euclidean(u: Array, v: Array, w: Any = None) -> Array:
    return np.sqrt(_sqeuclidean(u, v, w))


def _cityblock(u: Array, v: Array, w: Any = None) -> Array:
    return _total(abs(u - v), w)


def _chebyshev(u: Array, v: Array) -> Array:
    return np.max(abs(u - v), -1)


def _minkowski(u: Array, v: Array, p: Any = 2, w: Any = None) -> Array:
    if not 0 < p < np.inf:
        raise ValueError("withgrad's minkowski needs a finite p greater than 0")
    return _total(abs(u - v) ** p, w) ** (1.0 / p)


def _cosine(u: Array, v: Array, w: Any = None) -> Array:
    value = 1.0 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))
    return graft(np.clip(value, 0.0, 2.0), value)


def _correlation(u: Array, v: Array) -> Array:
    return _cosine(u - np.mean(u, -1, keepdims=True), v - np.mean(v, -1, keepdims=True))


def _mahalanobis(u: Array, v: Array, VI: Any) -> Array:
    offsets = u - v
    return np.sqrt(np.sum((offsets @ np.atleast_2d(VI)) * offsets, -1))


_METRICS: dict[str, Any] = {
    metric.__name__.lstrip("_"): metric
    for metric in (
        *(_sqeuclidean, _euclidean, _cityblock, _chebyshev),
        *(_minkowski, _cosine, _correlation, _mahalanobis),
    )
}


def _between_vectors(metric: Any) -> Any:
    def between(u: Any, v: Any, *args: Any, **options: Any) -> Array:
        u, v = as_floats(u), as_floats(v)
        if u.ndim != 1 or v.ndim != 1:
            raise ValueError("Input vector should be 1-D.")
        return metric(u, v, *args, **options)

    return between


for _name, _metric in _METRICS.items():
    implements(getattr(distance, _name))(_between_vectors(_metric))


def _named(metric: Any) -> Any:
    if not isinstance(metric, str) or metric not in _METRICS:
        raise TypeError(f"withgrad supports the metrics {', '.join(_METRICS)}")
    return _METRICS[metric]


def _points(x: Any) -> Array:
    x = asarray(x, np.float64)
    if x.ndim != 2:
        raise ValueError("the points must be a 2-dimensional array")
    return x


@implements(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Array:
    XA, XB = _points(XA), _points(XB)
    if XA.shape[1] != XB.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    return _named(metric)(XA[:, None], XB, **options)


@implements(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Array:
    X = _points(X)
    first, second = np.triu_indices(len(X), 1)
    return _named(metric)(X[first], X[second], **options)


@implements(distance.squareform)
def squareform(X: Any, *, checks: bool = True) -> Array:
    X = asarray(X)
    if X.ndim == 2 and len(X) == X.shape[1]:
        if checks and (np.any(X != X.T) or np.any(np.diagonal(X) != 0)):
            raise ValueError("a distance matrix must be symmetric, with a diagonal of zeros")
        return X[np.triu_indices(len(X), 1)]
    n = int((2 * len(X)) ** 0.5) + 1
    if X.ndim != 1 or n * (n - 1) != 2 * len(X):
        raise ValueError("squareform takes a square matrix, or a vector with one entry per pair")
    upper = np.zeros((n, n), X.dtype)
    upper[np.triu_indices(n, 1)] = X
    return upper + upper.T
