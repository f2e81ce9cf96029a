"""Stand-ins for `numpy.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, QRResult, SlogdetResult, SVDResult
from numpy.typing import ArrayLike, DTypeLike

from withgrad.errors import Refusal
from withgrad.library import products
from withgrad.library.basics import Axes, as_axes, as_inexact, is_single, keep_dims
from withgrad.library.matrix import linear_systems, spectral
from withgrad.library.matrix.matrices import as_floats, as_matrices, as_square, flip, mirror
from withgrad.ops import core, elementwise
from withgrad.ops.core import Array
from withgrad.ops.registry import implements
from withgrad.ops.routines import gives_way_to


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    return linear_systems.solve(as_square(a), as_floats(b))


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> Array:
    return linear_systems.inverse(as_square(a))


@implements(np.linalg.det)
def det(a: ArrayLike) -> Array:
    a = as_square(a)
    return linear_systems.det(a, *linear_systems.factors_of(a))


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> Any:
    a = as_square(a)
    sign, logarithm = linear_systems.slogdet(a, *linear_systems.factors_of(a))
    return SlogdetResult(np.sign(sign), logarithm)


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, *, upper: bool = False) -> Array:
    a = as_square(a)
    return flip(linear_systems.cholesky(flip(a))) if upper else linear_systems.cholesky(a)


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> Any:
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return EighResult(*spectral.eigh(as_square(a), lower=UPLO in "Ll", driver="evd"))


@implements(np.linalg.eigvalsh)
@gives_way_to(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    return eigh(a, UPLO)[0]


@implements(np.linalg.svd)
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return svdvals(a)
    return SVDResult(*spectral.svd(as_matrices(a), full=core.fixed(full_matrices)))


@implements(np.linalg.svdvals)
@gives_way_to(np.linalg.svdvals)
def svdvals(x: ArrayLike) -> Array:
    return spectral.svd(as_matrices(x), full=False)[1]


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise Refusal(f"withgrad's qr does not take mode={mode!r}", "use reduced, complete or r")
    q, r = spectral.qr(as_matrices(a), full=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def rank_tolerance(a: Array) -> Array:
    return max(a.shape[-2:]) * np.finfo(a.dtype).eps


@implements(np.linalg.pinv)
def pinv(
    a: ArrayLike, rcond: float | None = None, hermitian: bool = False, *, rtol: float = 1e-15
) -> Array:
    a = mirror(as_square(a)) if hermitian else as_matrices(a)
    if rcond is not None and rtol != 1e-15:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = rank_tolerance(a) if rtol is None else rtol
    return spectral.pseudo_inverse(a, np.broadcast_to(rcond, a.shape[:-2]))[0]


def _fit_by_numpy(a: Array, b: Array, cutoff: float) -> tuple[Array, Array, Array]:
    x, _, rank, singular_values = np.linalg.lstsq(a, b, cutoff)
    return x, rank, singular_values


@gives_way_to(_fit_by_numpy)
def _fit(a: Array, b: Array, cutoff: Array) -> tuple[Array, Array, Array]:
    inverse, rank, singular_values = spectral.pseudo_inverse(a, cutoff)
    return inverse @ b, rank, singular_values


@implements(np.linalg.lstsq)
def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None
) -> tuple[Array, Array, Array, Array]:
    a, b = as_matrices(a), as_floats(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    if not (rcond is None or is_single(rcond)):
        raise Refusal("withgrad's lstsq takes one number as `rcond` or `cond`")
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    cutoff = rank_tolerance(a)
    if rcond is not None:  # LAPACK takes any value outside (0, 1) for the machine's precision
        cutoff = np.where((rcond <= 0) | (rcond >= 1), 2.0**-53, float(rcond))
    x, rank, singular_values = _fit(a, b, cutoff)
    if rcond is not None and cutoff < rank_tolerance(a):
        rounding = rank_tolerance(a) * singular_values[:1]
        if np.any((singular_values > 0) & (singular_values <= rounding)):
            raise Refusal(
                "this matrix is singular, and with so small an `rcond` or `cond`, rounding would "
                "decide the result of lstsq",
                "pass a larger one, such as 1e-12",
            )
    residuals = np.atleast_1d(np.sum((b - a @ x) ** 2, axis=0))
    overdetermined = (rank == a.shape[1]) & (len(a) > a.shape[1])
    residuals = residuals[: len(residuals) * overdetermined]
    return x.astype(dtype), residuals.astype(dtype), np.int32(rank), singular_values.astype(dtype)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: ArrayLike, tol: float | None = None) -> Array:
    if np.ndim(A) < 2:
        return int(np.any(np.asarray(A) != 0))
    a = as_matrices(A)
    s = svdvals(a)
    cutoff = s[..., :1] * rank_tolerance(a) if tol is None else np.asarray(tol)[..., None]
    return np.sum(s > cutoff, axis=-1)


@implements(np.linalg.matrix_power)
def matrix_power(a: ArrayLike, n: int) -> Array:
    a = np.asarray(a)
    as_square(a)
    if core.dtype_of(n).kind not in "iub":
        raise TypeError("exponent must be an integer")
    if a.dtype.kind != "f":
        n = core.fixed(n)  # its sign decides the dtype
    if n < 0:
        a = inv(a)
    if core.known(n) and n in (0, 1):
        return a if n == 1 else linear_systems.identity_like(a).copy()
    result, remaining, is_first = linear_systems.identity_like(a).copy(), abs(n), True
    while remaining > 0:
        if remaining % 2 == 1:  # a product with the identity would spread a NaN
            result, is_first = a.copy() if is_first else result @ a, False
        remaining = remaining // 2
        if remaining > 0:
            a = a @ a
    return result


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Array:
    arrays = [np.asarray(a) for a in arrays]
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(arrays) == 2:
        return np.dot(arrays[0], arrays[1])
    if any([a.ndim != 2 for a in arrays[1:-1]]) or any([a.ndim not in (1, 2) for a in arrays]):
        raise np.linalg.LinAlgError("Array must be two-dimensional")
    # Start from the thinner end.
    rows, columns = arrays[0].shape[0], arrays[-1].shape[-1]
    if arrays[-1].ndim == 1 or (
        arrays[0].ndim == 2 and core.known((rows, columns)) and columns < rows
    ):
        return arrays[0] @ multi_dot(arrays[1:])
    return multi_dot(arrays[:-1]) @ arrays[-1]


# The array API's spellings of functions that NumPy also has at its top level

implements(np.linalg.matmul)(lambda x1, x2: products.matmul(x1, x2))
implements(np.linalg.tensordot)(products.tensordot)
implements(np.linalg.vecdot)(products.vecdot)


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any) -> Array:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(x1, x2)


@implements(np.linalg.cross)
def cross(x1: Any, x2: Any, *, axis: int = -1) -> Array:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return np.cross(x1, x2, axis=axis)


@implements(np.linalg.diagonal)
def diagonal(x: ArrayLike, *, offset: int = 0) -> Array:
    return np.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: ArrayLike, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    return np.trace(x, offset, -2, -1, dtype)


# Norms


def _vector_norm(x: Array, order: Any, axes: tuple[int, ...]) -> Array:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order is None or order == 2:
        return np.sqrt(np.sum(x * x, axis=axes))
    if order == np.inf:
        return np.max(abs(x), axis=axes) if x.size > 0 else np.sum(x, axis=axes)
    if order == -np.inf:
        return np.min(abs(x), axis=axes)
    if order == 0:
        return np.sum(x != 0, axis=axes, dtype=x.dtype)
    if order == 1:
        return np.sum(abs(x), axis=axes)
    return np.sum(abs(x) ** float(order), axis=axes) ** (1.0 / float(order))


def _matrix_norm(x: Array, order: Any) -> Array:
    if order is None or order in ("fro", "f"):
        return _vector_norm(x, 2, (-2, -1))
    if x.size == 0:
        raise Refusal("withgrad has only the Frobenius norm of an empty matrix", "leave out `ord`")
    if order == "nuc":
        return np.sum(svdvals(x), axis=-1)
    if order in (2, -2):
        return svdvals(x)[..., 0 if order == 2 else -1][()]
    if order not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = np.sum(abs(x), axis=-2 if abs(order) == 1 else -1)
    return np.max(sums, axis=-1) if order > 0 else np.min(sums, axis=-1)


@implements(np.linalg.norm)
def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    x = as_inexact(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), core.fixed(ord))
    return keep_dims(result, x, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: ArrayLike, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_inexact(x)
    axes = as_axes(axis, x.ndim)
    return keep_dims(_vector_norm(x, ord, axes), x, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: ArrayLike, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: ArrayLike, p: ArrayLike | None = None) -> Array:
    x = as_matrices(x)
    if x.size == 0:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    if p is None or core.fixed(p) in (2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        return elementwise.where(s[..., 0] == 0, np.inf, ratio)
    singular = slogdet(elementwise.stop(x))[0] == 0
    regular = np.where(np.asarray(singular)[..., None, None], linear_systems.identity_like(x), x)
    ratio = matrix_norm(x, ord=p) * matrix_norm(inv(regular), ord=p)
    return elementwise.where(singular, np.inf, ratio)
