"""Linear algebra on complex matrices.

The real matrix [[x, -y], [y, x]] adds, multiplies and inverts as x + iy does, so most of it is the
real library's, on matrices of twice the size.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.linalg._linalg import SlogdetResult

from withgrad.errors import Refusal
from withgrad.library import linalg
from withgrad.library.basics import Axes, as_axes, as_inexact, keep_dims
from withgrad.library.complex.arrays import squared_size
from withgrad.library.complex.forms import on_complex, takes_complex
from withgrad.library.complex.systems import solve_systems
from withgrad.library.matrix.matrices import as_system, flip
from withgrad.ops import core
from withgrad.ops.complex.pairs import Pair, as_pairs, is_complex, joined, parts
from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive

Order = float | str | None

takes_complex(
    *[getattr(np.linalg, name) for name in "multi_dot outer cross diagonal trace".split()]
)


def as_matrices(a: Array) -> Array:
    a = np.asarray(a)
    linalg.as_matrices(a.real)
    return a if is_complex(a) else a + 0j


def as_square(a: Array) -> Array:
    a = as_matrices(a)
    linalg.as_square(a.real)
    return a


def adjoint(a: Array) -> Array:
    x, y = parts(a)
    return joined(flip(x), -flip(y))


def embedded(a: Array) -> Array:
    """The real matrix in which each entry has become a block of two by two."""
    (x, y), (m, n) = parts(a), a.shape[-2:]
    blocks = np.empty((*a.shape[:-2], 2 * m, 2 * n), x.dtype)
    blocks[..., ::2, ::2] = blocks[..., 1::2, 1::2] = x
    blocks[..., 1::2, ::2], blocks[..., ::2, 1::2] = y, -y
    return blocks


def interleaved(b: Array) -> Array:
    """Columns for an embedded matrix to act on."""
    ((x, y),) = as_pairs((b[:, None] if b.ndim == 1 else b,))
    rows = np.empty((*x.shape[:-2], 2 * x.shape[-2], x.shape[-1]), x.dtype)
    rows[..., ::2, :], rows[..., 1::2, :] = x, y
    return rows


def of_rows(rows: Array) -> Array:
    return joined(rows[..., ::2, :].copy(), rows[..., 1::2, :].copy())


def extracted(blocks: Array) -> Array:
    return of_rows(blocks[..., ::2])


@on_complex(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    b = as_inexact(b)
    left, right = as_pairs((as_square(a), b))
    (x, u), (y, v) = as_system(left[0], right[0]), as_system(left[1], right[1])
    solution = joined(*solve_systems(x, y, u, v))
    return solution[..., 0] if b.ndim == 1 else solution


@on_complex(np.linalg.inv)
def inv(a: Array) -> Array:
    a = as_square(a)
    return solve(a, np.broadcast_to(np.eye(a.shape[-1], dtype=a.real.dtype), a.shape))


@on_complex(np.linalg.cholesky)
def cholesky(a: Array, *, upper: bool = False) -> Array:
    if upper:
        return adjoint(cholesky(adjoint(as_square(a))))
    x, y = parts(as_square(a))
    real, imag = parts(extracted(linalg.cholesky(embedded(joined(x, np.tril(y, -1))))))
    return joined(real, np.tril(imag, -1))


@on_complex(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    return extracted(linalg.matrix_power(embedded(as_square(a)), n))


@on_complex(np.linalg.pinv)
def pinv(a: Array, rcond: Array = None) -> Array:
    return extracted(linalg.pinv(embedded(as_matrices(a)), rcond))


def _once(values: Array) -> Array:
    """An embedded matrix has each singular value twice."""
    return 0.5 * (values[..., ::2] + values[..., 1::2])


@on_complex(np.linalg.svdvals)
def svdvals(x: Array) -> Array:
    return _once(linalg.svdvals(embedded(as_matrices(x))))


@on_complex(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Array:
    if compute_uv:
        raise Refusal("withgrad gives no singular vectors of a complex matrix", "use eigh")
    return svdvals(a)


@on_complex(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: Array = None) -> tuple[Array, ...]:
    a, b = as_matrices(a), as_inexact(b)
    cutoff = max(a.shape) * np.finfo(float).eps if rcond is None else rcond
    rows, residuals, rank, values = linalg.lstsq(embedded(a), interleaved(b), cutoff)
    x = of_rows(rows)
    return x[:, 0] if b.ndim == 1 else x, residuals, rank // 2, _once(values)


# Determinants, whose phase the real matrix does not have


def _slogdet_vjp(
    needed: tuple[bool, ...], g: tuple[Array, ...], ans: tuple[Array, ...], x: Array, y: Array
) -> Pair:
    weight = joined(g[2] + 0 * ans[0], g[1] * ans[0] - g[0] * ans[1])
    return parts(core.reshape(weight, shape=(*weight.shape, 1, 1)) * inv(adjoint(joined(x, y))))


@primitive(
    vjp=_slogdet_vjp, result=lambda x, y: tuple([np.empty(x.shape[:-2], x.dtype) for _ in range(3)])
)
def _slogdet(x: Array, y: Array) -> tuple[Array, ...]:
    sign, logarithm = np.linalg.slogdet(joined(x, y))
    return sign.real.copy(), sign.imag.copy(), logarithm


@on_complex(np.linalg.slogdet)
def slogdet(a: Array) -> SlogdetResult:
    real, imag, logarithm = _slogdet(*parts(as_square(a)))
    return SlogdetResult(joined(real, imag), logarithm)


def _expanded(rows: list[list[Array]]) -> Array:
    """The determinant, by cofactors."""
    if len(rows) == 1:
        return rows[0][0]
    total = rows[0][0] * _expanded([row[1:] for row in rows[1:]])
    for k in tuple(range(1, len(rows))):
        term = rows[0][k] * _expanded([row[:k] + row[k + 1 :] for row in rows[1:]])
        total = total - term if k % 2 else total + term
    return total


@on_complex(np.linalg.det)
def det(a: Array) -> Array:
    a = as_square(a)
    if core.known(a.shape[-1]) and 0 < a.shape[-1] <= 3:
        indices = tuple(range(a.shape[-1]))
        return +_expanded([[a[..., i, j] for j in indices] for i in indices])
    sign, logarithm = slogdet(a)
    return sign * np.exp(logarithm)


# Norms


@on_complex(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Axes = None, keepdims: bool = False, ord: Order = 2) -> Array:
    x = np.asarray(x)
    if ord is None or ord == 2:
        return np.sqrt(np.sum(squared_size(x), axis, keepdims=keepdims))
    return linalg.vector_norm(abs(x), axis=axis, keepdims=keepdims, ord=ord)


@on_complex(np.linalg.norm)
def norm(x: Array, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> Array:
    x = np.asarray(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (ord is None and (axis is None or len(axes) == 2)):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    order = core.fixed(ord)
    if len(axes) == 2 and order in ("fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) != 2 or order not in ("nuc", 2, -2):
        return linalg.norm(abs(x), order, axis, keepdims)
    values = svdvals(np.moveaxis(x, axes, (-2, -1)))
    size = linalg.vector_norm(values, axis=-1, ord={"nuc": 1, 2: math.inf, -2: -math.inf}[order])
    return keep_dims(size, x, axes, keepdims)


@on_complex(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@on_complex(np.linalg.cond)
def cond(x: Array, p: Order = None) -> Array:
    if p is None or core.fixed(p) in (2, -2):
        values = svdvals(x)
        return (values[..., 0] / values[..., -1]) ** (-1 if p == -2 else 1)
    return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
