"""Stand-ins for the methods of `numpy.random.Generator`, on NumPy's exact stream."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from withgrad.library.basics import as_shape
from withgrad.library.draws import draw, untracked
from withgrad.library.matrix.matrices import like
from withgrad.ops import core
from withgrad.ops.core import Array, Shape
from withgrad.ops.elementwise import define, one, stop, undefined
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import method

_LARGEST_RATE = 2.0**63 - 10 * 2.0**31.5  # NumPy's limit for a Poisson draw


def _shaped_by(value: Array, parameter: Array) -> Array:
    """A draw that depends on a shape parameter, in which it has no derivative."""
    return np.array(value)[()]


shaped_by = define(_shaped_by, one, undefined, expansion=lambda value, parameter: value)


def _doubles(x: Any) -> Array:
    """Python's numbers stay Python's, so that a scalar draw does not widen float32 arrays."""
    return 1.0 * x if core.is_scalar(x) and not core.is_numeric(x) else np.asarray(x, np.float64)


def _shape(size: Shape | int, *parameters: Array) -> Shape | None:
    shapes = [parameter.shape for parameter in parameters if np.ndim(parameter)]
    if size is None:
        return np.broadcast_shapes(*shapes) if shapes else None
    shape = as_shape(size)
    if shapes and np.broadcast_shapes(shape, *shapes) != shape:
        raise ValueError("Output size is not compatible with the shapes of the parameters")
    return shape


def _non_negative(x: ArrayLike, name: str) -> Array:
    x = _doubles(x)
    if np.any(np.signbit(x) & (x == x)):
        raise ValueError(f"{name} < 0")
    return x


def _positive(x: ArrayLike, name: str) -> Array:
    x = _doubles(x)
    if np.any(x <= 0):
        raise ValueError(f"{name} <= 0")
    return x


def _register_standard(name: str) -> None:
    @method(name, Generator)
    def standard(rng: Generator, size: Any = None, dtype: Any = np.float64) -> Array:
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise TypeError(f"Unsupported dtype {np.dtype(dtype)} for {name}")
        return draw(rng, name if np.dtype(dtype) == np.float64 else name + "_float32", _shape(size))


def _register_located(name: str, sampler: str, *standard: float) -> None:
    @method(name, Generator)
    def located(rng: Generator, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        loc, scale = _doubles(loc), _non_negative(scale, "scale")
        return loc + scale * draw(rng, sampler, _shape(size, loc, scale), *standard)


for _name in ("random", "standard_normal", "standard_exponential"):
    _register_standard(_name)
for _name in ("laplace", "logistic", "gumbel"):
    _register_located(_name, _name, 0.0, 1.0)
_register_located("normal", "standard_normal")


@method("standard_cauchy", Generator)
def standard_cauchy(rng: Generator, size: Any = None) -> Array:
    return draw(rng, "standard_cauchy", _shape(size))


@method("uniform", Generator)
def uniform(rng: Generator, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
    low = _doubles(low)
    width = _doubles(high) - low
    if not np.all(np.isfinite(width)):
        raise OverflowError("high - low range exceeds valid bounds")
    return low + _non_negative(width, "high - low") * draw(rng, "random", _shape(size, width))


@method("lognormal", Generator)
def lognormal(
    rng: Generator, mean: Any = 0.0, sigma: Any = 1.0, size: Shape | int | None = None
) -> Array:
    return np.exp(rng.normal(mean, sigma, size))


@method("exponential", Generator)
def exponential(rng: Generator, scale: Any = 1.0, size: Any = None) -> Array:
    scale = _non_negative(scale, "scale")
    return scale * draw(rng, "standard_exponential", _shape(size, scale))


def _with_shapes(rng: Generator, sampler: str, size: Shape | int, *shapes: Array) -> Array:
    value = draw(rng, sampler, _shape(size, *shapes), *[stop(x) for x in shapes])
    for x in shapes:
        value = shaped_by(value, x)
    return value


@method("standard_gamma", Generator)
def standard_gamma(rng: Generator, shape: Any, size: Any = None) -> Array:
    return _with_shapes(rng, "standard_gamma", size, _non_negative(shape, "shape"))


@method("gamma", Generator)
def gamma(rng: Generator, shape: Any, scale: Any = 1.0, size: Any = None) -> Array:
    shape, scale = _doubles(shape), _non_negative(scale, "scale")
    return scale * standard_gamma(rng, shape, _shape(size, shape, scale))


@method("beta", Generator)
def beta(rng: Generator, a: Any, b: Any, size: Any = None) -> Array:
    return _with_shapes(rng, "beta", size, _positive(a, "a"), _positive(b, "b"))


@method("chisquare", Generator)
def chisquare(rng: Generator, df: Any, size: Any = None) -> Array:
    return _with_shapes(rng, "chisquare", size, _positive(df, "df"))


@method("standard_t", Generator)
def standard_t(rng: Generator, df: Any, size: Any = None) -> Array:
    return _with_shapes(rng, "standard_t", size, _positive(df, "df"))


@primitive(vjp=lambda needed, g, ans, x: (g,), result=like)
def _with_warning(x: Array) -> Array:
    warnings.warn(
        "covariance is not symmetric positive-semidefinite.", RuntimeWarning, stacklevel=2
    )
    return x.copy()


@method("multivariate_normal", Generator)
def multivariate_normal(
    rng: Generator,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    *,
    method: str = "svd",
) -> Array:
    mean, cov = np.asarray(mean, np.float64), np.asarray(cov, np.float64)
    if method not in ("svd", "eigh", "cholesky") or check_valid not in ("warn", "raise", "ignore"):
        raise ValueError(
            "method must be svd, eigh or cholesky, and check_valid warn, raise or ignore"
        )
    if mean.ndim != 1 or cov.shape != (len(mean), len(mean)):
        raise ValueError("mean must be 1 dimensional, and cov square and of the same length")
    z = draw(rng, "standard_normal", (*(_shape(size) or ()), len(mean)))
    if method == "cholesky":
        return mean + z @ np.linalg.cholesky(cov).T
    if method == "svd":
        vectors, values, vh = np.linalg.svd(cov)
        valid = np.allclose((vh.T * values) @ vh, cov, rtol=tol, atol=tol)
    else:
        values, vectors = np.linalg.eigh(cov)
        valid = not np.any(values < -tol)
    if check_valid != "ignore" and not valid:
        if check_valid == "raise":
            raise ValueError("covariance is not symmetric positive-semidefinite.")
        vectors = _with_warning(vectors)
    return mean + z @ (vectors * np.sqrt(abs(values))).T


# Discrete draws


@method("poisson", Generator)
def poisson(rng: Generator, lam: Any = 1.0, size: Any = None) -> Array:
    lam = untracked(_doubles(lam))
    if not np.all((lam >= 0) & (lam <= _LARGEST_RATE)):
        raise ValueError("lam < 0, lam is NaN or lam value too large")
    return draw(rng, "poisson", _shape(size, lam), lam)


@method("geometric", Generator)
def geometric(rng: Generator, p: Any, size: Any = None) -> Array:
    p = untracked(_doubles(p))
    if not np.all((p > 0) & (p <= 1)):
        raise ValueError("p <= 0, p > 1 or p contains NaNs")
    return draw(rng, "geometric", _shape(size, p), p)


@method("binomial", Generator)
def binomial(rng: Generator, n: Any, p: Any, size: Any = None) -> Array:
    n, p = untracked(np.asarray(n)), untracked(_doubles(p))
    return draw(rng, "binomial", _shape(size, n, p), n, p)


@method("integers", Generator)
def integers(
    rng: Generator,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: bool = False,
) -> Array:
    low, high = [untracked(np.asarray(x)) for x in ((0, low) if high is None else (low, high))]
    shape = _shape(size, low, high)
    if np.dtype(dtype) != np.int64:
        return draw(rng, f"integers_{np.dtype(dtype).name}", shape, low, high, endpoint)
    low, high = np.asarray(low, np.int64), np.asarray(high, np.int64)
    if np.any(low > high if endpoint else low >= high) and not _is_empty(shape):
        raise ValueError("low > high" if endpoint else "low >= high")
    return draw(rng, "bounded", shape, low, np.subtract(high, low) - (not endpoint), 0, False)


def _is_empty(shape: Shape | None) -> bool:
    return any([extent == 0 for extent in shape or ()])


def _weighted_indices(rng: Generator, n: int, p: Array, shape: Shape | None) -> Array:
    tolerance = np.sqrt(np.finfo(np.float32 if p.dtype == np.float32 else np.float64).eps)
    if p.ndim != 1 or len(p) != n:
        raise ValueError("a and p must have same size")
    cumulative = np.cumsum(_doubles(p))
    if not (np.all(p >= 0) and abs(cumulative[-1] - 1.0) <= tolerance):
        raise ValueError("Probabilities must be non-negative and sum to 1")
    return np.searchsorted(cumulative / cumulative[-1], draw(rng, "random", shape), side="right")


@method("choice", Generator)
def choice(
    rng: Generator,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    shuffle: bool = True,
) -> Array:
    a, shape = np.asarray(a), _shape(size)
    if a.ndim == 0 and a.dtype.kind not in "iu":
        raise ValueError("a must be a sequence or an integer")
    n = int(a) if a.ndim == 0 else a.shape[axis]
    p = None if p is None else untracked(np.asarray(p))
    if not replace:
        indices = draw(rng, "without_replacement", shape, n, p, shuffle)
    else:
        indices = integers(rng, n, size=shape) if p is None else _weighted_indices(rng, n, p, shape)
    return indices if a.ndim == 0 else np.take(a, indices, axis)


@method("permutation", Generator)
def permutation(rng: Generator, x: ArrayLike, axis: int = 0) -> Array:
    is_number, x = core.is_scalar(x), np.asarray(x)
    if is_number and x.dtype.kind in "iu":
        return draw(rng, "permutation", (max(int(x), 0),))
    axis = np.lib.array_utils.normalize_axis_index(axis, x.ndim)
    return np.take(x, draw(rng, "permutation", (x.shape[axis],)), axis)


@method("shuffle", Generator)
def shuffle(rng: Generator, x: Any, axis: int = 0) -> None:
    if core.is_numeric(x):
        x[...] = permutation(rng, x, axis)
    else:
        x[:] = [x[i] for i in draw(rng, "permutation", (len(x),))]
